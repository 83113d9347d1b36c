//! Rearranging elements, which mostly costs nothing until another operator reads them.

use hotshoe_tensor::{Result, bail, ensure, error};

use super::{Attributes, Operation, Operator, Outputs};
use crate::array::{Array, broadcast_shapes, resolve_axes, sizes_of};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::exact("Concat", |op| {
        Ok(vec![Array::concat(&op.inputs()?, op.input(0)?.axis(op.require("axis", Attributes::int)?)?)?])
    }),
    Operator::exact("DepthToSpace", depth_to_space),
    Operator::exact("Expand", expand),
    Operator::exact("Flatten", flatten),
    Operator::exact("Identity", |op| Ok(vec![op.input(0)?])),
    Operator::exact("Reshape", reshape),
    Operator::exact("Shape", shape),
    Operator::exact("Size", |op| Ok(vec![op.trace.integers(&[op.input(0)?.len() as i64])?.reshape(&[])?])),
    Operator::exact("Slice", slice),
    Operator::exact("SpaceToDepth", space_to_depth),
    Operator::exact("Split", split),
    Operator::exact("Squeeze", squeeze),
    Operator::exact("Tile", tile),
    Operator::exact("Transpose", transpose),
    Operator::exact("Unsqueeze", unsqueeze),
];

fn shape<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let shape = op.input(0)?.shape();
    let rank = shape.len() as i64;
    let place = |index: i64| from_start(index, rank).clamp(0, rank) as usize;
    let (start, end) = (place(op.int("start")?.unwrap_or(0)), place(op.int("end")?.unwrap_or(rank)));
    let sizes: Vec<_> = shape[start..end.max(start)].iter().map(|&size| size as i64).collect();
    Ok(vec![op.trace.integers(&sizes)?])
}

fn from_start(index: i64, size: i64) -> i64 {
    if index < 0 { index + size } else { index }
}

fn reshape<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, wanted) = (op.input(0)?, op.input(1)?.contents::<i64>()?);
    let misfit = || error!(InvalidArgument, "cannot reshape {:?} to {wanted:?}", x.shape());
    let (zero_copies, inferred) = (op.flag("allowzero")? != Some(true), wanted.iter().position(|&size| size == -1));
    let sizes = wanted.iter().enumerate().map(|(axis, &size)| match size {
        0 if zero_copies => x.shape().get(axis).copied(),
        _ if inferred == Some(axis) => Some(1),
        _ => usize::try_from(size).ok(),
    });
    let mut shape = sizes.collect::<Option<Vec<_>>>().ok_or_else(misfit)?;
    if let Some(axis) = inferred {
        let others = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size));
        shape[axis] = x.len().checked_div(others).filter(|size| size * others == x.len()).ok_or_else(misfit)?;
    }
    Ok(vec![x.reshape(&shape)?])
}

fn flatten<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, axis) = (op.input(0)?, op.int("axis")?.unwrap_or(1));
    Ok(vec![as_matrix(x, if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? })?])
}

/// Merges the axes before `axis`, which is at most the rank, into rows, and the others into columns.
pub(super) fn as_matrix(x: Array, axis: usize) -> Result<Array> {
    let (rows, columns) = x.shape().split_at(axis);
    x.reshape(&[rows.iter().product(), columns.iter().product()])
}

fn squeeze<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let x = op.input(0)?;
    let axes = match op.ints_or_input("axes", 13, 1)? {
        Some(axes) if !axes.is_empty() || op.opset() >= 13 => resolve_axes(&axes, x.rank())?,
        _ => (0..x.rank()).filter(|&axis| x.shape()[axis] == 1).collect(),
    };
    Ok(vec![x.squeeze_all(&axes)?])
}

fn unsqueeze<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, axes) = (op.input(0)?, op.require_ints_or_input("axes", 13, 1)?);
    let mut axes = resolve_axes(&axes, x.rank() + axes.len())?;
    axes.sort_unstable();
    Ok(vec![axes.into_iter().try_fold(x, Array::unsqueeze)?])
}

fn transpose<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let x = op.input(0)?;
    let order = op.ints("perm")?.map_or_else(|| Ok((0..x.rank()).rev().collect()), |order| sizes_of("perm", order))?;
    Ok(vec![x.permute(&order)?])
}

fn expand<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, shape) = (op.input(0)?, sizes_of("shape", &op.input(1)?.contents()?)?);
    Ok(vec![x.broadcast_to(&broadcast_shapes(x.shape(), &shape)?)?])
}

