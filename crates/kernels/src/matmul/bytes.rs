//! Exact products of uint8 activations and int8 weights, each with a zero of its own.
//!
//! AVX2's byte product saturates on such operands. So both sides lose their zeros as they are widened to 16 bits, and
//! a word of two columns takes the place that a float has in the float tile.

use bytemuck::{cast_ref, cast_slice, cast_slice_mut};

use super::{Upcoming, even_pieces};
use crate::{
    Isa, Scratch,
    isa::with_simd,
    simd::{LANES, Simd, load_padded, unrolled, vectorized},
    tile::{MAX_ROWS, with_tile_shape},
};

/// The columns of a vector of pairs.
const COLUMNS: usize = 2 * LANES;
/// The squares that are widened at a time: 16 KiB, half of an L1 cache.
const WIDENED_SQUARES: usize = 16;

/// One token's 32 columns, or one pair of columns of 16 rows.
type Pairs = [i16; COLUMNS];

/// The tokens of a tile. Prepared activations can be cut at its multiples.
pub const TILE_TOKENS: usize = MAX_ROWS;

/// The words that one prepared token takes.
pub fn token_words(columns: usize) -> usize {
    columns.div_ceil(COLUMNS) * LANES
}

/// The size of a panel of 16 rows.
pub fn panel_bytes(columns: usize) -> usize {
    columns.next_multiple_of(COLUMNS) * LANES
}

/// Interleaves up to 16 `rows` by pairs of columns.
pub fn pack(rows: &[u8], columns: usize, panel: &mut [u8]) {
    panel.fill(0);
    for (lane, row) in rows.chunks_exact(columns).enumerate() {
        for (column, &code) in row.iter().enumerate() {
            panel[column / 2 * COLUMNS + 2 * lane + column % 2] = code;
        }
    }
}

/// Prepares `rows`, which are `[tokens, columns]`.
pub fn prepare(isa: Isa, rows: &[u8], zero: u8, columns: usize, out: &mut [u32]) {
    let tiles = rows.chunks(TILE_TOKENS * columns).zip(out.chunks_mut(TILE_TOKENS * token_words(columns)));
    with_simd!(isa, |_s| {
        for (rows, out) in tiles {
            let (tokens, out): (_, &mut [Pairs]) = (rows.len() / columns, cast_slice_mut(out));
            for (token, row) in rows.chunks_exact(columns).enumerate() {
                let (whole, rest) = row.as_chunks::<COLUMNS>();
                let mut padded = [zero; COLUMNS];
                padded[..rest.len()].copy_from_slice(rest);
                for index in 0..columns.div_ceil(COLUMNS) {
                    let (codes, pairs) = (*whole.get(index).unwrap_or(&padded), &mut out[index * tokens + token]);
                    for column in 0..COLUMNS {
                        pairs[column] = i16::from(codes[column]) - i16::from(zero);
                    }
                }
            }
        }
    })
}

/// Writes the product of every token and row to `out`, which is `[tokens, 16 * panels]`. `zeros` has one for each row.
pub fn multiply(
    isa: Isa,
    (panels, columns): (&[u8], usize),
    zeros: &[i8],
    input: &[u32],
    out: &mut [i32],
    scratch: &mut Scratch,
) {
    let (depth, count) = (columns.div_ceil(COLUMNS), panels.len() / panel_bytes(columns));
    let (input, codes): (&[Pairs], &[[[i8; COLUMNS]; LANES]]) = (cast_slice(input), cast_slice(panels));
    let tiles = input.chunks(TILE_TOKENS * depth);
    out.fill(0);
    let sums: &mut [[u8; 4 * LANES]] = cast_slice_mut(out);
    with_simd!(isa, |s| {
        for piece in even_pieces(depth, WIDENED_SQUARES) {
            let widened: &mut [[Pairs; LANES]] = scratch.take(piece.len());
            for (panel, zeros) in zeros.chunks(LANES).enumerate().take(count) {
                let stored = &codes[panel * depth..][piece.clone()];
                vectorized!(s, widen(stored.as_flattened(), zeros, widened.as_flattened_mut()));
                let bytes = size_of_val(&codes[0]);
                let mut upcoming =
                    Upcoming::after(panels, depth * bytes, panel, piece.start * bytes..piece.end * bytes, tiles.len());
                for (index, input) in tiles.clone().enumerate() {
                    upcoming.prefetch_share(s);
                    with_tile_shape!(input.len() / depth, |ROWS, _COLUMNS| {
                        let (input, sums) = (
                            &input.as_chunks::<ROWS>().0[piece.clone()],
                            &mut sums[index * TILE_TOKENS * count + panel..],
                        );
                        vectorized!(s, tile::<_, ROWS>(s, widened, input, sums, count))
                    });
                }
            }
        }
    })
}

