//! Reading and writing at indices that the model computes. An index that is out of range fails the call.

use hotshoe_graph::Binary;
use hotshoe_tensor::{DType, Result, ensure};

use super::{Operation, Operator, Outputs, reductions::for_sums};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::exact("Gather", |op| Ok(vec![op.input(0)?.take(axis(op)?, op.input(1)?)?])),
    Operator::exact("GatherElements", |op| Ok(vec![op.input(0)?.take_along(axis(op)?, op.input(1)?)?])),
    Operator::exact("GatherND", gather_nd),
    Operator::exact("ReverseSequence", reverse_sequence),
    Operator::exact("Scatter", scatter_elements),
    Operator::exact("ScatterElements", scatter_elements),
    Operator::exact("ScatterND", scatter_nd),
    Operator::exact("TensorScatter", tensor_scatter),
];

fn axis(op: &Operation) -> Result<usize> {
    op.input(0)?.axis(op.int("axis")?.unwrap_or(0))
}

/// Takes apart the tuples in the last axis of `indices`, which index at most `rank` axes.
fn components(indices: Array, rank: usize) -> Result<Vec<Array>> {
    let last = indices.axis(-1)?;
    let length = indices.size(last)?;
    ensure!(length <= rank, InvalidArgument, "an index has {length} components, but there are only {rank} axes");
    (0..length).map(|component| indices.at(last, component)).collect()
}

fn gather_nd<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, indices, batch) = (op.input(0)?, op.input(1)?, op.count("batch_dims")?.unwrap_or(0));
    let (shape, other) = (x.shape(), indices.shape());
    let fits = batch < x.rank().min(indices.rank()) && shape[..batch] == other[..batch];
    ensure!(fits, InvalidArgument, "the shapes {shape:?} and {other:?} must share {batch} axes and have more");
    let components = components(indices, x.rank() - batch)?;
    ensure!(!components.is_empty(), InvalidArgument, "indices of shape {other:?} have no components");
    let own = (0..batch).map(|axis| components[0].places(axis)).collect::<Result<Vec<_>>>()?;
    Ok(vec![x.index(0, &[own, components].concat())?])
}

fn scatter_elements<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, indices) = (op.input(0)?, op.input(1)?);
    Ok(vec![scatter(op, x, &x.coordinates(axis(op)?, indices)?, indices.shape())?])
}

fn scatter_nd<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, indices) = (op.input(0)?, op.input(1)?);
    let (components, tuples) = (components(indices, x.rank())?, &indices.shape()[..indices.rank() - 1]);
    let shape = [tuples, &x.shape()[components.len()..]].concat();
    if components.is_empty() {
        let zeros = op.trace.scalar(DType::I64, 0.0)?.broadcast_to(tuples)?;
        return Ok(vec![scatter(op, x.unsqueeze(0)?, &[zeros], &shape)?.squeeze(0)?]);
    }
    Ok(vec![scatter(op, x, &components, &shape)?])
}

#[derive(Clone, Copy)]
enum Reduction {
    Replace,
    Fold(Binary),
    Mean,
}

const REDUCTIONS: &[(&str, Reduction)] = &[
    ("none", Reduction::Replace),
    ("add", Reduction::Fold(Binary::Add)),
    ("mul", Reduction::Fold(Binary::Mul)),
    ("max", Reduction::Fold(Binary::Max)),
    ("min", Reduction::Fold(Binary::Min)),
    ("mean", Reduction::Mean),
];

/// Writes the node's updates, which must be of this `shape`, into `x`.
fn scatter<'t>(op: &Operation<'t>, x: Array<'t>, indices: &[Array<'t>], shape: &[usize]) -> Result<Array<'t>> {
    let updates = op.input(2)?;
    ensure!(updates.shape() == shape, InvalidArgument, "the updates have shape {:?}, not {shape:?}", updates.shape());
    let combine = match (op.choice("reduction", REDUCTIONS)?, x.dtype()) {
        (Reduction::Replace, _) => return x.scatter(indices, updates, None),
        (Reduction::Mean, dtype) => return scatter_mean(x, indices, updates)?.cast(dtype),
        (Reduction::Fold(Binary::Add), DType::Bool) => Binary::Max,
        (Reduction::Fold(Binary::Mul), DType::Bool) => Binary::Min,
        (Reduction::Fold(function), _) => function,
    };
    x.widened()?.scatter(indices, updates.widened()?, Some(combine))?.cast(x.dtype())
}

/// The mean of each element and its updates, in a wider dtype. That of integers is rounded down.
fn scatter_mean<'t>(x: Array<'t>, indices: &[Array<'t>], updates: Array<'t>) -> Result<Array<'t>> {
    let wide = if x.dtype().is_float() { DType::F64 } else { for_sums(x.dtype()) };
    let (x, updates) = (x.cast(wide)?, updates.cast(wide)?);
    let sum = |x: Array<'t>, updates| x.scatter(indices, updates, Some(Binary::Add));
    let counts = sum(x.like(1.0)?.broadcast_to(x.shape())?, x.like(1.0)?)?;
    // Dividing before adding keeps the sums in range.
    let each = counts.index(0, indices)?;
    let sum_of = |function| sum(x.binary(function, counts)?, updates.binary(function, each)?);
    if wide.is_float() {
        return sum_of(Binary::Div);
    }
    let rest = sum_of(Binary::Rem)?;
    sum_of(Binary::Div)?.add(rest.sub(rest.binary(Binary::Mod, counts)?)?.div(counts)?)
}

fn tensor_scatter<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (cache, update) = (op.input(0)?, op.input(1)?);
    let (axis, shape, other) = (cache.axis(op.int("axis")?.unwrap_or(-2))?, cache.shape(), update.shape());
    ensure!(axis > 0, Malformed, "`axis` must not be that of the batch");
    let fits = |index: usize| if index == axis { other[index] <= shape[index] } else { other[index] == shape[index] };
    let fits = other.len() == shape.len() && (0..shape.len()).all(fits);
    ensure!(fits, InvalidArgument, "an update of shape {other:?} does not fit a cache of shape {shape:?}");

    let places = |index| update.places(index)?.squeeze_all(&(axis + 1..shape.len()).collect::<Vec<_>>());
    let mut indices = (0..=axis).map(places).collect::<Result<Vec<_>>>()?;
    if let Some(starts) = op.optional(2) {
        indices[axis] = indices[axis].add(starts.reshape(indices[0].shape())?)?;
    }
    if op.choice("mode", &[("linear", false), ("circular", true)])? {
        indices[axis] = indices[axis].binary(Binary::Mod, shape[axis].max(1) as f64)?;
    }
    Ok(vec![cache.scatter(&indices, update, None)?])
}

fn reverse_sequence<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, time, batch) = (op.input(0)?, op.count("time_axis")?.unwrap_or(0), op.count("batch_axis")?.unwrap_or(1));
    let sound = matches!((time, batch), (0, 1) | (1, 0));
    ensure!(sound, Malformed, "`time_axis` is {time} and `batch_axis` {batch}, but one must be 0 and the other 1");
    let places = |axis| op.trace.iota(x.size(axis)?)?.unsqueeze(1 - axis);
    let (mut indices, steps) = ([places(0)?, places(1)?], places(time)?);
    let lengths = op.input(1)?.reshape(indices[batch].shape())?;
    indices[time] = steps.less(lengths)?.select(lengths.sub(1.0)?.sub(steps)?, steps)?;
    Ok(vec![x.index(0, &indices)?])
}
