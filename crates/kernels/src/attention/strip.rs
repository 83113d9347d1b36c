//! How the keys, or the values, of 16 positions are stored.
//!
//! A strip is a row of squares, each 16 positions by 16 dimensions and laid out for the float tile: lanes are positions
//! for keys, and dimensions for values. Squares of int8 are followed by the scales of each *block* of 32 dimensions,
//! whose lanes are positions for both.

use bytemuck::{cast, cast_slice, cast_slice_mut};
use half::f16;

use super::STRIP;
use crate::{
    simd::{LANES, Lanes, Simd, load_padded},
    tile::{Square, Stored},
};

/// The squares of a block. A head's last block may have only one.
pub(super) const BLOCK_SQUARES: usize = 2;
const BLOCK: usize = BLOCK_SQUARES * LANES;

/// One block's scale at each position.
type Scales = [f16; STRIP];

/// A type in which keys and values are cached.
pub(super) trait Cached: Stored {
    /// Whether a stored number is yet to be multiplied by the scale of its block.
    const SCALED: bool = false;

    /// Rounds one position's block, and gives its scale.
    fn narrow<S: Simd>(s: S, block: [S::Floats; BLOCK_SQUARES]) -> ([[Self; LANES]; BLOCK_SQUARES], f16);
}

impl Cached for f32 {
    #[inline(always)]
    fn narrow<S: Simd>(s: S, [low, high]: [S::Floats; 2]) -> ([Lanes; 2], f16) {
        ([s.store(low), s.store(high)], f16::ONE)
    }
}

impl Cached for f16 {
    #[inline(always)]
    fn narrow<S: Simd>(s: S, [low, high]: [S::Floats; 2]) -> ([[f16; LANES]; 2], f16) {
        let limit = f16::MAX.to_f32_const();
        ([s.store_f16(saturate(s, low, limit)), s.store_f16(saturate(s, high, limit))], f16::ONE)
    }
}

impl Stored for i8 {
    #[inline(always)]
    fn widen<S: Simd>(s: S, values: &[i8; LANES]) -> S::Floats {
        s.convert(s.widen_i8(values))
    }
}

/// Rounds as the Q8_0 encoder of weights does, to the bit.
impl Cached for i8 {
    const SCALED: bool = true;

    #[inline(always)]
    fn narrow<S: Simd>(s: S, [low, high]: [S::Floats; 2]) -> ([[i8; LANES]; 2], f16) {
        let (limit, magnitude) = (127.0 * f16::MAX.to_f32_const(), s.splat_word(u32::MAX >> 1));
        let (low, high) = (saturate(s, low, limit), saturate(s, high, limit));
        // Magnitudes order as their bits do. A NaN's are the highest, so it reaches the scale and the whole block.
        let largest = s.largest_word(s.and(s.as_bits(low), magnitude), s.and(s.as_bits(high), magnitude));
        let wanted = f32::from_bits(largest) / 127.0;
        let nearest = f16::from_f32(wanted);
        // A subnormal scale is so coarse that rounding it down would put codes out of range.
        let scale = f16::from_bits(nearest.to_bits() + u16::from(!nearest.is_normal() && nearest.to_f32() < wanted));
        let inverse = s.splat(if wanted > 0.0 { 1.0 / scale.to_f32() } else { 0.0 });
        (cast([s.narrow_i8(s.round(s.mul(low, inverse))), s.narrow_i8(s.round(s.mul(high, inverse)))]), scale)
    }
}

/// Holds `vector` within `limit` of zero. A NaN comes through.
#[inline(always)]
fn saturate<S: Simd>(s: S, vector: S::Floats, limit: f32) -> S::Floats {
    s.min(s.splat(limit), s.max(s.splat(-limit), vector))
}

