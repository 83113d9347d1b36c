//! Passes over a whole vocabulary, for choosing a token.
//!
//! Their results have the same bits on every instruction set, so that a seed picks the same token everywhere. They
//! therefore fuse no multiplication with an addition, and add in an order of their own.

use std::{
    f32::consts::LOG2_E,
    ops::{ControlFlow, RangeInclusive},
};

use crate::{
    Isa,
    isa::with_simd,
    simd::{LANES, Lanes, Simd},
};

const VECTORS: usize = 4;
/// Values that are skipped, or summed in float32, as one.
const BLOCK: usize = VECTORS * LANES;

type Block = [Lanes; VECTORS];

/// The largest of `values`, which hold no NaN, or negative infinity.
pub fn max(isa: Isa, values: &[f32]) -> f32 {
    let (whole, last) = blocks(values, f32::NEG_INFINITY);
    with_simd!(isa, |s| {
        let mut best = load(s, &last);
        for block in whole {
            for vector in 0..VECTORS {
                best[vector] = s.max(best[vector], s.load(&block[vector]));
            }
        }
        s.reduce_max(s.max(s.max(best[0], best[1]), s.max(best[2], best[3])))
    })
}

/// Calls `visit` with the index of each value that is NaN or within `range`, in order, until it breaks.
#[inline]
pub fn visit<B>(
    isa: Isa,
    values: &[f32],
    range: RangeInclusive<f32>,
    mut visit: impl FnMut(usize) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let (whole, last) = blocks(values, 0.0);
    with_simd!(isa, |s| {
        let (low, high) = (s.splat(*range.start()), s.splat(*range.end()));
        for number in 0..=whole.len() {
            let vectors = load(s, whole.get(number).unwrap_or(&last));
            let mut outside = if number < whole.len() { 0 } else { u64::MAX << (values.len() % BLOCK) };
            for vector in 0..VECTORS {
                let bits = s.less_bits(vectors[vector], low) | s.less_bits(high, vectors[vector]);
                outside |= u64::from(bits) << (vector * LANES);
            }
            for index in set_bits(!outside) {
                visit(number * BLOCK + index)?;
            }
        }
        ControlFlow::Continue(())
    })
}

/// The index of the first value that is NaN or equal to `wanted`.
pub fn find(isa: Isa, values: &[f32], wanted: f32) -> Option<usize> {
    visit(isa, values, wanted..=wanted, ControlFlow::Break).break_value()
}

/// Replaces `found` by the indices of the values within `range`. Stops at `limit` of them, and tells if that was all.
pub fn select(isa: Isa, values: &[f32], range: RangeInclusive<f32>, limit: usize, found: &mut Vec<u32>) -> bool {
    found.clear();
    let push = |index| {
        if found.len() == limit {
            return ControlFlow::Break(());
        }
        found.push(index as u32);
        ControlFlow::Continue(())
    };
    visit(isa, values, range, push).is_continue()
}

/// The `k`th largest of `values`, which hold no NaN, for `k` in `1..=values.len()`.
///
/// `best` collects the values above a floor, and is cut back to `k` whenever it holds twice as many. Each cut raises
/// the floor, so that soon nearly every block is skipped.
pub fn kth_largest(isa: Isa, values: &[f32], k: usize, best: &mut Vec<f32>) -> f32 {
    let cut = |best: &mut Vec<f32>| {
        let kth = *best.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1;
        best.truncate(k);
        kth
    };
    values[..k].clone_into(best);
    let (whole, last) = blocks(&values[k..], f32::NEG_INFINITY);
    with_simd!(isa, |s| {
        let mut floor = s.splat(cut(best));
        for block in whole.iter().chain([&last]) {
            let mut above = 0;
            for vector in 0..VECTORS {
                above |= u64::from(s.less_bits(floor, s.load(&block[vector]))) << (vector * LANES);
            }
            if above != 0 {
                best.extend(set_bits(above).map(|index| block.as_flattened()[index]));
                if best.len() >= 2 * k {
                    floor = s.splat(cut(best));
                }
            }
        }
    });
    cut(best)
}

/// Turns each logit, which is at most `best`, into its weight `e^((logit - best) / temperature)`. Gives their sum.
pub fn weigh(isa: Isa, logits: &mut [f32], best: f32, temperature: f32) -> f64 {
    let mut last = blocks(logits, f32::NEG_INFINITY).1;
    let (whole, rest) = logits.as_chunks_mut::<BLOCK>();
    let total = with_simd!(isa, |s| {
        let mut total = 0.0;
        for block in bytemuck::cast_slice_mut(whole).iter_mut().chain([&mut last]) {
            let mut exponents = load(s, block);
            for vector in 0..VECTORS {
                exponents[vector] = s.div(s.sub(exponents[vector], s.splat(best)), s.splat(temperature));
            }
            let weights = exp(s, exponents);
            for vector in 0..VECTORS {
                block[vector] = s.store(weights[vector]);
            }
            total += sum(s, weights);
        }
        total
    });
    rest.copy_from_slice(&last.as_flattened()[..rest.len()]);
    total
}

