//! Vector functions built from the primitive operations.

use std::f64::consts::LN_2;

use super::{LANES, Simd};

/// The Taylor coefficients of `2^x`. On `-0.5..=0.5` seven of them are as exact as a float32.
const EXP2_SERIES: [f32; 7] = {
    let (mut series, mut term, mut power) = ([0.0; 7], 1.0, 0);
    while power < series.len() {
        series[power] = term as f32;
        power += 1;
        term *= LN_2 / power as f64;
    }
    series
};

/// `2^x`: exactly 1 at 0, exactly 0 from -127 down to negative infinity, and finite however large `x` is.
#[inline(always)]
pub(crate) fn exp2<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    exp2_of_each(s, [x])[0]
}

/// [`exp2`] of several vectors. Each step needs the one before, so they take turns to hide each other's latency.
#[inline(always)]
pub(crate) fn exp2_of_each<S: Simd, const N: usize>(s: S, x: [S::Floats; N]) -> [S::Floats; N] {
    // Adding 1.5 * 2^23 rounds to an integer and leaves it, plus the exponent's bias, in the low bits.
    let (rounder, mut shifted, mut fractions) = (s.splat(12_582_912.0 + 127.0), x, x);
    for index in 0..N {
        let x = s.min(s.splat(127.0), s.max(s.splat(-127.0), x[index]));
        shifted[index] = s.add(x, rounder);
        fractions[index] = s.sub(x, s.sub(shifted[index], rounder));
    }
    let mut powers = polynomial_of_each(s, fractions, EXP2_SERIES);
    for index in 0..N {
        powers[index] = s.mul(powers[index], s.as_floats(s.shift_left(s.as_bits(shifted[index]), 23)));
    }
    powers
}

/// The polynomial with these `coefficients`, lowest power first, of each vector.
#[inline(always)]
pub(crate) fn polynomial_of_each<S: Simd, const N: usize, const TERMS: usize>(
    s: S,
    x: [S::Floats; N],
    coefficients: [f32; TERMS],
) -> [S::Floats; N] {
    let mut sums = [s.splat(coefficients[TERMS - 1]); N];
    for power in 2..=TERMS {
        for index in 0..N {
            sums[index] = s.mul_add(sums[index], x[index], s.splat(coefficients[TERMS - power]));
        }
    }
    sums
}

/// The first 16 of `values`, with zeros where there are fewer.
#[inline(always)]
pub(crate) fn load_padded<S: Simd>(s: S, values: &[f32]) -> S::Floats {
    if let Some(whole) = values.first_chunk() {
        return s.load(whole);
    }
    let mut padded = [0.0; LANES];
    padded[..values.len()].copy_from_slice(values);
    s.load(&padded)
}

/// Writes as many lanes of `vector` as `out` holds.
#[inline(always)]
pub(crate) fn store_cut<S: Simd>(s: S, vector: S::Floats, out: &mut [f32]) {
    match out.first_chunk_mut() {
        Some(whole) => *whole = s.store(vector),
        None => out.copy_from_slice(&s.store(vector)[..out.len()]),
    }
}
