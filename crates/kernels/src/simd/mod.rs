//! Vectors of 16 lanes of 32 bits, on each instruction set.
//!
//! Sixteen lanes are one AVX-512 register, two AVX2 ones or four NEON ones, so kernels never loop over a vector width.
//!
//! An intrinsic compiles to its instruction only inside a function that enables its feature. Kernels therefore enter
//! through [`vectorized!`], and everything that they call is `#[inline(always)]`.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod math;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod native;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) use avx512::Avx512;
use half::f16;
pub(crate) use math::{exp2, exp2_of_each, load_padded, polynomial_of_each, store_cut};
#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
pub(crate) use portable::Portable;

/// The lanes of a vector.
pub const LANES: usize = 16;

/// A vector of floats in memory.
pub(crate) type Lanes = [f32; LANES];

/// The side of a [`Square`].
pub(crate) const SQUARE: usize = 8;

/// A matrix that is transposed in registers.
pub(crate) type Square = [[f32; SQUARE]; SQUARE];

/// How an instruction set multiplies bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ByteProduct {
    /// Signed by signed.
    Signed,
    /// Unsigned by signed.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Mixed,
    /// Unsigned by signed, where the sum of two neighbouring products must fit in 16 bits.
    Saturating,
}

/// The vector operations of one instruction set. Holding a value of the type proves that the processor has it.
pub(crate) trait Simd: Copy {
    /// 16 floats.
    type Floats: Copy;
    /// 16 words of 32 bits, which some operations read as 4 bytes each.
    type Words: Copy;

    /// What [`Simd::dot_bytes`] does.
    const BYTE_PRODUCT: ByteProduct;
    /// Whether the registers hold 32 vectors, and so tiles of twice the size.
    const ROOMY: bool = false;

    /// Calls `body` in a function of its own that has this instruction set enabled.
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;
    /// Hints that the cache line at `address` will be read soon. Any address is harmless.
    fn prefetch(self, address: *const u8);

