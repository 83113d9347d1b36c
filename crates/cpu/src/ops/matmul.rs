//! Matrix products, in two phases: prepare the input once, then multiply it by every panel.
//!
//! An item of the second phase is one block of tokens against one panel. Decoding has a single block, so each thread
//! streams a contiguous run of weights.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use hotshoe_graph::{Activation, Projection, ValueId};
use hotshoe_kernels::{
    Isa, Scratch,
    activations::{self, Curve},
    matmul::{InputForm, Matrix, PANEL_ROWS},
    rows,
};
use hotshoe_tensor::Result;

use super::{LIGHT_GRAIN, Machine, THREAD_SCRATCH};
use crate::{forms::Form, frame::Operands, memory::Shared};

/// The tokens that run over a piece of unpacked weights. Their activations stay in L2, and all tile heights divide it.
const BLOCK_TOKENS: usize = 132;
/// The most sums of one kernel call, in vectors: 8 panels for a full block, and more for fewer tokens.
const CALL_SUMS: usize = 8 * BLOCK_TOKENS;
/// The multiplications that a product must have for each thread, to be worth handing to it.
const GRAIN: usize = 32 << 10;

pub(super) fn project(
    machine: &Machine,
    operands: &Operands,
    (input, projections): (ValueId, &[Projection]),
    (residual, activation): (Option<&[f32]>, Option<Activation>),
    results: &mut [&mut [u8]],
    staging: &mut Scratch,
) -> Result<()> {
    let input = operands.matrix(input)?;
    let factors = Factor::prepare_all(machine, operands, input, projections, staging)?;
    let results: Vec<_> = results.iter_mut().map(|result| Shared::<f32>::new(cast_slice_mut(result))).collect();
    for_each_patch(machine, input, &factors, |index, patch| {
        let factor = &factors[index];
        THREAD_SCRATCH.with_borrow_mut(|[sums, scratch, _]| {
            for (place, sums) in patch.places(factor.rows).zip(factor.multiply(machine.isa, &patch, sums, scratch)) {
                if let Some(residual) = residual {
                    rows::add(machine.isa, &residual[place.clone()], sums);
                }
                // SAFETY: patches of one factor do not overlap, and each is given to one call.
                let out = unsafe { results[index].part_mut(place) };
                match activation {
                    Some(activation) => activations::apply(machine.isa, curve(activation), sums, out),
                    None => out.copy_from_slice(sums),
                }
            }
        });
    });
    Ok(())
}

pub(super) fn gated(
    machine: &Machine,
    operands: &Operands,
    (input, gate_and_up): (ValueId, [Projection; 2]),
    activation: Activation,
    result: &mut [f32],
    staging: &mut Scratch,
) -> Result<()> {
    let input = operands.matrix(input)?;
    let (factors, result) =
        (Factor::prepare_all(machine, operands, input, &gate_and_up, staging)?, Shared::new(result));
    for_each_patch(machine, input, &factors[..1], |_, patch| {
        THREAD_SCRATCH.with_borrow_mut(|[gate_sums, up_sums, scratch]| {
            let gates = factors[0].multiply(machine.isa, &patch, gate_sums, scratch);
            let ups = factors[1].multiply(machine.isa, &patch, up_sums, scratch);
            for (place, (gate, up)) in patch.places(factors[0].rows).zip(gates.zip(ups)) {
                // SAFETY: patches do not overlap, and each is given to one call.
                activations::gate(machine.isa, curve(activation), gate, up, unsafe { result.part_mut(place) });
            }
        });
    });
    Ok(())
}

/// The kernels' name for an activation.
pub(super) fn curve(activation: Activation) -> Curve {
    match activation {
        Activation::Relu => Curve::Relu,
        Activation::Silu => Curve::Silu,
        Activation::Gelu => Curve::Gelu,
        Activation::GeluTanh => Curve::GeluTanh,
    }
}

/// One projection, with the input in the form that its weights want.
struct Factor<'a> {
    matrix: Matrix<'a>,
    rows: usize,
    bias: Option<&'a [f32]>,
    form: InputForm,
    input: &'a [u32],
}

