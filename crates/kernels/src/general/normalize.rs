//! Kernels that normalize each row of floats on its own. A row stays in the cache between their passes over it.

use std::f32::consts::LOG2_E;

use super::vectors::{highest, map, sum};
use crate::{
    Isa,
    isa::with_simd,
    simd::{LANES, Simd, exp2, load_padded, store_cut},
};

/// Gives each run of `scale.len()` values a mean of 0 and a variance of 1, then scales and shifts it.
pub fn layer_norm(isa: Isa, input: &[f32], scale: &[f32], bias: Option<&[f32]>, epsilon: f32, out: &mut [f32]) {
    let share = 1.0 / scale.len() as f64;
    with_simd!(isa, |s| {
        for (row, out) in input.chunks_exact(scale.len()).zip(out.chunks_exact_mut(scale.len())) {
            // Summing from the first value, and keeping what rounding takes from the mean, saves the differences within
            // a row that lies far from zero.
            let first = s.splat(row[0]);
            let offsets = sum(
                s,
                row,
                #[inline(always)]
                |x| s.sub(x, first),
            );
            let mean = f64::from(row[0]) + offsets * share;
            let (center, lost) = (s.splat(mean as f32), s.splat((mean - f64::from(mean as f32)) as f32));
            let squares = sum(
                s,
                row,
                #[inline(always)]
                |x| {
                    let deviation = s.sub(s.sub(x, center), lost);
                    s.mul(deviation, deviation)
                },
            );
            let inverse = s.splat(1.0 / ((squares * share) as f32 + epsilon).sqrt());
            map(
                s,
                [row, scale, bias.unwrap_or(scale)],
                out,
                #[inline(always)]
                |[x, scale, shift]| {
                    let normal = s.mul(s.sub(s.sub(x, center), lost), inverse);
                    if bias.is_some() { s.mul_add(normal, scale, shift) } else { s.mul(normal, scale) }
                },
            );
        }
    })
}

/// `e^(x - top)`, where `x` is at most `top`.
#[inline(always)]
fn weight<S: Simd>(s: S, x: S::Floats, top: f32) -> S::Floats {
    exp2(s, s.mul(s.sub(x, s.splat(top)), s.splat(LOG2_E)))
}

/// The softmax of each run of `width` values.
pub fn softmax(isa: Isa, input: &[f32], width: usize, out: &mut [f32]) {
    if width < LANES {
        return narrow_softmax(isa, input, width, out);
    }
    with_simd!(isa, |s| {
        for (row, out) in input.chunks_exact(width).zip(out.chunks_exact_mut(width)) {
            let top = highest(s, row);
            map(
                s,
                [row],
                out,
                #[inline(always)]
                |[x]| weight(s, x, top),
            );
        }
        // The second loop reads what was stored long before, and the rows of both overlap in the pipeline.
        for out in out.chunks_exact_mut(width) {
            let inverse = 1.0 / sum(s, out, |x| x) as f32;
            out.iter_mut().for_each(|weight| *weight *= inverse);
        }
    })
}

/// Rows that do not fill a vector share the vectors of their exponentials.
fn narrow_softmax(isa: Isa, input: &[f32], width: usize, out: &mut [f32]) {
    for (row, out) in input.chunks_exact(width).zip(out.chunks_exact_mut(width)) {
        let top = row.iter().fold(row[0], |top, &x| if x > top { x } else { top });
        out.iter_mut().zip(row).for_each(|(out, x)| *out = x - top);
    }
    with_simd!(isa, |s| {
        for vector in out.chunks_mut(LANES) {
            store_cut(s, weight(s, load_padded(s, vector), 0.0), vector);
        }
    });
    for out in out.chunks_exact_mut(width) {
        let inverse = 1.0 / out.iter().sum::<f32>();
        out.iter_mut().for_each(|weight| *weight *= inverse);
    }
}

/// The logarithm of the sum of the exponentials of each run of `width` values.
pub fn log_sum_exp(isa: Isa, input: &[f32], width: usize, out: &mut [f32]) {
    with_simd!(isa, |s| {
        for (row, out) in input.chunks_exact(width).zip(out) {
            let top = highest(s, row);
            *out = if top.is_infinite() {
                if row.iter().any(|x| x.is_nan()) { f32::NAN } else { top }
            } else {
                let total = sum(
                    s,
                    row,
                    #[inline(always)]
                    |x| weight(s, x, top),
                );
                (f64::from(top) + total.ln()) as f32
            };
        }
    })
}
