//! Exact products of uint8 activations and int8 weights, each with a zero of its own.
//!
//! A panel is its rows' sums, and then vectors whose lane `r` holds 4 consecutive codes of row `r`. Activations are
//! laid out as for the float tile, with a word of 4 or 2 columns in the place of a float.

use bytemuck::{cast, cast_mut, cast_ref, cast_slice, cast_slice_mut};

use super::{Upcoming, even_pieces};
use crate::{
    Isa, Scratch,
    isa::with_byte_simd,
    simd::{ByteProduct, LANES, Simd, unrolled, vectorized},
    tile::{MAX_ROWS, Square, with_tile_shape},
};

/// The bytes of a vector, and the columns of a square of codes.
const VECTOR: usize = 4 * LANES;
/// The squares that all tiles run over before the next are read: 16 KiB, half of an L1 cache.
const PIECE_SQUARES: usize = 16;
/// The largest magnitude of a narrow code.
const NARROW: u8 = 64;

type Words = [u32; LANES];

/// How the codes are multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// As bytes, straight from the panel.
    Bytes,
    /// With both sides widened to 16 bits, less their zeros.
    Pairs,
}

/// The size of a panel of 16 rows.
pub fn panel_bytes(columns: usize) -> usize {
    VECTOR + columns.next_multiple_of(VECTOR) * LANES
}

/// Packs up to 16 `rows`.
pub fn pack(rows: &[u8], columns: usize, panel: &mut [u8]) {
    panel.fill(0);
    let vectors: &mut [Words] = cast_slice_mut(panel);
    for (lane, row) in rows.chunks_exact(columns).enumerate() {
        vectors[0][lane] = row.iter().fold(0, |sum, &code| sum.wrapping_add(code as i8 as u32));
        for (codes, vector) in row.chunks(4).zip(&mut vectors[1..]) {
            vector[lane] = codes.iter().rfold(0, |word, &code| word << 8 | u32::from(code));
        }
    }
}

/// Whether no code of these panels is beyond ±64, as where a quantizer was told to reduce the range.
pub fn is_narrow(panels: &[u8], columns: usize) -> bool {
    let largest =
        |panel: &[u8]| panel[VECTOR..].iter().fold(0, |largest, &code| (code as i8).unsigned_abs().max(largest));
    panels.chunks_exact(panel_bytes(columns)).all(|panel| largest(panel) <= NARROW)
}

/// Consecutive panels, and the zeros of both sides.
#[derive(Clone, Copy)]
pub struct Factors<'a> {
    /// Aligned to 4 bytes.
    pub panels: &'a [u8],
    /// The length of a row.
    pub columns: usize,
    /// One for each row.
    pub zeros: &'a [i8],
    /// That of the activations.
    pub input_zero: u8,
}

impl Method {
    /// The quickest that is exact. Bytes need weights whose `zeros` are 0, and on AVX2 [narrow](is_narrow) ones.
    pub fn choose(isa: Isa, is_narrow: bool, zeros: &[i8]) -> Self {
        let fits = is_narrow || with_byte_simd!(isa, |s| byte_product(s) != ByteProduct::Saturating);
        if fits && zeros.iter().all(|&zero| zero == 0) { Self::Bytes } else { Self::Pairs }
    }

    /// The tokens of a tile. Prepared activations can be cut at its multiples.
    pub fn tile_tokens(self, isa: Isa) -> usize {
        with_byte_simd!(isa, |s| self.height(s))
    }

    /// The words that one prepared token takes.
    pub fn token_words(self, columns: usize) -> usize {
        columns.div_ceil(VECTOR) * self.spread() * LANES
    }

    /// Prepares `rows`, which are `[tokens, columns]`.
    pub fn prepare(self, isa: Isa, rows: &[u8], zero: u8, columns: usize, out: &mut [u32]) {
        let (height, words) = (self.tile_tokens(isa), self.token_words(columns));
        for (rows, out) in rows.chunks(height * columns).zip(out.chunks_mut(height * words)) {
            with_byte_simd!(isa, |s| self.prepare_tile(s, rows, zero, columns, cast_slice_mut(out)));
        }
    }

    /// Writes the product of every token and row to `out`, which is `[tokens, 16 * panels]`.
    pub fn multiply(self, isa: Isa, factors: Factors, input: &[u32], out: &mut [i32], scratch: &mut Scratch) {
        with_byte_simd!(isa, |s| self.multiply_with(s, factors, cast_slice(input), cast_slice_mut(out), scratch))
    }

    /// A saturating product of bytes takes two more registers than the others.
    fn height<S: Simd>(self, s: S) -> usize {
        if self == Self::Bytes && byte_product(s) == ByteProduct::Saturating { 4 } else { MAX_ROWS }
    }

    /// The squares that one square of codes becomes.
    fn spread(self) -> usize {
        if self == Self::Bytes { 1 } else { 2 }
    }

