//! Normalizations. All of them compute in float32 or wider.

use hotshoe_graph::{Binary, Window};
use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{Attributes, Operation, Operator, Outputs, windows::split_shape};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::exact("BatchNormalization", batch_norm),
    Operator::math("InstanceNormalization", instance_norm),
    Operator::math("GroupNormalization", group_norm),
    Operator::exact("LayerNormalization", layer_norm),
    Operator::exact("RMSNormalization", rms_norm),
    Operator::math("LpNormalization", lp_norm),
    Operator::math("MeanVarianceNormalization", mean_variance_norm),
    Operator::math("LRN", local_response_norm),
];

fn epsilon(op: &Operation) -> Result<f64> {
    Ok(op.float("epsilon")?.unwrap_or(1e-5))
}

/// The first input as it is computed with, and the dtype of the statistics that the node gives.
fn stashed<'t>(op: &Operation<'t>) -> Result<(Array<'t>, DType)> {
    let input = op.input(0)?;
    ensure!(input.dtype().is_float(), InvalidArgument, "the input is {}, but must be floats", input.dtype());
    let stash = op.dtype("stash_type")?.unwrap_or(DType::F32);
    Ok((if stash == DType::F64 { input.cast(stash)? } else { input.widened()? }, stash))
}

/// Input `index`, which must be of this `shape`, made to repeat over the batch and the last axes of `data`.
fn per_channel<'t>(op: &Operation<'t>, index: usize, shape: &[usize], data: Array<'t>) -> Result<Array<'t>> {
    let factors = op.input(index)?;
    ensure!(factors.shape() == shape, InvalidArgument, "input {index} is {:?}, but must be {shape:?}", factors.shape());
    factors.cast(data.dtype())?.reshape(&[shape, &vec![1; data.rank().saturating_sub(1 + shape.len())]].concat())
}

fn batch_norm<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (dtype, input) = (op.input(0)?.dtype(), op.input(0)?.widened()?);
    let shape = match input.shape() {
        [] | [_] => &[1],
        [_, rest @ ..] if op.flag("spatial")? == Some(false) => rest,
        [_, rest @ ..] => &rest[..1],
    };
    op.ignore(&["spatial"]);
    let read = |index| per_channel(op, index, shape, input);
    let (mut mean, mut variance, momentum) = (read(3)?, read(4)?, op.float("momentum")?.unwrap_or(0.9));
    let mut running = Vec::new();
    if op.flag("training_mode")?.unwrap_or(false) {
        let (axes, before): (Vec<_>, _) = ((0..input.rank()).filter(|&axis| axis != 1).collect(), [mean, variance]);
        mean = input.mean(&axes)?;
        let centered = input.sub(mean)?;
        variance = centered.mul(centered)?.mean(&axes)?;
        for (before, now) in before.into_iter().zip([mean, variance]) {
            let blend = before.mul(momentum)?.add(now.mul(1.0 - momentum)?)?;
            running.push(blend.reshape(shape)?.cast(op.input(3)?.dtype())?);
        }
    }
    // One product and one sum, which fuse into a convolution before them.
    let factor = read(1)?.div(variance.add(epsilon(op)?)?.sqrt()?)?;
    let result = input.affine(factor, Some(read(2)?.sub(mean.mul(factor)?)?))?;
    Ok([vec![result.cast(dtype)?], running].concat())
}

fn instance_norm<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let input = op.input(0)?;
    let channels = split_shape(input)?.1;
    let read = |index| per_channel(op, index, &[channels], input);
    Ok(vec![standardize_and_scale(op, input, read(1)?, read(2)?)?])
}

fn group_norm<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, groups) = (stashed(op)?.0, op.require("num_groups", Attributes::count)?);
    let (batch, channels) = (input.size(0)?, input.size(1)?);
    let divides = groups > 0 && channels.is_multiple_of(groups);
    ensure!(divides, InvalidArgument, "{channels} channels do not divide into {groups} groups");
    // Before opset 21, the channels of a group share their scale and bias.
    let each = if op.opset() < 21 { 1 } else { channels / groups };
    let shape = [&[groups, each], &vec![1; input.rank() - 2][..]].concat();
    let read = |index| per_channel(op, index, &[groups * each], input)?.reshape(&shape);
    let grouped = input.reshape(&[&[batch, groups, channels / groups], &input.shape()[2..]].concat())?;
    let result = standardize_and_scale(op, grouped, read(1)?, read(2)?)?;
    Ok(vec![result.reshape(input.shape())?.cast(op.input(0)?.dtype())?])
}

