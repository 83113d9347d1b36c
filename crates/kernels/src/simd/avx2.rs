//! x86-64 with AVX2, FMA and F16C, and perhaps the byte products of AVX-VNNI.

use std::arch::{asm, x86_64::*};

use bytemuck::cast;
use half::f16;

use super::{
    ByteProduct, LANES, Lanes, Simd, Square,
    native::{methods, plain_loads_and_stores},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2<const VNNI: bool = false>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub(crate) fn detect() -> Option<Self> {
        let present =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        (present && (!VNNI || is_x86_feature_detected!("avxvnni"))).then_some(Self(()))
    }

    pub(crate) fn base(self) -> Avx2 {
        Avx2(())
    }
}

/// Applies an intrinsic to both registers of its vector arguments, which are evaluated once.
macro_rules! both {
    ($intrinsic:expr, $($vector:expr),+) => {
        both!(@ $intrinsic, [] $($vector),+)
    };
    (@ $intrinsic:expr, [$($bound:ident)*] $next:expr $(, $rest:expr)*) => {{
        let vector = $next;
        both!(@ $intrinsic, [$($bound)* vector] $($rest),*)
    }};
    (@ $intrinsic:expr, [$($bound:ident)*]) => {
        [$intrinsic($($bound[0]),*), $intrinsic($($bound[1]),*)]
    };
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Floats = [__m256; 2];
    type Words = [__m256i; 2];

    const BYTE_PRODUCT: ByteProduct = if VNNI { ByteProduct::Mixed } else { ByteProduct::Saturating };

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn enabled_with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only where the features were detected.
        unsafe { if VNNI { enabled_with_vnni(body) } else { enabled(body) } }
    }

    plain_loads_and_stores!();

    /// Without VNNI, a lane holds two 16-bit sums: of bytes 0 and 1, and of bytes 2 and 3.
    #[inline(always)]
    fn chain_start(self, terms: [i32; 4]) -> u32 {
        let (low, high) = (terms[0] + terms[1], terms[2] + terms[3]);
        if VNNI { (low + high) as u32 } else { u32::from(low as u16) | u32::from(high as u16) << 16 }
    }

    methods! {
        fn keep_order() -> () { asm!("", options(nostack, preserves_flags)) }
        fn prefetch(address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }

        fn splat(value: f32) -> Self::Floats { [_mm256_set1_ps(value); 2] }
        fn load_f16(values: &[f16; LANES]) -> Self::Floats {
            let halves: [__m128i; 2] = cast(*values);
            both!(_mm256_cvtph_ps, halves)
        }
        fn store_f16(vector: Self::Floats) -> [f16; LANES] {
            cast(both!(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, vector))
        }

        fn add(a: Self::Floats, b: Self::Floats) -> Self::Floats { both!(_mm256_add_ps, a, b) }
        fn sub(a: Self::Floats, b: Self::Floats) -> Self::Floats { both!(_mm256_sub_ps, a, b) }
        fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats { both!(_mm256_mul_ps, a, b) }
        fn div(a: Self::Floats, b: Self::Floats) -> Self::Floats { both!(_mm256_div_ps, a, b) }
        fn max(a: Self::Floats, b: Self::Floats) -> Self::Floats { both!(_mm256_max_ps, a, b) }
        fn min(a: Self::Floats, b: Self::Floats) -> Self::Floats { both!(_mm256_min_ps, a, b) }
        fn mul_add(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats {
            both!(_mm256_fmadd_ps, a, b, c)
        }
        fn if_less(a: Self::Floats, b: Self::Floats, then: Self::Floats, otherwise: Self::Floats) -> Self::Floats {
            both!(_mm256_blendv_ps, otherwise, then, both!(_mm256_cmp_ps::<_CMP_LT_OQ>, a, b))
        }
        fn less_bits(a: Self::Floats, b: Self::Floats) -> u16 {
            let [low, high] = both!(_mm256_movemask_ps, both!(_mm256_cmp_ps::<_CMP_LT_OQ>, a, b));
            (low | high << 8) as u16
        }
        fn unzip(a: Self::Floats, b: Self::Floats) -> [Self::Floats; 2] {
            // Shuffles work within 128-bit halves, which leaves the middle quarters swapped.
            let (firsts, seconds) = ([a[0], b[0]], [a[1], b[1]]);
            let evens: [__m256d; 2] = cast(both!(_mm256_shuffle_ps::<0x88>, firsts, seconds));
            let odds: [__m256d; 2] = cast(both!(_mm256_shuffle_ps::<0xdd>, firsts, seconds));
            cast([both!(_mm256_permute4x64_pd::<0xd8>, evens), both!(_mm256_permute4x64_pd::<0xd8>, odds)])
        }
        fn transpose(square: Square) -> Square {
            // Shuffles work within 128-bit halves, so rows `i` and `i + 4` first trade those.
            let rows: [[__m128; 2]; 8] = cast(square);
            let mut result = [[_mm256_setzero_ps(); 4]; 2];
            for half in 0..2 {
                let mut quad = result[half];
                for row in 0..4 {
                    quad[row] = _mm256_set_m128(rows[row + 4][half], rows[row][half]);
                }
                for _ in 0..2 {
                    let [a, b, c, d] = quad;
                    quad = [
                        _mm256_unpacklo_ps(a, c), _mm256_unpackhi_ps(a, c),
                        _mm256_unpacklo_ps(b, d), _mm256_unpackhi_ps(b, d),
                    ];
                }
                result[half] = quad;
            }
            cast(result)
        }
        fn reduce_sum(vector: Self::Floats) -> f32 {
            let eight = _mm256_add_ps(vector[0], vector[1]);
            let four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn reduce_max(vector: Self::Floats) -> f32 {
            let eight = _mm256_max_ps(vector[0], vector[1]);
            let four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }

        fn round(vector: Self::Floats) -> Self::Words { both!(_mm256_cvtps_epi32, vector) }
        fn convert(vector: Self::Words) -> Self::Floats { both!(_mm256_cvtepi32_ps, vector) }
        fn as_bits(vector: Self::Floats) -> Self::Words { both!(_mm256_castps_si256, vector) }
        fn as_floats(vector: Self::Words) -> Self::Floats { both!(_mm256_castsi256_ps, vector) }

        fn splat_word(word: u32) -> Self::Words { [_mm256_set1_epi32(word as i32); 2] }
        fn widen_u8(values: &[u8; LANES]) -> Self::Words {
            let halves: [i64; 2] = cast(*values);
            both!(_mm256_cvtepu8_epi32, both!(_mm_cvtsi64_si128, halves))
        }
        fn widen_i8(values: &[i8; LANES]) -> Self::Words {
            let halves: [i64; 2] = cast(*values);
            both!(_mm256_cvtepi8_epi32, both!(_mm_cvtsi64_si128, halves))
        }
        fn widen_u16(values: &[u16; LANES]) -> Self::Words {
            let halves: [__m128i; 2] = cast(*values);
            both!(_mm256_cvtepu16_epi32, halves)
        }
        fn narrow_i8(vector: Self::Words) -> [u32; 4] {
            // Packing works within 128-bit halves, which leaves the middle two words swapped.
            let shorts = _mm256_packs_epi32(vector[0], vector[1]);
            let bytes = _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256::<1>(shorts));
            cast(_mm_shuffle_epi32::<0b11_01_10_00>(bytes))
        }
        fn and(a: Self::Words, b: Self::Words) -> Self::Words { both!(_mm256_and_si256, a, b) }
        fn or(a: Self::Words, b: Self::Words) -> Self::Words { both!(_mm256_or_si256, a, b) }
        fn xor(a: Self::Words, b: Self::Words) -> Self::Words { both!(_mm256_xor_si256, a, b) }
        fn shift_left(vector: Self::Words, bits: usize) -> Self::Words {
            both!(_mm256_sll_epi32, vector, [_mm_cvtsi32_si128(bits as i32); 2])
        }
        fn shift_right(vector: Self::Words, bits: usize) -> Self::Words {
            both!(_mm256_srl_epi32, vector, [_mm_cvtsi32_si128(bits as i32); 2])
        }
        fn lookup(table: &[u8; 16], vector: Self::Words) -> Self::Words {
            both!(_mm256_shuffle_epi8, [_mm256_broadcastsi128_si256(cast(*table)); 2], vector)
        }
        fn largest_word(a: Self::Words, b: Self::Words) -> u32 {
            let sixteen = both!(_mm256_max_epu32, a, b);
            let eight = _mm256_max_epu32(sixteen[0], sixteen[1]);
            let four = _mm_max_epu32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256::<1>(eight));
            let two = _mm_max_epu32(four, _mm_unpackhi_epi64(four, four));
            _mm_cvtsi128_si32(_mm_max_epu32(two, _mm_srli_epi64::<32>(two))) as u32
        }
        fn sum_by_quad_position(vector: Self::Words) -> [i32; 4] {
            let eight = _mm256_add_epi32(vector[0], vector[1]);
            cast(_mm_add_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256::<1>(eight)))
        }

        fn dot_bytes(sums: Self::Words, a: Self::Words, b: Self::Words) -> Self::Words {
            if VNNI {
                return both!(add_byte_products, sums, a, b);
            }
            both!(add_words, sums, both!(multiply_pairs, both!(multiply_bytes, a, b), [_mm256_set1_epi16(1); 2]))
        }
        fn dot_pairs(sums: Self::Words, a: Self::Words, b: Self::Words) -> Self::Words {
            if VNNI { both!(add_pair_products, sums, a, b) } else { both!(add_words, sums, both!(multiply_pairs, a, b)) }
        }
        fn move_signs(codes: Self::Words, input: Self::Words) -> [Self::Words; 2] {
            [both!(_mm256_abs_epi8, codes), both!(apply_signs, input, codes)]
        }
        fn chain_link(chain: Self::Words, codes: Self::Words, input: Self::Words) -> Self::Words {
            if VNNI {
                return both!(add_byte_products, chain, codes, input);
            }
            both!(add_halves, chain, both!(multiply_bytes, codes, input))
        }
        fn first_link(codes: Self::Words, input: Self::Words) -> Self::Words {
            if VNNI {
                return both!(add_byte_products, [_mm256_setzero_si256(); 2], codes, input);
            }
            both!(multiply_bytes, codes, input)
        }
        fn chain_end(chain: Self::Words) -> Self::Words {
            if VNNI { chain } else { both!(_mm256_madd_epi16, chain, [_mm256_set1_epi16(1); 2]) }
        }
    }
}

