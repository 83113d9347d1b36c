//! Sums, products and extremes along one axis. The order of each is fixed by the shape alone.

use bytemuck::{Pod, Zeroable};
use hotshoe_tensor::DType;

use super::{Operator, elements, elements_mut, vectors};
use crate::{
    Isa,
    isa::with_simd,
    simd::{LANES, Simd, vectorized},
};

/// The most columns whose results wait on the stack.
const STRIP: usize = 256;
/// Up to this stride, it is faster to fold every place in vectors and drop some than to fold only the wanted ones.
const SHORT_STRIDE: usize = 4;

/// A window that slides along the middle axis of `[outer, length, inner]`, giving `[outer, places, inner]`.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    /// Of the axis.
    pub length: usize,
    /// The elements of one step along it.
    pub inner: usize,
    /// The window's taps, at least one.
    pub size: usize,
    /// From one place to the next.
    pub stride: usize,
    /// From one tap to the next.
    pub dilation: usize,
    /// How far before the axis the first place begins. Taps outside the axis take no part.
    pub padding: usize,
    /// Of the window.
    pub places: usize,
}

impl Slide {
    /// The first step that `place` reads, its number of taps, and for how many places from it on that number holds.
    #[inline(always)]
    fn reach(&self, place: usize) -> (usize, usize, usize) {
        let (start, end) = (place * self.stride, self.padding + self.length);
        let last = start + (self.size - 1) * self.dilation;
        if start >= self.padding && last < end {
            let alike = (end - last).div_ceil(self.stride).min(self.places - place);
            return (start - self.padding, self.size, alike);
        }
        let taps_before = |bound: usize| bound.saturating_sub(start).div_ceil(self.dilation).min(self.size);
        let skipped = taps_before(self.padding);
        match taps_before(end) - skipped {
            0 => (0, 0, 1),
            taps => (start + skipped * self.dilation - self.padding, taps, 1),
        }
    }
}

/// The kernels of one fold of one dtype. Long sums and products of float32 are kept in float64.
#[derive(Clone, Copy)]
#[allow(clippy::type_complexity, reason = "each signature is written once")]
pub struct Fold {
    /// `(isa, slide, input, first, out)` fills `out` with the folds of the window, from element `first` on.
    pub pool: fn(Isa, &Slide, &[u8], usize, &mut [u8]),
    /// `(input, [length, inner], out)` folds each prefix along the middle axis of `[outer, length, inner]`.
    pub prefixes: fn(&[u8], [usize; 2], &mut [u8]),
    /// `(updates, width, places, out)` joins row `i` of `updates` to row `places[i]` of `out`, in order.
    pub merge: fn(&[u8], usize, &[usize], &mut [u8]),
}

trait Monoid {
    type Item: Pod;
    type Total: Copy + From<Self::Item>;
    const IDENTITY: Self::Total;
    fn join(total: Self::Total, other: Self::Total) -> Self::Total;
    fn finish(total: Self::Total) -> Self::Item;

    /// The fold of neighbouring elements, of which there are some, in lanes.
    #[inline(always)]
    fn of_run<S: Simd>(_: S, run: &[Self::Item]) -> Self::Total {
        let (vectors, ragged) = run.as_chunks::<LANES>();
        let mut totals = [Self::IDENTITY; LANES];
        for vector in vectors {
            for lane in 0..LANES {
                totals[lane] = Self::join(totals[lane], vector[lane].into());
            }
        }
        // In memory, or the compiler would shape the vectors of the loop above after the narrow end of this tree.
        let totals = std::hint::black_box(&mut totals);
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                totals[lane] = Self::join(totals[lane], totals[lane + half]);
            }
        }
        Self::join(totals[0], ragged.iter().fold(Self::IDENTITY, |total, &x| Self::join(total, x.into())))
    }
}

struct FloatSum;

impl Monoid for FloatSum {
    type Item = f32;
    type Total = f64;
    const IDENTITY: f64 = 0.0;

    #[inline(always)]
    fn join(total: f64, other: f64) -> f64 {
        total + other
    }

    #[inline(always)]
    fn finish(total: f64) -> f32 {
        total as f32
    }