/// The size of a strip that is `squares` wide.
pub(super) fn bytes<T: Cached>(squares: usize) -> usize {
    let blocks = if T::SCALED { squares.div_ceil(BLOCK_SQUARES) } else { 0 };
    squares * size_of::<Square<T>>() + blocks * size_of::<Scales>()
}

/// The squares of a strip that is `squares` wide.
#[inline(always)]
pub(super) fn squares<T: Cached>(strip: &[u8], squares: usize) -> &[Square<T>] {
    cast_slice(&strip[..squares * size_of::<Square<T>>()])
}

/// The scales of the block that holds `square`, in a strip that is `squares` wide.
#[inline(always)]
pub(super) fn scales<S: Simd, T: Cached>(s: S, strip: &[u8], squares: usize, square: usize) -> S::Floats {
    let start = squares * size_of::<Square<T>>() + square / BLOCK_SQUARES * size_of::<Scales>();
    s.load_f16(bytemuck::from_bytes(&strip[start..start + size_of::<Scales>()]))
}

/// Asks for piece `index` of the strips from `start` on, which need not exist. There is a piece for each square.
#[inline(always)]
pub(super) fn prefetch<S: Simd, T: Cached>(s: S, start: &[u8], index: usize) {
    let piece = size_of::<Square<T>>() + if T::SCALED { size_of::<Scales>() / BLOCK_SQUARES } else { 0 };
    for line in 0..piece.div_ceil(64) {
        s.prefetch(start.as_ptr().wrapping_add(index * piece + 64 * line));
    }
}

/// See [`super::Head::store`].
#[inline(always)]
pub(super) fn store<'a, S: Simd, T: Cached>(
    s: S,
    entries: impl Iterator<Item = (&'a [f32], &'a [f32])>,
    mut position: usize,
    squares: usize,
    keys: &mut [u8],
    values: &mut [u8],
) {
    let ((keys, key_scales), (values, value_scales)) = (split::<T>(keys, squares), split::<T>(values, squares));
    for (key, value) in entries {
        // With a weight of zero, a NaN value would reach the earlier queries of its tile. A NaN key is masked.
        let is_spoilt = value.iter().fold(false, |found, dim| found | dim.is_nan());
        for (block, squares) in keys.chunks_mut(BLOCK_SQUARES).enumerate() {
            let (narrowed, scale) =
                T::narrow(s, if is_spoilt { [s.splat(f32::NAN); 2] } else { load_block(s, key, block) });
            for (square, narrowed) in squares.iter_mut().zip(&narrowed) {
                for dim in 0..LANES {
                    square[dim][position] = narrowed[dim];
                }
            }
            if T::SCALED {
                key_scales[block][position] = scale;
            }
        }
        for (block, squares) in values.chunks_mut(BLOCK_SQUARES).enumerate() {
            let (narrowed, scale) =
                T::narrow(s, if is_spoilt { [s.splat(0.0); 2] } else { load_block(s, value, block) });
            for (square, narrowed) in squares.iter_mut().zip(&narrowed) {
                square[position] = *narrowed;
            }
            if T::SCALED {
                value_scales[block][position] = scale;
            }
        }
        position += 1;
    }
    for square in values {
        square[position..].fill([T::zeroed(); LANES]);
    }
    for scales in value_scales {
        scales[position..].fill(f16::ZERO);
    }
}

#[inline(always)]
fn split<T: Cached>(strip: &mut [u8], squares: usize) -> (&mut [Square<T>], &mut [Scales]) {
    let (squares, scales) = strip.split_at_mut(squares * size_of::<Square<T>>());
    (cast_slice_mut(squares), cast_slice_mut(scales))
}

/// With zeros past the end of `dims`.
#[inline(always)]
fn load_block<S: Simd>(s: S, dims: &[f32], block: usize) -> [S::Floats; BLOCK_SQUARES] {
    let dims = &dims[block * BLOCK..];
    [load_padded(s, dims), load_padded(s, dims.get(LANES..).unwrap_or_default())]
}
