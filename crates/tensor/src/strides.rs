//! Arithmetic on shapes and strides. Strides count bytes, and a block type's last axis steps by blocks.

use std::ops::Range;

use crate::{DType, Result, ensure, error};

/// The strides of a dense row-major tensor.
pub fn row_major(dtype: DType, shape: &[usize]) -> Result<Vec<isize>> {
    // This rules out overflow below.
    dtype.byte_len(shape)?;
    let (mut strides, mut stride) = (vec![0; shape.len()], dtype.block_bytes());
    for (axis, steps) in steps(dtype, shape).enumerate().rev() {
        strides[axis] = stride as isize;
        stride *= steps;
    }
    Ok(strides)
}

/// The bytes that a tensor touches, counted from its first element. Negative strides reach before it.
pub fn extent(dtype: DType, shape: &[usize], strides: &[isize]) -> Result<Range<isize>> {
    ensure!(shape.len() == strides.len(), InvalidArgument, "the shape {shape:?} cannot have the strides {strides:?}");
    if dtype.byte_len(shape)? == 0 {
        return Ok(0..0);
    }
    let stretch = |extent: Range<isize>, (steps, &stride): (usize, &isize)| {
        let reach = stride.checked_mul(steps as isize - 1)?;
        let extent = extent.start.checked_add(reach.min(0))?..extent.end.checked_add(reach.max(0))?;
        extent.end.checked_sub(extent.start).map(|_| extent)
    };
    let extent = steps(dtype, shape).zip(strides).try_fold(0..dtype.block_bytes() as isize, stretch);
    extent
        .ok_or_else(|| error!(InvalidArgument, "the shape {shape:?} with strides {strides:?} is too large to address"))
}

/// The elements or blocks along each axis.
fn steps(dtype: DType, shape: &[usize]) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
    shape.iter().enumerate().map(move |(axis, size)| size / if axis + 1 == shape.len() { dtype.block_len() } else { 1 })
}

/// A layout with as few axes as can describe it: none of length 1, and no two that are one run together.
pub(crate) struct Walk {
    /// Steps and stride, innermost first. There is at least one.
    axes: Vec<(usize, isize)>,
    item_bytes: usize,
}

impl Walk {
    /// The tensor must not be empty.
    pub fn new(dtype: DType, shape: &[usize], strides: &[isize]) -> Self {
        let (mut axes, item_bytes): (Vec<(usize, isize)>, _) = (Vec::new(), dtype.block_bytes());
        for (steps, &stride) in steps(dtype, shape).zip(strides).rev().filter(|&(steps, _)| steps != 1) {
            match axes.last_mut() {
                Some(inner) if inner.1.checked_mul(inner.0 as isize) == Some(stride) => inner.0 *= steps,
                _ => axes.push((steps, stride)),
            }
        }
        if axes.is_empty() {
            axes.push((1, item_bytes as isize));
        }
        Self { axes, item_bytes }
    }

    pub fn is_dense(&self) -> bool {
        matches!(self.axes[..], [(_, stride)] if stride == self.item_bytes as isize)
    }

    /// Fills `out` with the items from number `first` on, in row-major order. Item 0 is at `origin` in `memory`.
    pub fn gather(&self, memory: &[u8], origin: usize, mut first: usize, mut out: &mut [u8]) {
        let (row_items, stride) = self.axes[0];
        while !out.is_empty() {
            let (mut start, mut rest) = (origin, first);
            for &(steps, stride) in &self.axes {
                start = start.wrapping_add_signed((rest % steps) as isize * stride);
                rest /= steps;
            }
            let count = (row_items - first % row_items).min(out.len() / self.item_bytes);
            let row;
            (row, out) = out.split_at_mut(count * self.item_bytes);
            // A constant size turns each copy into one load and store.
            match self.item_bytes {
                size if stride == size as isize => row.copy_from_slice(&memory[start..][..row.len()]),
                1 => copy_items(memory, start, stride, 1, row),
                2 => copy_items(memory, start, stride, 2, row),
                4 => copy_items(memory, start, stride, 4, row),
                8 => copy_items(memory, start, stride, 8, row),
                size => copy_items(memory, start, stride, size, row),
            }
            first += count;
        }
    }
}

#[inline(always)]
fn copy_items(memory: &[u8], mut start: usize, stride: isize, size: usize, out: &mut [u8]) {
    for item in out.chunks_exact_mut(size) {
        item.copy_from_slice(&memory[start..][..size]);
        start = start.wrapping_add_signed(stride);
    }
}