    #[inline(always)]
    fn of_run<S: Simd>(s: S, run: &[f32]) -> f64 {
        vectors::sum(s, run, |x| x)
    }
}

macro_rules! fold {
    ($item:ty, $identity:expr, $join:expr) => {
        fold!($item => $item, $identity, $join, |total| total)
    };
    ($item:ty => $total:ty, $identity:expr, $join:expr, $finish:expr) => {{
        struct This;
        impl Monoid for This {
            type Item = $item;
            type Total = $total;
            const IDENTITY: $total = $identity;
            #[inline(always)]
            fn join(total: $total, other: $total) -> $total {
                $join(total, other)
            }
            #[inline(always)]
            fn finish(total: $total) -> $item {
                $finish(total)
            }
        }
        Fold::by::<This>()
    }};
}

impl Fold {
    fn by<M: Monoid>() -> Self {
        Self { pool: pool::<M>, prefixes: prefixes::<M>, merge: merge::<M> }
    }

    /// The kernels that fold elements of `dtype` by `operator`.
    pub fn of(operator: Operator, dtype: DType) -> Option<Self> {
        use Operator::{Add, Max, Min, Mul};
        Some(match (dtype, operator) {
            (DType::F32, Add) => Self::by::<FloatSum>(),
            (DType::F32, Mul) => fold!(f32 => f64, 1.0, |a, b| a * b, |total| total as f32),
            (DType::F32, Min) => fold!(f32, f32::INFINITY, |a, b| or_nan(if b < a { b } else { a }, b)),
            (DType::F32, Max) => fold!(f32, f32::NEG_INFINITY, |a, b| or_nan(if b > a { b } else { a }, b)),
            (DType::F64, Add) => fold!(f64, 0.0, |a, b| a + b),
            (DType::I32, Add) => fold!(i32, 0, i32::wrapping_add),
            (DType::I32, Min) => fold!(i32, i32::MAX, i32::min),
            (DType::I32, Max) => fold!(i32, i32::MIN, i32::max),
            (DType::I64, Add) => fold!(i64, 0, i64::wrapping_add),
            (DType::I64, Mul) => fold!(i64, 1, i64::wrapping_mul),
            (DType::I64, Min) => fold!(i64, i64::MAX, i64::min),
            (DType::I64, Max) => fold!(i64, i64::MIN, i64::max),
            (DType::U8, Max) => fold!(u8, 0, u8::max),
            (DType::I8, Max) => fold!(i8, i8::MIN, i8::max),
            (DType::Bool, Min) => fold!(u8 => u8, 1, u8::min, |total| u8::min(total, 1)),
            (DType::Bool, Max) => fold!(u8 => u8, 0, u8::max, |total| u8::min(total, 1)),
            _ => return None,
        })
    }
}

/// `x`, unless `other` is NaN. Setting every bit keeps the chain of dependent instructions short.
#[inline(always)]
fn or_nan(x: f32, other: f32) -> f32 {
    f32::from_bits(x.to_bits() | u32::from(other.is_nan()).wrapping_neg())
}

