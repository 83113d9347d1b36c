//! The scales by which groups of activations are rounded to int8.
//!
//! Sixteen groups are taken at once, and folded so that each ends up in a lane. No vector is then reduced on its own, and
//! one division serves them all.

use hotshoe_tensor::blocks::INT8_ROW_NORM;

use crate::simd::{LANES, Lanes, Simd};

/// The largest norm of the input codes that meet one 16-bit sum of a chain over bounded weights. By Cauchy and Schwarz,
/// that sum then fits.
const BOUNDED_NORM: f32 = (i16::MAX as u16 / INT8_ROW_NORM) as f32;

/// The scale of each of at most 16 `groups`, and its inverse. A NaN reaches the scale, and so every product.
///
/// If it `is_bounded`, a scale also keeps the codes within [`BOUNDED_NORM`], and the sum of each pair within ±128.
#[inline(always)]
pub(super) fn of_groups<S: Simd>(s: S, groups: &[[Lanes; 2]], is_bounded: bool) -> [Lanes; 2] {
    let mut magnitudes = [s.splat(0.0); LANES];
    for (largest, [low, high]) in magnitudes.iter_mut().zip(groups) {
        *largest = Fold::Largest.join(s, [magnitude(s, s.load(low)), magnitude(s, s.load(high))]);
    }
    let mut largest = Fold::Largest.join(s, Fold::Largest.by_parity(s, magnitudes));
    if is_bounded {
        largest = s.mul(largest, headroom(s, groups, largest));
    }
    // Below this bound the inverse would overflow.
    let inverse = s.if_less(s.splat(1e-36), largest, s.div(s.splat(127.0), largest), s.splat(0.0));
    [s.store(s.div(largest, s.splat(127.0))), s.store(inverse)]
}

/// How many times its `largest` magnitude each group must be scaled for, to keep within the bounds.
#[inline(always)]
fn headroom<S: Simd>(s: S, groups: &[[Lanes; 2]], largest: S::Floats) -> S::Floats {
    let units = s.store(s.div(s.splat(1.0), s.max(s.splat(f32::MIN_POSITIVE), largest)));
    let (mut pair_sums, mut squares) = ([s.splat(0.0); LANES], [s.splat(0.0); LANES]);
    for (index, (unit, [low, high])) in units.into_iter().zip(groups).enumerate() {
        let [left, right] = s.unzip(s.mul(s.load(low), s.splat(unit)), s.mul(s.load(high), s.splat(unit)));
        (pair_sums[index], squares[index]) =
            (magnitude(s, s.add(left, right)), s.mul_add(left, left, s.mul(right, right)));
    }
    // A chain's two sums take alternate pairs.
    let mut norms = s.store(Fold::Largest.join(s, Fold::Sum.by_parity(s, squares)));
    for norm in &mut norms {
        *norm = norm.sqrt();
    }
    // Rounding 16 codes adds at most 2 to their norm.
    let for_norm = s.mul(s.load(&norms), s.splat(127.0 / (BOUNDED_NORM - 2.0)));
    s.max(s.splat(1.0), s.max(for_norm, Fold::Largest.join(s, Fold::Largest.by_parity(s, pair_sums))))
}

#[derive(Clone, Copy)]
enum Fold {
    Sum,
    Largest,
}

impl Fold {
    /// A NaN in either comes through.
    #[inline(always)]
    fn join<S: Simd>(self, s: S, [a, b]: [S::Floats; 2]) -> S::Floats {
        match self {
            Self::Sum => s.add(a, b),
            Self::Largest => s.mul_add(a, s.splat(0.0), s.max(a, b)),
        }
    }

    /// Lane `i` of the first result folds the even lanes of `vectors[i]`, and that of the second its odd ones.
    #[inline(always)]
    fn by_parity<S: Simd>(self, s: S, vectors: [S::Floats; LANES]) -> [S::Floats; 2] {
        let mut parts = [[vectors[0]; 2]; LANES / 2];
        for index in 0..LANES / 2 {
            parts[index] = s.unzip(vectors[2 * index], vectors[2 * index + 1]);
        }
        for count in [4, 2, 1] {
            for index in 0..count {
                for parity in 0..2 {
                    parts[index][parity] =
                        self.join(s, s.unzip(parts[2 * index][parity], parts[2 * index + 1][parity]));
                }
            }
        }
        parts[0]
    }
}

#[inline(always)]
fn magnitude<S: Simd>(s: S, vector: S::Floats) -> S::Floats {
    s.as_floats(s.and(s.as_bits(vector), s.splat_word(u32::MAX >> 1)))
}
