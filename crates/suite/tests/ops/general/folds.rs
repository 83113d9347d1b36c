use hotshoe_graph::{
    Binary::{self, *},
    Window,
};

use super::*;

/// Each fold with each dtype, where float32 comes often.
fn random_fold(random: &mut Random, shape: &[usize]) -> (Binary, [Tensor; 1]) {
    let (function, any) = (random.pick(&[Add, Mul, Min, Max]), random.pick(&ARITHMETIC));
    let (dtype, rarity) = (random.pick(&[F32, any, any]), random.pick(&[20, 500]));
    let input = match (dtype, function) {
        // Whether extreme floats cancel or overflow depends on the order.
        (F32 | F64, Add | Mul) => filled(dtype, shape, || match random.below(rarity) {
            0 => random.pick(&[0.0, f64::NAN, f64::INFINITY]),
            _ => random.pick(&[-1.0, 1.0]) + random.float(0.25),
        }),
        _ => random.tensor(dtype, shape, rarity),
    };
    (function, [input])
}

/// The rounding of a long product in float64, or of the pieces of a sum in float32.
fn fold_tolerance(function: Binary, input: &Tensor) -> Option<Tolerance> {
    match (function, input.dtype()) {
        (Add, F32) => within(1.0, 1e-5),
        (Add, F64) => within(1.0, 1e-12),
        (Mul, _) => within(1.0, 2e-45),
        _ => within(0.0, 0.0),
    }
}

#[test]
fn reductions_match_along_any_axes() {
    let random = &mut Random(1);
    for rank in (0..5).cycle().take(400) {
        let (mut shape, start) = (random.shape(rank, 3000), random.below(rank + 1));
        let axes = start..rank.min(start + random.pick(&[0, 1, 1, 1, 2, 4]));
        if rank > 0 && random.below(12) == 0 {
            shape[random.below(rank)] = 0;
        }
        let (function, input) = random_fold(random, &shape);
        check_if_defined(&input, fold_tolerance(function, &input[0]), |ids| Op::Reduce {
            function,
            input: ids[0],
            axes,
        });
    }
}

#[test]
fn long_reductions_stay_accurate_in_pieces() {
    let random = &mut Random(2);
    for shape in [[1, 1_100_000, 1], [20_000, 3, 1], [2, 9001, 3], [1, 171, 301], [700, 77, 1]] {
        let input = [filled(F32, &shape, || 0.1 + random.float(1e-3))];
        // Only short blocks are summed in float32, so the same few units hold at any length.
        for (function, units) in [(Add, 3.0), (Max, 0.0)] {
            check(&input, within(units, 0.0), |ids| Op::Reduce { function, input: ids[0], axes: 1..2 });
        }
    }
}

#[test]
fn log_sum_exp_matches_with_infinities_and_nan() {
    let random = &mut Random(3);
    for (shape, rarity) in [([60, 1], 2), ([90, 3], 2), ([40, 17], 20), ([13, 1000], 3000), ([2, 0], 1)] {
        let input = [random.tensor(F32, &shape, rarity)];
        check(&input, within(2.0, 3e-7), |ids| Op::Reduce { function: LogAddExp, input: ids[0], axes: 1..2 });
    }
}

#[test]
fn cumulative_folds_match() {
    let random = &mut Random(4);
    for (case, rank) in (1..4).cycle().take(120).enumerate() {
        let shape = if case < 6 { vec![6, 7, 310] } else { random.shape(rank, 2000) };
        let ((function, input), axis) = (random_fold(random, &shape), random.below(shape.len()));
        check_if_defined(&input, within(0.0, 0.0), |ids| Op::Cumulative { function, input: ids[0], axis });
    }
}

#[test]
fn pools_match_with_padding_dilation_and_overhang() {
    let random = &mut Random(5);
    for case in 0..300 {
        let length = random.pick(&[0, 1, 2, 7, 20, 45]);
        let shape = match case % 30 {
            0 => [3, 90, 67],
            1 => [9, 2000, 1],
            _ => [1 + random.below(3), length, random.pick(&[1, 1, 3, 8, 43])],
        };
        let (size, padding) = (random.pick(&[1, 2, 3, 3, 5, 18]), random.pick(&[0, 0, 1, 2, 6]));
        let (stride, dilation) = (random.pick(&[1, 1, 2, 3]), random.pick(&[1, 1, 1, 2, 5]));
        let places = (shape[1] + random.pick(&[0, 2 * padding, 9])).saturating_sub(size - 1).div_ceil(stride);
        let (window, (function, input)) =
            (Window { size, stride, dilation, padding, places }, random_fold(random, &shape));
        let tolerance = if function == Mul { within(8.0, 0.0) } else { fold_tolerance(function, &input[0]) };
        check_if_defined(&input, tolerance, |ids| Op::Pool { function, input: ids[0], axis: 1, window });
    }
}

#[test]
fn top_k_matches_with_ties_zeros_and_nan() {
    let random = &mut Random(6);
    for case in 0..120 {
        let width = random.pick(&[1, 2, 17, 128, 129, 700]);
        let shape = [if case < 2 { 50_000 / width } else { 3 }, width];
        let dtype = if case < 2 { F32 } else { random.pick(&[F32, F32, F32, F64, I32, I64, U8, I8, Bool]) };
        let (rarity, largest) = (random.pick(&[2, 1000]), random.below(2) == 0);
        let count = random.pick(&[0, 1, 1, 1, 2, 5, 100, width]).max(usize::from(case < 2)).min(width);
        check(&[random.tensor(dtype, &shape, rarity)], SAME, |ids| Op::TopK { input: ids[0], count, largest });
    }
}

#[test]
fn softmax_matches_with_masks_infinities_and_nan() {
    let random = &mut Random(7);
    for (shape, rarity) in
        [([50, 1], 2), ([90, 2], 2), ([30, 15], 20), ([30, 16], 20), ([400, 37], 90), ([2, 30_001], 1 << 40)]
    {
        check(&[random.tensor(F32, &shape, rarity)], within(8.0, 1e-38), |ids| Op::Softmax { input: ids[0] });
    }
    let masked = filled(F32, &[20, 21], || random.pick(&[f64::NEG_INFINITY, -1e4, 300.0]) + random.float(1.0));
    check(&[masked], within(8.0, 1e-38), |ids| Op::Softmax { input: ids[0] });
}

#[test]
fn layer_norm_matches_far_from_zero_and_on_constant_rows() {
    let random = &mut Random(8);
    for (rows, width) in [(3, 1), (5, 3), (4, 16), (4, 31), (70, 384), (2, 5001)] {
        for (center, spread, biased) in [(0.0, 3.0, true), (1e4, 0.1, false), (0.3, 0.0, true), (0.0, 1e15, false)] {
            let mut input = random.floats(rows * width, spread);
            input.iter_mut().for_each(|x| *x += center);
            input[width - 1] = random.pick(&[f32::NAN, f32::INFINITY, 2.0 * center]);
            let [scale, bias] = [(); 2].map(|()| filled(F32, &[width], || random.float(1.0)));
            let inputs = [Tensor::from_vec(input, &[rows, width]).unwrap(), scale, bias];
            check(&inputs, within(4.0, 1e-6), |ids| Op::LayerNorm {
                input: ids[0],
                scale: ids[1],
                bias: biased.then_some(ids[2]),
                epsilon: 1e-12,
            });
        }
    }
}
