//! Fourier transforms, as products with tables, and the windows and filters that go with them.

use std::f64::consts::{FRAC_PI_2, TAU};

use hotshoe_tensor::{DType, Result, ensure};

use super::{Operation, Operator, Outputs};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::math("DFT", dft),
    Operator::math("STFT", stft),
    Operator::exact("HannWindow", |op| cosine_window(op, [0.5, 0.5, 0.0])),
    Operator::exact("HammingWindow", hamming_window),
    Operator::exact("BlackmanWindow", |op| cosine_window(op, [0.42, 0.5, 0.08])),
    Operator::exact("MelWeightMatrix", mel_weights),
];

/// The longest transform. Its table grows with the square of this.
const LONGEST_TRANSFORM: usize = 4096;
/// The most elements of a window or of a matrix of filters.
const LARGEST_TABLE: usize = 1 << 24;

/// An input that holds one size, from 1 to `limit`.
fn size(array: Array, name: &str, limit: usize) -> Result<usize> {
    let value: i64 = array.item()?;
    ensure!(value > 0, InvalidArgument, "`{name}` is {value}, but must be 1 or more");
    ensure!(value as usize <= limit, Unsupported, "`{name}` is {value}, but at most {limit} is supported");
    Ok(value as usize)
}

fn dft<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, inverse) = (op.input(0)?, op.flag("inverse")?.unwrap_or(false));
    let one_sided = op.flag("onesided")?.unwrap_or(false);
    let axis = input.axis(match op.opset() {
        ..20 => op.int("axis")?.unwrap_or(1),
        _ => op.optional(2).map_or(Ok(-2), Array::item)?,
    })?;
    ensure!(axis + 1 < input.rank(), InvalidArgument, "`axis` is {axis}, which holds the real and imaginary parts");
    let length = match op.optional(1) {
        Some(length) => size(length, "dft_length", LONGEST_TRANSFORM)?,
        None if inverse && one_sided => 2 * input.size(axis)?.saturating_sub(1),
        None => input.size(axis)?,
    };
    let inner = input.rank() - 2;
    Ok(vec![transform(input.move_axis(axis, inner)?, length, inverse, one_sided)?.move_axis(inner, axis)?])
}

fn stft<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (signal, step, window) = (op.input(0)?, size(op.input(1)?, "frame_step", usize::MAX)?, op.optional(2));
    // PyTorch leaves out the last axis of a real signal.
    let signal = if signal.rank() == 2 { signal.unsqueeze(2)? } else { signal };
    let [_, samples, _] = signal.sizes()?;
    let length = match op.optional(3) {
        Some(length) => size(length, "frame_length", LONGEST_TRANSFORM)?,
        None => window.map_or(samples, Array::len),
    };
    ensure!(length <= samples, InvalidArgument, "a frame of {length} does not fit in a signal of {samples}");
    let mut frames = signal.windows(1, ((samples - length) / step + 1, step), (length, 1))?.transposed()?;
    if let Some(window) = window {
        ensure!(
            window.shape() == [length],
            InvalidArgument,
            "the window is {:?}, but must be [{length}]",
            window.shape()
        );
        frames = frames.mul(window.unsqueeze(1)?)?;
    }
    Ok(vec![transform(frames, length, false, op.flag("onesided")?.unwrap_or(true))?])
}

