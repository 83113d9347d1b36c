//! Rearranging an array, which mostly changes only its strides.

use std::{cmp::Reverse, ops::Range};

use hotshoe_graph::{Op, ValueType, View};
use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{Array, resolve_axis};

impl<'t> Array<'t> {
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        self.dtype().byte_len(shape)?;
        let fits = shape.iter().product::<usize>() == self.len();
        ensure!(fits, InvalidArgument, "cannot reshape {:?} to {shape:?}", self.shape());
        let view =
            if self.len() == 0 { Some(View::dense(self.view().input, shape)) } else { self.view().reshaped(shape) };
        Ok(self.with_view(view.map_or_else(|| self.dense().map(|copy| View::dense(copy, shape)), Ok)?))
    }

    /// The same bits as another dtype of the same size.
    pub fn bitcast(self, dtype: DType) -> Result<Self> {
        self.trace.push(Op::Reshape { input: self.flat()?, ty: ValueType::fixed(dtype, self.shape()) })
    }

    /// Gives the array a new axis of size 1, which is then its `axis`.
    pub fn unsqueeze(self, axis: usize) -> Result<Self> {
        resolve_axis(axis as i64, self.rank() + 1)?;
        let mut view = self.view().clone();
        view.shape.insert(axis, 1);
        view.strides.insert(axis, 0);
        Ok(self.with_view(view))
    }

    /// Takes away an axis of size 1.
    pub fn squeeze(self, axis: usize) -> Result<Self> {
        ensure!(self.size(axis)? == 1, InvalidArgument, "axis {axis} of shape {:?} is not of size 1", self.shape());
        let mut view = self.view().clone();
        view.shape.remove(axis);
        view.strides.remove(axis);
        Ok(self.with_view(view))
    }

    /// Takes away several axes of size 1.
    pub fn squeeze_all(self, axes: &[usize]) -> Result<Self> {
        (0..self.rank()).rev().filter(|axis| axes.contains(axis)).try_fold(self, Self::squeeze)
    }

    /// The size of an axis that may not exist.
    pub fn size(self, axis: usize) -> Result<usize> {
        Ok(self.shape()[resolve_axis(axis as i64, self.rank())?])
    }

    /// Axis `i` of the result is axis `order[i]` of this array.
    pub fn permute(self, order: &[usize]) -> Result<Self> {
        let sound = order.len() == self.rank() && (0..self.rank()).all(|axis| order.contains(&axis));
        ensure!(sound, InvalidArgument, "{order:?} is no order for the axes of shape {:?}", self.shape());
        Ok(self.with_view(self.view().permuted(order)))
    }

    /// Moves one axis, and keeps the order of the others.
    pub fn move_axis(self, from: usize, to: usize) -> Result<Self> {
        self.size(from.max(to))?;
        let mut order: Vec<_> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.permute(&order)
    }

    /// Swaps the last two axes.
    pub fn transposed(self) -> Result<Self> {
        self.move_axis(self.axis(-1)?, self.axis(-2)?)
    }

    /// Takes `count` indices along `axis`, from `start` on and `step` apart.
    pub fn slice(self, axis: usize, start: usize, count: usize, step: isize) -> Result<Self> {
        let (size, mut view) = (self.size(axis)?, self.view().clone());
        let last = start as i128 + (count as i128 - 1) * step as i128;
        let fits = count == 0 || start < size && (0..size as i128).contains(&last);
        ensure!(
            fits,
            InvalidArgument,
            "{count} indices from {start} by {step} leave axis {axis} of shape {:?}",
            view.shape
        );
        view.shape[axis] = count;
        if !view.is_empty() {
            view.offset = view.offset.wrapping_add_signed(start as isize * view.strides[axis]);
            view.strides[axis] *= if count > 1 { step } else { 0 };
        }
        Ok(self.with_view(view))
    }

    pub fn narrow(self, axis: usize, range: Range<usize>) -> Result<Self> {
        self.slice(axis, range.start, range.len(), 1)
    }

    /// Takes one index along `axis`, which goes away.
    pub fn at(self, axis: usize, index: usize) -> Result<Self> {
        self.slice(axis, index, 1, 1)?.squeeze(axis)
    }

    pub fn flip(self, axis: usize) -> Result<Self> {
        self.slice(axis, self.size(axis)?.saturating_sub(1), self.size(axis)?, -1)
    }

    /// The elements whose indices along two axes are equal. They lie along `kept`, and `dropped` goes away.
    pub fn diagonal(self, kept: usize, dropped: usize) -> Result<Self> {
        let (fits, mut view) = (self.size(kept)? == self.size(dropped)?, self.view().clone());
        ensure!(fits, InvalidArgument, "axes {kept} and {dropped} of shape {:?} differ in size", view.shape);
        view.strides[kept] += view.strides[dropped];
        view.shape[dropped] = 1;
        self.with_view(view).squeeze(dropped)
    }

    /// Turns `axis` into the `places` of a window, `stride` apart, and adds a last axis for its `size` taps.
    pub fn windows(
        self,
        axis: usize,
        (places, stride): (usize, usize),
        (size, dilation): (usize, usize),
    ) -> Result<Self> {
        let (length, mut view) = (self.size(axis)?, self.view().clone());
        let reach = |count: usize, step: usize| count.saturating_sub(1).saturating_mul(step);
        let fits = places.min(size) == 0 || reach(places, stride).saturating_add(reach(size, dilation)) < length;
        ensure!(
            fits,
            InvalidArgument,
            "{places} windows of {size} do not fit in axis {axis} of shape {:?}",
            view.shape
        );
        let (unit, taken) = (view.strides[axis], |count: usize, step: usize| if count > 1 { step as isize } else { 0 });
        (view.shape[axis], view.strides[axis]) = (places, unit.wrapping_mul(taken(places, stride)));
        view.shape.push(size);
        view.strides.push(unit.wrapping_mul(taken(size, dilation)));
        self.dtype().byte_len(&view.shape)?;
        Ok(self.with_view(view))
    }

    /// Repeats the array to fill `shape`, by NumPy's rules.
    pub fn broadcast_to(self, shape: &[usize]) -> Result<Self> {
        self.dtype().byte_len(shape)?;
        ensure!(
            broadcast_shapes(self.shape(), shape)? == shape,
            InvalidArgument,
            "cannot repeat {:?} to {shape:?}",
            self.shape()
        );
        let mut strides = vec![0; shape.len() - self.rank()];
        strides.extend(self.view().axes().map(|(size, stride)| if size == 1 { 0 } else { stride }));
        Ok(self.with_view(View { shape: shape.to_vec(), strides, ..*self.view() }))
    }

    pub fn concat(parts: &[Self], axis: usize) -> Result<Self> {
        let Some(&largest) = parts.iter().max_by_key(|part| part.without_repeats().len()) else {
            bail!(InvalidArgument, "there is nothing to join")
        };
        let (order, mut inputs) = (largest.memory_order(), Vec::new());
        for &part in parts {
            let same = |other| other == axis || part.shape()[other] == largest.shape()[other];
            let fits = part.rank() == largest.rank() && axis < part.rank() && (0..part.rank()).all(same);
            ensure!(
                fits,
                InvalidArgument,
                "cannot join {:?} and {:?} along axis {axis}",
                part.shape(),
                largest.shape()
            );
            if part.shape()[axis] > 0 {
                inputs.push(part.permute(&order)?);
            }
        }
        if inputs.len() <= 1 {
            return inputs.first().map_or(Ok(largest), |part| part.unpermute(&order));
        }
        let inputs = inputs.into_iter().map(Self::dense).collect::<Result<_>>()?;
        largest.trace.push(Op::Concat { inputs, axis: place_of(axis, &order) })?.unpermute(&order)
    }

    /// Joins arrays of one shape along a new axis.
    pub fn stack(parts: &[Self], axis: usize) -> Result<Self> {
        Self::concat(&parts.iter().map(|part| part.unsqueeze(axis)).collect::<Result<Vec<_>>>()?, axis)
    }

    /// Lengthens `axis` at both ends with `filler`, which has one element.
    pub fn pad(
        self,
        axis: usize,
        [before, after]: [usize; 2],
        filler: impl super::elementwise::Operand<'t>,
    ) -> Result<Self> {
        let filler = filler.beside(self)?.reshape(&[])?;
        self.size(axis)?;
        let margin = |size| filler.broadcast_to(&[&self.shape()[..axis], &[size], &self.shape()[axis + 1..]].concat());
        Self::concat(&[margin(before)?, self, margin(after)?], axis)
    }

    /// The axes from the outermost in memory to the innermost. Those that go nowhere stay in their places.
    pub(super) fn memory_order(self) -> Vec<usize> {
        let view = self.view();
        let moves = |axis: &usize| view.shape[*axis] > 1 && view.strides[*axis] != 0;
        let mut sorted: Vec<_> = (0..self.rank()).filter(moves).collect();
        sorted.sort_by_key(|&axis| Reverse(view.strides[axis].abs()));
        let mut sorted = sorted.into_iter();
        (0..self.rank()).map(|axis| if moves(&axis) { sorted.next().unwrap_or(axis) } else { axis }).collect()
    }

    /// Undoes [`permute`](Self::permute).
    pub fn unpermute(self, order: &[usize]) -> Result<Self> {
        self.permute(&(0..order.len()).map(|axis| place_of(axis, order)).collect::<Vec<_>>())
    }

    /// Shrinks each axis that only repeats to size 1.
    pub(super) fn without_repeats(self) -> Self {
        let shape = self.view().axes().map(|(size, stride)| if stride == 0 { size.min(1) } else { size }).collect();
        self.with_view(View { shape, ..self.view().clone() })
    }
}

/// Where `axis` is after permuting by `order`.
pub(super) fn place_of(axis: usize, order: &[usize]) -> usize {
    order.iter().position(|&other| other == axis).unwrap_or(axis)
}

/// The shape that both repeat to, by NumPy's rules.
pub(crate) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (mut shape, shorter) = if a.len() < b.len() { (b.to_vec(), a) } else { (a.to_vec(), b) };
    for (size, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        ensure!(*size == other || *size == 1 || other == 1, InvalidArgument, "the shapes {a:?} and {b:?} do not match");
        *size = if *size == 1 { other } else { *size };
    }
    Ok(shape)
}
