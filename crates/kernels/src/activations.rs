//! The non-linearities that follow a product. The slices of one call are equally long.

use std::{
    array,
    f32::consts::{FRAC_2_PI, LOG2_E},
};

use crate::{
    Isa,
    isa::with_simd,
    simd::{LANES, Lanes, Simd, exp2, exp2_of_each, load_padded, polynomial_of_each, store_cut, vectorized},
};

/// A minimax fit of `log2 Φ(-a)` on `0..=9`, lowest power first, that keeps GELU within 3e-7. It falls ever after.
const GAUSSIAN_TAIL: [f32; 8] = [
    -1.0,
    -1.151_147_1,
    -0.458_863_65,
    -0.053_404_808,
    0.008_162_285,
    -8.286_774_4e-4,
    4.805_395_3e-5,
    -1.178_673_9e-6,
];

/// A non-linearity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    /// `max(x, 0)`.
    Relu,
    /// `x * sigmoid(x)`.
    Silu,
    /// `x * Φ(x)`.
    Gelu,
    /// GELU in its tanh form.
    GeluTanh,
}

impl Curve {
    #[inline(always)]
    pub(crate) fn at<S: Simd>(self, s: S, x: S::Floats) -> S::Floats {
        match self {
            Self::Relu => s.max(s.splat(0.0), x),
            Self::Silu => times_sigmoid(s, x, [1.0, 0.0]),
            // `1 + tanh(y)` is `2 * sigmoid(2y)`.
            Self::GeluTanh => times_sigmoid(s, x, [2.0 * FRAC_2_PI.sqrt(), 2.0 * FRAC_2_PI.sqrt() * 0.044715]),
            Self::Gelu => gelu_of_each(s, [x])[0],
        }
    }
}

/// By symmetry, `x * Φ(x)` is `max(x, 0) - |x| * Φ(-|x|)`.
#[inline(always)]
fn gelu_of_each<S: Simd, const N: usize>(s: S, mut x: [S::Floats; N]) -> [S::Floats; N] {
    let mut magnitudes = x;
    for magnitude in &mut magnitudes {
        *magnitude = s.min(s.splat(14.0), s.as_floats(s.and(s.as_bits(*magnitude), s.splat_word(u32::MAX >> 1))));
    }
    let tails = exp2_of_each(s, polynomial_of_each(s, magnitudes, GAUSSIAN_TAIL));
    for index in 0..N {
        x[index] = s.sub(s.max(s.splat(0.0), x[index]), s.mul(magnitudes[index], tails[index]));
    }
    x
}

/// `x * sigmoid(linear * x + cubic * x³)`.
#[inline(always)]
fn times_sigmoid<S: Simd>(s: S, x: S::Floats, [linear, cubic]: [f32; 2]) -> S::Floats {
    let exponent = s.mul(x, s.mul_add(s.mul(s.splat(-LOG2_E * cubic), x), x, s.splat(-LOG2_E * linear)));
    // The divisor stops growing at 2^127, so the dividend must stop too.
    s.div(s.max(s.splat(-100.0), x), s.add(s.splat(1.0), exp2(s, exponent)))
}

/// `curve(input)`.
pub fn apply(isa: Isa, curve: Curve, input: &[f32], out: &mut [f32]) {
    with_simd!(isa, |s| {
        for (input, out) in input.chunks(LANES).zip(out.chunks_mut(LANES)) {
            store_cut(s, curve.at(s, load_padded(s, input)), out);
        }
    })
}

/// What turns a product's sums into its results, apart from the residual. Each slice is as long as a row of results.
#[derive(Clone, Copy)]
pub struct Finish<'a> {
    /// If given, the sums hold the bits of int32s, which are multiplied by these.
    pub scales: Option<&'a [f32]>,
    /// Added to the sums, before the residual.
    pub bias: Option<&'a [f32]>,
    /// Applied last.
    pub curve: Option<Curve>,
    /// From one row of the results, or of the residual, to the next.
    pub stride: usize,
}

/// Short rows that lie far apart are no stream to the processor, so the row this many later is asked for.
const ROWS_AHEAD: usize = 6;

/// Sums, perhaps a residual, and room for the results. The sums may be longer.
pub type Row<'a> = (&'a [f32], Option<&'a [f32]>, &'a mut [f32]);

/// Finishes each of `rows`.
pub fn finish<'a>(isa: Isa, how: Finish, rows: &mut dyn Iterator<Item = Row<'a>>) {
    // The usual curves get a loop of their own, with no choice left inside it.
    with_simd!(isa, |s| match how.curve {
        None => vectorized!(s, finish_rows::<_, 1>(s, Finish { curve: None, ..how }, rows)),
        Some(Curve::Gelu) => vectorized!(s, finish_with_gelu(s, Finish { curve: Some(Curve::Gelu), ..how }, rows)),
        _ => finish_rows::<_, 1>(s, how, rows),
    })
}

