//! Random draws. A `seed` makes each context's sequence of draws the same, though not that of another runtime.

use std::f64::consts::TAU;

use hotshoe_tensor::{DType, Result, Tensor, bail, ensure};
use rand::{RngExt, rngs::Xoshiro256PlusPlus};

use super::{Attributes, Operator, windows::to_sizes};
use crate::{
    array::tabulate,
    run::{Host, elements},
};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::host("RandomNormal", |host| normal(host, declared(host)?)),
    Operator::host("RandomNormalLike", |host| normal(host, like_input(host)?)),
    Operator::host("RandomUniform", |host| uniform(host, declared(host)?)),
    Operator::host("RandomUniformLike", |host| uniform(host, like_input(host)?)),
    Operator::host("Bernoulli", bernoulli),
    Operator::host("Multinomial", multinomial),
];

/// The dtype and the shape of a result.
type Form = (DType, Vec<usize>);

fn declared(host: &Host) -> Result<Form> {
    let shape = host.require("shape", Attributes::ints)?;
    Ok((host.dtype("dtype")?.unwrap_or(DType::F32), to_sizes("shape", shape, shape.len())?))
}

fn like_input(host: &Host) -> Result<Form> {
    let input = host.input(0)?;
    Ok((host.dtype("dtype")?.unwrap_or(input.dtype()), input.shape().to_vec()))
}

/// A result whose element `index` is `draw(generator, index)`.
fn fill(
    host: &Host,
    (dtype, shape): Form,
    mut draw: impl FnMut(&mut Xoshiro256PlusPlus, usize) -> f64,
) -> Result<Vec<Tensor>> {
    Ok(vec![host.with_generator(|generator| tabulate(dtype, &shape, |index| draw(generator, index)))??])
}

/// The Box-Muller transform, which gives two draws at a time.
fn normal(host: &Host, form: Form) -> Result<Vec<Tensor>> {
    ensure!(form.0.is_float(), InvalidArgument, "`dtype` is {}, but must be a float type", form.0);
    let (mean, scale, mut spare) = (host.float("mean")?.unwrap_or(0.0), host.float("scale")?.unwrap_or(1.0), None);
    fill(host, form, |generator, _| {
        let standard = spare.take().unwrap_or_else(|| {
            let radius = (-2.0 * (1.0 - generator.random::<f64>()).ln()).sqrt();
            let (sin, cos) = (TAU * generator.random::<f64>()).sin_cos();
            spare = Some(radius * sin);
            radius * cos
        });
        mean + scale * standard
    })
}

fn uniform(host: &Host, form: Form) -> Result<Vec<Tensor>> {
    let (dtype, low, high) = (form.0, host.float("low")?.unwrap_or(0.0), host.float("high")?.unwrap_or(1.0));
    // A fraction has no more digits than the dtype, or it could be rounded up to 1.
    let digits = match dtype {
        DType::BF16 => 8,
        DType::F16 => 11,
        DType::F32 => 24,
        DType::F64 => 53,
        _ => bail!(InvalidArgument, "`dtype` is {dtype}, but must be a float type of 16 bits or more"),
    };
    let step = (high - low) / (1u64 << digits) as f64;
    fill(host, form, |generator, _| low + step * (generator.random::<u64>() >> (64 - digits)) as f64)
}

fn bernoulli(host: &mut Host) -> Result<Vec<Tensor>> {
    let chances = elements::<f64>(&host.input(0)?)?;
    fill(host, like_input(host)?, |generator, index| f64::from(generator.random::<f64>() < chances[index]))
}

/// Draws classes from rows of unnormalized log-probabilities.
fn multinomial(host: &mut Host) -> Result<Vec<Tensor>> {
    let (input, samples) = (host.input(0)?, host.count("sample_size")?.unwrap_or(1));
    let &[batch, classes @ (1..)] = input.shape() else {
        bail!(InvalidArgument, "the input is {:?}, but must be [batch, classes]", input.shape())
    };
    let dtype = host.dtype("dtype")?.unwrap_or(DType::I32);
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        InvalidArgument,
        "`dtype` is {dtype}, but must be int32 or int64"
    );
    let mut totals = elements::<f64>(&input)?;
    for (index, row) in totals.chunks_mut(classes).enumerate() {
        let (highest, mut total) = (row.iter().copied().fold(f64::NEG_INFINITY, f64::max), 0.0);
        for value in row {
            total += (*value - highest).exp();
            *value = total;
        }
        ensure!(total.is_finite(), InvalidArgument, "row {index} holds NaN or infinity, or no class is possible");
    }
    fill(host, (dtype, vec![batch, samples]), |generator, index| {
        let row = &totals[index / samples * classes..][..classes];
        let point = generator.random::<f64>() * row[classes - 1];
        row.partition_point(|&total| total <= point) as f64
    })
}
