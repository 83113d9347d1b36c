//! Products of float activations and a matrix of weights.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use hotshoe_graph::{Activation, Epilogue, Projection, ValueId};
use hotshoe_kernels::{
    Isa, Scratch, activations,
    matmul::{InputForm, Matrix, PANEL_ROWS},
    rows,
};
use hotshoe_tensor::Result;

use super::{
    Machine, THREAD_SCRATCH,
    epilogue::{Destination, curve},
    patches::{Patch, Product, Side},
};
use crate::{forms::Form, frame::Operands, memory::Shared};

/// The bias of `epilogue` gives way to those of the projections.
pub(super) fn project(
    machine: &Machine,
    operands: &Operands,
    (input, projections): (ValueId, &[Projection]),
    epilogue: Epilogue,
    results: &mut [&mut [u8]],
    staging: &mut Scratch,
) -> Result<()> {
    let factors = Factor::all(machine, operands, projections)?;
    let destinations = projections.iter().zip(&factors).zip(results).map(|((projection, factor), result)| {
        Destination::new(operands, &Epilogue { bias: projection.bias, ..epilogue }, cast_slice_mut(result), factor.rows)
    });
    let destinations = destinations.collect::<Result<Vec<_>>>()?;
    multiply(machine, operands.matrix(input)?, (&factors, factors.len()), staging, &|patch| {
        THREAD_SCRATCH.with_borrow_mut(|[sums, scratch, _]| {
            let factor = &factors[patch.side];
            let sums = factor.multiply(machine.isa, patch, patch.side, sums, scratch);
            let place = [patch.tokens.clone(), patch.columns(factor.rows)];
            // SAFETY: patches of one side do not overlap.
            unsafe { destinations[patch.side].write(machine.isa, place, (sums, patch.width()), None) };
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
    let (factors, result, isa) = (Factor::all(machine, operands, &gate_and_up)?, Shared::new(result), machine.isa);
    let [gate_bias, up_bias] =
        gate_and_up.map(|projection| projection.bias.map(|id| operands.slice::<f32>(id)).transpose());
    let (biases, width) = ([gate_bias?, up_bias?], factors[0].rows);
    multiply(machine, operands.matrix(input)?, (&factors, 1), staging, &|patch| {
        THREAD_SCRATCH.with_borrow_mut(|[gate_sums, up_sums, scratch]| {
            let columns = patch.columns(width);
            let [gates, ups] = [(0, gate_sums), (1, up_sums)].map(|(side, sums)| {
                let sums = factors[side].multiply(isa, patch, side, sums, scratch);
                if let Some(bias) = biases[side] {
                    sums.chunks_mut(patch.width()).for_each(|sums| rows::add(isa, &bias[columns.clone()], sums));
                }
                sums.chunks(patch.width())
            });
            for (token, (gate, up)) in patch.tokens.clone().zip(gates.zip(ups)) {
                // SAFETY: patches do not overlap.
                let out = unsafe { result.part_mut(token * width + columns.start..token * width + columns.end) };
                activations::gate(isa, curve(activation), gate, up, out);
            }
        });
    });
    Ok(())
}

/// A matrix, and the form in which it wants its input.
pub(super) struct Factor<'a> {
    pub matrix: Matrix<'a>,
    /// Before padding.
    pub rows: usize,
    pub form: InputForm,
}

impl<'a> Factor<'a> {
    pub fn new(machine: &Machine, (matrix, rows): (Matrix<'a>, usize)) -> Self {
        Self { matrix, rows, form: matrix.layout.input_form(machine.quantize_activations) }
    }

    fn all(machine: &Machine, operands: &'a Operands, projections: &[Projection]) -> Result<Vec<Self>> {
        let factor = |projection: &Projection| operands.packed(projection.weight, Form::Panels)?.matrix();
        projections.iter().map(|projection| Ok(Self::new(machine, factor(projection)?))).collect()
    }

    pub fn side(&self, form_of: usize) -> Side {
        let (tile_tokens, token_words) = (self.form.tile_tokens(), self.form.token_words(self.matrix.columns));
        Side { panels: self.rows.div_ceil(PANEL_ROWS), form_of, tile_tokens, token_words }
    }

    /// The patch's sums, where this matrix is `side`.
    pub fn multiply<'s>(
        &self,
        isa: Isa,
        patch: &Patch,
        side: usize,
        sums: &'s mut Scratch,
        scratch: &mut Scratch,
    ) -> &'s mut [f32] {
        let sums = sums.take(patch.tokens.len() * patch.width());
        self.matrix.slice(patch.panels.clone()).multiply(isa, self.form, patch.input(side), sums, scratch);
        sums
    }
}

/// Calls `work` on patches that cover the results of the first `patched` of `factors`.
pub(super) fn multiply(
    machine: &Machine,
    (input, columns): (&[f32], usize),
    (factors, patched): (&[Factor], usize),
    staging: &mut Scratch,
    work: &(dyn Fn(&Patch) + Sync),
) {
    let form_of = |factor: &Factor| factors.iter().position(|other| other.form == factor.form).unwrap_or(0);
    let sides: Vec<_> = factors.iter().map(|factor| factor.side(form_of(factor))).collect();
    let prepare = |side: usize, tokens: Range<usize>, out: &mut [u32]| {
        factors[side].form.prepare(machine.isa, &input[tokens.start * columns..tokens.end * columns], columns, out);
    };
    Product { tokens: input.len() / columns, columns, sides: &sides, patched, prepare: &prepare, work }
        .run(machine.team, staging);
}
