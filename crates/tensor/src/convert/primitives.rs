//! Conversions among booleans, integers, `f32` and `f64`.

use super::{map, narrow_floats::round_to_odd};
use crate::DType::{self, *};

/// Whether [`convert`] takes this type.
#[inline(always)]
pub fn includes(dtype: DType) -> bool {
    matches!(dtype, Bool | U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64 | F32 | F64)
}

#[inline(always)]
pub fn convert(from: DType, input: &[u8], to: DType, out: &mut [u8]) {
    match from {
        Bool => convert_from(input, |[byte]| u8::from(byte != 0), to, out),
        U8 => convert_from(input, u8::from_le_bytes, to, out),
        I8 => convert_from(input, i8::from_le_bytes, to, out),
        U16 => convert_from(input, u16::from_le_bytes, to, out),
        I16 => convert_from(input, i16::from_le_bytes, to, out),
        U32 => convert_from(input, u32::from_le_bytes, to, out),
        I32 => convert_from(input, i32::from_le_bytes, to, out),
        U64 => convert_from(input, u64::from_le_bytes, to, out),
        I64 => convert_from(input, i64::from_le_bytes, to, out),
        F32 => convert_from(input, f32::from_le_bytes, to, out),
        F64 => convert_from(input, f64::from_le_bytes, to, out),
        _ => unreachable!("{from} is no primitive"),
    }
}

/// [`round_to_odd`], from a type with more significant bits than `f32`.
#[inline(always)]
pub fn round_to_odd_f32(from: DType, input: &[u8], floats: &mut [u8]) {
    match from {
        U32 => map(input, floats, |x| round_to_odd(u32::from_le_bytes(x).into()).to_le_bytes()),
        I32 => map(input, floats, |x| round_to_odd(i32::from_le_bytes(x).into()).to_le_bytes()),
        U64 => map(input, floats, |x| round_to_odd(odd_f64(u64::from_le_bytes(x))).to_le_bytes()),
        I64 => map(input, floats, |x| {
            let x = i64::from_le_bytes(x);
            round_to_odd(if x < 0 { -odd_f64(x.unsigned_abs()) } else { odd_f64(x as u64) }).to_le_bytes()
        }),
        F64 => map(input, floats, |x| round_to_odd(f64::from_le_bytes(x)).to_le_bytes()),
        _ => unreachable!("f32 holds every {from}"),
    }
}

/// Where `f64` may lack room for the low 11 bits, the next bit stands for any of them.
#[inline(always)]
fn odd_f64(value: u64) -> f64 {
    const LOW: u64 = (1 << 11) - 1;
    (if value >> 53 == 0 { value } else { (value | ((value & LOW) + LOW)) & !LOW }) as f64
}

#[inline(always)]
fn convert_from<const N: usize, T: Number>(input: &[u8], read: impl Fn([u8; N]) -> T, to: DType, out: &mut [u8]) {
    // Integers wrap, so signed and unsigned results have the same bits.
    match to {
        Bool => map(input, out, |x| [u8::from(read(x) != T::default())]),
        U8 | I8 => map(input, out, |x| [read(x).low_32_bits() as u8]),
        U16 | I16 => map(input, out, |x| (read(x).low_32_bits() as u16).to_le_bytes()),
        U32 | I32 => map(input, out, |x| read(x).low_32_bits().to_le_bytes()),
        U64 | I64 => map(input, out, |x| read(x).low_64_bits().to_le_bytes()),
        F32 => map(input, out, |x| read(x).to_f32().to_le_bytes()),
        F64 => map(input, out, |x| read(x).to_f64().to_le_bytes()),
        _ => unreachable!("{to} is no primitive"),
    }
}

/// The low bits are those of the whole part in two's complement; NaN and the infinities have none set.
trait Number: Copy + Default + PartialEq {
    fn low_32_bits(self) -> u32;
    fn low_64_bits(self) -> u64;
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
}

macro_rules! numbers {
    ($($type:ty),+: |$x:ident| $low_32_bits:expr, $low_64_bits:expr) => {
        $(impl Number for $type {
            #[inline(always)]
            fn low_32_bits(self) -> u32 { let $x = self; $low_32_bits }
            #[inline(always)]
            fn low_64_bits(self) -> u64 { let $x = self; $low_64_bits }
            #[inline(always)]
            fn to_f32(self) -> f32 { self as f32 }
            #[inline(always)]
            fn to_f64(self) -> f64 { self as f64 }
        })+
    };
}

numbers!(u8, i8, u16, i16, u32, i32, u64, i64: |x| x as u32, x as u64);
numbers!(f32, f64: |x| wrap_to_32_bits(x.to_f64()), wrap_to_64_bits(x.to_f64()));

const TWO_TO_32: f64 = (1u64 << 32) as f64;

/// Stays in floats, whose operations have vector instructions where `as` has none.
#[inline(always)]
fn wrap_to_32_bits(value: f64) -> u32 {
    const TWO_TO_52: f64 = (1u64 << 52) as f64;
    let whole = value.trunc();
    let wrapped = whole - (whole / TWO_TO_32).floor() * TWO_TO_32;
    // Beside 2⁵², the last place is worth 1.
    if value.is_finite() { (wrapped + TWO_TO_52).to_bits() as u32 } else { 0 }
}

#[inline(always)]
fn wrap_to_64_bits(value: f64) -> u64 {
    const TWO_TO_64: f64 = TWO_TO_32 * TWO_TO_32;
    if value.abs() < TWO_TO_64 / 2.0 { value as i64 as u64 } else { (value % TWO_TO_64) as i128 as u64 }
}