// The products are assembly because the compiler regroups long chains of integer additions into trees, whose
// partial sums spill out of the 16 registers. They are not marked `pure`, which also keeps them in their order.

/// Defines a function for each instruction of two operands.
macro_rules! instructions {
    ($($name:ident = $instruction:literal;)+) => {
        $(
            #[inline]
            #[target_feature(enable = "avx2")]
            fn $name(a: __m256i, b: __m256i) -> __m256i {
                let result;
                // SAFETY: one instruction of the enabled feature, on the declared registers.
                unsafe {
                    asm!(
                        concat!($instruction, " {}, {}, {}"),
                        lateout(ymm_reg) result, in(ymm_reg) a, in(ymm_reg) b,
                        options(nostack, preserves_flags),
                    );
                }
                result
            }
        )+
    };
}

instructions! {
    multiply_bytes = "vpmaddubsw";
    multiply_pairs = "vpmaddwd";
    add_halves = "vpaddw";
    add_words = "vpaddd";
    apply_signs = "vpsignb";
}

/// Defines a function for each VNNI instruction. The prefix keeps the assembler from choosing AVX-512's encoding.
macro_rules! accumulating_instructions {
    ($($name:ident = $instruction:literal;)+) => {
        $(
            #[inline]
            #[target_feature(enable = "avxvnni")]
            fn $name(mut sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
                // SAFETY: one instruction of the enabled feature, on the declared registers.
                unsafe {
                    asm!(
                        concat!("{{vex}} ", $instruction, " {}, {}, {}"),
                        inout(ymm_reg) sums, in(ymm_reg) a, in(ymm_reg) b,
                        options(nostack, preserves_flags),
                    );
                }
                sums
            }
        )+
    };
}

accumulating_instructions! {
    add_byte_products = "vpdpbusd";
    add_pair_products = "vpdpwssd";
}
