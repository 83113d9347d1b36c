//! Choosing a block's scales and codes so that it decodes close to the given weights.
//!
//! The obvious scale puts the extreme weight on the last code. A slightly different one often rounds the other weights
//! better, so a few are tried, each refined by least squares. Loops are over fixed-size arrays with independent
//! lanes, which the compiler turns into vector code; results are the same on every processor.
//!
//! Weights must be finite. Weights that are too large leave a scale or minimum that is not finite.

use std::array;

use half::f16;

use super::BlockParts;

const LANES: usize = 4;

/// Adding this to a small number rounds it to the nearest integer, which is then the low bits of the sum.
const ROUNDER: f32 = (3 << 22) as f32;

/// Not finite if any value is not.
pub(super) fn largest_magnitude(values: &[f32]) -> f32 {
    // Magnitudes are ordered as their bits are, with NaN on top.
    f32::from_bits(values.iter().map(|value| value.abs().to_bits() as i32).fold(0, i32::max) as u32)
}

pub(super) fn q8_0(weights: &[f32; 32], parts: &mut BlockParts) {
    int8(weights, largest_magnitude(weights), parts);
}

/// Codes in -127..=127, with a scale that reaches `largest`.
#[inline(always)]
pub(super) fn int8(weights: &[f32; 32], largest: f32, parts: &mut BlockParts) {
    let scale = f16_reaching(largest / 127.0);
    parts.scale = scale.to_bits();
    Grid { step: scale.to_f32(), offset: 0.0, low: -127.0, high: 127.0 }.write_codes(weights, 0, &mut parts.codes);
}

/// Q4_0 and Q5_0: one scale, and values in `-HALF..HALF`.
pub(super) fn symmetric_block<const HALF: u8>(weights: &[f32; 32], parts: &mut BlockParts) {
    let grid = symmetric_grid(weights, HALF, &[0.0, -0.4, 0.4]);
    let scale = f16::from_f32(grid.step);
    parts.scale = scale.to_bits();
    Grid { step: scale.to_f32(), ..grid }.write_codes(weights, HALF, &mut parts.codes);
}

/// Q6K: 16 groups with values in -32..32, whose steps are signed 8-bit multiples of one scale.
pub(super) fn q6_k(weights: &[f32; 256], parts: &mut BlockParts) {
    const STRETCHES: &[f32] = &[0.0, -0.3, -0.6, -0.9, -1.3, -1.7, -2.1, 0.3];
    let groups = weights.as_chunks::<16>().0;
    let grids: [Grid; 16] = array::from_fn(|group| symmetric_grid(&groups[group], 32, STRETCHES));
    let scale = f16_reaching(extreme(&grids.map(|grid| grid.step)) / -128.0);
    parts.scale = scale.to_bits();
    let steps = Grid { step: scale.to_f32(), offset: 0.0, low: -128.0, high: 127.0 };
    for (group, (weights, grid)) in groups.iter().zip(grids).enumerate() {
        let sub_scale = steps.nearest(grid.step);
        parts.sub_scales[group] = sub_scale as i8 as u8;
        Grid { step: steps.step * sub_scale, ..grid }.write_codes(weights, 32, &mut parts.codes[group * 16..]);
    }
}

/// Q4K and Q5K: 8 groups with values in `0..=TOP`, whose steps and (negated) offsets are 6-bit multiples of two scales.
pub(super) fn affine_block<const TOP: u8>(weights: &[f32; 256], parts: &mut BlockParts) {
    let groups = weights.as_chunks::<32>().0;
    let grids: [Grid; 8] = array::from_fn(|group| affine_grid(&groups[group], TOP));
    let scale = f16_reaching(largest_magnitude(&grids.map(|grid| grid.step)) / 63.0);
    let min = f16_reaching(largest_magnitude(&grids.map(|grid| grid.offset)) / 63.0);
    (parts.scale, parts.min) = (scale.to_bits(), min.to_bits());
    let steps = Grid { step: scale.to_f32(), offset: 0.0, low: 0.0, high: 63.0 };
    let offsets = Grid { step: -min.to_f32(), ..steps };
    for (group, (weights, grid)) in groups.iter().zip(grids).enumerate() {
        let sub_scale = steps.nearest(grid.step);
        let step = steps.step * sub_scale;
        // Rounding the step moves the grid's middle, where most weights are; the offset moves it back.
        let sub_min = offsets.nearest(grid.offset + (grid.step - step) * grid.high / 2.0);
        (parts.sub_scales[group], parts.sub_mins[group]) = (sub_scale as u8, sub_min as u8);
        Grid { step, offset: offsets.step * sub_min, ..grid }.write_codes(weights, 0, &mut parts.codes[group * 32..]);
    }
}

/// The points `step * value + offset` for the integers `value` in `low..=high`.
#[derive(Clone, Copy)]
struct Grid {
    step: f32,
    offset: f32,
    low: f32,
    high: f32,
}

impl Grid {
    /// `ROUNDER` plus the value whose point is nearest to `weight`.
    #[inline(always)]
    fn nearest_plus_rounder(&self, weight: f32) -> f32 {
        let inverse = if self.step.is_normal() { 1.0 / self.step } else { 0.0 };
        lesser(greater((weight - self.offset) * inverse, self.low), self.high) + ROUNDER
    }

