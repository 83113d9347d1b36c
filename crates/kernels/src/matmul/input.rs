//! Rewrites activations, once for all panels, in the order that tiles read them.
//!
//! Tokens are taken a tile at a time. Within a tile the order is by columns first and by token second, so that a
//! kernel reads one stream. The last tile is as narrow as the tokens that are left.

use bytemuck::{cast_ref, cast_slice_mut};
use hotshoe_tensor::blocks::INT8_ROW_NORM;

use super::scheme::{GROUP, QUADS, Scheme, Values};
use crate::{
    Isa,
    isa::{with_byte_simd, with_simd},
    simd::{LANES, Lanes, Simd, load_padded},
    tile,
};

/// The tokens of an integer tile. With one vector each, their chains fill 8 of AVX2's 16 registers.
pub(super) const INTEGER_TILE: usize = 4;

/// The largest norm of the input codes that meet one 16-bit sum of a chain over bounded weights. By Cauchy and Schwarz,
/// that sum then fits.
const BOUNDED_NORM: f32 = (i16::MAX as u16 / INT8_ROW_NORM) as f32;

/// The form of prepared activations. Matrices that want the same form can share them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputForm(pub(super) Option<Record>);

/// The words that describe one token's group of 32 values, rounded to `-127..=127`:
/// the codes, their scale, a chain start for each span if the weights have a zero, and each span's sum if they have a min.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Record {
    spans: usize,
    zero: u8,
    has_sums: bool,
    /// Whether the scale also keeps the codes within [`BOUNDED_NORM`], and the sum of each pair within ±128.
    is_bounded: bool,
}

impl Record {
    pub const SCALE: usize = QUADS;
    pub const STARTS: usize = Self::SCALE + 1;

    pub const fn of(scheme: &Scheme) -> Self {
        let is_bounded = matches!(scheme.values, Values::Bounded);
        Self { spans: scheme.spans, zero: scheme.zero(), has_sums: scheme.has_min, is_bounded }
    }

    pub const fn sums(self) -> usize {
        Self::STARTS + if self.zero != 0 { self.spans } else { 0 }
    }

    pub const fn words(self) -> usize {
        self.sums() + if self.has_sums { self.spans } else { 0 }
    }

    #[inline(always)]
    fn write<S: Simd>(self, s: S, values: &[Lanes; 2], record: &mut [u32]) {
        let halves = [s.load(&values[0]), s.load(&values[1])];
        // Magnitudes order as their bits do. A NaN's are the highest, so it reaches the scale and every product.
        let mut largest = f32::from_bits(s.largest_word(magnitude_bits(s, halves[0]), magnitude_bits(s, halves[1])));
        if self.is_bounded {
            largest *= headroom(s, cast_ref(values), largest);
        }
        // Below this bound the reciprocal would overflow.
        let inverse = s.splat(if largest > 1e-36 { 127.0 / largest } else { 0.0 });
        let scale = largest / 127.0;
        record[Self::SCALE] = scale.to_bits();

        let mut sums = [[0; 4]; 2];
        for half in 0..2 {
            let codes = s.round(s.mul(halves[half], inverse));
            record[4 * half..][..4].copy_from_slice(&s.narrow_i8(codes));
            sums[half] = s.sum_by_quad_position(codes);
        }
        if self.spans == 1 {
            for position in 0..4 {
                sums[0][position] += sums[1][position];
            }
        }
        for span in 0..self.spans {
            let ([a, b, c, d], zero) = (sums[span], -i32::from(self.zero));
            if self.zero != 0 {
                record[Self::STARTS + span] = s.chain_start([a * zero, b * zero, c * zero, d * zero]);
            }
            if self.has_sums {
                record[self.sums() + span] = ((a + b + c + d) as f32 * scale).to_bits();
            }
        }
    }
}

/// How many times its `largest` magnitude a group must be scaled for, to keep within the bounds.
#[inline(always)]
fn headroom<S: Simd>(s: S, pairs: &[[f32; 2]; LANES], largest: f32) -> f32 {
    let (mut left, mut right) = ([0.0; LANES], [0.0; LANES]);
    for pair in 0..LANES {
        (left[pair], right[pair]) = (pairs[pair][0], pairs[pair][1]);
    }
    let unit = s.splat(1.0 / largest.max(f32::MIN_POSITIVE));
    let (left, right) = (s.mul(s.load(&left), unit), s.mul(s.load(&right), unit));
    let pair_sums = magnitude_bits(s, s.add(left, right));
    // A chain's two sums take alternate pairs.
    let mut squares = s.store(s.mul_add(left, left, s.mul(right, right)));
    for width in [8, 4, 2] {
        for lane in 0..width {
            squares[lane] += squares[lane + width];
        }
    }
    // Rounding 16 codes adds at most 2 to their norm.
    let for_norm = squares[0].max(squares[1]).sqrt() * (127.0 / (BOUNDED_NORM - 2.0));
    for_norm.max(f32::from_bits(s.largest_word(pair_sums, pair_sums))).max(1.0)
}

#[inline(always)]
fn magnitude_bits<S: Simd>(s: S, vector: S::Floats) -> S::Words {
    s.and(s.as_bits(vector), s.splat_word(u32::MAX >> 1))
}

impl InputForm {
    /// The tokens of a tile. Prepared activations can be cut at its multiples.
    pub fn tile_tokens(self) -> usize {
        if self.0.is_some() { INTEGER_TILE } else { tile::MAX_ROWS }
    }

    /// The words that one token of `columns` values takes.
    pub fn token_words(self, columns: usize) -> usize {
        match self.0 {
            Some(record) => columns / GROUP * record.words(),
            None => columns.next_multiple_of(LANES),
        }
    }

    /// Prepares `rows`, which are `[tokens, columns]`.
    pub fn prepare(self, isa: Isa, rows: &[f32], columns: usize, out: &mut [u32]) {
        let tiles = rows.chunks(self.tile_tokens() * columns);
        for (rows, out) in tiles.zip(out.chunks_mut(self.tile_tokens() * self.token_words(columns))) {
            match self.0 {
                Some(record) => with_byte_simd!(isa, |s| quantize_tile(s, record, rows, columns, out)),
                None => with_simd!(isa, |s| interleave_tile(s, rows, columns, cast_slice_mut(out))),
            }
        }
    }
}

#[inline(always)]
fn quantize_tile<S: Simd>(s: S, record: Record, rows: &[f32], columns: usize, out: &mut [u32]) {
    let (tokens, words) = (rows.len() / columns, record.words());
    for (token, row) in rows.chunks_exact(columns).enumerate() {
        for (group, values) in row.as_chunks().0.as_chunks().0.iter().enumerate() {
            record.write(s, values, &mut out[(group * tokens + token) * words..][..words]);
        }
    }
}

#[inline(always)]
fn interleave_tile<S: Simd>(s: S, rows: &[f32], columns: usize, out: &mut [Lanes]) {
    let tokens = rows.len() / columns;
    for (token, row) in rows.chunks_exact(columns).enumerate() {
        for (index, values) in row.chunks(LANES).enumerate() {
            out[index * tokens + token] = s.store(load_padded(s, values));
        }
    }
}
