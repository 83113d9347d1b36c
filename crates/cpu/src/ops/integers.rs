//! Quantizing to uint8, and multiplying that by int8 weights.

use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
};

use bytemuck::{cast_slice, cast_slice_mut};
use hotshoe_graph::IntegerMatMul;
use hotshoe_kernels::{
    Scratch,
    matmul::{
        PANEL_ROWS,
        bytes::{self, Factors, Method},
    },
    quantize,
};
use hotshoe_tensor::{Result, lock};

use super::{
    LIGHT_GRAIN, Machine, THREAD_SCRATCH,
    epilogue::Destination,
    patches::{Patch, Product, Side},
};
use crate::{forms::Form, frame::Operands, memory::Shared};

/// The values of one item of work.
const PIECE: usize = 1024;

/// `results` are the codes, their scale and their zero.
pub(super) fn quantize(machine: &Machine, input: &[f32], results: &mut [&mut [u8]]) {
    let (team, extremes) = (machine.team.limited(input.len(), LIGHT_GRAIN), Mutex::new((0f32, 0f32)));
    team.run(input.len().div_ceil(PIECE), |pieces| {
        let (lowest, highest) =
            quantize::range(machine.isa, &input[pieces.start * PIECE..input.len().min(pieces.end * PIECE)]);
        let mut all = lock(&extremes);
        *all = (all.0.min(lowest), all.1.max(highest));
    });
    let (lowest, highest) = extremes.into_inner().unwrap_or_else(PoisonError::into_inner);
    let scale = if highest == lowest { 1.0 } else { (highest - lowest) / 255.0 };
    let zero = (-lowest / scale).round_ties_even() as u8;
    results[1].copy_from_slice(&scale.to_le_bytes());
    results[2][0] = zero;
    team.run_chunks(results[0], PIECE, |first, out| {
        quantize::quantize(machine.isa, &input[first * PIECE..][..out.len()], scale, zero, out)
    });
}

pub(super) fn matmul(
    machine: &Machine,
    op: &IntegerMatMul,
    operands: &Operands,
    out: &mut [u8],
    staging: &mut Scratch,
) -> Result<()> {
    let (isa, columns, zeros) = (machine.isa, machine.graph.width(op.input), operands.slice::<i8>(op.weight_zero)?);
    let (input, input_zero) = (operands.slice::<u8>(op.input)?, operands.slice::<u8>(op.input_zero)?[0]);
    let (weight, outputs) = (operands.packed(op.weight, Form::Bytes)?, zeros.len());
    let method = Method::choose(isa, weight.is_narrow, zeros);
    let mut run = |finish: &(dyn Fn(&Patch, &[i32]) + Sync)| {
        let prepare = |_, tokens: Range<usize>, out: &mut [u32]| {
            method.prepare(isa, &input[tokens.start * columns..tokens.end * columns], input_zero, columns, out);
        };
        let work = |patch: &Patch| {
            THREAD_SCRATCH.with_borrow_mut(|[sums, scratch, _]| {
                let (sums, size) = (sums.take(patch.tokens.len() * patch.width()), bytes::panel_bytes(columns));
                let panels = &weight.storage.bytes()[patch.panels.start * size..patch.panels.end * size];
                let factors = Factors { panels, columns, zeros: &zeros[patch.columns(outputs)], input_zero };
                method.multiply(isa, factors, patch.input(0), sums, scratch);
                finish(patch, sums);
            });
        };
        let (panels, token_words) = (outputs.div_ceil(PANEL_ROWS), method.token_words(columns));
        let sides = &[Side { panels, form_of: 0, tile_tokens: method.tile_tokens(isa), token_words }];
        Product { tokens: input.len() / columns, columns, sides, patched: 1, prepare: &prepare, work: &work }
            .run(machine.team, staging);
    };

    if let Some((scales, epilogue)) = &op.scaled {
        let (scales, destination) =
            (operands.slice(*scales)?, Destination::new(operands, epilogue, cast_slice_mut(out), outputs)?);
        run(&|patch, sums| {
            let place = [patch.tokens.clone(), patch.columns(outputs)];
            // SAFETY: patches do not overlap.
            unsafe { destination.write(isa, place, (cast_slice(sums), patch.width()), Some(scales)) };
        });
    } else {
        let out = Shared::<i32>::new(cast_slice_mut(out));
        run(&|patch, sums| {
            let own = patch.columns(outputs);
            for (token, sums) in patch.tokens.clone().zip(sums.chunks(patch.width())) {
                // SAFETY: patches do not overlap.
                unsafe { out.part_mut(token * outputs + own.start..token * outputs + own.end) }
                    .copy_from_slice(&sums[..own.len()]);
            }
        });
    }
    Ok(())
}
