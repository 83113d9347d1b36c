//! Functions of float32 that are right to a few units in the last place, from subnormal numbers to the infinities.

use std::{
    f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_2, LOG2_E},
    f64::consts as exact,
};

use crate::simd::{Simd, exp2};

const SIGN: u32 = 1 << 31;
const FRACTION_BITS: u32 = (1 << 23) - 1;

/// Adding this rounds to an integer and leaves it, plus the exponent's bias, in the low bits.
const ROUNDER: f32 = 12_582_912.0 + 127.0;

/// `ln 2` in two parts. The first has so few bits that its product with any exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (exact::LN_2 - LN_2_HIGH as f64) as f32;

/// The Taylor series of `(e^x - 1 - x) / x²`. All polynomials here start with the lowest power.
const EXP_SERIES: [f32; 6] = [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
/// The Taylor series of `2 * (atanh(x) - x) / x³`, in `x²`.
const ATANH_SERIES: [f32; 4] = [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0];
/// A Chebyshev fit of `erf(x) / x` on `0..=1`, in `x²`.
#[allow(clippy::approx_constant, reason = "a fitted coefficient")]
const ERF_NEAR: [f32; 6] = [1.128_379_1, -0.376_123_43, 0.112_803_17, -0.026_715_055, 0.004_921_762, -5.648_06e-4];
/// A Chebyshev fit of `log2 erfc(1 + x)` on `0..=3`.
const ERF_FAR: [f32; 8] = [
    -2.668_417_2,
    -3.807_205_2,
    -1.216_486_5,
    -0.059_599_657,
    0.014_041_084,
    -0.002_610_483,
    3.232_076_7e-4,
    -1.914_797e-5,
];
/// A Chebyshev fit of `Φ(-x) * exp(x² / 2) / t` on `0..=15`, in `t = 4 / (4 + x)`.
const GAUSSIAN_TAIL: [f32; 10] = [
    0.099_748_015,
    0.099_485_57,
    0.095_611_57,
    0.071_388_57,
    0.088_859_364,
    0.007_866_2,
    0.035_075_158,
    0.046_119_936,
    -0.060_225_85,
    0.016_071_472,
];

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(s: S, x: S::Floats, coefficients: [f32; N]) -> S::Floats {
    crate::simd::polynomial_of_each(s, [x], coefficients)[0]
}

#[inline(always)]
fn masked<S: Simd>(s: S, x: S::Floats, bits: u32) -> S::Floats {
    s.as_floats(s.and(s.as_bits(x), s.splat_word(bits)))
}

/// Makes `y` negative where `x` is.
#[inline(always)]
fn with_sign_of<S: Simd>(s: S, x: S::Floats, y: S::Floats) -> S::Floats {
    s.as_floats(s.or(s.as_bits(y), s.as_bits(masked(s, x, SIGN))))
}

#[inline(always)]
fn minus_magnitude<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    s.as_floats(s.or(s.as_bits(x), s.splat_word(SIGN)))
}

/// `2^n`, given `n + ROUNDER`.
#[inline(always)]
fn power_of_two<S: Simd>(s: S, shifted: S::Floats) -> S::Floats {
    s.as_floats(s.shift_left(s.as_bits(shifted), 23))
}

/// Splits `e^(x + small)` into `2^n * (1 + rest)`. Gives `n + ROUNDER` and `rest`.
#[inline(always)]
fn split_exp<S: Simd>(s: S, x: S::Floats, small: Option<S::Floats>) -> (S::Floats, S::Floats) {
    let shifted = s.mul_add(x, s.splat(LOG2_E), s.splat(ROUNDER));
    let n = s.sub(shifted, s.splat(ROUNDER));
    let mut left = s.mul_add(n, s.splat(-LN_2_LOW), s.mul_add(n, s.splat(-LN_2_HIGH), x));
    if let Some(small) = small {
        left = s.add(left, small);
    }
    (shifted, s.mul_add(s.mul(left, left), polynomial(s, left, EXP_SERIES), left))
}

/// `e^(x + small)`.
#[inline(always)]
fn exp_of_sum<S: Simd>(s: S, x: S::Floats, small: Option<S::Floats>) -> S::Floats {
    let (shifted, rest) = split_exp(s, s.min(s.splat(89.0), s.max(s.splat(-105.0), x)), small);
    // `2^n` goes in as two factors, since it may itself be out of range.
    let half = s.mul_add(shifted, s.splat(0.5), s.splat(0.5 * ROUNDER));
    let (first, second) = (power_of_two(s, half), power_of_two(s, s.add(s.sub(shifted, half), s.splat(ROUNDER))));
    s.mul(s.mul_add(rest, first, first), second)
}

