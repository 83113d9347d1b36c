//! Products with float activations. Each result is one running sum in column order.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Kind, Matrix, Sums, Upcoming};
use crate::{
    Scratch,
    simd::{LANES, Lanes, Simd, vectorized},
    tile::{MAX_ROWS, Square, Stored, accumulate, prefetch_square, with_tile_shape},
};

/// The pairs of squares that are widened at a time: 16 KiB, half of an L1 cache. A pair is a group of a block type.
const WIDENED_PAIRS: usize = 8;
/// How far ahead of a decoding tile its weights are asked for, in squares.
const PREFETCH_SQUARES: usize = 3;

/// Decoding: one tile of tokens against float panels, straight from memory.
pub(super) fn multiply_stored<S: Simd, T: Stored>(s: S, matrix: Matrix, input: &[Lanes], sums: &mut Sums) {
    let (squares, depth): (&[Square<T>], _) = (cast_slice(matrix.bytes), matrix.columns.div_ceil(LANES));
    with_tile_shape!(input.len() / depth, |ROWS, COLUMNS| {
        let (input, panels) = (input.as_chunks::<ROWS>().0, squares.len() / depth);
        let wide_panels = panels / COLUMNS * COLUMNS;
        for panel in (0..wide_panels).step_by(COLUMNS) {
            vectorized!(s, tile::<S, T, ROWS, COLUMNS>(s, &squares[panel * depth..], input, sums, (0, panel), None));
        }
        for panel in wide_panels..panels {
            vectorized!(s, tile::<S, T, ROWS, 1>(s, &squares[panel * depth..], input, sums, (0, panel), None));
        }
    })
}

/// Prefill: each piece of a panel is widened into the L1 cache, and every tile of tokens runs over it.
pub(super) fn multiply_widened<S: Simd>(s: S, matrix: Matrix, input: &[Lanes], sums: &mut Sums, scratch: &mut Scratch) {
    let depth = matrix.columns.div_ceil(LANES);
    let (tiles, square_bytes) = (input.chunks(MAX_ROWS * depth), matrix.panel_bytes() / depth);
    for pairs in super::even_pieces(depth.div_ceil(2), WIDENED_PAIRS) {
        let piece = 2 * pairs.start..depth.min(2 * pairs.end);
        let room: &mut [Square<f32>] = scratch.take(piece.len());
        for (panel, bytes) in matrix.panels().enumerate() {
            let widened: &[Square<f32>] = if matrix.layout.kind == Kind::F32 {
                &cast_slice(bytes)[piece.clone()]
            } else {
                matrix.layout.widen(s, bytes, piece.start * LANES..piece.end * LANES, cast_slice_mut(room));
                room
            };
            let mut upcoming =
                matrix.upcoming(panel, piece.start * square_bytes..piece.end * square_bytes, tiles.len() * piece.len());
            for (index, input) in tiles.clone().enumerate() {
                with_tile_shape!(input.len() / depth, |ROWS, _COLUMNS| {
                    let input = &input.as_chunks::<ROWS>().0[piece.clone()];
                    vectorized!(
                        s,
                        tile::<S, f32, ROWS, 1>(
                            s,
                            widened,
                            input,
                            sums,
                            (index * MAX_ROWS, panel),
                            Some(&mut upcoming)
                        )
                    )
                });
            }
        }
    }
}

/// Adds the products of `ROWS` tokens and `COLUMNS` panels, which lie in `squares` one after another.
///
/// A share of `upcoming` is asked for with each square, since a burst of requests would stall the arithmetic. Without
/// it, the panels themselves are fetched ahead.
#[inline(always)]
fn tile<S: Simd, T: Stored, const ROWS: usize, const COLUMNS: usize>(
    s: S,
    squares: &[Square<T>],
    input: &[[Lanes; ROWS]],
    sums: &mut Sums,
    (token, panel): (usize, usize),
    mut upcoming: Option<&mut Upcoming>,
) {
    let mut tile = [[s.splat(0.0); COLUMNS]; ROWS];
    for row in 0..ROWS {
        for column in 0..COLUMNS {
            tile[row][column] = s.load(sums.at(token + row, panel + column));
        }
    }
    let depth = input.len();
    for (step, rows) in input.iter().enumerate() {
        let mut factors = [&squares[step]; COLUMNS];
        for column in 0..COLUMNS {
            factors[column] = &squares[column * depth + step];
            if upcoming.is_none() {
                // Past the end of a panel, the next tile's panel follows.
                let skip = if step + PREFETCH_SQUARES < depth { 0 } else { (COLUMNS - 1) * depth };
                prefetch_square::<S, T>(s, factors[column].as_ptr().cast(), PREFETCH_SQUARES + skip);
            }
        }
        if let Some(upcoming) = &mut upcoming {
            upcoming.prefetch_share(s);
        }
        accumulate(s, &mut tile, rows, factors);
    }
    for row in 0..ROWS {
        for column in 0..COLUMNS {
            *sums.at(token + row, panel + column) = s.store(tile[row][column]);
        }
    }
}
