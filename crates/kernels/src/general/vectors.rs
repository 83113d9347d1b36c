//! Passes over a run of floats of any length but zero.
//!
//! A ragged end is read as the last 16 values, which overlap the vector before them, so that it costs one more vector.

use crate::simd::{LANES, Lanes, Simd};

const LANE_NUMBERS: Lanes = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0];

/// The vectors that are added in float32 before their sum moves to a float64.
const VECTORS_PER_SUM: usize = 32;

/// The last 16 of `values`. If there are fewer, the first is repeated ahead of them.
#[inline(always)]
pub(super) fn load_last<S: Simd>(s: S, values: &[f32]) -> S::Floats {
    if let Some(last) = values.last_chunk() {
        return s.load(last);
    }
    let mut padded = [0.0; LANES];
    for lane in 0..LANES {
        padded[lane] = values[(lane + values.len()).saturating_sub(LANES)];
    }
    s.load(&padded)
}

/// Fills `out` with a function of the vectors of `inputs`, which are as long.
#[inline(always)]
pub(super) fn map<S: Simd, const N: usize>(
    s: S,
    inputs: [&[f32]; N],
    out: &mut [f32],
    each: impl Fn([S::Floats; N]) -> S::Floats,
) {
    let mut arguments = [s.splat(0.0); N];
    let (whole, ragged) = out.as_chunks_mut();
    let vectors = inputs.map(|input| &input.as_chunks().0[..whole.len()]);
    for index in 0..whole.len() {
        for input in 0..N {
            arguments[input] = s.load(&vectors[input][index]);
        }
        whole[index] = s.store(each(arguments));
    }
    if !ragged.is_empty() {
        for input in 0..N {
            arguments[input] = load_last(s, inputs[input]);
        }
        let result = s.store(each(arguments));
        match out.last_chunk_mut() {
            Some(last) => *last = result,
            None => out.copy_from_slice(&result[LANES - out.len()..]),
        }
    }
}

/// The sum of a function of `values`, whose error does not grow with their number.
#[inline(always)]
pub(super) fn sum<S: Simd>(s: S, values: &[f32], each: impl Fn(S::Floats) -> S::Floats) -> f64 {
    let (whole, ragged) = values.as_chunks();
    let (mut total, mut sums) = (0.0, s.splat(0.0));
    if !ragged.is_empty() {
        let overlap = s.splat((LANES - ragged.len()) as f32);
        sums = s.if_less(s.load(&LANE_NUMBERS), overlap, sums, each(load_last(s, values)));
    }
    for (index, block) in whole.chunks(VECTORS_PER_SUM).enumerate() {
        if index > 0 {
            total += f64::from(s.reduce_sum(sums));
            sums = s.splat(0.0);
        }
        for vector in block {
            sums = s.add(sums, each(s.load(vector)));
        }
    }
    total + f64::from(s.reduce_sum(sums))
}

/// The largest of `values`. If one is NaN, it is any of them.
#[inline(always)]
pub(super) fn highest<S: Simd>(s: S, values: &[f32]) -> f32 {
    let mut highest = load_last(s, values);
    for vector in values.as_chunks().0 {
        highest = s.max(highest, s.load(vector));
    }
    s.reduce_max(highest)
}
