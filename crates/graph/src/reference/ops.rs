//! What the stateless ops compute.

use std::f64::consts::FRAC_2_PI;

use hotshoe_tensor::{Result, ensure};

use crate::{Activation, RopePairing};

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

pub(super) fn project(input: &[f32], weight: &[f32], bias: Option<&[f32]>, width: usize) -> Vec<f32> {
    let mut result = Vec::new();
    for token in input.chunks(width) {
        for (output, row) in weight.chunks(width).enumerate() {
            result.push((dot(token, row) + bias.map_or(0.0, |bias| f64::from(bias[output]))) as f32);
        }
    }
    result
}

pub(super) fn activate(activation: Activation, x: f32) -> f32 {
    let x = f64::from(x);
    match activation {
        Activation::Silu => (x / (1.0 + (-x).exp())) as f32,
        Activation::GeluTanh => (0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())) as f32,
    }
}

pub(super) fn rope_table(positions: &[i32], frequencies: &[f32], amplitude: f32) -> Vec<f32> {
    let mut result = Vec::new();
    for &position in positions {
        for wave in [f64::cos, f64::sin] {
            result.extend(
                frequencies.iter().map(|frequency| wave(f64::from(position as f32 * frequency)) as f32 * amplitude),
            );
        }
    }
    result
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
