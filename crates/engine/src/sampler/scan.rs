//! Passes over a whole vocabulary, written without branches in their inner loops so that they compile to vector code.
//!
//! They use only IEEE arithmetic in a fixed order, so their results do not depend on the platform's math library.

/// Values that are handled side by side.
const LANES: usize = 16;
/// Values that are skipped, or summed in float32, as one.
const BLOCK: usize = 4 * LANES;

/// Folds `values` into `LANES` independent accumulators.
fn fold_lanes(values: &[f32], start: f32, fold: impl Fn(f32, f32) -> f32) -> [f32; LANES] {
    let mut lanes = [start; LANES];
    let (groups, rest) = values.as_chunks::<LANES>();
    for group in groups {
        lanes = std::array::from_fn(|lane| fold(lanes[lane], group[lane]));
    }
    lanes.iter_mut().zip(rest).for_each(|(lane, &value)| *lane = fold(*lane, value));
    lanes
}

/// The largest value that is not NaN, or negative infinity.
pub(super) fn max(values: &[f32]) -> f32 {
    let larger = |best: f32, value: f32| if value > best { value } else { best };
    fold_lanes(values, f32::NEG_INFINITY, larger).into_iter().fold(f32::NEG_INFINITY, larger)
}

/// The indices of the values that pass `test`, in order. Fast when few do.
pub(super) fn positions(values: &[f32], test: impl Fn(f32) -> bool + Copy) -> impl Iterator<Item = usize> {
    let blocks = values.chunks(BLOCK).enumerate().filter(move |(_, block)| any(block, test));
    blocks.flat_map(move |(number, block)| {
        (number * BLOCK..).zip(block).filter(move |&(_, &value)| test(value)).map(|(index, _)| index)
    })
}

/// Unlike `Iterator::any`, it does not stop early, which would keep it scalar.
fn any(block: &[f32], test: impl Fn(f32) -> bool) -> bool {
    block.iter().fold(false, |found, &value| found | test(value))
}

/// The `k`th largest value, for `k` in `1..=values.len()`.
///
/// `best` collects the values above a floor, and is cut back to `k` whenever it holds twice as many. Each cut raises
/// the floor, so that soon nearly every block is skipped.
pub(super) fn kth_largest(values: &[f32], k: usize, best: &mut Vec<f32>) -> f32 {
    let cut = |best: &mut Vec<f32>| {
        let kth = *best.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1;
        best.truncate(k);
        kth
    };
    best.clear();
    best.extend_from_slice(&values[..k]);
    let mut floor = cut(best);
    for block in values[k..].chunks(BLOCK) {
        if any(block, |value| value > floor) {
            best.extend(block.iter().filter(|&&value| value > floor));
            if best.len() >= 2 * k {
                floor = cut(best);
            }
        }
    }
    cut(best)
}

/// The sum of `term` over `values`.
pub(super) fn sum(values: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    let block_sum = |block| {
        let lanes = fold_lanes(block, 0.0, |sum, value| sum + term(value));
        let [a, b, c, d] = std::array::from_fn(|at| (lanes[at] + lanes[at + 4]) + (lanes[at + 8] + lanes[at + 12]));
        f64::from((a + c) + (b + d))
    };
    values.chunks(BLOCK).map(block_sum).sum()
}

/// Lays the weights of at least `floor` end to end, and finds the one that lies `fraction` of the way along.
///
/// `floor` must be positive, and some weight must reach it.
pub(super) fn pick(weights: &[f32], floor: f32, fraction: f64) -> usize {
    let mass = |weights| sum(weights, |weight| if weight >= floor { weight } else { 0.0 });
    let mut ahead = fraction * mass(weights);
    let mut start = 0;
    for block in weights.chunks(BLOCK) {
        let block_mass = mass(block);
        if ahead < block_mass {
            break;
        }
        ahead -= block_mass;
        start += block.len();
    }
    let reached = positions(&weights[start..], |weight| weight >= floor).find(|index| {
        ahead -= f64::from(weights[start + index]);
        ahead < 0.0
    });
    // Rounding can leave a sliver past the end, which belongs to the last weight.
    let last = || weights.iter().rposition(|&weight| weight >= floor).unwrap_or(0);
    reached.map_or_else(last, |index| start + index)
}

/// `e^x` for `x <= 0`, to float32's precision; exactly 1 at 0, and 0 below -80.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Adding this rounds to an integer, which lands in the low bits of the sum.
    const ROUND: f32 = 1.5 * (1 << 23) as f32;
    // ln 2 in two parts, the first short enough that its product with the integer is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    // e^x = 2^n e^r, where |r| <= ln 2 / 2.
    let rounded = x * std::f32::consts::LOG2_E + ROUND;
    let n = rounded - ROUND;
    let r = x - n * LN_2_HIGH - n * LN_2_LOW;
    let power = f32::from_bits((rounded.to_bits() << 23).wrapping_add(1f32.to_bits()));
    let series = TAYLOR.iter().fold(1.0 / 5040.0, |sum, coefficient| sum * r + coefficient);
    if x < -80.0 { 0.0 } else { series * power }
}