fn pool<M: Monoid>(isa: Isa, slide: &Slide, input: &[u8], first: usize, out: &mut [u8]) {
    let Slide { length, inner, size, stride, dilation, places, .. } = *slide;
    let (input, mut out) = (elements::<M::Item>(input), elements_mut::<M::Item>(out));
    let (mut outer, mut place, mut column) = (first / inner / places, first / inner % places, first % inner);
    let mut every = [M::Item::zeroed(); STRIP];
    with_simd!(isa, |s| {
        while !out.is_empty() {
            let (step, taps, alike) = slide.reach(place);
            let run = out.split_off_mut(..out.len().min(alike * inner - column)).unwrap_or_default();
            let input = input.get((outer * length + step) * inner..).unwrap_or_default();
            if taps == 0 {
                run.fill(M::finish(M::IDENTITY));
            } else if inner == 1 && dilation == 1 && size >= LANES {
                for (index, out) in run.iter_mut().enumerate() {
                    *out = M::finish(M::of_run(s, &input[index * stride..][..taps]));
                }
            } else if inner == 1 && (2..=SHORT_STRIDE).contains(&stride) && alike > 1 {
                for (start, run) in
                    (0..).step_by(STRIP / SHORT_STRIDE * stride).zip(run.chunks_mut(STRIP / SHORT_STRIDE))
                {
                    all_columns::<M, _>(s, &input[start..], (taps, dilation), &mut every[..=(run.len() - 1) * stride]);
                    run.iter_mut().enumerate().for_each(|(index, out)| *out = every[index * stride]);
                }
            } else if inner == 1 && stride > 1 {
                for (index, out) in run.iter_mut().enumerate() {
                    columns::<M, 1>(&input[index * stride..], (taps, dilation), std::array::from_mut(out));
                }
            } else {
                // With a stride of 1, neighbouring places read neighbouring columns.
                let (mut run, mut start, width) = (run, 0, if stride == 1 { alike * inner } else { inner });
                while let Some(out) = run.split_off_mut(..run.len().min(width - column)).filter(|out| !out.is_empty()) {
                    all_columns::<M, _>(s, &input[start + column..], (taps, dilation * inner), out);
                    (start, column) = (start + stride * inner, 0);
                }
            }
            (place, column) = (place + alike, 0);
            if place == places {
                (outer, place) = (outer + 1, 0);
            }
        }
    })
}

/// Each element of `out` is the fold of some taps, which start at its own place and lie a step apart.
fn all_columns<M: Monoid, S: Simd>(s: S, input: &[M::Item], taps_and_step: (usize, usize), out: &mut [M::Item]) {
    vectorized!(s, {
        let mut start = 0;
        while let Some(out) = out[start..].first_chunk_mut() {
            columns::<M, 32>(&input[start..], taps_and_step, out);
            start += 32;
        }
        while start < out.len() {
            // The last block moves back, and writes some elements again.
            let end = out.len().min(start + 8);
            if let Some(out) = out[..end].last_chunk_mut() {
                columns::<M, 8>(&input[end - 8..], taps_and_step, out);
                start = end;
            } else {
                columns::<M, 1>(&input[start..], taps_and_step, std::array::from_mut(&mut out[start]));
                start += 1;
            }
        }
    })
}

#[inline(always)]
fn columns<M: Monoid, const N: usize>(input: &[M::Item], (taps, step): (usize, usize), out: &mut [M::Item; N]) {
    let mut totals = [M::IDENTITY; N];
    for tap in 0..taps {
        let row = &input[tap * step..][..N];
        for column in 0..N {
            totals[column] = M::join(totals[column], row[column].into());
        }
    }
    for column in 0..N {
        out[column] = M::finish(totals[column]);
    }
}

fn prefixes<M: Monoid>(input: &[u8], [length, inner]: [usize; 2], out: &mut [u8]) {
    let (input, out) = (elements::<M::Item>(input), elements_mut::<M::Item>(out));
    let step = |total: &mut M::Total, x: M::Item| {
        *total = M::join(*total, x.into());
        M::finish(*total)
    };
    let mut totals = [M::IDENTITY; STRIP];
    for (input, out) in input.chunks_exact(length * inner).zip(out.chunks_exact_mut(length * inner)) {
        if inner == 1 {
            let mut total = M::IDENTITY;
            out.iter_mut().zip(input).for_each(|(out, &x)| *out = step(&mut total, x));
            continue;
        }
        for left in (0..inner).step_by(STRIP) {
            let totals = &mut totals[..STRIP.min(inner - left)];
            totals.fill(M::IDENTITY);
            for start in (left..input.len()).step_by(inner) {
                for ((total, out), &x) in totals.iter_mut().zip(&mut out[start..]).zip(&input[start..]) {
                    *out = step(total, x);
                }
            }
        }
    }
}

fn merge<M: Monoid>(updates: &[u8], width: usize, places: &[usize], out: &mut [u8]) {
    let out = elements_mut::<M::Item>(out);
    for (row, place) in elements::<M::Item>(updates).chunks_exact(width).zip(places) {
        for (out, &x) in out[place * width..].iter_mut().zip(row) {
            *out = M::finish(M::join((*out).into(), x.into()));
        }
    }
}