#[inline(always)]
pub(super) fn exp<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    exp_of_sum(s, x, None)
}

/// `e^x - 1`, for `x` within 20 of zero.
#[inline(always)]
fn moderate_expm1<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    let (shifted, rest) = split_exp(s, x, None);
    let power = power_of_two(s, shifted);
    s.mul_add(rest, power, s.sub(power, s.splat(1.0)))
}

#[inline(always)]
pub(super) fn expm1<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    let moderate = moderate_expm1(s, s.min(s.splat(20.0), s.max(s.splat(-20.0), x)));
    with_sign_of(s, x, s.if_less(s.splat(20.0), x, exp(s, x), moderate))
}

#[inline(always)]
pub(crate) fn tanh<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    let magnitude = s.min(s.splat(10.0), masked(s, x, !SIGN));
    let grown = moderate_expm1(s, s.add(magnitude, magnitude));
    with_sign_of(s, x, s.div(grown, s.add(grown, s.splat(2.0))))
}

#[inline(always)]
pub(super) fn sigmoid<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    let (one, decay) = (s.splat(1.0), exp(s, minus_magnitude(s, x)));
    s.div(s.if_less(x, s.splat(0.0), decay, one), s.add(one, decay))
}

#[inline(always)]
pub(super) fn log<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    let (zero, one, least) = (s.splat(0.0), s.splat(1.0), s.splat(f32::MIN_POSITIVE));
    let bits = s.as_bits(s.mul(x, s.if_less(x, least, s.splat(16_777_216.0), one)));
    let bias = s.if_less(x, least, s.splat(126.0 + 24.0), s.splat(126.0));
    // `x` is `2^exponent * (1 + offset)`, where the second factor is between `1 / √2` and `√2`.
    let fraction = s.as_floats(s.or(s.and(bits, s.splat_word(FRACTION_BITS)), s.as_bits(s.splat(0.5))));
    let doublings = s.if_less(fraction, s.splat(FRAC_1_SQRT_2), one, zero);
    let exponent = s.sub(s.sub(s.convert(s.shift_right(bits, 23)), bias), doublings);
    let offset = s.sub(s.mul_add(fraction, doublings, fraction), one);
    // `ln(1 + offset)` is `2 * atanh(ratio)`, whose first term is `offset - ratio * offset`.
    let ratio = s.div(offset, s.add(offset, s.splat(2.0)));
    let square = s.mul(ratio, ratio);
    let rest = s.mul(ratio, s.sub(s.mul(square, polynomial(s, square, ATANH_SERIES)), offset));
    let result = s.mul_add(exponent, s.splat(LN_2), s.add(offset, rest));

    let result = s.if_less(x, s.splat(f32::INFINITY), result, x);
    let result = s.if_less(x, s.splat(f32::from_bits(1)), s.splat(f32::NEG_INFINITY), result);
    s.if_less(x, zero, s.splat(f32::NAN), result)
}

#[inline(always)]
pub(super) fn log1p<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    let (one, zero) = (s.splat(1.0), s.splat(0.0));
    let sum = s.add(one, x);
    // What rounding took from the sum goes back in by the slope. It is NaN at the ends, where it is not needed.
    let lost = s.div(s.sub(x, s.sub(sum, one)), sum);
    with_sign_of(s, x, s.add(log(s, sum), s.if_less(lost, one, lost, zero)))
}

#[inline(always)]
pub(super) fn log_add_exp<S: Simd>(s: S, a: S::Floats, b: S::Floats) -> S::Floats {
    // Equal infinities have no difference, so they are brought into range. A NaN stays.
    let (top, bottom) = (s.splat(f32::MAX), s.splat(f32::MIN));
    let gap = s.sub(s.min(top, s.max(bottom, a)), s.min(top, s.max(bottom, b)));
    s.add(s.max(a, b), log1p(s, exp(s, minus_magnitude(s, gap))))
}

#[inline(always)]
pub(super) fn erf<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    let (one, magnitude) = (s.splat(1.0), s.min(s.splat(4.0), masked(s, x, !SIGN)));
    let near = s.mul(magnitude, polynomial(s, s.mul(magnitude, magnitude), ERF_NEAR));
    let far = s.sub(one, exp2(s, polynomial(s, s.sub(magnitude, one), ERF_FAR)));
    with_sign_of(s, x, s.if_less(magnitude, one, near, far))
}

