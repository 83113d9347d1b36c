//! Plain Rust for any processor. The compiler vectorizes what it can for the build's baseline.

use std::array::from_fn;

use bytemuck::cast;
use half::{f16, slice::HalfFloatSliceExt};

use super::{ByteProduct, LANES, Lanes, Simd, Square};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable;

/// Defines methods that compute each lane `$i` on its own.
macro_rules! lanewise {
    ($i:ident: $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $lane:block)+) => {
        $(
            #[inline]
            fn $name(self, $($argument: $type),*) -> $result {
                from_fn(|$i| $lane)
            }
        )+
    };
}

impl Simd for Portable {
    type Floats = Lanes;
    type Words = [u32; LANES];

    const BYTE_PRODUCT: ByteProduct = ByteProduct::Signed;

    #[inline(never)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    fn prefetch(self, _address: *const u8) {}

    lanewise! { i:
        fn load(values: &Lanes) -> Lanes { values[i] }
        fn store(vector: Lanes) -> Lanes { vector[i] }
        fn add(a: Lanes, b: Lanes) -> Lanes { a[i] + b[i] }
        fn sub(a: Lanes, b: Lanes) -> Lanes { a[i] - b[i] }
        fn mul(a: Lanes, b: Lanes) -> Lanes { a[i] * b[i] }
        fn div(a: Lanes, b: Lanes) -> Lanes { a[i] / b[i] }
        // Not fused: without the instruction, that would be a library call for each lane.
        fn mul_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes { a[i] * b[i] + c[i] }
        fn max(a: Lanes, b: Lanes) -> Lanes { if a[i] > b[i] { a[i] } else { b[i] } }
        fn min(a: Lanes, b: Lanes) -> Lanes { if a[i] < b[i] { a[i] } else { b[i] } }
        fn if_less(a: Lanes, b: Lanes, then: Lanes, otherwise: Lanes) -> Lanes {
            if a[i] < b[i] { then[i] } else { otherwise[i] }
        }
        fn transpose(square: Square) -> Square { from_fn(|j| square[j][i]) }

        fn round(vector: Lanes) -> Self::Words { vector[i].round_ties_even() as i32 as u32 }
        fn convert(vector: Self::Words) -> Lanes { vector[i] as i32 as f32 }
        fn as_bits(vector: Lanes) -> Self::Words { vector[i].to_bits() }
        fn as_floats(vector: Self::Words) -> Lanes { f32::from_bits(vector[i]) }

        fn widen_u8(values: &[u8; LANES]) -> Self::Words { values[i].into() }
        fn widen_i8(values: &[i8; LANES]) -> Self::Words { i32::from(values[i]) as u32 }
        fn widen_u16(values: &[u16; LANES]) -> Self::Words { values[i].into() }
        fn and(a: Self::Words, b: Self::Words) -> Self::Words { a[i] & b[i] }
        fn or(a: Self::Words, b: Self::Words) -> Self::Words { a[i] | b[i] }
        fn xor(a: Self::Words, b: Self::Words) -> Self::Words { a[i] ^ b[i] }
        fn shift_left(vector: Self::Words, bits: usize) -> Self::Words { vector[i] << bits }
        fn shift_right(vector: Self::Words, bits: usize) -> Self::Words { vector[i] >> bits }
        fn lookup(table: &[u8; 16], vector: Self::Words) -> Self::Words {
            u32::from_le_bytes(vector[i].to_le_bytes().map(|index| table[usize::from(index & 15)]))
        }
    }

    fn splat(self, value: f32) -> Lanes {
        [value; LANES]
    }

    fn splat_word(self, word: u32) -> Self::Words {
        [word; LANES]
    }

    fn load_words(self, bytes: &[u8; 4 * LANES]) -> Self::Words {
        cast(*bytes)
    }

    fn store_words(self, vector: Self::Words) -> [u8; 4 * LANES] {
        cast(vector)
    }

    fn load_f16(self, values: &[f16; LANES]) -> Lanes {
        let mut floats = [0.0; LANES];
        values.convert_to_f32_slice(&mut floats);
        floats
    }

    fn store_f16(self, vector: Lanes) -> [f16; LANES] {
        let mut halves = [f16::ZERO; LANES];
        halves.convert_from_f32_slice(&vector);
        halves
    }

    #[inline]
    fn less_bits(self, a: Lanes, b: Lanes) -> u16 {
        (0..LANES).fold(0, |bits, i| bits | u16::from(a[i] < b[i]) << i)
    }

    fn reduce_sum(self, vector: Lanes) -> f32 {
        vector.iter().sum()
    }

    fn reduce_max(self, vector: Lanes) -> f32 {
        vector[1..].iter().fold(vector[0], |highest, &x| highest.max(x))
    }

    fn narrow_i8(self, vector: Self::Words) -> [u32; 4] {
        cast(vector.map(|word| word as u8))
    }

    fn largest_word(self, a: Self::Words, b: Self::Words) -> u32 {
        a.into_iter().chain(b).fold(0, u32::max)
    }

    fn sum_by_quad_position(self, vector: Self::Words) -> [i32; 4] {
        from_fn(|position| vector[position..].iter().step_by(4).map(|&word| word as i32).sum())
    }

    #[inline]
    fn dot_pairs(self, sums: Self::Words, a: Self::Words, b: Self::Words) -> Self::Words {
        let (a, b): ([i16; 2 * LANES], [i16; 2 * LANES]) = (cast(a), cast(b));
        let product = |i: usize| i32::from(a[i]) * i32::from(b[i]);
        from_fn(|i| sums[i].wrapping_add_signed(product(2 * i).wrapping_add(product(2 * i + 1))))
    }

    /// In 16-bit halves, which baseline instruction sets can multiply: first the low bytes, then the high ones.
    #[inline]
    fn dot_bytes(self, sums: Self::Words, a: Self::Words, b: Self::Words) -> Self::Words {
        let (a, b): ([i16; 2 * LANES], [i16; 2 * LANES]) = (cast(a), cast(b));
        // A pair's sum reaches 32768, so its negative is what fits.
        let negated: [i16; 2 * LANES] = from_fn(|i| -((a[i] << 8 >> 8) * (b[i] << 8 >> 8)) - (a[i] >> 8) * (b[i] >> 8));
        let negated: [i32; LANES] = cast(negated);
        from_fn(|i| sums[i].wrapping_add_signed(-(negated[i] << 16 >> 16) - (negated[i] >> 16)))
    }
}
