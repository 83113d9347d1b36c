//! The arithmetic on the host between an encoder's graphs, and after them.

use hotshoe_engine::{Reading, Sequence};
use hotshoe_models::{Pooling, Squash};

use crate::Function;

/// A reading that pools each sequence's states of this `width` in all these ways, and passes that through `head`.
pub(super) fn pooled(
    mut sequences: Vec<Sequence>,
    (poolings, width): (Vec<Pooling>, usize),
    head: Option<Function>,
) -> Reading {
    for Sequence { rows, .. } in &mut sequences {
        match poolings[..] {
            [Pooling::First] => rows.end = rows.start + 1,
            [Pooling::Last] => rows.start = rows.end - 1,
            _ => {}
        }
    }
    let pool = move |sequence: &Sequence, states: &[f32], out: &mut Vec<f32>| {
        poolings.iter().for_each(|&pooling| out.extend(pool(pooling, (states, width), sequence.rows.start)));
    };
    Reading { sequences, pool: Box::new(pool), head }
}

/// `states` are those of the tokens from place `first` on.
fn pool(pooling: Pooling, (states, width): (&[f32], usize), first: usize) -> Vec<f32> {
    let count = states.len() / width;
    let sum = |weight: &dyn Fn(usize) -> f32| {
        let mut sums = vec![0.0; width];
        for (weight, state) in (0..).map(weight).zip(states.chunks(width)) {
            sums.iter_mut().zip(state).for_each(|(sum, value)| *sum += weight * value);
        }
        sums
    };
    let largest = |column: usize| states[column..].iter().step_by(width).copied().fold(f32::NEG_INFINITY, f32::max);
    match pooling {
        Pooling::First => states[..width].into(),
        Pooling::Last => states[states.len() - width..].into(),
        Pooling::Max => (0..width).map(largest).collect(),
        Pooling::Mean => sum(&|_| 1.0 / count as f32),
        Pooling::RootMean => sum(&|_| 1.0 / (count as f32).sqrt()),
        Pooling::WeightedMean => sum(&|row| (first + row + 1) as f32 / (count * (2 * first + count + 1) / 2) as f32),
    }
}

pub(super) fn dot(one: &[f32], other: &[f32]) -> f32 {
    one.iter().zip(other).map(|(&one, &other)| f64::from(one) * f64::from(other)).sum::<f64>() as f32
}

/// Gives it a length of 1, unless it is zero.
pub(super) fn normalize(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt().max(1e-12);
    vector.iter_mut().for_each(|value| *value /= length);
}

pub(super) fn squash(how: Squash, logits: &[f32]) -> Vec<f32> {
    let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f32 = logits.iter().map(|logit| (logit - top).exp()).sum();
    let score = |&logit: &f32| match how {
        Squash::Identity => logit,
        Squash::Sigmoid => 1.0 / (1.0 + (-logit).exp()),
        Squash::Softmax => (logit - top).exp() / total,
    };
    logits.iter().map(score).collect()
}
