//! The ops that work on each row of the last axis on its own.

use bytemuck::cast_slice_mut;
use hotshoe_kernels::general::{self as kernels, Ranking, RankingKernel};
use hotshoe_tensor::TensorView;

use super::{ITEM, team};
use crate::ops::Machine;

pub(super) fn softmax(machine: &Machine, (input, width): (&[f32], usize), out: &mut [u8]) {
    // The kernel passes over all its rows twice, so it gets no more than the cache holds.
    let block = ITEM.next_multiple_of(width);
    team(machine, out.len(), 4).run_chunks(cast_slice_mut(out), block, |first, out| {
        for (input, out) in input[first * block..].chunks(block).zip(out.chunks_mut(block)) {
            kernels::softmax(machine.isa, input, width, out);
        }
    });
}

pub(super) fn layer_norm(
    machine: &Machine,
    input: &[f32],
    (scale, bias): (&[f32], Option<&[f32]>),
    epsilon: f32,
    out: &mut [u8],
) {
    team(machine, out.len(), 2).run_chunks(cast_slice_mut(out), scale.len(), |row, out| {
        kernels::layer_norm(machine.isa, &input[row * scale.len()..], scale, bias, epsilon, out);
    });
}

pub(super) fn top_k(machine: &Machine, kernel: RankingKernel, ranking: Ranking, input: TensorView, out: &mut [u8]) {
    let (row_bytes, cost) = (ranking.width * input.dtype().block_bytes(), ranking.count.min(8));
    team(machine, input.bytes().len(), cost).run_chunks(cast_slice_mut(out), ranking.count, |row, out| {
        kernel(machine.isa, ranking, &input.bytes()[row * row_bytes..], out);
    });
}