#[inline(always)]
pub(super) fn gelu<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    let magnitude = s.min(s.splat(15.0), masked(s, x, !SIGN));
    // The square of the leading 12 bits is exact, which matters in an exponent.
    let (leading, minus_half) = (masked(s, magnitude, !0xfff), s.splat(-0.5));
    let small = s.mul(s.mul(minus_half, s.sub(magnitude, leading)), s.add(magnitude, leading));
    let density = exp_of_sum(s, s.mul(s.mul(minus_half, leading), leading), Some(small));
    let t = s.div(s.splat(4.0), s.add(s.splat(4.0), magnitude));
    let tail = s.mul(s.mul(t, polynomial(s, t, GAUSSIAN_TAIL)), density);
    s.mul(x, s.if_less(x, s.splat(0.0), tail, s.sub(s.splat(1.0), tail)))
}

/// In the negative tail the rounding of the exponent shows: the error is about as many units as the exponent is large.
#[inline(always)]
pub(super) fn gelu_tanh<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    // `1 + tanh(y)` is `2 * sigmoid(2y)`.
    let linear = 2.0 * FRAC_2_PI.sqrt();
    s.mul(x, sigmoid(s, s.mul(x, polynomial(s, s.mul(x, x), [linear, linear * 0.044715]))))
}

// The rest need float64 on the way, so they are scalars with no branches, for the compiler to vectorize.

/// [`ROUNDER`] for float64.
const WIDE_ROUNDER: f64 = 6_755_399_441_055_744.0 + 1023.0;

/// The largest magnitude that [`wave`] takes.
pub(super) const WAVE_LIMIT: f32 = 1e6;

/// Sums the even and the odd powers apart, which halves the chain of dependent instructions.
#[inline(always)]
fn wide_polynomial<const N: usize>(x: f64, coefficients: [f64; N]) -> f64 {
    let mut sums = [0.0; 2];
    for power in (0..N).rev() {
        let sum = &mut sums[power % 2];
        *sum = if power + 2 < N { *sum * (x * x) + coefficients[power] } else { coefficients[power] };
    }
    sums[0] + sums[1] * x
}

/// `sin(x + phase * π)`, where `phase` is 0 or a half.
#[inline(always)]
pub(super) fn wave(x: f32, phase: f64) -> f32 {
    // π in two parts. The first has 30 bits, so that its product with a count of turns is exact.
    const PI_HIGH: f64 = 843_314_856.0 / 268_435_456.0;
    const PI_LOW: f64 = (exact::PI - PI_HIGH) + 1.224_646_799_147_353_2e-16;
    const SERIES: [f64; 7] =
        [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0, -1.0 / 39_916_800.0, 1.0 / 6_227_020_800.0];
    let shifted = (f64::from(x) * exact::FRAC_1_PI + phase) + WIDE_ROUNDER;
    let half_turns = (shifted - WIDE_ROUNDER) - phase;
    let left = f64::from(x) - half_turns * PI_HIGH - half_turns * PI_LOW;
    // The rounder is odd, so the lowest bit is clear after an odd number of half turns.
    f64::from_bits((left * wide_polynomial(left * left, SERIES)).to_bits() ^ !shifted.to_bits() << 63) as f32
}

/// `base^exponent` by the rules of C.
#[inline(always)]
pub(super) fn pow(base: f32, exponent: f32) -> f32 {
    // The magnitude is `2^n * fraction`, where the fraction is between `1 / √2` and `√2`.
    let (magnitude, lowest) = (base.abs(), exact::FRAC_1_SQRT_2.to_bits());
    let bits = f64::from(magnitude).to_bits() + (1f64.to_bits() - lowest);
    let n = f64::from_bits(bits >> 52 | (WIDE_ROUNDER - 1023.0).to_bits()) - WIDE_ROUNDER;
    let fraction = f64::from_bits((bits & ((1 << 52) - 1)) + lowest);
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    let atanh = ratio * wide_polynomial(ratio * ratio, [1.0, 1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0]);
    let log2 = n + 2.0 * exact::LOG2_E * atanh;
    let log2 = if magnitude < f32::INFINITY { log2 } else { magnitude.into() };
    let log2 = if magnitude == 0.0 { f64::NEG_INFINITY } else { log2 };

    let power = (log2 * f64::from(exponent)).clamp(-200.0, 200.0);
    let shifted = power + WIDE_ROUNDER;
    let left = (power - (shifted - WIDE_ROUNDER)) * exact::LN_2;
    let series = [1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0, 1.0 / 40320.0];
    let result = (wide_polynomial(left, series) * f64::from_bits(shifted.to_bits() << 52)) as f32;

    let is_whole = exponent.trunc() == exponent;
    let is_odd = is_whole & ((0.5 * exponent).trunc() != 0.5 * exponent);
    let result = if (exponent == 0.0) | (magnitude == 1.0) { 1.0 } else { result };
    let result = if is_odd { result.copysign(base) } else { result };
    let is_complex = !is_whole & (base < 0.0) & (base > f32::NEG_INFINITY);
    if is_complex { f32::NAN } else { result }
}
