//! What the coarse ops compute that work on rows of floats.

use hotshoe_tensor::{Result, ensure};

use crate::RopePairing;

pub(super) fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

pub(super) fn gather_rows(matrix: &[f32], width: usize, rows: &[i32]) -> Result<Vec<f32>> {
    let count = matrix.len() / width;
    let mut result = Vec::new();
    for &row in rows {
        ensure!((row as usize) < count, InvalidArgument, "row {row} is out of range: there are {count}");
        result.extend(&matrix[row as usize * width..][..width]);
    }
    Ok(result)
}

pub(super) fn rms_norm(input: &[f32], scale: &[f32], epsilon: f32) -> Vec<f32> {
    let mut result = Vec::new();
    for run in input.chunks(scale.len()) {
        let rms = (dot(run, run) / run.len() as f64 + f64::from(epsilon)).sqrt();
        result.extend(run.iter().zip(scale).map(|(&x, &scale)| (f64::from(x) / rms * f64::from(scale)) as f32));
    }
    result
}

pub(super) fn layer_norm(input: &[f32], scale: &[f32], bias: Option<&[f32]>, epsilon: f32) -> Vec<f32> {
    let mut result = Vec::new();
    for row in input.chunks(scale.len()) {
        let mean_of = |each: &dyn Fn(f64) -> f64| row.iter().map(|&x| each(x.into())).sum::<f64>() / row.len() as f64;
        let mean = mean_of(&|x| x);
        let deviation = (mean_of(&|x| (x - mean).powi(2)) + f64::from(epsilon)).sqrt();
        for (index, &x) in row.iter().enumerate() {
            let shift = bias.map_or(0.0, |bias| f64::from(bias[index]));
            result.push(((f64::from(x) - mean) / deviation * f64::from(scale[index]) + shift) as f32);
        }
    }
    result
}

pub(super) fn softmax(scores: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let highest = scores.clone().fold(f64::NEG_INFINITY, f64::max);
    let weights: Vec<f64> = scores.map(|score| (score - highest).exp()).collect();
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

pub(super) fn project(input: &[f32], weight: &[f32], width: usize) -> Vec<f64> {
    input.chunks(width).flat_map(|token| weight.chunks(width).map(move |row| dot(token, row))).collect()
}

/// The codes, their scale and their zero. Every step is in float32, since a last bit can change a code.
pub(super) fn dynamic_quantize(input: &[f32]) -> (Vec<u8>, f32, u8) {
    let (lowest, highest) = input.iter().fold((0f32, 0f32), |(lowest, highest), &x| (lowest.min(x), highest.max(x)));
    let scale = if highest == lowest { 1.0 } else { (highest - lowest) / 255.0 };
    let zero = (-lowest / scale).round_ties_even() as u8;
    (input.iter().map(|x| ((x / scale).round_ties_even() + f32::from(zero)) as u8).collect(), scale, zero)
}

pub(super) fn rotations(position: i32, frequencies: &[f32], amplitude: f32) -> Vec<f32> {
    let angles = || frequencies.iter().map(|frequency| f64::from(position as f32 * frequency));
    angles().map(f64::cos).chain(angles().map(f64::sin)).map(|wave| wave as f32 * amplitude).collect()
}

pub(super) fn rotate(head: &mut [f32], rotations: &[f32], pairing: RopePairing) {
    let pairs = rotations.len() / 2;
    for pair in 0..pairs {
        let (cos, sin) = (rotations[pair], rotations[pairs + pair]);
        let (x, y) = match pairing {
            RopePairing::Halves => (pair, pairs + pair),
            RopePairing::Adjacent => (2 * pair, 2 * pair + 1),
        };
        (head[x], head[y]) = (head[x] * cos - head[y] * sin, head[y] * cos + head[x] * sin);
    }
}