/// Transforms `[..., samples, parts]`, cut or padded with zeros to `length`. The parts are real, or real and imaginary.
fn transform(input: Array<'_>, length: usize, inverse: bool, one_sided: bool) -> Result<Array<'_>> {
    let (axis, parts) = (input.axis(-2)?, input.size(input.axis(-1)?)?);
    ensure!(matches!(parts, 1 | 2), InvalidArgument, "the last axis is of size {parts}, but must be 1 or 2");
    ensure!(length > 0, InvalidArgument, "cannot transform a signal of no samples");
    ensure!(
        length <= LONGEST_TRANSFORM,
        Unsupported,
        "a transform has {length} points, but at most {LONGEST_TRANSFORM} are supported"
    );
    let (half, is_real) = (length / 2 + 1, inverse && one_sided);
    let samples = input.size(axis)?.min(if is_real { half } else { length });
    let (bins, result_parts) = (if one_sided && !inverse { half } else { length }, if is_real { 1 } else { 2 });

    let cosines: Vec<_> = (0..4 * length).map(|step| cosine(step, length)).collect();
    let columns = bins * result_parts;
    let table = input.trace().table(input.dtype(), &[samples * parts, columns], |index| {
        let (row, column) = (index / columns, index % columns);
        let (sample, bin) = (row / parts, column / result_parts);
        // An imaginary part of the input is a quarter turn ahead, and one of the result a quarter turn behind.
        let quarters = row % parts + 3 * (column % result_parts);
        let turned = if inverse { sample * bin % length } else { length - sample * bin % length };
        // Half of a spectrum also stands for its mirror image.
        let copies = if is_real && sample > 0 && 2 * sample < length { 2.0 } else { 1.0 };
        cosines[(4 * turned + quarters * length) % (4 * length)] * if inverse { copies / length as f64 } else { 1.0 }
    })?;
    let (outer, input) = (&input.shape()[..axis], input.narrow(axis, 0..samples)?);
    let rows = input.reshape(&[outer.iter().product(), samples * parts])?;
    rows.matmul(table)?.reshape(&[outer, &[bins, result_parts]].concat())
}

/// The cosine at `step`, where a quarter turn has `quarter` steps. Its zeros and its symmetries are exact.
fn cosine(step: usize, quarter: usize) -> f64 {
    let from_start = step.min(4 * quarter - step);
    (FRAC_PI_2 * (quarter as f64 - from_start as f64) / quarter as f64).sin()
}

fn hamming_window<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (alpha, beta) = if op.opset() < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    cosine_window(op, [op.float("alpha")?.unwrap_or(alpha), op.float("beta")?.unwrap_or(beta), 0.0])
}

fn cosine_window<'t>(op: &Operation<'t>, [constant, first, second]: [f64; 3]) -> Outputs<'t> {
    let length = size(op.input(0)?, "size", LARGEST_TABLE)?;
    let period = if op.flag("periodic")?.unwrap_or(true) { length } else { length - 1 };
    Ok(vec![op.trace.table(op.dtype("output_datatype")?.unwrap_or(DType::F32), &[length], |index| {
        let angle = TAU * index as f64 / period as f64;
        constant - first * angle.cos() + second * (2.0 * angle).cos()
    })?])
}

/// `[frequencies, bands]`: triangles whose corners are evenly spaced in mels, and rounded down to frequencies.
fn mel_weights<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let length = size(op.input(1)?, "dft_length", LARGEST_TABLE)?;
    let frequencies = length / 2 + 1;
    let bands = size(op.input(0)?, "num_mel_bins", LARGEST_TABLE / frequencies)?;
    let rate = size(op.input(2)?, "sample_rate", usize::MAX)? as f64;
    let (low, high): (f64, f64) = (op.input(3)?.item()?, op.input(4)?.item()?);
    let frequency = |hertz: f64| ((length + 1) as f64 * hertz / rate).floor();
    ensure!(
        0.0 <= low && low <= high && frequency(high) <= frequencies as f64,
        InvalidArgument,
        "the edges are {low} and {high} Hz, but must rise, from 0 to half the sample rate of {rate}"
    );
    let [start, end] = [low, high].map(|hertz| (hertz / 700.0).ln_1p());
    let corner = |index| frequency(700.0 * (start + (end - start) * index as f64 / (bands + 2) as f64).exp_m1());
    let corners: Vec<_> = (0..bands + 2).map(corner).collect();
    Ok(vec![op.trace.table(op.dtype("output_datatype")?.unwrap_or(DType::F32), &[frequencies, bands], |index| {
        let (at, [left, peak, right]) =
            ((index / bands) as f64, [0, 1, 2].map(|corner| corners[index % bands + corner]));
        let foot = if at < peak { left } else { right };
        if at == peak { 1.0 } else { (1.0 - (at - peak).abs() / (foot - peak).abs()).max(0.0) }
    })?])
}
