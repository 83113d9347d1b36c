//! What the general ops compute. Each says what element `index` of its result, of the given `shape`, is.

use std::ops::Range;

use hotshoe_tensor::{DType, Result, Storage, Tensor, TensorView, bail};

use super::number::Number;
use crate::{Binary, View, Window};

/// The element of `operand` that is repeated into element `index` of a result of this `shape`.
pub(super) fn repeated(operand: TensorView, shape: &[usize], mut index: usize) -> usize {
    let (mut source, mut stride) = (0, 1);
    for (&size, &own) in shape.iter().zip(operand.shape()).rev() {
        source += index % size % own * stride;
        (index, stride) = (index / size, stride * own);
    }
    source
}

/// A tensor whose every element is copied from the tensor and the place that `source` gives for it.
pub(super) fn moved<'a>(
    dtype: DType,
    shape: &[usize],
    mut source: impl FnMut(usize) -> Result<(TensorView<'a>, usize)>,
) -> Result<Tensor> {
    let size = dtype.block_bytes();
    let storage = Storage::filled(dtype.byte_len(shape)?, |bytes| {
        bytes.chunks_exact_mut(size).enumerate().try_for_each(|(index, element)| {
            source(index).map(|(tensor, place)| element.copy_from_slice(&tensor.bytes()[place * size..][..size]))
        })
    })?;
    Tensor::from_storage(dtype, shape, storage)
}

/// The elements along `axes`, and those after them.
fn split(shape: &[usize], axes: Range<usize>) -> (usize, usize) {
    (shape[axes.clone()].iter().product(), shape[axes.end..].iter().product())
}

pub(super) fn concat(parts: &[TensorView], axis: usize, shape: &[usize]) -> Result<Tensor> {
    let (length, inner) = split(shape, axis..axis + 1);
    let owners: Vec<_> =
        parts.iter().flat_map(|part| (0..part.shape()[axis] * inner.min(1)).map(move |at| (*part, at))).collect();
    moved(parts[0].dtype(), shape, |index| {
        let (part, place) = owners[index / inner % length];
        Ok((part, (index / inner / length * part.shape()[axis] + place) * inner + index % inner))
    })
}

/// The place, among axes of these `sizes`, that the `indices` give at `index`.
fn indexed(indices: &[TensorView], sizes: &[usize], index: usize) -> Result<usize> {
    indices.iter().zip(sizes).try_fold(0, |place, (&indices, &size)| match Number::at(indices, index) {
        Number::Integer(at) if (-(size as i128)..size as i128).contains(&at) => {
            Ok(place * size + at.rem_euclid(size as i128) as usize)
        }
        Number::Integer(at) => bail!(InvalidArgument, "index {at} is out of range for an axis of size {size}"),
        Number::Float(_) => bail!(Internal, "an index is a float"),
    })
}

pub(super) fn gather(input: TensorView, axis: usize, indices: &[TensorView], shape: &[usize]) -> Result<Tensor> {
    let (length, inner) = split(input.shape(), axis..axis + indices.len());
    let picks: usize = indices[0].shape().iter().product();
    moved(input.dtype(), shape, |index| {
        let place = indexed(indices, &input.shape()[axis..], index / inner % picks)?;
        Ok((input, (index / inner / picks * length + place) * inner + index % inner))
    })
}

pub(super) fn scatter(
    input: TensorView,
    indices: &[TensorView],
    updates: TensorView,
    by: Option<Binary>,
) -> Result<Tensor> {
    let (dtype, shape) = (input.dtype(), input.shape());
    let (length, inner) = split(shape, 0..indices.len());
    let mut hits = vec![Vec::new(); length * inner.min(1)];
    for pick in 0..indices[0].shape().iter().product::<usize>() * inner.min(1) {
        hits[indexed(indices, shape, pick)?].push(pick);
    }
    let updates_of = |index: usize| hits[index / inner].iter().map(move |pick| pick * inner + index % inner);
    match by {
        None => {
            moved(dtype, shape, |index| Ok(updates_of(index).next_back().map_or((input, index), |at| (updates, at))))
        }
        Some(function) => Number::collect(dtype, shape, |index| {
            updates_of(index)
                .try_fold(Number::at(input, index), |sum, at| sum.binary(function, Number::at(updates, at)))
        }),
    }
}

fn fold(function: Binary, input: TensorView, mut places: impl Iterator<Item = usize>) -> Result<Number> {
    places.try_fold(Number::identity(function, input.dtype()), |sum, place| {
        sum.binary(function, Number::at(input, place))
    })
}

pub(super) fn reduce(function: Binary, input: TensorView, axes: Range<usize>, shape: &[usize]) -> Result<Tensor> {
    let (length, inner) = split(input.shape(), axes);
    Number::collect(input.dtype(), shape, |index| {
        fold(function, input, (0..length).map(|step| (index / inner * length + step) * inner + index % inner))
    })
}

pub(super) fn cumulative(function: Binary, input: TensorView, axis: usize) -> Result<Tensor> {
    let ((length, inner), mut running) = (split(input.shape(), axis..axis + 1), Vec::new());
    Number::collect(input.dtype(), input.shape(), |index| {
        let element = Number::at(input, index);
        if index.is_multiple_of(length * inner) {
            running.clear();
        }
        match running.get_mut(index % inner) {
            Some(sum) => *sum = element.binary(function, *sum)?,
            None => running.push(element),
        }
        Ok(running[index % inner])
    })
}

pub(super) fn pool(
    function: Binary,
    input: TensorView,
    axis: usize,
    window: Window,
    shape: &[usize],
) -> Result<Tensor> {
    let (length, inner) = split(input.shape(), axis..axis + 1);
    Number::collect(input.dtype(), shape, |index| {
        let (outer, place) = (index / inner / window.places, index / inner % window.places);
        let steps = (0..window.size).filter_map(|tap| window.source(place, tap, length));
        fold(function, input, steps.map(|step| (outer * length + step) * inner + index % inner))
    })
}

pub(super) fn top_k(input: TensorView, count: usize, largest: bool, shape: &[usize]) -> Result<Tensor> {
    let (width, mut order) = (input.shape()[shape.len() - 1], Vec::new());
    Number::collect(DType::I64, shape, |index| {
        if index.is_multiple_of(count) {
            let at = |place| Number::at(input, index / count * width + place);
            order = (0..width).collect();
            order.sort_by(|&a, &b| if largest { at(b).rank(at(a)) } else { at(a).rank(at(b)) });
        }
        Ok(Number::Integer(order[index % count] as i128))
    })
}

pub(super) fn batch_matmul(left: (&View, TensorView), right: (&View, TensorView), shape: &[usize]) -> Result<Tensor> {
    let (rank, dtype) = (shape.len(), left.1.dtype());
    let (rows, depth, columns) = (shape[rank - 2], left.0.shape[rank - 1], shape[rank - 1]);
    let at = |(view, tensor): (&View, TensorView), index| Number::at(tensor, view.source(index));
    Number::collect(dtype, shape, |index| {
        let (row, column) = (index / columns, index % columns);
        (0..depth).try_fold(Number::identity(Binary::Add, dtype), |sum, step| {
            let factor = at(right, (row / rows * depth + step) * columns + column);
            sum.binary(Binary::Add, at(left, row * depth + step).binary(Binary::Mul, factor)?)
        })
    })
}