/// The sum of the weights that reach `floor`.
pub fn mass(isa: Isa, weights: &[f32], floor: f32) -> f64 {
    let (whole, last) = blocks(weights, 0.0);
    with_simd!(isa, |s| {
        let mut mass = 0.0;
        for block in whole {
            mass += block_mass(s, block, floor);
        }
        mass + block_mass(s, &last, floor)
    })
}

/// Lays the weights that reach `floor` end to end, and finds the one that lies at `distance`.
///
/// `floor` must be positive, and some weight must reach it.
pub fn pick(isa: Isa, weights: &[f32], floor: f32, mut distance: f64) -> usize {
    let mut start = 0;
    with_simd!(isa, |s| {
        for block in blocks(weights, 0.0).0 {
            let mass = block_mass(s, block, floor);
            if distance < mass {
                break;
            }
            distance -= mass;
            start += BLOCK;
        }
    });
    let reached = visit(isa, &weights[start..], floor..=f32::INFINITY, |index| {
        distance -= f64::from(weights[start + index]);
        if distance < 0.0 { ControlFlow::Break(start + index) } else { ControlFlow::Continue(()) }
    });
    // Rounding can leave a sliver past the end, which belongs to the last weight.
    reached.break_value().or_else(|| weights.iter().rposition(|&weight| weight >= floor)).unwrap_or(0)
}

/// The whole blocks of `values`, and one more: the rest, filled up with `padding`.
#[inline(always)]
fn blocks(values: &[f32], padding: f32) -> (&[Block], Block) {
    let (whole, rest) = values.as_chunks::<BLOCK>();
    let mut last = [[padding; LANES]; VECTORS];
    last.as_flattened_mut()[..rest.len()].copy_from_slice(rest);
    (bytemuck::cast_slice(whole), last)
}

#[inline(always)]
fn load<S: Simd>(s: S, block: &Block) -> [S::Floats; VECTORS] {
    [s.load(&block[0]), s.load(&block[1]), s.load(&block[2]), s.load(&block[3])]
}

#[inline(always)]
fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

#[inline(always)]
fn sum<S: Simd>(s: S, [a, b, c, d]: [S::Floats; VECTORS]) -> f64 {
    let (lanes, mut quad) = (s.store(s.add(s.add(s.add(a, b), c), d)), [0.0; 4]);
    for at in 0..4 {
        quad[at] = (lanes[at] + lanes[at + 4]) + (lanes[at + 8] + lanes[at + 12]);
    }
    f64::from((quad[0] + quad[2]) + (quad[1] + quad[3]))
}

#[inline(always)]
fn block_mass<S: Simd>(s: S, block: &Block, floor: f32) -> f64 {
    let mut weights = load(s, block);
    for vector in 0..VECTORS {
        weights[vector] = s.if_less(weights[vector], s.splat(floor), s.splat(0.0), weights[vector]);
    }
    sum(s, weights)
}

/// `e^x` for `x <= 0`, to float32's precision; exactly 1 at 0, and 0 below -80.
///
/// The series is one long chain, so each of its steps is taken for all vectors before the next.
#[inline(always)]
fn exp<S: Simd>(s: S, x: [S::Floats; VECTORS]) -> [S::Floats; VECTORS] {
    // Adding this rounds to an integer, which lands in the low bits of the sum.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    // ln 2 in two parts, the first short enough that its product with the integer is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    // e^x = 2^n e^r, where |r| <= ln 2 / 2.
    let (mut powers, mut r) = (x, x);
    for vector in 0..VECTORS {
        let held = s.max(s.splat(-81.0), x[vector]);
        let rounded = s.add(s.mul(held, s.splat(LOG2_E)), s.splat(ROUNDER));
        let n = s.sub(rounded, s.splat(ROUNDER));
        r[vector] = s.sub(s.sub(held, s.mul(n, s.splat(LN_2_HIGH))), s.mul(n, s.splat(LN_2_LOW)));
        let power = s.as_floats(s.shift_left(s.as_bits(s.add(rounded, s.splat(127.0))), 23));
        powers[vector] = s.if_less(held, s.splat(-80.0), s.splat(0.0), power);
    }
    let mut series = [s.splat(1.0 / 5040.0); VECTORS];
    for coefficient in TAYLOR {
        for vector in 0..VECTORS {
            series[vector] = s.add(s.mul(series[vector], r[vector]), s.splat(coefficient));
        }
        s.keep_order();
    }
    for vector in 0..VECTORS {
        series[vector] = s.mul(series[vector], powers[vector]);
    }
    series
}