fn tile<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, repeats) = (op.input(0)?, sizes_of("repeats", &op.input(1)?.contents()?)?);
    ensure!(repeats.len() == x.rank(), InvalidArgument, "the repeats {repeats:?} do not fit shape {:?}", x.shape());
    let pairs = || repeats.iter().zip(x.shape());
    let spread = x.reshape(&pairs().flat_map(|(_, &size)| [1, size]).collect::<Vec<_>>())?;
    let repeated = spread.broadcast_to(&pairs().flat_map(|(&times, &size)| [times, size]).collect::<Vec<_>>())?;
    Ok(vec![repeated.reshape(&pairs().map(|(times, size)| times * size).collect::<Vec<_>>())?])
}

fn slice<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let mut x = op.input(0)?;
    let (starts, ends) = (op.require_ints_or_input("starts", 10, 1)?, op.require_ints_or_input("ends", 10, 2)?);
    let axes = op.ints_or_input("axes", 10, 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = op.optional(4).map_or_else(|| Ok(vec![1; starts.len()]), Array::contents::<i64>)?;
    ensure!(
        [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len()) && !steps.contains(&0),
        InvalidArgument,
        "the starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} must be as many, and no step 0"
    );
    for (index, axis) in resolve_axes(&axes, x.rank())?.into_iter().enumerate() {
        let (size, step) = (x.size(axis)? as i64, steps[index]);
        let (start, end) = (from_start(starts[index], size).max(0), from_start(ends[index], size));
        let (start, distance) = if step > 0 {
            (start, end.clamp(0, size) - start)
        } else {
            (start.min(size - 1), start.min(size - 1) - end.clamp(-1, size))
        };
        let count = (distance.max(0) as u64).div_ceil(step.unsigned_abs());
        x = x.slice(axis, start.max(0) as usize, count as usize, step as isize)?;
    }
    Ok(vec![x])
}

fn split<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, count) = (op.input(0)?, op.output_count().max(1));
    let axis = x.axis(op.int("axis")?.unwrap_or(0))?;
    let (size, part) = (x.size(axis)?, x.size(axis)?.div_ceil(count));
    let sizes = match (op.ints_or_input("split", 13, 1)?.filter(|sizes| !sizes.is_empty()), op.count("num_outputs")?) {
        (Some(sizes), None) => sizes_of("split", &sizes)?,
        (None, None) => vec![part; count],
        (None, Some(parts)) if parts == count => {
            (0..count).map(|index| part.min(size.saturating_sub(index * part))).collect()
        }
        (_, Some(parts)) => bail!(Malformed, "`num_outputs` is {parts}, but must be {count} and come without `split`"),
    };
    ensure!(
        sizes.len() == count && sizes.iter().fold(0usize, |sum, &part| sum.saturating_add(part)) == size,
        InvalidArgument,
        "cannot split axis {axis} of shape {:?} into {count} parts of sizes {sizes:?}",
        x.shape()
    );
    let mut end = 0;
    let parts = sizes.into_iter().map(|part| {
        end += part;
        x.narrow(axis, end - part..end)
    });
    parts.collect()
}

/// The side of a block, and whether its elements are neighbouring channels.
fn blocks(op: &Operation) -> Result<(usize, bool)> {
    let side = op.require("blocksize", Attributes::count)?;
    ensure!((1..1 << 16).contains(&side), Malformed, "`blocksize` is {side}, but must be from 1 to 65535");
    Ok((side, op.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, (side, channel_first)) = (op.input(0)?, blocks(op)?);
    let [batch, channels, height, width] = x.sizes()?;
    let depth = channels / (side * side);
    ensure!(depth * side * side == channels, InvalidArgument, "{channels} channels fill no blocks of side {side}");
    let blocks = if channel_first {
        x.reshape(&[batch, depth, side, side, height, width])?
    } else {
        x.reshape(&[batch, side, side, depth, height, width])?.move_axis(3, 1)?
    };
    Ok(vec![blocks.permute(&[0, 1, 4, 2, 5, 3])?.reshape(&[batch, depth, height * side, width * side])?])
}

fn space_to_depth<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, (side, channel_first)) = (op.input(0)?, blocks(op)?);
    let [batch, depth, height, width] = x.sizes()?;
    let (rows, columns) = (height / side, width / side);
    let fits = (rows * side, columns * side) == (height, width);
    ensure!(fits, InvalidArgument, "an image of {height} by {width} is not made of blocks of side {side}");
    let order = if channel_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let blocks = x.reshape(&[batch, depth, rows, side, columns, side])?.permute(&order)?;
    Ok(vec![blocks.reshape(&[batch, depth * side * side, rows, columns])?])
}
