//! Folding and ranking along axes.

use hotshoe_graph::Binary;
use hotshoe_tensor::{DType, Result, ensure};

use super::{Attributes, Operation, Operator, Outputs};
use crate::array::{Array, resolve_axes, sizes_of};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::math("ArgMax", |op| place_of_best(op, true)),
    Operator::math("ArgMin", |op| place_of_best(op, false)),
    Operator::math("CumProd", |op| cumulative(op, Binary::Mul, 1.0)),
    Operator::math("CumSum", |op| cumulative(op, Binary::Add, 0.0)),
    Operator::math("LogCumSumExp", |op| {
        let x = op.input(0)?;
        Ok(vec![x.cumulative(Binary::LogAddExp, x.axis(op.int("axis")?.unwrap_or(0))?)?])
    }),
    Operator::math("ReduceL1", |op| reduce(op, 18, |x, axes| x.abs()?.sum(axes))),
    Operator::math("ReduceL2", |op| reduce(op, 18, |x, axes| sum_of_squares(x.as_float()?, axes)?.sqrt())),
    Operator::math("ReduceLogSum", |op| reduce(op, 18, |x, axes| x.as_float()?.sum(axes)?.log())),
    Operator::math("ReduceLogSumExp", |op| reduce(op, 18, |x, axes| x.as_float()?.reduce(Binary::LogAddExp, axes))),
    Operator::math("ReduceMax", |op| reduce(op, 18, |x, axes| x.reduce(Binary::Max, axes))),
    Operator::math("ReduceMean", |op| reduce(op, 18, |x, axes| x.cast(for_sums(x.dtype()))?.mean(axes))),
    Operator::math("ReduceMin", |op| reduce(op, 18, |x, axes| x.reduce(Binary::Min, axes))),
    Operator::math("ReduceProd", |op| reduce(op, 18, |x, axes| x.reduce(Binary::Mul, axes))),
    Operator::math("ReduceSum", |op| reduce(op, 13, Array::sum)),
    Operator::math("ReduceSumSquare", |op| reduce(op, 18, sum_of_squares)),
    Operator::math("TopK", top_k),
];

/// The axes are an input from opset `since` on. The result of `fold` is cast back to the input's dtype.
fn reduce<'t>(op: &Operation<'t>, since: u32, fold: fn(Array<'t>, &[usize]) -> Result<Array<'t>>) -> Outputs<'t> {
    let x = op.input(0)?;
    let mut axes = resolve_axes(&op.ints_or_input("axes", since, 1)?.unwrap_or_default(), x.rank())?;
    if op.flag("noop_with_empty_axes")? != Some(true) && axes.is_empty() {
        axes.extend(0..x.rank());
    }
    keep_or_drop(op, fold(x, &axes)?.cast(x.dtype())?, &axes)
}

fn keep_or_drop<'t>(op: &Operation<'t>, result: Array<'t>, axes: &[usize]) -> Outputs<'t> {
    Ok(vec![if op.flag("keepdims")?.unwrap_or(true) { result } else { result.squeeze_all(axes)? }])
}

fn sum_of_squares<'t>(x: Array<'t>, axes: &[usize]) -> Result<Array<'t>> {
    x.mul(x)?.sum(axes)
}

/// A dtype in which a sum of short integers does not wrap around.
pub(super) fn for_sums(dtype: DType) -> DType {
    if dtype.is_float() || dtype == DType::U64 { dtype } else { DType::I64 }
}

fn place_of_best<'t>(op: &Operation<'t>, largest: bool) -> Outputs<'t> {
    let x = op.input(0)?;
    let axis = x.axis(op.int("axis")?.unwrap_or(0))?;
    let size = x.size(axis)?;
    ensure!(size > 0, InvalidArgument, "axis {axis} of shape {:?} has no elements to choose from", x.shape());
    let place = if op.flag("select_last_index")? == Some(true) {
        op.trace.scalar(DType::I64, (size - 1) as f64)?.sub(x.flip(axis)?.top_k(axis, 1, largest)?)?
    } else {
        x.top_k(axis, 1, largest)?
    };
    keep_or_drop(op, place, &[axis])
}

fn top_k<'t>(op: &Operation<'t>) -> Outputs<'t> {
    // Any order will do for `sorted = 0`.
    op.ignore(&["sorted"]);
    let x = op.input(0)?;
    let axis = x.axis(op.int("axis")?.unwrap_or(-1))?;
    let count = if op.opset() < 10 { op.require("k", Attributes::int)? } else { op.input(1)?.item()? };
    let (count, size) = (sizes_of("k", &[count])?[0], x.size(axis)?);
    ensure!(count <= size, InvalidArgument, "k is {count}, but axis {axis} has only {size} elements");
    let places = x.top_k(axis, count, op.flag("largest")?.unwrap_or(true))?;
    Ok(vec![x.take_along(axis, places)?, places])
}

fn cumulative<'t>(op: &Operation<'t>, function: Binary, identity: f64) -> Outputs<'t> {
    let (x, reverse) = (op.input(0)?, op.flag("reverse")? == Some(true));
    let axis = x.axis(op.input(1)?.item()?)?;
    let turned = |x: Array<'t>| if reverse { x.flip(axis) } else { Ok(x) };
    let mut x = turned(x)?;
    if op.flag("exclusive")? == Some(true) && x.len() > 0 {
        x = x.narrow(axis, 0..x.size(axis)? - 1)?.pad(axis, [1, 0], identity)?;
    }
    Ok(vec![turned(x.cumulative(function, axis)?)?])
}
