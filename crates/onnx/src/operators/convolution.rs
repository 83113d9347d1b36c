//! Convolutions, and the operators that undo their windows.

use hotshoe_graph::{Binary, Window};
use hotshoe_tensor::{DType, Result, ensure};

use super::{
    Operation, Operator, Outputs,
    windows::{AutoPad, Slide, read_sizes, read_slides, read_windows, split_shape, to_sizes, unfold},
};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::math("Conv", conv), Operator::math("ConvTranspose", conv_transpose), Operator::math("Col2Im", col2im)];

fn conv<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, weight, groups) = operands(op)?;
    let windows = read_windows(op, split_shape(input)?.2, split_shape(weight)?.2, false)?;
    Ok(vec![input.conv(weight, op.optional(2), &windows, groups)?])
}

/// The input, the filters and the number of groups.
fn operands<'t>(op: &Operation<'t>) -> Result<(Array<'t>, Array<'t>, usize)> {
    let (input, groups) = (op.input(0)?, op.count("group")?.unwrap_or(1));
    ensure!(input.dtype() == DType::F32, Unsupported, "convolutions of {} are not supported", input.dtype());
    ensure!(groups > 0, Malformed, "`group` is 0, but must be 1 or more");
    Ok((input, op.input(1)?, groups))
}

/// Output `q * stride + phase` meets only the taps `t * stride + phase`, at inputs `q - t`. So each phase is an
/// ordinary convolution, and all of them are one with more outputs, which are then interleaved and cropped.
fn conv_transpose<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, weight, groups) = operands(op)?;
    let ((batch, channels, sizes), (inputs, outputs, kernel)) = (split_shape(input)?, split_shape(weight)?);
    ensure!(
        inputs == channels && channels.is_multiple_of(groups) && kernel.len() == sizes.len() && weight.len() > 0,
        InvalidArgument,
        "filters of shape {:?} in {groups} groups do not fit an input of shape {:?}",
        weight.shape(),
        input.shape()
    );
    let (rank, slides) = (sizes.len(), read_slides(op, kernel)?);
    let crops = read_crops(op, sizes, &slides)?;

    // [groups, inputs, outputs, taps, phases, taps, phases, ...]
    let mut filters = weight.reshape(&[&[groups, channels / groups, outputs], kernel].concat())?;
    let mut windows = Vec::new();
    for (axis, (&slide, &(start, length))) in slides.iter().zip(&crops).enumerate() {
        filters = split_phases(filters, 3 + 2 * axis, slide)?;
        let (size, dilation) = (filters.size(3 + 2 * axis)?, if slide.stride == 1 { slide.dilation } else { 1 });
        let skipped = (start / slide.stride).min((size - 1) * dilation);
        let places = (start + length).div_ceil(slide.stride) - skipped;
        windows.push(Window { size, stride: 1, dilation, padding: (size - 1) * dilation - skipped, places });
    }
    let every_other = |first: usize| (0..rank).map(move |axis| first + 2 * axis);
    let order: Vec<_> = [0].into_iter().chain(every_other(4)).chain([2, 1]).chain(every_other(3)).collect();
    let filters = filters.permute(&order)?;
    let (phased, filter) = filters.shape().split_at(rank + 2);
    let count = phased.iter().product();
    let repeated = |bias: Array<'t>| {
        bias.reshape(&[&[groups], &vec![1; rank][..], &[outputs]].concat())?.broadcast_to(phased)?.reshape(&[count])
    };
    let bias = op.optional(2).map(repeated).transpose()?;
    let result = input.conv(filters.reshape(&[&[count], filter].concat())?, bias, &windows, groups)?;

    // From [batch, groups, phases..., outputs, places...] to [batch, places, phases, ..., groups, outputs].
    let result = result.reshape(&[&[batch], phased, &result.shape()[2..]].concat())?;
    let pairs = (0..rank).flat_map(|axis| [rank + 3 + axis, 2 + axis]);
    let order: Vec<_> = [0].into_iter().chain(pairs).chain([1, rank + 2]).collect();
    let lengths: Vec<_> = windows.iter().zip(&slides).map(|(window, slide)| window.places * slide.stride).collect();
    let mut result = result.permute(&order)?.reshape(&[&[batch], &lengths[..], &[groups * outputs]].concat())?;
    for (axis, &(start, length)) in crops.iter().enumerate() {
        let (window, stride) = (windows[axis], slides[axis].stride);
        let skipped = (window.size - 1) * window.dilation - window.padding;
        result = result.slice(1 + axis, start - skipped * stride, length, 1)?;
    }
    Ok(vec![result.move_axis(rank + 1, 1)?])
}

