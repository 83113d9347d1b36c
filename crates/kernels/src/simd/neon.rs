//! 64-bit Arm with the dot-product extension, and perhaps the matrix products of i8mm.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use bytemuck::cast;
use half::f16;

use super::{
    ByteProduct, LANES, Lanes, Simd, Square, dot_matrices_by_parts,
    native::{methods, plain_loads_and_stores},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon<const I8MM: bool = false>(());

impl<const I8MM: bool> Neon<I8MM> {
    pub(crate) fn detect() -> Option<Self> {
        let present = is_aarch64_feature_detected!("neon") && is_aarch64_feature_detected!("dotprod");
        (present && (!I8MM || is_aarch64_feature_detected!("i8mm"))).then_some(Self(()))
    }

    pub(crate) fn base(self) -> Neon {
        Neon(())
    }
}

/// Applies an intrinsic to all four registers of its vector arguments.
macro_rules! each {
    ($intrinsic:expr, $($vector:expr),+) => {
        [$intrinsic($($vector[0]),+), $intrinsic($($vector[1]),+), $intrinsic($($vector[2]),+), $intrinsic($($vector[3]),+)]
    };
}

impl<const I8MM: bool> Simd for Neon<I8MM> {
    type Floats = [float32x4_t; 4];
    type Words = [int32x4_t; 4];

    const BYTE_PRODUCT: ByteProduct = ByteProduct::Signed;

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "neon,dotprod")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline(never)]
        #[target_feature(enable = "neon,dotprod,i8mm")]
        fn enabled_with_i8mm<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only where the features were detected.
        unsafe { if I8MM { enabled_with_i8mm(body) } else { enabled(body) } }
    }

    /// A register of codes holds 8 of each of two rows, and one of sums holds those rows for each of the two tokens.
    #[inline(always)]
    fn dot_matrices(self, sums: [Self::Words; 2], codes: [Self::Words; 2], input: [[u32; 2]; 2]) -> [Self::Words; 2] {
        if !I8MM {
            return dot_matrices_by_parts(self, sums, codes, input);
        }
        let input: Self::Words = [cast(input); 4];
        // SAFETY: with `I8MM`, `self` exists only where that feature was detected.
        unsafe { [each!(smmla, sums[0], input, codes[0]), each!(smmla, sums[1], input, codes[1])] }
    }

    plain_loads_and_stores!();

    methods! {
        fn prefetch(address: *const u8) -> () {
            asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }

        fn splat(value: f32) -> Self::Floats { [vdupq_n_f32(value); 4] }
        fn load_f16(values: &[f16; LANES]) -> Self::Floats {
            let quarters: [uint16x4_t; 4] = cast(*values);
            each!(vcvt_f32_f16, each!(vreinterpret_f16_u16, quarters))
        }
        fn store_f16(vector: Self::Floats) -> [f16; LANES] {
            let quarters = each!(vcvt_f16_f32, vector);
            cast(each!(vreinterpret_u16_f16, quarters))
        }

        fn add(a: Self::Floats, b: Self::Floats) -> Self::Floats { each!(vaddq_f32, a, b) }
        fn sub(a: Self::Floats, b: Self::Floats) -> Self::Floats { each!(vsubq_f32, a, b) }
        fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats { each!(vmulq_f32, a, b) }
        fn div(a: Self::Floats, b: Self::Floats) -> Self::Floats { each!(vdivq_f32, a, b) }
        fn max(a: Self::Floats, b: Self::Floats) -> Self::Floats { each!(vmaxq_f32, a, b) }
        fn min(a: Self::Floats, b: Self::Floats) -> Self::Floats { each!(vminq_f32, a, b) }
        fn mul_add(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats { each!(vfmaq_f32, c, a, b) }
        fn if_less(a: Self::Floats, b: Self::Floats, then: Self::Floats, otherwise: Self::Floats) -> Self::Floats {
            each!(vbslq_f32, each!(vcltq_f32, a, b), then, otherwise)
        }
        fn unzip(a: Self::Floats, b: Self::Floats) -> [Self::Floats; 2] {
            let (firsts, seconds) = ([a[0], a[2], b[0], b[2]], [a[1], a[3], b[1], b[3]]);
            [each!(vuzp1q_f32, firsts, seconds), each!(vuzp2q_f32, firsts, seconds)]
        }
        fn transpose(square: Square) -> Square {
            let rows: [[float32x4_t; 2]; 8] = cast(square);
            let mut result = rows;
            for (down, across) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                let from = &rows[4 * down..];
                let mut quad = [from[0][across], from[1][across], from[2][across], from[3][across]];
                for _ in 0..2 {
                    let [a, b, c, d] = quad;
                    quad = [vzip1q_f32(a, c), vzip2q_f32(a, c), vzip1q_f32(b, d), vzip2q_f32(b, d)];
                }
                for row in 0..4 {
                    result[4 * across + row][down] = quad[row];
                }
            }
            cast(result)
        }
        fn reduce_sum(vector: Self::Floats) -> f32 {
            vaddvq_f32(vaddq_f32(vaddq_f32(vector[0], vector[1]), vaddq_f32(vector[2], vector[3])))
        }
        fn reduce_max(vector: Self::Floats) -> f32 {
            vmaxvq_f32(vmaxq_f32(vmaxq_f32(vector[0], vector[1]), vmaxq_f32(vector[2], vector[3])))
        }

        fn round(vector: Self::Floats) -> Self::Words { each!(vcvtnq_s32_f32, vector) }
        fn convert(vector: Self::Words) -> Self::Floats { each!(vcvtq_f32_s32, vector) }
        fn as_bits(vector: Self::Floats) -> Self::Words { each!(vreinterpretq_s32_f32, vector) }
        fn as_floats(vector: Self::Words) -> Self::Floats { each!(vreinterpretq_f32_s32, vector) }

        fn splat_word(word: u32) -> Self::Words { [vdupq_n_s32(word as i32); 4] }
        fn widen_u8(values: &[u8; LANES]) -> Self::Words {
            let bytes: uint8x16_t = cast(*values);
            let (low, high) = (vmovl_u8(vget_low_u8(bytes)), vmovl_high_u8(bytes));
            cast([vmovl_u16(vget_low_u16(low)), vmovl_high_u16(low), vmovl_u16(vget_low_u16(high)), vmovl_high_u16(high)])
        }
        fn widen_i8(values: &[i8; LANES]) -> Self::Words {
            let bytes: int8x16_t = cast(*values);
            let (low, high) = (vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes));
            [vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)]
        }
        fn widen_u16(values: &[u16; LANES]) -> Self::Words {
            let quarters: [uint16x4_t; 4] = cast(*values);
            cast(each!(vmovl_u16, quarters))
        }
        fn narrow_i8(vector: Self::Words) -> [u32; 4] {
            let low = vmovn_high_s32(vmovn_s32(vector[0]), vector[1]);
            let high = vmovn_high_s32(vmovn_s32(vector[2]), vector[3]);
            cast(vmovn_high_s16(vmovn_s16(low), high))
        }
        fn and(a: Self::Words, b: Self::Words) -> Self::Words { each!(vandq_s32, a, b) }
        fn or(a: Self::Words, b: Self::Words) -> Self::Words { each!(vorrq_s32, a, b) }
        fn xor(a: Self::Words, b: Self::Words) -> Self::Words { each!(veorq_s32, a, b) }
        fn shift_left(vector: Self::Words, bits: usize) -> Self::Words {
            each!(vshlq_s32, vector, [vdupq_n_s32(bits as i32); 4])
        }
        fn shift_right(vector: Self::Words, bits: usize) -> Self::Words {
            let unsigned: [uint32x4_t; 4] = cast(vector);
            cast(each!(vshlq_u32, unsigned, [vdupq_n_s32(-(bits as i32)); 4]))
        }
        fn lookup(table: &[u8; 16], vector: Self::Words) -> Self::Words {
            let (table, indices): (uint8x16_t, [uint8x16_t; 4]) = (cast(*table), cast(vector));
            cast(each!(vqtbl1q_u8, [table; 4], indices))
        }
        fn largest_word(a: Self::Words, b: Self::Words) -> u32 {
            let (a, b): ([uint32x4_t; 4], [uint32x4_t; 4]) = (cast(a), cast(b));
            let sixteen = each!(vmaxq_u32, a, b);
            vmaxvq_u32(vmaxq_u32(vmaxq_u32(sixteen[0], sixteen[1]), vmaxq_u32(sixteen[2], sixteen[3])))
        }
        fn sum_by_quad_position(vector: Self::Words) -> [i32; 4] {
            cast(vaddq_s32(vaddq_s32(vector[0], vector[1]), vaddq_s32(vector[2], vector[3])))
        }

        fn dot_bytes(sums: Self::Words, a: Self::Words, b: Self::Words) -> Self::Words { each!(sdot, sums, a, b) }
        fn interleave_codes(codes: [Self::Words; 2]) -> [Self::Words; 2] {
            if I8MM { [each!(vzip1q_s32, codes[0], codes[1]), each!(vzip2q_s32, codes[0], codes[1])] } else { codes }
        }
        fn interleave_sums(sums: [Self::Words; 2]) -> [Self::Words; 2] {
            let [a, b]: [[int64x2_t; 4]; 2] = cast(sums);
            if I8MM { cast([each!(vzip1q_s64, a, b), each!(vzip2q_s64, a, b)]) } else { sums }
        }
        fn dot_pairs(sums: Self::Words, a: Self::Words, b: Self::Words) -> Self::Words {
            let (a, b) = (each!(vreinterpretq_s16_s32, a), each!(vreinterpretq_s16_s32, b));
            let low = each!(vmull_s16, each!(vget_low_s16, a), each!(vget_low_s16, b));
            each!(vaddq_s32, sums, each!(vpaddq_s32, low, each!(vmull_high_s16, a, b)))
        }
    }
}

/// Defines a function for each instruction that stable Rust has no intrinsic for.
macro_rules! instructions {
    ($($name:ident in $feature:literal;)+) => {
        $(
            #[inline]
            #[target_feature(enable = $feature)]
            fn $name(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
                // SAFETY: one instruction of the enabled feature, on the declared registers.
                unsafe {
                    asm!(
                        concat!(stringify!($name), " {:v}.4s, {:v}.16b, {:v}.16b"),
                        inout(vreg) sums, in(vreg) a, in(vreg) b,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
                sums
            }
        )+
    };
}

instructions! {
    sdot in "dotprod";
    smmla in "i8mm";
}
