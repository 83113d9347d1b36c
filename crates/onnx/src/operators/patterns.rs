//! Arrays whose elements follow from their places.

use hotshoe_tensor::{DType, Result, ensure};

use super::{Operation, Operator, Outputs};
use crate::array::{Array, resolve_axis, sizes_of};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::exact("ConstantOfShape", constant_of_shape),
    Operator::exact("EyeLike", eye_like),
    Operator::exact("OneHot", one_hot),
    Operator::exact("Range", range),
    Operator::exact("Trilu", trilu),
];

fn constant_of_shape<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let value = match op.tensor("value")? {
        Some(value) => op.trace.constant(value.dense()?)?.reshape(&[])?,
        None => op.trace.scalar(DType::F32, 0.0)?,
    };
    Ok(vec![value.broadcast_to(&sizes_of("the shape", &op.input(0)?.contents()?)?)?])
}

fn range<'t>(op: &Operation<'t>) -> Outputs<'t> {
    // Each element is computed afresh in float64, which is at least what this asks for.
    op.ignore(&["stash_type"]);
    let (start, limit, delta, dtype) = (op.input(0)?, op.input(1)?, op.input(2)?, op.input(0)?.dtype());
    ensure!(delta.item::<f64>()? != 0.0, InvalidArgument, "the step of a range must not be 0");
    if !dtype.is_float() {
        let (start, limit, delta): (i64, i64, i64) = (start.item()?, limit.item()?, delta.item()?);
        let count =
            if (limit > start) == (delta > 0) { limit.abs_diff(start).div_ceil(delta.unsigned_abs()) } else { 0 };
        let element = |index| start.wrapping_add(delta.wrapping_mul(index as i64));
        return Ok(vec![op.trace.table(dtype, &[count as usize], element)?]);
    }
    let (start, limit, delta): (f64, f64, f64) = (start.item()?, limit.item()?, delta.item()?);
    let distance = if dtype == DType::F64 { limit - start } else { f64::from((limit - start) as f32) };
    let count = (distance / delta).ceil();
    ensure!(count < f64::INFINITY, InvalidArgument, "the range from {start} to {limit} by {delta} has no end");
    Ok(vec![op.trace.table(dtype, &[count as usize], |index| start + index as f64 * delta)?])
}

/// For the matrices of `x`, the number of each column, and for each row the column that diagonal `k` crosses it in.
fn columns_and_diagonal<'t>(x: Array<'t>, k: Array<'t>) -> Result<(Array<'t>, Array<'t>)> {
    let (rows, columns) = (x.axis(-2)?, x.axis(-1)?);
    let k = k.reshape(&[])?.max(-(x.size(rows)? as f64))?.min(x.size(columns)? as f64)?;
    Ok((x.places(columns)?, x.places(rows)?.add(k)?))
}

fn eye_like<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let x = op.input(0)?;
    x.sizes::<2>()?;
    let (columns, diagonal) = columns_and_diagonal(x, op.trace.integers(&[op.int("k")?.unwrap_or(0)])?)?;
    Ok(vec![columns.equal(diagonal)?.cast(op.dtype("dtype")?.unwrap_or(x.dtype()))?])
}

fn trilu<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, upper) = (op.input(0)?, op.flag("upper")?.unwrap_or(true));
    let (columns, diagonal) = columns_and_diagonal(x, op.optional(1).map_or_else(|| op.trace.integers(&[0]), Ok)?)?;
    let kept = if upper { diagonal.less_or_equal(columns)? } else { columns.less_or_equal(diagonal)? };
    Ok(vec![kept.select(x, 0.0)?])
}

fn one_hot<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (mut indices, values) = (op.input(0)?.cast(DType::I64)?, op.input(2)?.reshape(&[2])?);
    let depth = sizes_of("depth", &[op.input(1)?.item()?])?[0];
    let axis = resolve_axis(op.int("axis")?.unwrap_or(-1), indices.rank() + 1)?;
    if op.opset() >= 11 {
        indices = indices.less(0.0)?.select(indices.add(depth as f64)?, indices)?;
    }
    let classes = op.trace.iota(depth)?.reshape(&[&[depth], &vec![1; indices.rank() - axis][..]].concat())?;
    Ok(vec![indices.unsqueeze(axis)?.equal(classes)?.select(values.at(0, 1)?, values.at(0, 0)?)?])
}
