use hotshoe_graph::{Activation::*, Binary, Unary};

use super::*;

/// A few of the smallest subnormal float32.
const SUBNORMAL: f64 = 3e-45;

/// Float32s of every exponent and both signs, many of moderate size, and those where functions overflow or end.
fn whole_range(random: &mut Random, count: usize) -> Tensor {
    let edges = SPECIAL_FLOATS.into_iter().chain([88.72, 88.73, -87.3, -103.9, -104.0, -0.999_999_94, 2.5, -3.5]);
    // Sine and cosine all but vanish at these.
    let mut edges = edges.chain((1..40).map(|power| 1.5f64.powi(power).round() * std::f64::consts::FRAC_PI_2));
    filled(F32, &[count], || {
        edges.next().unwrap_or_else(|| match random.pick(&[0.0, 0.0, 1.5, 5.0, 15.0, 110.0]) {
            0.0 => f32::from_bits(random.bits() as u32).into(),
            bound => random.float(bound),
        })
    })
}

#[test]
fn float_functions_are_right_to_a_few_units_over_the_whole_range() {
    use Unary::*;
    let input = [whole_range(&mut Random(1), 13_001)];
    let exact = [Abs, Neg, Sign, Floor, Ceil, Round, Sqrt, Activate(Relu)].map(|function| (function, within(0.0, 0.0)));
    let close =
        [Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf, Sigmoid].map(|function| (function, within(2.5, SUBNORMAL)));
    // A subnormal factor has few bits left. The reference's `1 + tanh` cancels in the tail.
    let activations = [(Silu, within(3.0, 2e-43)), (Gelu, within(4.0, 3e-44)), (GeluTanh, within(32.0, 1e-15))];
    for (function, tolerance) in exact.into_iter().chain(close).chain(activations.map(|(a, t)| (Activate(a), t))) {
        check(&input, tolerance, |ids| Op::Unary { function, input: ids[0] });
    }
}

#[test]
fn unary_functions_match_for_every_dtype_and_ragged_length() {
    use Unary::*;
    let random = &mut Random(2);
    for dtype in ARITHMETIC {
        for function in [Abs, Neg, Sign, Not, Floor, Ceil, Round, Sqrt, Tanh, Activate(Relu)] {
            let input = [random.tensor(dtype, &[131], 2)];
            check_if_defined(&input, within(2.5, SUBNORMAL), |ids| Op::Unary { function, input: ids[0] });
        }
    }
    for shape in [&[][..], &[0], &[1], &[15], &[16], &[17], &[2, 515]] {
        check(&[random.tensor(F32, shape, 9)], within(2.5, SUBNORMAL), |ids| Op::Unary {
            function: Exp,
            input: ids[0],
        });
    }
}

fn binary(function: Binary) -> impl Fn(&[ValueId]) -> Op {
    move |ids| Op::Binary { function, left: ids[0], right: ids[1] }
}

fn without_zeros(input: &Tensor) -> Tensor {
    let mut bytes = input.bytes().unwrap().to_vec();
    for element in bytes.chunks_mut(input.dtype().block_bytes()) {
        element[0] |= u8::from(element.iter().all(|&byte| byte == 0));
    }
    tensor(input.dtype(), input.shape(), &bytes)
}

#[test]
fn binary_functions_match_for_every_dtype_on_all_pairs() {
    use Binary::*;
    let random = &mut Random(3);
    for dtype in ARITHMETIC {
        let any = [[37, 1], [1, 45]].map(|shape| random.tensor(dtype, &shape, 2));
        for function in [Add, Sub, Mul, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight, Equal, Less, LessOrEqual] {
            check_if_defined(&any, within(0.0, 0.0), binary(function));
        }
        let divisible = if dtype.is_float() { any } else { any.each_ref().map(without_zeros) };
        for function in [Div, Rem, Mod] {
            check_if_defined(&divisible, within(0.0, 0.0), binary(function));
        }
    }
}

