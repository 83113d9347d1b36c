//! The ops that fold elements along an axis. A reduction is a window that covers its axis.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use hotshoe_graph::Window;
use hotshoe_kernels::{
    Scratch,
    general::{Fold, Operator, Slide, log_sum_exp},
};
use hotshoe_tensor::{DType, Result, TensorView};

use super::{ITEM, team};
use crate::ops::Machine;

/// The elements of a piece of a long row. Pieces are folded on their own, so that threads can share one row.
const ROW_PIECE: usize = 8 << 10;
/// The steps of a piece of an outer axis: as many streams as the prefetcher can follow.
const COLUMN_PIECE: usize = 32;

/// The elements along `axes`, and those after them.
fn split(shape: &[usize], axes: Range<usize>) -> [usize; 2] {
    [shape[axes.clone()].iter().product(), shape[axes.end..].iter().product()]
}

/// A fold over elements of one size.
#[derive(Clone, Copy)]
struct Folder<'a> {
    machine: &'a Machine<'a>,
    fold: Fold,
    size: usize,
}

impl Folder<'_> {
    fn slide(self, slide: Slide, input: &[u8], out: &mut [u8]) {
        let taps = slide.size.min(slide.length).max(1);
        let chunk = (ITEM / taps).max(1).next_multiple_of(slide.inner.next_power_of_two().min(256));
        team(self.machine, out.len(), taps).run_chunks(out, chunk * self.size, |item, out| {
            (self.fold.pool)(self.machine.isa, &slide, input, item * chunk, out);
        });
    }

    /// Folds the middle axis of `[outer, length, inner]` at once. With the outer axis joined to it, that is one slide.
    fn whole(self, [length, inner]: [usize; 2], input: &[u8], out: &mut [u8]) {
        let (places, size) = (out.len() / self.size / inner, length.max(1));
        let slide = Slide { length: places * length, inner, size, stride: size, dilation: 1, padding: 0, places };
        self.slide(slide, input, out);
    }

    /// [`whole`](Self::whole), but a long axis is folded in pieces, and then their results are.
    fn in_pieces(self, [length, inner]: [usize; 2], input: &[u8], out: &mut [u8], staging: &mut Scratch) {
        let size = if inner == 1 { ROW_PIECE } else { COLUMN_PIECE };
        if length <= 2 * size {
            return self.whole([length, inner], input, out);
        }
        let places = length.div_ceil(size);
        let pieces = staging.take(out.len() * places);
        self.slide(Slide { length, inner, size, stride: size, dilation: 1, padding: 0, places }, input, pieces);
        self.in_pieces([places, inner], pieces, out, &mut Scratch::default());
    }
}

/// Gives false if there is no kernel.
pub(super) fn reduce(
    machine: &Machine,
    operator: Operator,
    input: TensorView,
    axes: Range<usize>,
    out: &mut [u8],
    staging: &mut Scratch,
) -> Result<bool> {
    let (dtype, [length, inner]) = (input.dtype(), split(input.shape(), axes));
    if (operator, dtype, inner) == (Operator::LogAddExp, DType::F32, 1) && length > 0 {
        let input = input.as_slice::<f32>()?;
        team(machine, size_of_val(input), 4).run_chunks(cast_slice_mut(out), 1, |row, out| {
            log_sum_exp(machine.isa, &input[row * length..], length, out);
        });
        return Ok(true);
    }
    let Some(fold) = Fold::of(operator, dtype) else { return Ok(false) };
    let folder = Folder { machine, fold, size: dtype.block_bytes() };
    match operator {
        // The product of a piece might overflow where that of all does not.
        Operator::Mul => folder.whole([length, inner], input.bytes(), out),
        _ => folder.in_pieces([length, inner], input.bytes(), out, staging),
    }
    Ok(true)
}

pub(super) fn pool(machine: &Machine, fold: Fold, input: TensorView, axis: usize, window: Window, out: &mut [u8]) {
    let ([length, inner], Window { size, stride, dilation, padding, places }) =
        (split(input.shape(), axis..axis + 1), window);
    let slide = Slide { length, inner, size, stride, dilation, padding, places };
    Folder { machine, fold, size: input.dtype().block_bytes() }.slide(slide, input.bytes(), out);
}

pub(super) fn cumulative(machine: &Machine, fold: Fold, input: TensorView, axis: usize, out: &mut [u8]) {
    let [length, inner] = split(input.shape(), axis..axis + 1);
    let block_bytes = length * inner * input.dtype().block_bytes();
    team(machine, out.len(), 4).run_chunks(out, block_bytes, |block, out| {
        (fold.prefixes)(&input.bytes()[block * block_bytes..][..out.len()], [length, inner], out);
    });
}