/// Along each axis, where the result starts among all the outputs that a filter touches, and its length.
fn read_crops(op: &Operation, sizes: &[usize], slides: &[Slide]) -> Result<Vec<(usize, usize)>> {
    let rank = sizes.len();
    let extras = read_sizes(op, "output_padding", rank)?.unwrap_or_else(|| vec![0; rank]);
    // Some exporters list the batch and the channels too.
    let leading = if op.ints("output_shape")?.is_some_and(|shape| shape.len() == rank + 2) { 2 } else { 0 };
    let shape = read_sizes(op, "output_shape", leading + rank)?;
    let crop = |axis: usize| {
        let (size, slide) = (sizes[axis], slides[axis]);
        ensure!((1..1 << 31).contains(&size), InvalidArgument, "cannot spread an axis of size {size}");
        let full = (size - 1) * slide.stride + slide.reach() + extras[axis];
        let length = match (&shape, slide.auto_pad) {
            (Some(shape), _) => shape[leading + axis],
            (None, AutoPad::SameUpper | AutoPad::SameLower) => size * slide.stride,
            (None, _) => {
                let [before, after] = slide.pads;
                ensure!(before + after < full, InvalidArgument, "`pads` of {:?} leave none of {full}", slide.pads);
                return Ok((before, full - before - after));
            }
        };
        Ok((slide.split(full.saturating_sub(length))[0], length))
    };
    (0..rank).map(crop).collect()
}

/// Splits one axis of filters into taps, which are flipped, and phases. A dilation becomes zeros, unless the stride is 1.
fn split_phases(mut filters: Array<'_>, axis: usize, slide: Slide) -> Result<Array<'_>> {
    let (before, after) = (&filters.shape()[..axis], &filters.shape()[axis + 1..]);
    if slide.stride > 1 && slide.dilation > 1 {
        filters = filters.unsqueeze(axis + 1)?.pad(axis + 1, [0, slide.dilation - 1], 0.0)?;
        filters = filters.reshape(&[before, &[slide.size * slide.dilation], after].concat())?;
        filters = filters.narrow(axis, 0..slide.reach())?;
    }
    let size = filters.size(axis)?;
    let taps = size.div_ceil(slide.stride);
    let filters = filters.pad(axis, [0, taps * slide.stride - size], 0.0)?;
    filters.reshape(&[before, &[taps, slide.stride], after].concat())?.flip(axis)
}

/// Adds each tap of each place to the position that it covers. Those in the padding go to one spare position.
fn col2im<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, rank) = (op.input(0)?, op.input(1)?.len());
    let sizes = to_sizes("image_shape", &op.input(1)?.contents()?, rank)?;
    let kernel = to_sizes("block_shape", &op.input(2)?.contents()?, rank)?;
    let windows = read_windows(op, &sizes, &kernel, false)?;
    let ([batch, rows, columns], positions) = (input.sizes()?, DType::U8.byte_len(&sizes)?);
    let (taps, places) = (DType::U8.byte_len(&kernel)?, windows.iter().map(|window| window.places));
    ensure!(
        rows.is_multiple_of(taps) && columns == places.fold(1, usize::saturating_mul),
        InvalidArgument,
        "an input of shape {:?} does not hold the blocks of {kernel:?} of an image of {sizes:?}",
        input.shape()
    );
    let channels = rows / taps;
    let covered = unfold(op.trace.iota(positions)?.reshape(&sizes)?, &windows, positions as f64)?;
    let updates = input.reshape(&[batch, channels, taps, columns])?.permute(&[3, 2, 0, 1])?;
    let zeros = input.like(0.0)?.broadcast_to(&[positions + 1, batch, channels])?;
    let sums = zeros.scatter(&[covered.reshape(&[columns, taps])?], updates, Some(Binary::Add))?;
    Ok(vec![sums.narrow(0, 0..positions)?.move_axis(0, 2)?.reshape(&[&[batch, channels], &sizes[..]].concat())?])
}
