//! x86-64 with AVX-512 and its VNNI byte products.
//!
//! Operations across lanes are those of AVX2, so both give the same bits.

use std::arch::{asm, x86_64::*};

use bytemuck::cast;
use half::f16;

use super::{
    Avx2, ByteProduct, LANES, Lanes, Simd, Square,
    native::{methods, plain_loads_and_stores},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512(Avx2);

impl Avx512 {
    pub(crate) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        Avx2::detect().filter(|_| present).map(Self)
    }
}

/// Defines methods that pass their vectors, in halves, to AVX2's.
macro_rules! as_avx2 {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {
        $(
            #[inline(always)]
            fn $name(self, $($argument: $type),*) -> $result {
                self.0.$name($(cast($argument)),*)
            }
        )+
    };
}

impl Simd for Avx512 {
    type Floats = __m512;
    type Words = __m512i;

    const BYTE_PRODUCT: ByteProduct = ByteProduct::Mixed;
    const ROOMY: bool = true;

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only where the features were detected.
        unsafe { enabled(body) }
    }

    plain_loads_and_stores!();

    as_avx2! {
        fn transpose(square: Square) -> Square;
        fn reduce_sum(vector: __m512) -> f32;
        fn reduce_max(vector: __m512) -> f32;
        fn largest_word(a: __m512i, b: __m512i) -> u32;
        fn sum_by_quad_position(vector: __m512i) -> [i32; 4];
    }

    methods! {
        fn keep_order() -> () { asm!("", options(nostack, preserves_flags)) }
        fn prefetch(address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }

        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load_f16(values: &[f16; LANES]) -> __m512 { _mm512_cvtph_ps(cast(*values)) }
        fn store_f16(vector: __m512) -> [f16; LANES] { cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector)) }

        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn if_less(a: __m512, b: __m512, then: __m512, otherwise: __m512) -> __m512 {
            _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), otherwise, then)
        }

        fn unzip(a: __m512, b: __m512) -> [__m512; 2] {
            let evens = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odds = _mm512_add_epi32(evens, _mm512_set1_epi32(1));
            [_mm512_permutex2var_ps(a, evens, b), _mm512_permutex2var_ps(a, odds, b)]
        }

        fn round(vector: __m512) -> __m512i { _mm512_cvtps_epi32(vector) }
        fn convert(vector: __m512i) -> __m512 { _mm512_cvtepi32_ps(vector) }
        fn as_bits(vector: __m512) -> __m512i { _mm512_castps_si512(vector) }
        fn as_floats(vector: __m512i) -> __m512 { _mm512_castsi512_ps(vector) }

        fn splat_word(word: u32) -> __m512i { _mm512_set1_epi32(word as i32) }
        fn widen_u8(values: &[u8; LANES]) -> __m512i { _mm512_cvtepu8_epi32(cast(*values)) }
        fn widen_i8(values: &[i8; LANES]) -> __m512i { _mm512_cvtepi8_epi32(cast(*values)) }
        fn widen_u16(values: &[u16; LANES]) -> __m512i { _mm512_cvtepu16_epi32(cast(*values)) }
        fn narrow_i8(vector: __m512i) -> [u32; 4] { cast(_mm512_cvtsepi32_epi8(vector)) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn shift_left(vector: __m512i, bits: usize) -> __m512i { _mm512_sll_epi32(vector, _mm_cvtsi32_si128(bits as i32)) }
        fn shift_right(vector: __m512i, bits: usize) -> __m512i { _mm512_srl_epi32(vector, _mm_cvtsi32_si128(bits as i32)) }
        fn lookup(table: &[u8; 16], vector: __m512i) -> __m512i {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(*table)), vector)
        }

        fn dot_bytes(sums: __m512i, a: __m512i, b: __m512i) -> __m512i { _mm512_dpbusd_epi32(sums, a, b) }
        fn dot_pairs(sums: __m512i, a: __m512i, b: __m512i) -> __m512i { _mm512_dpwssd_epi32(sums, a, b) }
    }
}