#[inline(always)]
fn widen(codes: &[[i8; COLUMNS]], zeros: &[i8], out: &mut [Pairs]) {
    let mut both = [0; COLUMNS];
    for (lane, &zero) in zeros.iter().enumerate() {
        (both[2 * lane], both[2 * lane + 1]) = (i16::from(zero), i16::from(zero));
    }
    for (&codes, out) in codes.iter().zip(out) {
        for index in 0..COLUMNS {
            out[index] = i16::from(codes[index]) - both[index];
        }
    }
}

/// Adds the products of `ROWS` tokens to their `sums`, which are `stride` vectors apart.
#[inline(always)]
fn tile<S: Simd, const ROWS: usize>(
    s: S,
    squares: &[[Pairs; LANES]],
    input: &[[Pairs; ROWS]],
    sums: &mut [[u8; 4 * LANES]],
    stride: usize,
) {
    let mut tile = [s.splat_word(0); ROWS];
    for row in 0..ROWS {
        tile[row] = s.load_words(&sums[row * stride]);
    }
    for (square, rows) in squares.iter().zip(input) {
        for quad in 0..LANES / 4 {
            unrolled!(within in [0, 1, 2, 3] {
                let step = 4 * quad + within;
                let weights = s.load_words(cast_ref(&square[step]));
                for row in 0..ROWS {
                    let pair: &[[i16; 2]; LANES] = cast_ref(&rows[row]);
                    tile[row] = s.dot_pairs(tile[row], weights, s.splat_word(bytemuck::cast(pair[step])));
                }
            });
        }
    }
    for row in 0..ROWS {
        sums[row * stride] = s.store_words(tile[row]);
    }
}

/// The lowest and the highest of `values` and zero.
pub fn range(isa: Isa, values: &[f32]) -> (f32, f32) {
    with_simd!(isa, |s| {
        let (mut lowest, mut highest) = (s.splat(0.0), s.splat(0.0));
        for values in values.chunks(LANES) {
            let vector = load_padded(s, values);
            (lowest, highest) = (s.min(vector, lowest), s.max(vector, highest));
        }
        (-s.reduce_max(s.sub(s.splat(0.0), lowest)), s.reduce_max(highest))
    })
}

/// `round(values / scale) + zero`, held within a byte.
pub fn quantize(isa: Isa, values: &[f32], scale: f32, zero: u8, out: &mut [u8]) {
    with_simd!(isa, |s| {
        let zero = f32::from(zero);
        for (values, out) in values.chunks(LANES).zip(out.chunks_mut(LANES)) {
            let steps = s.div(load_padded(s, values), s.splat(scale));
            let steps = s.convert(s.round(s.min(s.max(steps, s.splat(-zero)), s.splat(255.0 - zero))));
            let signed = s.narrow_i8(s.round(s.add(steps, s.splat(zero - 128.0))));
            let codes: [u8; LANES] = bytemuck::cast([0, 1, 2, 3].map(|word| signed[word] ^ 0x8080_8080));
            match out.first_chunk_mut() {
                Some(whole) => *whole = codes,
                None => out.copy_from_slice(&codes[..out.len()]),
            }
        }
    })
}
