//! Conversion between dtypes, against the definition of rounding. `tests/test_tensor_casts.py` compares with NumPy.

use hotshoe_tensor::{
    DType::{self, *},
    Element,
    convert::convert,
};

fn cast<T: Element>(from: DType, input: &[u8], to: DType) -> Vec<T> {
    let mut out = vec![T::zeroed(); input.len() / from.block_bytes() * to.block_bytes() / size_of::<T>()];
    convert(from, input, to, bytemuck::cast_slice_mut(&mut out)).unwrap();
    out
}

fn one<From: Element, To: Element>(value: From) -> To {
    cast(From::DTYPE, bytemuck::bytes_of(&value), To::DTYPE)[0]
}

#[test]
fn narrow_floats_round_to_nearest_with_ties_to_even() {
    // The dtype, its fraction bits, its bias, and the code after its largest finite one.
    let formats = [(F16, 10, 15, 0x7c00u16), (BF16, 7, 127, 0x7f80), (F8E4M3, 3, 7, 0x7f), (F8E5M2, 2, 15, 0x7c)];
    for (dtype, fraction_bits, bias, overflow) in formats {
        let value = |code: u16| {
            let (exponent, fraction) = (i32::from(code >> fraction_bits), code % (1 << fraction_bits));
            let significand = fraction + (u16::from(exponent > 0) << fraction_bits);
            f64::from(significand) * 2f64.powi(exponent.max(1) - bias - fraction_bits)
        };
        let size = dtype.block_bytes();
        for code in 0..overflow {
            let (exact, tie) = (value(code) as f32, value(code).midpoint(value(code + 1)) as f32);
            let (inputs, codes) =
                ([exact, tie.next_down(), tie, tie.next_up()], [code, code, code + code % 2, code + 1]);
            for (sign, sign_bit) in [(1.0, 0), (-1.0, 1 << (8 * size - 1))] {
                let wanted = codes.map(|code| (code | sign_bit).to_le_bytes()[..size].to_vec()).concat();
                let found = cast::<u8>(F32, bytemuck::cast_slice(&inputs.map(|x| sign * x)), dtype);
                assert_eq!(found, wanted, "{dtype} near {}", sign * exact);
                assert_eq!(cast::<u32>(dtype, &wanted[..size], F32), [(sign * exact).to_bits()]);
            }
        }
        let nans = [0x7f80_0001u32, 0x7fff_ffff, 0xffff_ffff];
        let narrowed = cast::<u8>(F32, bytemuck::cast_slice(&nans), dtype);
        assert!(cast::<f32>(dtype, &narrowed, F32).iter().all(|x| x.is_nan()), "{dtype}");
    }
}

#[test]
fn wide_types_are_rounded_once() {
    let above_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
    assert_eq!(one::<_, half::f16>(above_a_tie).to_f64(), 1.0 + 2f64.powi(-10));
    assert_eq!(one::<_, half::bf16>(0x0101_0001u32).to_f64(), f64::from(0x0102_0000));
    assert_eq!(one::<_, half::bf16>(-(0x103i64 << 54) + 1).to_f64(), -(0x102i64 << 54) as f64);
    assert_eq!(one::<_, half::bf16>((0x101u64 << 55) + 1).to_f64(), (0x102u64 << 55) as f64);
}

#[test]
fn a_float_becomes_the_low_bits_of_its_whole_part() {
    let cases = [
        (-0.9, 0),
        (-1.9, -1),
        (300.7, 300),
        (-3e9, -3_000_000_000),
        (1e20, 10i128.pow(20)),
        (1e300, 0),
        (f64::NAN, 0),
    ];
    for (value, whole) in cases.into_iter().chain([(f64::INFINITY, 0), (f64::NEG_INFINITY, 0)]) {
        let found = (one(value), one(value), one(value), one(value));
        assert_eq!(found, (whole as u8, whole as i16, whole as i32, whole as u64), "{value}");
    }
}

#[test]
fn wrong_lengths_and_types_are_refused() {
    let cases = [(F32, 7, F16, 2), (F32, 8, F16, 2), (F32, 64, Q8_0, 17), (F32, 128, Q4_1, 20), (Q8K, 292, U8, 256)];
    for (from, input_len, to, out_len) in cases {
        assert!(convert(from, &vec![0; input_len], to, &mut vec![0; out_len]).is_err(), "{from} to {to}");
    }
}