impl<'a> Factor<'a> {
    /// Prepares the input once for each form that is wanted.
    fn prepare_all(
        machine: &Machine,
        operands: &'a Operands,
        (input, columns): (&[f32], usize),
        projections: &[Projection],
        staging: &'a mut Scratch,
    ) -> Result<Vec<Self>> {
        let unprepared = projections.iter().map(|projection| {
            let (matrix, rows) = operands.packed(projection.weight, Form::Panels)?.matrix()?;
            let bias = projection.bias.map(|bias| operands.slice(bias)).transpose()?;
            Ok(Self { matrix, rows, bias, form: matrix.layout.input_form(machine.quantize_activations), input: &[] })
        });
        let mut factors: Vec<_> = unprepared.collect::<Result<_>>()?;
        let words = |form: InputForm| input.len() / columns * form.token_words(columns);
        let mut free = staging.take(factors.iter().map(|factor| words(factor.form)).sum());
        for index in 0..factors.len() {
            let form = factors[index].form;
            factors[index].input = match factors[..index].iter().find(|earlier| earlier.form == form) {
                Some(earlier) => earlier.input,
                None => {
                    let prepared;
                    (prepared, free) = free.split_at_mut(words(form));
                    prepare(machine, form, (input, columns), prepared);
                    prepared
                }
            };
        }
        Ok(factors)
    }

    fn panels(&self) -> usize {
        self.rows.div_ceil(PANEL_ROWS)
    }

    /// The patch's results with their bias, token by token.
    fn multiply<'s>(
        &self,
        isa: Isa,
        patch: &Patch,
        sums: &'s mut Scratch,
        scratch: &mut Scratch,
    ) -> impl Iterator<Item = &'s mut [f32]> + use<'s, 'a> {
        let (words, width) = (self.form.token_words(self.matrix.columns), patch.panels.len() * PANEL_ROWS);
        let input = &self.input[patch.tokens.start * words..patch.tokens.end * words];
        let sums = sums.take(patch.tokens.len() * width);
        self.matrix.slice(patch.panels.clone()).multiply(isa, self.form, input, sums, scratch);
        let (outputs, bias) = (patch.outputs(self.rows), self.bias);
        sums.chunks_exact_mut(width).map(move |sums| {
            let sums = &mut sums[..outputs.len()];
            if let Some(bias) = bias {
                rows::add(isa, &bias[outputs.clone()], sums);
            }
            sums
        })
    }
}

fn prepare(machine: &Machine, form: InputForm, (input, columns): (&[f32], usize), out: &mut [u32]) {
    let (tile, words) = (form.tile_tokens(), form.token_words(columns));
    machine.team.limited(input.len(), LIGHT_GRAIN).run_chunks(out, tile * words, |first, out| {
        form.prepare(machine.isa, &input[first * tile * columns..][..out.len() / words * columns], columns, out);
    });
}

/// A rectangle of one projection's results.
struct Patch {
    tokens: Range<usize>,
    panels: Range<usize>,
}

impl Patch {
    /// The patch's columns in a result of this `width`, which the last panel may overhang.
    fn outputs(&self, width: usize) -> Range<usize> {
        self.panels.start * PANEL_ROWS..width.min(self.panels.end * PANEL_ROWS)
    }

    /// Where each token's results go in a matrix of this `width`.
    fn places(&self, width: usize) -> impl Iterator<Item = Range<usize>> {
        let outputs = self.outputs(width);
        self.tokens.clone().map(move |token| token * width + outputs.start..token * width + outputs.end)
    }
}

/// Covers the results of all `factors` with patches, and calls `work` on each with its factor's index.
fn for_each_patch(
    machine: &Machine,
    (input, columns): (&[f32], usize),
    factors: &[Factor],
    work: impl Fn(usize, Patch) + Sync,
) {
    let (tokens, panels) = (input.len() / columns, factors.iter().map(Factor::panels).sum::<usize>());
    let team = machine.team.limited(input.len().saturating_mul(panels * PANEL_ROWS), GRAIN);
    team.run(tokens.div_ceil(BLOCK_TOKENS) * panels, |mut items| {
        while !items.is_empty() {
            let (block, mut panel, mut index) = (items.start / panels, items.start % panels, 0);
            while panel >= factors[index].panels() {
                panel -= factors[index].panels();
                index += 1;
            }
            let tokens = block * BLOCK_TOKENS..tokens.min((block + 1) * BLOCK_TOKENS);
            let count = items.len().min(factors[index].panels() - panel).min(CALL_SUMS / tokens.len());
            work(index, Patch { tokens, panels: panel..panel + count });
            items.start += count;
        }
    });
}