/// Normalizes over all axes but the first two. The scale joins the deviation, which saves a pass over the input.
fn standardize_and_scale<'t>(op: &Operation, input: Array<'t>, scale: Array<'t>, bias: Array<'t>) -> Result<Array<'t>> {
    let axes: Vec<_> = (2..input.rank()).collect();
    let centered = input.sub(input.mean(&axes)?)?;
    centered.affine(scale.div(centered.root_mean_square(&axes, epsilon(op)?)?)?, Some(bias))
}

/// The normalized axes of a layer, which run from `axis` to the last.
struct Layer<'t> {
    input: Array<'t>,
    axes: Vec<usize>,
    /// The input with those axes merged.
    rows: Array<'t>,
}

impl<'t> Layer<'t> {
    fn read(op: &Operation, input: Array<'t>) -> Result<Self> {
        let axis = input.axis(op.int("axis")?.unwrap_or(-1))?;
        let (outer, inner) = input.shape().split_at(axis);
        let rows = input.reshape(&[outer, &[inner.iter().product()]].concat())?;
        Ok(Self { input, axes: (axis..input.rank()).collect(), rows })
    }

    /// A scale or a bias for the rows: a vector, unless it differs between them.
    fn factors(&self, factors: Array<'t>) -> Result<Array<'t>> {
        let skipped = if factors.rank() <= self.axes.len() { self.axes[0] } else { 0 };
        let factors = factors.cast(self.input.dtype())?.broadcast_to(&self.input.shape()[skipped..])?;
        factors.reshape(&self.rows.shape()[skipped..])
    }
}

fn layer_norm<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, stash) = stashed(op)?;
    let layer = Layer::read(op, input)?;
    let bias = op.optional(2).map(|bias| layer.factors(bias)).transpose()?;
    let result = layer.rows.layer_norm(layer.factors(op.input(1)?)?, bias, epsilon(op)?)?;
    let mut outputs = vec![result.reshape(input.shape())?.cast(op.input(0)?.dtype())?];
    if op.wants(1) || op.wants(2) {
        let mean = input.mean(&layer.axes)?;
        let deviation = input.sub(mean)?.root_mean_square(&layer.axes, epsilon(op)?)?;
        outputs.extend([mean.cast(stash)?, input.like(1.0)?.div(deviation)?.cast(stash)?]);
    }
    Ok(outputs)
}

fn rms_norm<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (layer, scale) = (Layer::read(op, stashed(op)?.0)?, op.input(1)?);
    let result = layer.rows.rms_norm(layer.factors(scale)?, epsilon(op)?)?;
    Ok(vec![result.reshape(layer.input.shape())?.cast(scale.dtype())?])
}

fn lp_norm<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let input = op.input(0)?;
    let axes = [input.axis(op.int("axis")?.unwrap_or(-1))?];
    // Dividing by the largest first keeps the sum from overflowing or vanishing.
    let largest = input.abs()?.reduce(Binary::Max, &axes)?;
    let scaled = input.div(largest.greater(0.0)?.and(largest.less(f64::INFINITY)?)?.select(largest, 1.0)?)?;
    let norm = match op.int("p")?.unwrap_or(2) {
        1 => scaled.abs()?.sum(&axes)?,
        2 => scaled.mul(scaled)?.sum(&axes)?.sqrt()?,
        other => bail!(Unsupported, "`p` is {other}, but must be 1 or 2"),
    };
    // It is at least 1 already, unless all elements are zero.
    Ok(vec![scaled.div(norm.max(1.0)?)?])
}

fn mean_variance_norm<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let input = op.input(0)?;
    let axes: Vec<_> = match op.ints("axes")?.unwrap_or(&[0, 2, 3]) {
        [] => (0..input.rank()).collect(),
        axes => axes.iter().map(|&axis| input.axis(axis)).collect::<Result<_>>()?,
    };
    let centered = input.sub(input.mean(&axes)?)?;
    let deviation = centered.mul(centered)?.mean(&axes)?.sqrt()?;
    Ok(vec![centered.div(deviation.add(op.float("epsilon")?.unwrap_or(1e-9))?)?])
}

fn local_response_norm<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, size) = (op.input(0)?, op.require("size", Attributes::count)?);
    ensure!(size > 0, Malformed, "`size` is 0, but must be 1 or more");
    let channels = input.size(1)?;
    let (before, after) = (((size - 1) / 2).min(channels), (size / 2).min(channels));
    let window = Window { size: before + 1 + after, stride: 1, dilation: 1, padding: before, places: channels };
    let squares = input.mul(input)?.pool(Binary::Add, 1, window)?;
    let base = squares.mul(op.float("alpha")?.unwrap_or(1e-4) / size as f64)?.add(op.float("bias")?.unwrap_or(1.0))?;
    Ok(vec![input.div(base.pow(op.float("beta")?.unwrap_or(0.75))?)?])
}
