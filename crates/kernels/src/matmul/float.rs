//! Products with float activations. Each result is one running sum in column order.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{
    Kind, Matrix, Sums, even_pieces,
    fetch::{Step, Upcoming},
};
use crate::{
    Scratch,
    simd::{LANES, Lanes, Simd, vectorized},
    tile::{MAX_ROWS, Square, Stored, accumulate, with_tile_shape},
};

/// The pairs of squares that are widened at a time: 16 KiB, half of an L1 cache. A pair is a group of a block type,
/// and this many are the largest block.
const WIDENED_PAIRS: usize = 8;

/// Decoding: one tile of tokens against float panels, straight from memory.
pub(super) fn multiply_stored<S: Simd, T: Stored>(s: S, matrix: Matrix, input: &[Lanes], sums: &mut Sums) {
    with_tile_shape!(input.len() / matrix.columns.div_ceil(LANES), |ROWS, _COLUMNS| {
        for panels in matrix.stream_steps() {
            vectorized!(s, decode::<S, T, ROWS>(s, &panels, input.as_chunks().0, sums));
        }
    })
}

/// One panel of each stream, a square of each in turn.
#[inline(always)]
fn decode<S: Simd, T: Stored, const ROWS: usize>(s: S, panels: &Step, input: &[[Lanes; ROWS]], sums: &mut Sums) {
    for (step, rows) in input.iter().enumerate() {
        for &(panel, bytes) in panels.iter() {
            let square: &Square<T> = &cast_slice(bytes)[step];
            panels.prefetch(s, square.as_ptr().cast(), size_of::<Square<T>>());
            add_squares(s, std::slice::from_ref(rows), [std::slice::from_ref(square)], (sums, panel), None);
        }
    }
}

/// Prefill: each piece of a panel, or of two, is widened into the L1 cache, and every tile of tokens runs over it.
pub(super) fn multiply_widened<S: Simd>(s: S, matrix: Matrix, input: &[Lanes], sums: &mut Sums, scratch: &mut Scratch) {
    let (depth, panels) = (matrix.columns.div_ceil(LANES), matrix.panels().len());
    let paired = if S::ROOMY { panels - panels % 2 } else { 0 };
    for pairs in even_pieces(depth.div_ceil(2), WIDENED_PAIRS) {
        let piece =
            Piece { matrix, input, first: 2 * pairs.start, squares: depth.min(2 * pairs.end) - 2 * pairs.start };
        if S::ROOMY {
            (0..paired).step_by(2).for_each(|panel| piece.multiply::<S, 2>(s, panel, sums, scratch));
        }
        (paired..panels).for_each(|panel| piece.multiply::<S, 1>(s, panel, sums, scratch));
    }
}

/// Some squares of each panel's depth.
struct Piece<'a> {
    matrix: Matrix<'a>,
    input: &'a [Lanes],
    first: usize,
    squares: usize,
}

impl Piece<'_> {
    /// Adds its share of `PANELS` panels from `panel` on.
    fn multiply<S: Simd, const PANELS: usize>(&self, s: S, panel: usize, sums: &mut Sums, scratch: &mut Scratch) {
        let (matrix, piece) = (self.matrix, self.first..self.first + self.squares);
        let depth = matrix.columns.div_ceil(LANES);
        let (tiles, square_bytes) = (self.input.chunks(MAX_ROWS * depth), matrix.panel_bytes() / depth);
        let mut widened: [&[Square<f32>]; PANELS] = [&[]; PANELS];
        let rooms = scratch.take(PANELS * piece.len()).chunks_exact_mut(piece.len());
        for ((widened, room), bytes) in widened.iter_mut().zip(rooms).zip(matrix.panels().skip(panel)) {
            *widened = if matrix.layout.kind == Kind::F32 {
                &cast_slice(bytes)[piece.clone()]
            } else {
                matrix.layout.widen(s, bytes, piece.start * LANES..piece.end * LANES, cast_slice_mut(room));
                room
            };
        }
        let (bytes, shares) = (piece.start * square_bytes..piece.end * square_bytes, tiles.len() * piece.len());
        let upcoming =
            &mut std::array::from_fn(|index| matrix.upcoming(panel + PANELS - 1 + index, bytes.clone(), shares));
        for (index, input) in tiles.enumerate() {
            let sums = &mut sums.skip(index * MAX_ROWS);
            with_tile_shape!(input.len() / depth, |ROWS, _COLUMNS| {
                let input = &input.as_chunks::<ROWS>().0[piece.clone()];
                vectorized!(s, add_squares(s, input, widened, (sums, panel), Some(upcoming)))
            });
        }
    }
}

/// Adds the products of `ROWS` tokens and the `squares` of `PANELS` panels to their sums, from `panel` on.
///
/// A share of `upcoming` is asked for with each square, since a burst of requests would stall the arithmetic.
#[inline(always)]
fn add_squares<S: Simd, T: Stored, const ROWS: usize, const PANELS: usize>(
    s: S,
    input: &[[Lanes; ROWS]],
    squares: [&[Square<T>]; PANELS],
    (sums, panel): (&mut Sums, usize),
    mut upcoming: Option<&mut [Upcoming; PANELS]>,
) {
    let mut tile = [[s.splat(0.0); PANELS]; ROWS];
    for row in 0..ROWS {
        for column in 0..PANELS {
            tile[row][column] = s.load(sums.at(row, panel + column));
        }
    }
    for (step, rows) in input.iter().enumerate() {
        let mut factors = [&squares[0][step]; PANELS];
        for column in 0..PANELS {
            factors[column] = &squares[column][step];
            if let Some(upcoming) = &mut upcoming {
                upcoming[column].prefetch_share(s);
            }
        }
        accumulate(s, &mut tile, rows, factors);
    }
    for row in 0..ROWS {
        for column in 0..PANELS {
            *sums.at(row, panel + column) = s.store(tile[row][column]);
        }
    }
}