#[test]
fn powers_and_log_add_exp_are_right_over_the_whole_range() {
    let random = &mut Random(4);
    let (left, right) = (whole_range(random, 150).reshape(&[150, 1]).unwrap(), whole_range(random, 90));
    let all_pairs = [left.clone(), right.reshape(&[1, 90]).unwrap()];
    check(&all_pairs, within(1.0, SUBNORMAL), binary(Binary::Pow));
    // Near a result of zero, the two terms cancel.
    check(&all_pairs, within(2.0, 1.2e-7), binary(Binary::LogAddExp));
    for (dtype, exponent) in [(F32, 2.0), (F32, 3.0), (F32, 0.5), (F32, -1.0), (F32, 7.0), (F64, 2.0)] {
        let base = tensor(dtype, &[150], &converted(F32, left.bytes().unwrap(), dtype));
        check(&[base, filled(dtype, &[1], || exponent)], within(1.0, SUBNORMAL), binary(Binary::Pow));
    }
    let near_one = [filled(F32, &[999], || 1.0 + random.float(0.01)), filled(F32, &[999], || random.float(9000.0))];
    check(&near_one, within(1.0, SUBNORMAL), binary(Binary::Pow));
}

#[test]
fn dividing_an_integer_by_zero_is_an_error() {
    for dtype in [U8, I8, I32, I64] {
        let mut divisors = (0..).map(|index| if index == 77 { 0.0 } else { 5.0 });
        let inputs = [filled(dtype, &[2, 1], || 9.0), filled(dtype, &[2, 50], || divisors.next().unwrap())];
        for function in [Binary::Div, Binary::Rem, Binary::Mod] {
            let error = compare(&graph_of(&inputs, binary(function)).unwrap(), &inputs, SAME);
            assert!(error.unwrap().contains("divided by zero"));
        }
    }
}

#[test]
fn operands_repeat_along_any_axes() {
    let random = &mut Random(5);
    let mut cases: Vec<[Vec<usize>; 3]> = vec![
        [vec![], vec![], vec![]],
        [vec![0, 3], vec![1, 3], vec![1, 1]],
        [vec![17_000, 3], vec![1, 3], vec![17_000, 1]],
        [vec![1, 41, 1], vec![3, 1, 421], vec![1, 41, 421]],
        [vec![45, 1], vec![1, 1100], vec![1, 1]],
    ];
    for rank in (1..6).cycle().take(80) {
        let shape = random.shape(rank, 6000);
        cases.push([(); 3].map(|()| shape.iter().map(|&size| random.pick(&[1, size, size])).collect()));
    }
    for (index, [first, second, third]) in cases.iter().enumerate() {
        let dtype = if index < 5 { F32 } else { random.pick(&[U8, F32, I64]) };
        let operands = [first, second].map(|shape| random.tensor(dtype, shape, 50));
        check(&operands, within(0.0, 0.0), binary(random.pick(&[Binary::Sub, Binary::Sub, Binary::Less])));
        let dtype = if index < 5 { F32 } else { random.pick(&MOVED) };
        let operands = [(Bool, third), (dtype, first), (dtype, second)].map(|(ty, shape)| random.tensor(ty, shape, 50));
        check(&operands, SAME, |ids| Op::Select { condition: ids[0], then: ids[1], otherwise: ids[2] });
    }
}

#[test]
fn casts_match() {
    let random = &mut Random(6);
    let dtypes = [Bool, U8, I8, I32, I64, F16, BF16, F32, F64];
    let pairs = dtypes.into_iter().flat_map(|from| dtypes.map(|to| (from, to, 70)));
    for (from, dtype, count) in pairs.chain([(F32, U8, 50_001), (F16, F64, 25_001)]) {
        check(&[random.tensor(from, &[count], 3)], within(0.0, 0.0), |ids| Op::Cast { input: ids[0], dtype });
    }
}