    #[inline(always)]
    fn nearest(&self, weight: f32) -> f32 {
        self.nearest_plus_rounder(weight) - ROUNDER
    }

    #[inline(always)]
    fn nearest_all<const N: usize>(&self, weights: &[f32; N]) -> [f32; N] {
        let mut values = *weights;
        for value in &mut values {
            *value = self.nearest(*value);
        }
        values
    }

    /// Writes each weight's nearest value plus `zero_code`.
    #[inline(always)]
    fn write_codes<const N: usize>(&self, weights: &[f32; N], zero_code: u8, codes: &mut [u8]) {
        for (code, &weight) in codes[..N].iter_mut().zip(weights) {
            *code = (self.nearest_plus_rounder(weight).to_bits() as u8).wrapping_add(zero_code);
        }
    }
}

/// The best grid over `-half..half` among those that start by putting the extreme weight at `-(half + stretch)`.
#[inline(always)]
fn symmetric_grid<const N: usize>(weights: &[f32; N], half: u8, stretches: &[f32]) -> Grid {
    let (half, extreme) = (f32::from(half), extreme(weights));
    let mut best = Grid { step: extreme / -half, offset: 0.0, low: -half, high: half - 1.0 };
    let mut best_gain = 0.0;
    for stretch in stretches {
        let trial = Grid { step: extreme / -(half + stretch), ..best };
        let values = trial.nearest_all(weights);
        let (cross, square) = (dot(weights, &values), dot(&values, &values));
        // The least-squares step for these values, and by how much it lowers the squared error from that of all zeros.
        let step = cross / square;
        let gain = step * cross;
        if gain > best_gain {
            (best.step, best_gain) = (step, gain);
        }
    }
    best
}

/// The best grid over `0..=top` with an offset of at most zero, among those that start near the weights' range.
#[inline(always)]
fn affine_grid(weights: &[f32; 32], top: u8) -> Grid {
    /// How many steps the least weight starts below the grid, and the greatest above it. The last pair leaves an even
    /// number of steps, so that weights symmetric about zero have a point there.
    #[rustfmt::skip]
    const OVERHANGS: [(f32, f32); 10] = [
        (0.0, 0.0), (0.0, 0.3), (0.0, -0.3), (0.3, 0.0), (0.3, 0.3), (0.3, -0.3),
        (-0.3, 0.0), (-0.3, 0.3), (-0.3, -0.3), (0.0, -1.0),
    ];
    const ONES: [f32; 32] = [1.0; 32];
    let top = f32::from(top);
    let (least, greatest) = (reduce(weights, lesser).min(0.0), reduce(weights, greater));
    let total = dot(weights, &ONES);
    let mut best = Grid { step: (greatest - least) / top, offset: least, low: 0.0, high: top };
    let mut best_gain = 0.0;
    for (below, above) in OVERHANGS {
        let step = (greatest - least) / (top + below + above);
        let trial = Grid { step, offset: least + below * step, ..best };
        let values = trial.nearest_all(weights);
        let (cross, square, sum) = (dot(weights, &values), dot(&values, &values), dot(&values, &ONES));
        // The least-squares line through (value, weight), through the origin if it would pass above it.
        let free_step = (32.0 * cross - sum * total) / (32.0 * square - sum * sum);
        let offset = lesser((total - free_step * sum) / 32.0, 0.0);
        let step = (cross - offset * sum) / square;
        let gain = step * cross + offset * total;
        if gain > best_gain && step > 0.0 {
            (best.step, best.offset, best_gain) = (step, offset, gain);
        }
    }
    best
}

/// The nearest f16, or the next one away from zero where f16 is so coarse that the nearest would clip weights.
#[inline(always)]
fn f16_reaching(scale: f32) -> f16 {
    let nearest = f16::from_f32(scale);
    let clips = !nearest.is_normal() && nearest.to_f32().abs() < scale.abs();
    f16::from_bits(nearest.to_bits() + u16::from(clips))
}

/// The value of the largest magnitude, with its sign.
#[inline(always)]
fn extreme<const N: usize>(values: &[f32; N]) -> f32 {
    let (least, greatest) = (reduce(values, lesser), reduce(values, greater));
    if -least > greatest { least } else { greatest }
}

#[inline(always)]
fn dot<const N: usize>(a: &[f32; N], b: &[f32; N]) -> f32 {
    let mut products = *a;
    for (product, factor) in products.iter_mut().zip(b) {
        *product *= factor;
    }
    reduce(&products, |a, b| a + b)
}

#[inline(always)]
fn reduce<const N: usize>(values: &[f32; N], combine: impl Fn(f32, f32) -> f32) -> f32 {
    let rows = values.as_chunks::<LANES>().0;
    let mut lanes = rows[0];
    for row in &rows[1..] {
        for (lane, &value) in lanes.iter_mut().zip(row) {
            *lane = combine(*lane, value);
        }
    }
    let [a, b, c, d] = lanes;
    combine(combine(a, c), combine(b, d))
}

/// One instruction, which `f32::min` is not. Gives `b` if `a` is NaN.
#[inline(always)]
fn lesser(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}
