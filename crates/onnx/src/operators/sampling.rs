//! Reading images between their pixels, at positions that the model computes.

use hotshoe_graph::Binary;
use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{
    Operation, Operator, Outputs,
    windows::{read_windows, split_shape, to_sizes},
};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::exact("GridSample", grid_sample),
    Operator::math("AffineGrid", affine_grid),
    Operator::math("DeformConv", deform_conv),
];

/// The most axes that are sampled. Each multiplies the pixels that a sample reads.
const MOST_AXES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nearest,
    Linear,
    Cubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    /// Its mirror image. The mirror is this far beyond the centre of the last pixel.
    Reflection(f64),
}

/// Indices along one axis, and their weights if there is more than one such tap.
type Tap<'t> = (Array<'t>, Option<Array<'t>>);

/// Reads `[batch, positions..., channels]` at one `[batch, points...]` of coordinates for each axis of positions, in
/// pixels. Gives `[batch, points..., channels]`.
fn sample<'t>(mut image: Array<'t>, coordinates: &[Array<'t>], filter: Filter, outside: Outside) -> Result<Array<'t>> {
    let rank = coordinates.len();
    ensure!(rank <= MOST_AXES, Unsupported, "an image has {rank} axes, but at most {MOST_AXES} can be sampled");
    let mut axes = Vec::new();
    for (axis, &coordinates) in (1..).zip(coordinates) {
        axes.push(taps(coordinates, image.size(axis)? as f64, filter, outside)?);
        if outside == Outside::Zeros {
            image = image.pad(axis, [1, 1], 0.0)?;
        }
    }
    let (batch, ones) = (image.size(0)?, vec![1; coordinates[0].rank() - 1]);
    blend(image, &[image.trace().iota(batch)?.reshape(&[&[batch], &ones[..]].concat())?], &axes)
}

/// The weighted sum over the taps of the `axes` that are left, at the `indices` of those before them.
fn blend<'t>(image: Array<'t>, indices: &[Array<'t>], axes: &[Vec<Tap<'t>>]) -> Result<Array<'t>> {
    let Some((taps, rest)) = axes.split_first() else { return image.index(0, indices) };
    let term = |&(index, weight): &Tap<'t>| {
        let values = blend(image, &[indices, &[index]].concat(), rest)?;
        weight.map_or(Ok(values), |weight| values.mul(weight.unsqueeze(weight.rank())?.cast(values.dtype())?))
    };
    taps[1..].iter().try_fold(term(&taps[0])?, |sum, tap| sum.add(term(tap)?))
}

/// With [`Outside::Zeros`], the indices are into an axis that has a zero at each end.
fn taps(mut at: Array<'_>, length: f64, filter: Filter, outside: Outside) -> Result<Vec<Tap<'_>>> {
    if !matches!(outside, Outside::Reflection(_)) {
        // Nothing changes further out, and this tames infinities.
        at = at.max(-3.0)?.min(length + 2.0)?;
    }
    let index = |pixel| {
        let (pixel, last) = match outside {
            Outside::Zeros => (Array::add(pixel, 1.0)?, length + 1.0),
            Outside::Reflection(margin) if length > 1.0 => {
                let span = length - 1.0 + 2.0 * margin;
                let beyond = pixel.add(margin)?.binary(Binary::Mod, 2.0 * span)?.sub(span)?.abs()?;
                (pixel.like(span - margin)?.sub(beyond)?, length - 1.0)
            }
            _ => (pixel, length - 1.0),
        };
        pixel.cast(DType::I64)?.max(0.0)?.min(last)
    };
    if filter == Filter::Nearest {
        return Ok(vec![(index(at.round()?)?, None)]);
    }
    const A: f64 = -0.75;
    let (floor, offsets) = (at.floor()?, if filter == Filter::Linear { 0..=1 } else { -1..=2 });
    let tap = |offset: i32| {
        let pixel = floor.add(f64::from(offset))?;
        let distance = at.sub(floor)?.sub(f64::from(offset))?.abs()?;
        let weight = match (filter, offset) {
            (Filter::Linear, _) => distance.like(1.0)?.sub(distance)?,
            (_, 0 | 1) => distance.mul(A + 2.0)?.sub(A + 3.0)?.mul(distance)?.mul(distance)?.add(1.0)?,
            _ => distance.sub(5.0)?.mul(distance)?.add(8.0)?.mul(distance)?.sub(4.0)?.mul(A)?,
        };
        Ok((index(pixel)?, Some(weight)))
    };
    offsets.map(tap).collect()
}

fn grid_sample<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, grid, aligned) = (op.input(0)?, op.input(1)?.widened()?, op.flag("align_corners")?.unwrap_or(false));
    let filter = match op.text("mode")?.unwrap_or("linear") {
        "nearest" => Filter::Nearest,
        "linear" | "bilinear" => Filter::Linear,
        "cubic" | "bicubic" => Filter::Cubic,
        other => bail!(Unsupported, "`mode` is {other:?}, but must be nearest, linear or cubic"),
    };
    let outside = match op.text("padding_mode")?.unwrap_or("zeros") {
        "zeros" => Outside::Zeros,
        "border" => Outside::Border,
        "reflection" => Outside::Reflection(if aligned { 0.0 } else { 0.5 }),
        other => bail!(Unsupported, "`padding_mode` is {other:?}, but must be zeros, border or reflection"),
    };
    let blends = filter == Filter::Nearest || input.dtype().is_float();
    ensure!(blends, Unsupported, "elements of {} can only be sampled with a `mode` of nearest", input.dtype());
    let ((batch, _, sizes), last) = (split_shape(input)?, input.rank() - 1);
    ensure!(
        grid.rank() == input.rank() && (grid.size(0)?, grid.size(last)?) == (batch, sizes.len()),
        InvalidArgument,
        "a grid of shape {:?} does not fit an input of shape {:?}",
        grid.shape(),
        input.shape()
    );
    // The grid lists the last axis first, and runs from -1 to 1.
    let in_pixels = |(axis, &size): (usize, &usize)| {
        let shifted = grid.at(last, sizes.len() - 1 - axis)?.add(1.0)?;
        if aligned { shifted.mul((size as f64 - 1.0) / 2.0) } else { shifted.mul(size as f64 / 2.0)?.sub(0.5) }
    };
    let coordinates = sizes.iter().enumerate().map(in_pixels).collect::<Result<Vec<_>>>()?;
    let samples = sample(input.widened()?.move_axis(1, last)?, &coordinates, filter, outside)?;
    Ok(vec![samples.cast(input.dtype())?.move_axis(last, 1)?])
}

