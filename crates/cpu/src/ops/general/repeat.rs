//! Broadcasting. Operands that repeat are spelled out a tile at a time, in the cache, so kernels see only equal slices.

use std::array::from_fn;

use hotshoe_kernels::{
    Isa, Scratch,
    general::{Axis, Strided},
};
use hotshoe_tensor::TensorView;

use super::{ITEM, team};
use crate::ops::{Machine, THREAD_SCRATCH};

/// The most elements that are spelled out at a time.
const TILE: usize = 2 << 10;
/// From this length on, a run is worth a call of the kernel to itself, which reads it in place.
const LONG_RUN: usize = 256;

/// How the elements of an operand are found for a range of the result.
enum Pattern {
    /// It has the result's shape.
    Dense,
    /// The whole of it comes again after this many elements, which are few, so that one tile serves all ranges.
    Periodic(Strided, usize),
    /// Runs of this many elements are read in place.
    Runs(Strided, usize),
    /// Each tile is gathered.
    Scattered(Strided),
}

impl Pattern {
    fn of(operand: &[usize], shape: &[usize]) -> Self {
        if operand == shape {
            return Self::Dense;
        }
        let mut dense = 1;
        let axes = operand.iter().zip(shape).rev().map(|(&own, &size)| {
            let stride = if own == 1 { 0 } else { dense as isize };
            dense *= own;
            (size, stride)
        });
        let strided = Strided::new(0, axes);
        let period = strided.axes().iter().skip_while(|axis| axis.stride == 0).map(|axis| axis.size).product();
        match strided.axes().last() {
            _ if period <= TILE / 2 => Self::Periodic(strided, period),
            Some(&Axis { size, stride: 1 }) if size >= LONG_RUN => Self::Runs(strided, size),
            _ => Self::Scattered(strided),
        }
    }

    /// The most elements from `first` on that can be read at once.
    fn reach(&self, first: usize) -> usize {
        match self {
            Self::Dense => usize::MAX,
            Self::Runs(_, run) => run - first % run,
            Self::Periodic(..) | Self::Scattered(_) => TILE,
        }
    }
}

/// One thread's access to one operand.
struct Reader<'a> {
    isa: Isa,
    operand: TensorView<'a>,
    pattern: &'a Pattern,
    tile: &'a mut [u8],
}

impl<'a> Reader<'a> {
    /// It will read `count` elements in all, of a result of `total`.
    fn new(
        isa: Isa,
        (operand, pattern): (TensorView<'a>, &'a Pattern),
        (count, total): (usize, usize),
        scratch: &'a mut Scratch,
    ) -> Self {
        let size = operand.dtype().block_bytes();
        let tile = match pattern {
            Pattern::Dense | Pattern::Runs(..) => &mut [],
            Pattern::Scattered(_) => scratch.take(TILE * size),
            Pattern::Periodic(strided, period) => {
                let tile = scratch.take(total.min(count.min(TILE) + period - 1) * size);
                strided.copy(isa, size, operand.bytes(), 0, tile);
                tile
            }
        };
        Self { isa, operand, pattern, tile }
    }

    fn read(&mut self, first: usize, count: usize) -> &[u8] {
        let (size, bytes) = (self.operand.dtype().block_bytes(), self.operand.bytes());
        let (source, start) = match self.pattern {
            Pattern::Dense => (bytes, first),
            Pattern::Periodic(_, period) => (&*self.tile, first % period),
            Pattern::Runs(strided, _) => (bytes, strided.source(first)),
            Pattern::Scattered(strided) => {
                strided.copy(self.isa, size, bytes, first, &mut self.tile[..count * size]);
                (&*self.tile, 0)
            }
        };
        &source[start * size..][..count * size]
    }
}

/// Calls `kernel` on parts of `out`, which has this `shape`, with the elements of up to three `operands` for each.
/// `cost` is how many plain passes over memory the kernel is worth.
pub(super) fn for_each_tile<const N: usize>(
    machine: &Machine,
    (operands, shape): ([TensorView; N], &[usize]),
    cost: usize,
    out: &mut [u8],
    kernel: impl Fn([&[u8]; N], &mut [u8]) + Sync,
) {
    let (patterns, total) = (operands.map(|operand| Pattern::of(operand.shape(), shape)), shape.iter().product());
    let (size, widest) = (out.len() / total, operands[N - 1].dtype().block_bytes());
    team(machine, total * widest, cost).run_chunks(out, ITEM * size, |item, out| {
        THREAD_SCRATCH.with_borrow_mut(|scratches| {
            let (mut first, count, mut scratches) = (item * ITEM, out.len() / size, scratches.iter_mut());
            let mut readers: [Reader; N] = from_fn(|index| {
                let scratch = scratches.next().expect("there is a scratch for each operand");
                Reader::new(machine.isa, (operands[index], &patterns[index]), (count, total), scratch)
            });
            let mut out = out;
            while !out.is_empty() {
                let count = patterns.iter().fold(out.len() / size, |count, pattern| count.min(pattern.reach(first)));
                let (tile, rest) = out.split_at_mut(count * size);
                kernel(readers.each_mut().map(|reader| reader.read(first, count)), tile);
                (first, out) = (first + count, rest);
            }
        });
    });
}
