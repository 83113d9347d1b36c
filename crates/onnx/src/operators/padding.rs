//! Lengthening and shortening axes at their ends.

use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{Operation, Operator, Outputs};
use crate::array::{Array, resolve_axes, sizes_of};

pub(super) const OPERATORS: &[Operator] =
    &[Operator::exact("CenterCropPad", center_crop_pad), Operator::exact("Pad", pad)];

/// The place within an axis of the given size, which is not 0, that a place beyond its ends stands for.
type Border = fn(i64, i64) -> i64;

const BORDERS: &[(&str, Option<Border>)] = &[
    ("constant", None),
    ("edge", Some(|place, size| place.clamp(0, size - 1))),
    ("reflect", Some(|place, size| size - 1 - (place.rem_euclid((2 * size - 2).max(1)) - (size - 1)).abs())),
    ("wrap", Some(i64::rem_euclid)),
];

fn pad<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (mut x, pads, border) = (op.input(0)?, op.require_ints_or_input("pads", 11, 1)?, op.choice("mode", BORDERS)?);
    let filler = match op.optional(2) {
        Some(filler) => filler,
        None => x.like(op.float("value")?.unwrap_or(0.0))?,
    };
    let axes = axes_or_all(op.optional(3).map(Array::contents).transpose()?.as_deref(), x.rank())?;
    ensure!(pads.len() == 2 * axes.len(), InvalidArgument, "the pads {pads:?} do not fit {} axes", axes.len());
    for (index, &axis) in axes.iter().enumerate() {
        x = resize(x, axis, [pads[index], pads[axes.len() + index]], border, filler)?;
    }
    Ok(vec![x])
}

fn center_crop_pad<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (mut x, sizes) = (op.input(0)?, sizes_of("shape", &op.input(1)?.contents()?)?);
    let axes = axes_or_all(op.ints("axes")?, x.rank())?;
    ensure!(sizes.len() == axes.len(), InvalidArgument, "the shape {sizes:?} does not fit {} axes", axes.len());
    for (axis, size) in axes.into_iter().zip(sizes) {
        let growth = size as i64 - x.size(axis)? as i64;
        x = resize(x, axis, [growth / 2, growth - growth / 2], None, x.like(0.0)?)?;
    }
    Ok(vec![x])
}

fn axes_or_all(axes: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    axes.map_or_else(|| Ok((0..rank).collect()), |axes| resolve_axes(axes, rank))
}

/// Cuts off the negative margins, then adds the positive ones.
fn resize<'t>(
    x: Array<'t>,
    axis: usize,
    margins: [i64; 2],
    border: Option<Border>,
    filler: Array<'t>,
) -> Result<Array<'t>> {
    let [first, last] = margins.map(|margin| margin.min(0).unsigned_abs() as usize);
    let [before, after] = margins.map(|margin| margin.max(0) as usize);
    let (size, shape) = (x.size(axis)?, x.shape());
    let Some(left) = size.saturating_add(before + after).checked_sub(first.saturating_add(last)) else {
        bail!(InvalidArgument, "the pads {margins:?} cut off more than axis {axis} of shape {shape:?} has")
    };
    // A cut that is longer than the axis goes on into the other margin.
    let size = size.saturating_sub(first + last);
    let (x, [before, after]) = (x.slice(axis, first, size, 1)?, [before.min(left), after.min(left)]);
    match border {
        _ if before + after == 0 => Ok(x),
        None => x.pad(axis, [before, after], filler),
        Some(border) => {
            ensure!(size > 0, InvalidArgument, "axis {axis} of shape {shape:?} has no elements to pad with");
            let source = |place| border(place as i64 - before as i64, size as i64);
            x.pick(axis, x.trace().table(DType::I64, &[left], source)?)
        }
    }
}