fn affine_grid<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (theta, aligned) = (op.input(0)?, op.flag("align_corners")?.unwrap_or(false));
    let [batch, rank, columns] = theta.sizes()?;
    let fits = matches!(rank, 2 | 3) && columns == rank + 1;
    ensure!(fits, InvalidArgument, "`theta` is {:?}, but must be [batch, 2, 3] or [batch, 3, 4]", theta.shape());
    let sizes = to_sizes("size", &op.input(1)?.contents()?, rank + 2)?;
    ensure!(sizes[0] == batch, InvalidArgument, "`size` is {sizes:?}, but `theta` has a batch of {batch}");
    let column = |index| theta.at(2, index)?.reshape(&[&[batch], &vec![1; rank][..], &[rank]].concat());
    let mut grid = column(rank)?;
    for (index, &size) in sizes[2..].iter().rev().enumerate() {
        let coordinate = |at: usize| match aligned {
            true => 2.0 * at as f64 / (size.max(2) - 1) as f64 - 1.0,
            false => (2.0 * at as f64 + 1.0) / size as f64 - 1.0,
        };
        let coordinates = op.trace.table(theta.dtype(), &[&[size], &vec![1; index + 1][..]].concat(), coordinate)?;
        grid = grid.add(coordinates.mul(column(index)?)?)?;
    }
    Ok(vec![grid])
}

/// Samples each tap of each place at its own offset, and multiplies the samples by the filters.
fn deform_conv<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, weight) = (op.input(0)?, op.input(1)?);
    let ((batch, channels, sizes), (outputs, depth, kernel)) = (split_shape(input)?, split_shape(weight)?);
    let (groups, shifts) = (op.count("group")?.unwrap_or(1), op.count("offset_group")?.unwrap_or(1));
    let divides = |count: usize, parts: usize| count > 0 && count.is_multiple_of(parts);
    ensure!(
        divides(outputs, groups) && divides(channels, shifts) && depth.saturating_mul(groups) == channels,
        InvalidArgument,
        "filters of shape {:?} in {groups} groups, with {shifts} of offsets, do not fit {channels} channels",
        weight.shape()
    );
    let windows = read_windows(op, sizes, kernel, false)?;
    let places: Vec<_> = windows.iter().map(|window| window.places).collect();
    let (rank, taps, count) = (sizes.len(), kernel.iter().product::<usize>(), DType::U8.byte_len(&places)?);
    // An input with `each` values for every tap, as [batch * shifts, taps, each, places].
    let per_tap = |array: Array<'t>, each: usize| {
        let (found, shape) = (array.shape(), [&[batch, shifts.saturating_mul(taps * each)], &places[..]].concat());
        ensure!(found == shape, InvalidArgument, "the offsets or the mask are {found:?}, but must be {shape:?}");
        array.reshape(&[batch * shifts, taps, each, count])
    };
    let (offsets, mut coordinates) = (per_tap(op.input(2)?, rank)?, Vec::new());
    for (axis, window) in windows.iter().enumerate() {
        let along = |index: usize, shape: &[usize]| index / shape[axis + 1..].iter().product::<usize>() % shape[axis];
        let regular = op.trace.table(input.dtype(), &[taps, count], |index| {
            let (tap, place) = (along(index / count, kernel), along(index % count, &places));
            (place * window.stride + tap * window.dilation) as f64 - window.padding as f64
        })?;
        coordinates.push(offsets.at(2, axis)?.add(regular)?);
    }
    let image = input.reshape(&[&[batch * shifts, channels / shifts], sizes].concat())?.move_axis(1, rank + 1)?;
    let mut samples = sample(image, &coordinates, Filter::Linear, Outside::Zeros)?.move_axis(3, 1)?;
    if let Some(mask) = op.optional(4) {
        samples = samples.mul(per_tap(mask, 1)?.move_axis(2, 1)?)?;
    }
    let filters = weight.reshape(&[groups, outputs / groups, depth * taps])?;
    let sums =
        filters.matmul(samples.reshape(&[batch, groups, depth * taps, count])?)?.reshape(&[batch, outputs, count])?;
    let sums = op.optional(3).map_or(Ok(sums), |bias| sums.add(bias.reshape(&[outputs, 1])?))?;
    Ok(vec![sums.reshape(&[&[batch, outputs], &places[..]].concat())?])
}