    /// Keeps the compiler from moving work across this point. In a tile that fills the registers, loading ahead spills.
    #[inline(always)]
    fn keep_order(self) {}

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &Lanes) -> Self::Floats;
    fn store(self, vector: Self::Floats) -> Lanes;
    fn load_f16(self, values: &[f16; LANES]) -> Self::Floats;
    /// Rounds to nearest, ties to even.
    fn store_f16(self, vector: Self::Floats) -> [f16; LANES];

    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, fused where the hardware can.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// A NaN in `b` comes through.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// A NaN in `b` comes through.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `then` in the lanes where `a < b`, which a NaN never is, and `otherwise` in the rest.
    fn if_less(self, a: Self::Floats, b: Self::Floats, then: Self::Floats, otherwise: Self::Floats) -> Self::Floats;
    /// Bit `i` tells whether `a < b` in lane `i`, which a NaN never is.
    #[inline(always)]
    fn less_bits(self, a: Self::Floats, b: Self::Floats) -> u16 {
        let bits = self.load(&std::array::from_fn(|lane| (1 << lane) as f32));
        self.sum_by_quad_position(self.round(self.if_less(a, b, bits, self.splat(0.0)))).iter().sum::<i32>() as u16
    }
    /// Keeps every bit, so the floats may stand for any elements of their size.
    fn transpose(self, square: Square) -> Square;
    /// The even lanes of `a` and then of `b`; and the odd ones.
    #[inline(always)]
    fn unzip(self, a: Self::Floats, b: Self::Floats) -> [Self::Floats; 2] {
        let both = [self.store(a), self.store(b)];
        [0, 1].map(|parity| self.load(&std::array::from_fn(|lane| both.as_flattened()[2 * lane + parity])))
    }
    fn reduce_sum(self, vector: Self::Floats) -> f32;
    fn reduce_max(self, vector: Self::Floats) -> f32;

    /// To the nearest signed integers, ties to even.
    fn round(self, vector: Self::Floats) -> Self::Words;
    /// From signed integers.
    fn convert(self, vector: Self::Words) -> Self::Floats;
    fn as_bits(self, vector: Self::Floats) -> Self::Words;
    fn as_floats(self, vector: Self::Words) -> Self::Floats;

    fn splat_word(self, word: u32) -> Self::Words;
    fn load_words(self, bytes: &[u8; 4 * LANES]) -> Self::Words;
    fn store_words(self, vector: Self::Words) -> [u8; 4 * LANES];
    fn widen_u8(self, values: &[u8; LANES]) -> Self::Words;
    fn widen_i8(self, values: &[i8; LANES]) -> Self::Words;
    fn widen_u16(self, values: &[u16; LANES]) -> Self::Words;
    /// The lanes, which are within the range of `i8`, as 16 bytes.
    fn narrow_i8(self, vector: Self::Words) -> [u32; 4];
    fn and(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn or(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn xor(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn shift_left(self, vector: Self::Words, bits: usize) -> Self::Words;
    /// Shifts in zeros.
    fn shift_right(self, vector: Self::Words, bits: usize) -> Self::Words;
    /// Replaces each byte, which is below 16, by its entry of `table`.
    fn lookup(self, table: &[u8; 16], vector: Self::Words) -> Self::Words;
    /// The largest lane of both vectors, as unsigned integers.
    fn largest_word(self, a: Self::Words, b: Self::Words) -> u32;
    /// Sum `i` covers lanes `i`, `i + 4`, `i + 8` and `i + 12`.
    fn sum_by_quad_position(self, vector: Self::Words) -> [i32; 4];

    /// Adds to each lane the dot product of its 4 bytes in `a` and in `b`, as [`Simd::BYTE_PRODUCT`] says.
    fn dot_bytes(self, sums: Self::Words, a: Self::Words, b: Self::Words) -> Self::Words;

    /// Adds to each lane the dot product of its 2 signed 16-bit halves in `a` and in `b`, wrapping around.
    fn dot_pairs(self, sums: Self::Words, a: Self::Words, b: Self::Words) -> Self::Words;

    /// Where products saturate: the magnitudes of signed `codes`, and `input`, which holds no -128, times their signs.
    #[inline(always)]
    fn move_signs(self, codes: Self::Words, input: Self::Words) -> [Self::Words; 2] {
        [codes, input]
    }

    /// [`Simd::dot_bytes`] of two vectors of codes by two words of each of two tokens, in one step where there is one.
    ///
    /// `codes` went through [`Simd::interleave_codes`], and the tokens' `sums` through [`Simd::interleave_sums`].
    #[inline(always)]
    fn dot_matrices(self, sums: [Self::Words; 2], codes: [Self::Words; 2], input: [[u32; 2]; 2]) -> [Self::Words; 2] {
        dot_matrices_by_parts(self, sums, codes, input)
    }

    #[inline(always)]
    fn interleave_codes(self, codes: [Self::Words; 2]) -> [Self::Words; 2] {
        codes
    }

    /// Its own inverse.
    #[inline(always)]
    fn interleave_sums(self, sums: [Self::Words; 2]) -> [Self::Words; 2] {
        sums
    }

    /// One link of a chain: a cheaper [`Simd::dot_bytes`].
    ///
    /// A chain may keep its sums in 16 bits, letting them wrap on the way. It is exact if the final sum is certain to
    /// fit, as when its links times the largest `|code - zero|` are at most 129 and [`Simd::chain_start`] took off `zero`.
    #[inline(always)]
    fn chain_link(self, chain: Self::Words, codes: Self::Words, input: Self::Words) -> Self::Words {
        self.dot_bytes(chain, codes, input)
    }

    /// The first link of a chain that starts at 0.
    #[inline(always)]
    fn first_link(self, codes: Self::Words, input: Self::Words) -> Self::Words {
        self.chain_link(self.splat_word(0), codes, input)
    }

    /// The word whose splat starts a chain at the sum of `terms`, which are by byte position within a word.
    #[inline(always)]
    fn chain_start(self, terms: [i32; 4]) -> u32 {
        (terms[0] + terms[1] + terms[2] + terms[3]) as u32
    }

    /// The signed 32-bit sums of a chain.
    #[inline(always)]
    fn chain_end(self, chain: Self::Words) -> Self::Words {
        chain
    }
}

/// [`Simd::dot_matrices`] where nothing is interleaved.
#[inline(always)]
fn dot_matrices_by_parts<S: Simd>(
    s: S,
    mut sums: [S::Words; 2],
    codes: [S::Words; 2],
    input: [[u32; 2]; 2],
) -> [S::Words; 2] {
    for quad in 0..2 {
        for token in 0..2 {
            sums[token] = s.dot_bytes(sums[token], codes[quad], s.splat_word(input[token][quad]));
        }
    }
    sums
}

/// Evaluates `$body` through [`Simd::enter`]. Nesting it keeps a hot loop in a function with registers of its own.
macro_rules! vectorized {
    ($s:expr, $body:expr) => {
        $crate::simd::Simd::enter(
            $s,
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorized;

/// Repeats `$body` for each listed value, since the compiler will not unroll a loop with a large body.
macro_rules! unrolled {
    ($index:ident in [$($value:literal),+] $body:block) => {
        $({
            let $index: usize = $value;
            $body
        })+
    };
}
pub(crate) use unrolled;
