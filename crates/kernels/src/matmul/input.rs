//! Rewrites activations, once for all panels, in the order that tiles read them.
//!
//! Tokens are taken a tile at a time. Within a tile the order is by columns first and by token second, so that a
//! kernel reads one stream. The last tile is as narrow as the tokens that are left.

use bytemuck::cast_slice_mut;

use super::{
    scales,
    scheme::{GROUP, QUADS, Scheme, Values},
};
use crate::{
    Isa,
    isa::{with_byte_simd, with_simd},
    simd::{ByteProduct, LANES, Lanes, Simd, load_padded},
    tile,
};

/// The tokens of an integer tile. With one vector each, their chains fill 8 of AVX2's 16 registers.
pub(super) const INTEGER_TILE: usize = 4;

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
    /// Whether the scale also keeps the codes within the bounds that a chain over such weights needs, where it has 16 bits.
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

    /// Rounds one group, whose values are multiplied by `inverse` and whose codes by `scale`.
    #[inline(always)]
    fn write<S: Simd>(self, s: S, values: &[Lanes; 2], [scale, inverse]: [f32; 2], record: &mut [u32]) {
        let (halves, inverse) = ([s.load(&values[0]), s.load(&values[1])], s.splat(inverse));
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
                // The usual record gets a loop of its own, with fewer choices inside it.
                Some(record @ Record { spans: 1, has_sums: false, .. }) => with_byte_simd!(isa, |s| {
                    quantize_tile(s, Record { spans: 1, has_sums: false, ..record }, rows, columns, out)
                }),
                Some(record) => with_byte_simd!(isa, |s| quantize_tile(s, record, rows, columns, out)),
                None => with_simd!(isa, |s| interleave_tile(s, rows, columns, cast_slice_mut(out))),
            }
        }
    }
}

#[inline(always)]
fn quantize_tile<S: Simd>(s: S, record: Record, rows: &[f32], columns: usize, out: &mut [u32]) {
    let (tokens, words) = (rows.len() / columns, record.words());
    let is_bounded = record.is_bounded && S::BYTE_PRODUCT == ByteProduct::Saturating;
    let (mut token, mut group) = (0, 0);
    for groups in rows.as_chunks().0.as_chunks().0.chunks(LANES) {
        let [scales, inverses] = scales::of_groups(s, groups, is_bounded);
        for (values, (scale, inverse)) in groups.iter().zip(scales.into_iter().zip(inverses)) {
            record.write(s, values, [scale, inverse], &mut out[(group * tokens + token) * words..][..words]);
            (token, group) = if (group + 1) * GROUP == columns { (token + 1, 0) } else { (token, group + 1) };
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
