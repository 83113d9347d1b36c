//! Pools. A fold over a box is a fold along each of its axes in turn.

use hotshoe_graph::{Binary, Window};
use hotshoe_tensor::{DType, Result, ensure};

use super::{
    Attributes, Operation, Operator, Outputs,
    windows::{read_slides, read_windows, split_shape, to_sizes, unfold},
};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::math("MaxPool", max_pool),
    Operator::math("AveragePool", average_pool),
    Operator::math("LpPool", |op| lp_norm(op, |powers| pool(powers, Binary::Add, &pool_windows(op)?))),
    Operator::math("GlobalMaxPool", |op| Ok(vec![op.input(0)?.reduce(Binary::Max, &spatial_axes(op)?)?])),
    Operator::math("GlobalAveragePool", |op| Ok(vec![op.input(0)?.mean(&spatial_axes(op)?)?])),
    Operator::math("GlobalLpPool", |op| lp_norm(op, |powers| powers.sum(&spatial_axes(op)?))),
    Operator::exact("MaxUnpool", max_unpool),
];

fn spatial_axes(op: &Operation) -> Result<Vec<usize>> {
    let input = op.input(0)?;
    input.size(1).map(|_| (2..input.rank()).collect())
}

fn read_kernel(op: &Operation) -> Result<Vec<usize>> {
    to_sizes("kernel_shape", op.require("kernel_shape", Attributes::ints)?, split_shape(op.input(0)?)?.2.len())
}

fn pool_windows(op: &Operation) -> Result<Vec<Window>> {
    read_windows(op, split_shape(op.input(0)?)?.2, &read_kernel(op)?, op.flag("ceil_mode")?.unwrap_or(false))
}

fn pool<'t>(input: Array<'t>, function: Binary, windows: &[Window]) -> Result<Array<'t>> {
    (2..).zip(windows).try_fold(input, |array, (axis, &window)| {
        let keeps = (window.size, window.stride, window.padding, window.places) == (1, 1, 0, array.size(axis)?);
        if keeps { Ok(array) } else { array.pool(function, axis, window) }
    })
}

fn max_pool<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, windows, by_columns) = (op.input(0)?, pool_windows(op)?, op.flag("storage_order")?.unwrap_or(false));
    let highest = pool(input, Binary::Max, &windows)?;
    if !op.wants(1) {
        return Ok(vec![highest]);
    }

    // The first position of each window that holds its maximum, or NaN. Padding has a position past the end.
    let (batch, channels, sizes) = split_shape(input)?;
    let (rank, count) = (sizes.len(), sizes.iter().product());
    let positions = unfold(op.trace.iota(count)?.reshape(sizes)?, &windows, count as f64)?;
    let taps = unfold(input, &windows, 0.0)?;
    let hits =
        taps.equal(highest.reshape(&[highest.shape(), &vec![1; rank]].concat())?)?.or(taps.equal(taps)?.not()?)?;
    let tap_axes: Vec<_> = (input.rank()..taps.rank()).collect();
    let first = hits.select(positions, count as f64)?.reduce(Binary::Min, &tap_axes)?.reshape(highest.shape())?;

    // Looking the position up also refuses a window that covers nothing but padding.
    let mut numbers = op.trace.iota(count)?;
    if by_columns {
        let (shape, order): (Vec<_>, Vec<_>) = (0..rank).rev().map(|axis| (sizes[axis], axis)).unzip();
        numbers = numbers.reshape(&shape)?.permute(&order)?.reshape(&[count])?;
    }
    let planes = op.trace.iota(batch * channels)?.reshape(&[&[batch, channels], &vec![1; rank][..]].concat())?;
    Ok(vec![highest, numbers.take(0, first)?.add(planes.mul(count as f64)?)?])
}

fn average_pool<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, windows, slides) = (op.input(0)?, pool_windows(op)?, read_slides(op, &read_kernel(op)?)?);
    let counts_padding = op.flag("count_include_pad")?.unwrap_or(false);
    let mut counts = input.like(1.0)?;
    for ((&length, mut window), slide) in split_shape(input)?.2.iter().zip(windows.iter().copied()).zip(slides) {
        // What overhangs the padding, by `ceil_mode`, does not count in PyTorch and ONNX Runtime, but does in ONNX's
        // reference. Exports mean the former, and have no dilations.
        let is_unclear = counts_padding && window.dilation > 1 && slide.overhangs(window, length);
        ensure!(
            !is_unclear,
            Unsupported,
            "`count_include_pad` is not supported where `ceil_mode` lets a dilated window overhang the padding"
        );
        let [before, after] = if counts_padding { slide.padding(length) } else { [0, 0] };
        window.padding -= before;
        let taps = input.like(1.0)?.broadcast_to(&[before + length + after])?.pool(Binary::Add, 0, window)?;
        counts = counts.unsqueeze(counts.rank())?.mul(taps)?;
    }
    Ok(vec![pool(input, Binary::Add, &windows)?.div(counts)?])
}

fn lp_norm<'t>(op: &Operation<'t>, sum: impl Fn(Array<'t>) -> Result<Array<'t>>) -> Outputs<'t> {
    let (input, p) = (op.input(0)?, op.int("p")?.unwrap_or(2));
    ensure!(p > 0, Unsupported, "`p` is {p}, but must be 1 or more");
    Ok(vec![match p {
        2 => sum(input.mul(input)?)?.sqrt()?,
        _ => sum(input.abs()?.pow(p as f64)?)?.pow(1.0 / p as f64)?,
    }])
}

fn max_unpool<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, indices) = (op.input(0)?, op.input(1)?);
    let ((batch, channels, sizes), found) = (split_shape(input)?, indices.shape());
    ensure!(found == input.shape(), InvalidArgument, "the indices are {found:?}, but must be {:?}", input.shape());
    let mut shape = vec![batch, channels];
    for (&size, slide) in sizes.iter().zip(read_slides(op, &read_kernel(op)?)?) {
        let full = size.saturating_sub(1).saturating_mul(slide.stride).saturating_add(slide.reach());
        shape.push(full.saturating_sub(slide.pads[0] + slide.pads[1]));
    }
    if let Some(wanted) = op.optional(2) {
        shape = to_sizes("output_shape", &wanted.contents()?, shape.len())?;
    }
    let zeros = input.like(0.0)?.broadcast_to(&[DType::U8.byte_len(&shape)?])?;
    Ok(vec![zeros.scatter(&[indices], input, None)?.reshape(&shape)?])
}
