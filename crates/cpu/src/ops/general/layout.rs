//! The ops that rearrange elements by a fixed rule.

use hotshoe_graph::View;
use hotshoe_kernels::general::{Strided, spread_rows};
use hotshoe_tensor::TensorView;

use super::{ITEM, team};
use crate::ops::Machine;

/// About how much of a concatenation is made at a time. It stays in the cache while each part is written into it.
const BLOCK_BYTES: usize = 16 << 10;

pub(super) fn copy(machine: &Machine, view: &View, input: TensorView, out: &mut [u8]) {
    let (strided, size) = (Strided::new(view.offset, view.axes().rev()), input.dtype().block_bytes());
    let (chunk, cost) = (ITEM.next_multiple_of(strided.grain()), if strided.grain() > 1 { 2 } else { 1 });
    team(machine, out.len(), cost).run_chunks(out, chunk * size, |item, out| {
        strided.copy(machine.isa, size, input.bytes(), item * chunk, out);
    });
}

/// Each of the `rows` of `out` is a row of each part, end to end.
pub(super) fn concat(machine: &Machine, parts: &[TensorView], rows: usize, out: &mut [u8]) {
    let (team, pitch) = (team(machine, out.len(), 1), out.len() / rows);
    // The bytes of each part, its width, and where it starts in a row.
    let mut end = 0;
    let parts = parts.iter().map(TensorView::bytes).filter(|part| !part.is_empty()).map(|part| {
        end += part.len() / rows;
        (part, part.len() / rows, end - part.len() / rows)
    });
    let parts: Vec<_> = parts.collect();

    if pitch <= BLOCK_BYTES {
        let block_rows = BLOCK_BYTES / pitch;
        return team.run_chunks(out, block_rows * pitch, |first, out| {
            for (block, out) in (first..).zip(out.chunks_mut(block_rows * pitch)) {
                for &(part, width, start) in &parts {
                    let input = &part[block * block_rows * width..][..out.len() / pitch * width];
                    spread_rows(input, width, pitch, &mut out[start..]);
                }
            }
        });
    }
    team.run_chunks(out, BLOCK_BYTES, |block, mut out| {
        let (mut row, mut column) = (block * BLOCK_BYTES / pitch, block * BLOCK_BYTES % pitch);
        while !out.is_empty() {
            let (part, width, start) = parts[parts.partition_point(|&(.., start)| start <= column) - 1];
            let (piece, rest) = out.split_at_mut(out.len().min(start + width - column));
            piece.copy_from_slice(&part[row * width + column - start..][..piece.len()]);
            (column, out) = (column + piece.len(), rest);
            if column == pitch {
                (row, column) = (row + 1, 0);
            }
        }
    });
}