    #[inline(always)]
    fn prepare_tile<S: Simd>(self, s: S, rows: &[u8], zero: u8, columns: usize, out: &mut [Words]) {
        let tokens = rows.len() / columns;
        for (token, row) in rows.chunks_exact(columns).enumerate() {
            let ((whole, rest), mut padded) = (row.as_chunks::<VECTOR>(), [zero; VECTOR]);
            if !rest.is_empty() {
                padded[..rest.len()].copy_from_slice(rest);
            }
            for index in 0..columns.div_ceil(VECTOR) {
                let codes: [u16; 2 * LANES] = cast(*whole.get(index).unwrap_or(&padded));
                let first = index * self.spread() * tokens + token;
                for half in 0..self.spread() {
                    let out: &mut [u16; 2 * LANES] = cast_mut(&mut out[first + half * tokens]);
                    for place in 0..2 * LANES {
                        out[place] = match self {
                            Self::Bytes => codes[place] ^ (u16::from(input_offset(s)) * 0x101),
                            Self::Pairs => (codes[place] >> (8 * half) & 0xff).wrapping_sub(zero.into()),
                        };
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn multiply_with<S: Simd>(
        self,
        s: S,
        factors: Factors,
        input: &[Words],
        sums: &mut [Words],
        scratch: &mut Scratch,
    ) {
        let Factors { panels, columns, zeros, input_zero } = factors;
        let (size, depth, spread) = (panel_bytes(columns), columns.div_ceil(VECTOR), self.spread());
        let (count, tiles) = (panels.len() / size, input.chunks(self.height(s) * depth * spread));
        // Bytes keep their zero, so their sums start from minus its share.
        let share = if self == Self::Bytes { u32::from(input_offset(s)).wrapping_sub(input_zero.into()) } else { 0 };
        for (panel, bytes) in panels.chunks_exact(size).enumerate() {
            let mut start: Words = cast_slice(bytes)[0];
            for lane in 0..LANES {
                start[lane] = start[lane].wrapping_mul(share);
            }
            sums[panel..].iter_mut().step_by(count).for_each(|sums| *sums = start);
        }

        for piece in even_pieces(depth, PIECE_SQUARES / spread) {
            let bytes = VECTOR + piece.start * size_of::<Square<u32>>()..VECTOR + piece.end * size_of::<Square<u32>>();
            for (panel, zeros) in zeros.chunks(LANES).enumerate() {
                let mut squares: &[Square<u32>] = cast_slice(&panels[panel * size..][bytes.clone()]);
                if self == Self::Pairs {
                    let widened = scratch.take(2 * squares.len());
                    vectorized!(s, widen(squares, zeros, widened));
                    squares = widened;
                }
                let mut upcoming = Upcoming::after(panels, size, panel, bytes.clone(), tiles.len() * squares.len());
                for (index, input) in tiles.clone().enumerate() {
                    let sums = &mut sums[index * self.height(s) * count + panel..];
                    with_tile_shape!(input.len() / (depth * spread), |ROWS, _COLUMNS| {
                        let input = &input.as_chunks::<ROWS>().0[piece.start * spread..];
                        match self {
                            Self::Bytes => {
                                vectorized!(s, tile::<_, ROWS, true>(s, squares, input, (sums, count), &mut upcoming))
                            }
                            Self::Pairs => {
                                vectorized!(s, tile::<_, ROWS, false>(s, squares, input, (sums, count), &mut upcoming))
                            }
                        }
                    });
                }
            }
        }
    }
}

fn byte_product<S: Simd>(_: S) -> ByteProduct {
    S::BYTE_PRODUCT
}

/// What is taken off the unsigned activations, so that they suit the byte product.
fn input_offset<S: Simd>(s: S) -> u8 {
    if byte_product(s) == ByteProduct::Signed { 128 } else { 0 }
}

/// Each square becomes one of its even columns and one of its odd columns.
#[inline(always)]
fn widen(squares: &[Square<u32>], zeros: &[i8], out: &mut [Square<u32>]) {
    let mut both = [0; 2 * LANES];
    for (lane, &zero) in zeros.iter().enumerate() {
        (both[2 * lane], both[2 * lane + 1]) = (i16::from(zero), i16::from(zero));
    }
    for (square, [even, odd]) in squares.iter().zip(out.as_chunks_mut().0) {
        for step in 0..LANES {
            let (codes, mut halves): ([i16; 2 * LANES], _) = (cast(square[step]), [[0; 2 * LANES]; 2]);
            for place in 0..2 * LANES {
                halves[0][place] = (codes[place] << 8 >> 8) - both[place];
                halves[1][place] = (codes[place] >> 8) - both[place];
            }
            (even[step], odd[step]) = (cast(halves[0]), cast(halves[1]));
        }
    }
}

/// Adds the products of `ROWS` tokens to their `sums`, which are `stride` vectors apart.
#[inline(always)]
fn tile<S: Simd, const ROWS: usize, const BYTES: bool>(
    s: S,
    squares: &[Square<u32>],
    input: &[[Words; ROWS]],
    (sums, stride): (&mut [Words], usize),
    upcoming: &mut Upcoming,
) {
    let mut tile = [s.splat_word(0); ROWS];
    for row in 0..ROWS {
        tile[row] = s.load_words(cast_ref(&sums[row * stride]));
    }
    for (square, rows) in squares.iter().zip(input) {
        upcoming.prefetch_share(s);
        for quad in 0..LANES / 4 {
            unrolled!(within in [0, 1, 2, 3] {
                let step = 4 * quad + within;
                let codes = s.load_words(cast_ref(&square[step]));
                for row in 0..ROWS {
                    let input = s.splat_word(rows[row][step]);
                    tile[row] = if BYTES { s.dot_bytes(tile[row], input, codes) } else { s.dot_pairs(tile[row], codes, input) };
                }
            });
        }
    }
    for row in 0..ROWS {
        sums[row * stride] = cast(s.store_words(tile[row]));
    }
}