/// A run fills four registers.
#[inline(always)]
fn finish_with_gelu<S: Simd>(s: S, how: Finish, rows: &mut dyn Iterator<Item = Row>) {
    if S::ROOMY { finish_rows::<S, 4>(s, how, rows) } else { finish_rows::<S, 2>(s, how, rows) }
}

/// With `GELU_RUN` over 1 the curve is GELU, and is taken of that many vectors at once.
#[inline(always)]
fn finish_rows<S: Simd, const GELU_RUN: usize>(s: S, how: Finish, rows: &mut dyn Iterator<Item = Row>) {
    let Finish { scales, bias, curve, stride } = how;
    for (sums, residual, out) in rows {
        let (whole, rest) = out.as_chunks_mut();
        let (count, row) = (whole.len(), [Some(sums), scales, bias, residual]);
        let (sums, scales) = (&sums.as_chunks().0[..count], whole_vectors(scales, count));
        let (bias, residual) = (whole_vectors(bias, count), whole_vectors(residual, count));
        let parts = |index| [Some(&sums[index]), nth(scales, index), nth(bias, index), nth(residual, index)];
        let in_runs = if GELU_RUN > 1 { count - count % GELU_RUN } else { 0 };
        let (runs, singles) = whole.split_at_mut(in_runs);
        for (number, run) in runs.as_chunks_mut::<GELU_RUN>().0.iter_mut().enumerate() {
            let mut x = [s.splat(0.0); GELU_RUN];
            for index in 0..GELU_RUN {
                let parts = parts(number * GELU_RUN + index);
                prefetch_later_row(s, stride, &run[index], parts[3]);
                x[index] = finished(s, parts, None);
            }
            x = gelu_of_each(s, x);
            for index in 0..GELU_RUN {
                run[index] = s.store(x[index]);
            }
        }
        for (index, out) in (in_runs..count).zip(singles) {
            prefetch_later_row(s, stride, out, nth(residual, index));
            *out = s.store(finished(s, parts(index), curve));
        }
        if !rest.is_empty() {
            let padded = row.map(|part| {
                part.map(|part| array::from_fn(|lane| part.get(count * LANES + lane).copied().unwrap_or(0.0)))
            });
            store_cut(s, finished(s, padded.each_ref().map(Option::as_ref), curve), rest);
        }
    }
}

#[inline(always)]
fn prefetch_later_row<S: Simd>(s: S, stride: usize, out: &Lanes, residual: Option<&Lanes>) {
    s.prefetch(out.as_ptr().wrapping_add(ROWS_AHEAD * stride).cast());
    if let Some(residual) = residual {
        s.prefetch(residual.as_ptr().wrapping_add(ROWS_AHEAD * stride).cast());
    }
}

#[inline(always)]
fn whole_vectors(row: Option<&[f32]>, count: usize) -> Option<&[Lanes]> {
    Some(&row?.as_chunks().0[..count])
}

#[inline(always)]
fn nth(row: Option<&[Lanes]>, index: usize) -> Option<&Lanes> {
    Some(&row?[index])
}

#[inline(always)]
fn finished<S: Simd>(s: S, [sums, scales, bias, residual]: [Option<&Lanes>; 4], curve: Option<Curve>) -> S::Floats {
    let mut x = s.load(sums.unwrap_or(&[0.0; LANES]));
    if let Some(scales) = scales {
        x = s.mul(s.convert(s.as_bits(x)), s.load(scales));
    }
    if let Some(bias) = bias {
        x = s.add(x, s.load(bias));
    }
    if let Some(residual) = residual {
        x = s.add(x, s.load(residual));
    }
    if let Some(curve) = curve { curve.at(s, x) } else { x }
}

/// `curve(gate) * up`.
pub fn gate(isa: Isa, curve: Curve, gate: &[f32], up: &[f32], out: &mut [f32]) {
    with_simd!(isa, |s| {
        for ((gate, up), out) in gate.chunks(LANES).zip(up.chunks(LANES)).zip(out.chunks_mut(LANES)) {
            store_cut(s, s.mul(curve.at(s, load_padded(s, gate)), load_padded(s, up)), out);
        }
    })
}

/// `gate * sigmoid(slope * gate) * (up + 1)`, once the gate is at most `limit` and `up` is within it of zero.
pub fn clamped_gate(isa: Isa, [slope, limit]: [f32; 2], gate: &[f32], up: &[f32], out: &mut [f32]) {
    with_simd!(isa, |s| {
        for ((gate, up), out) in gate.chunks(LANES).zip(up.chunks(LANES)).zip(out.chunks_mut(LANES)) {
            let gate = times_sigmoid(s, s.min(s.splat(limit), load_padded(s, gate)), [slope, 0.0]);
            let up = s.min(s.splat(limit), s.max(s.splat(-limit), load_padded(s, up)));
            store_cut(s, s.mul(gate, s.add(up, s.splat(1.0))), out);
        }
    })
}
