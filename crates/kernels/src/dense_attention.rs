//! Attention with no cache, and with any additive mask.
//!
//! One head's keys and values are packed into panels. A tile of queries then gets its scores in just the layout that
//! the float tile wants of its input, so the softmax works in place between the two products.

use std::f32::consts::LOG2_E;

use bytemuck::cast_slice;

use crate::{
    Isa, Scratch,
    isa::with_simd,
    matmul::Strided,
    simd::{LANES, Lanes, Simd, exp2, store_cut, vectorized},
    tile::{MAX_ROWS, Square, accumulate, with_tile_shape},
};

/// The queries that are worked on together.
pub const TILE_QUERIES: usize = MAX_ROWS;

/// One head's keys and values.
pub struct PackedHead<'a> {
    /// Lanes are keys.
    keys: &'a [Square<f32>],
    /// Lanes are dimensions.
    values: &'a [Square<f32>],
    count: usize,
    value_dim: usize,
}

/// How scores become weights.
#[derive(Clone, Copy)]
pub struct Scoring<'a> {
    /// Multiplies the scores.
    pub scale: f32,
    /// `[queries, keys]`, added after that.
    pub mask: Option<Strided<'a>>,
    /// An element of the mask below this replaces its score.
    pub hides: f32,
    /// Whether a query whose weights are NaN gets weights of 0.
    pub zero_nan: bool,
}

impl<'a> PackedHead<'a> {
    /// Both have a row for each key.
    pub fn new(isa: Isa, keys: Strided, values: Strided, scratch: &'a mut Scratch) -> Self {
        let ([count, dim], value_dim) = (keys.shape, values.shape[1]);
        let vectors = |dim: usize| count.div_ceil(LANES) * dim.next_multiple_of(LANES);
        let (packed_keys, packed_values) = scratch.take(vectors(dim) + vectors(value_dim)).split_at_mut(vectors(dim));
        with_simd!(isa, |s| {
            keys.pack_with(s, packed_keys);
            values.transposed().pack_with(s, packed_values);
        });
        Self { keys: cast_slice(packed_keys), values: cast_slice(packed_values), count, value_dim }
    }

    /// Writes a row of `out` for each of at most [`TILE_QUERIES`] `queries`.
    pub fn attend(&self, isa: Isa, queries: Strided, scoring: Scoring, out: &mut [f32], scratch: &mut Scratch) {
        with_simd!(isa, |s| with_tile_shape!(queries.shape[0], |ROWS, _COLUMNS| {
            self.tile::<_, ROWS>(s, queries, scoring, out, scratch)
        }))
    }

    fn tile<S: Simd, const ROWS: usize>(
        &self,
        s: S,
        queries: Strided,
        scoring: Scoring,
        out: &mut [f32],
        scratch: &mut Scratch,
    ) {
        let (depth, strips) = (queries.shape[1].div_ceil(LANES), self.count.div_ceil(LANES));
        let rows: &mut [Lanes] = scratch.take((depth + strips) * ROWS);
        let (tile, scores) = rows.as_chunks_mut::<ROWS>().0.split_at_mut(depth);
        vectorized!(s, {
            for (index, rows) in tile.iter_mut().enumerate() {
                for row in 0..ROWS {
                    rows[row] = s.store(s.mul(queries.load(s, row, index * LANES), s.splat(scoring.scale)));
                }
            }
            for (scores, keys) in scores.iter_mut().zip(self.keys.chunks_exact(depth)) {
                let sums = product(s, tile, keys);
                for row in 0..ROWS {
                    scores[row] = s.store(sums[row][0]);
                }
            }
        });
        let mut inverses = [0.0; ROWS];
        vectorized!(s, {
            for row in 0..ROWS {
                inverses[row] = self.softmax(s, scores, row, scoring);
            }
        });
        vectorized!(s, {
            for (index, values) in self.values.chunks_exact(strips).enumerate() {
                let sums = product(s, scores, values);
                for row in 0..ROWS {
                    let out = &mut out[row * self.value_dim..][index * LANES..self.value_dim];
                    store_cut(s, s.mul(sums[row][0], s.splat(inverses[row])), out);
                }
            }
        });
    }

    /// Turns one row's scores into weights, and gives the inverse of their sum.
    #[inline(always)]
    fn softmax<S: Simd, const ROWS: usize>(
        &self,
        s: S,
        scores: &mut [[Lanes; ROWS]],
        row: usize,
        scoring: Scoring,
    ) -> f32 {
        let strips = scores.len();
        scores[strips - 1][row][self.count - (strips - 1) * LANES..].fill(f32::NEG_INFINITY);
        let (mut highest, mask_row) =
            (s.splat(f32::NEG_INFINITY), scoring.mask.map_or(&[][..], |mask| mask.vectors(row)));
        for (strip, rows) in scores.iter_mut().enumerate() {
            if let Some(mask) = &scoring.mask {
                let addend =
                    if strip < mask_row.len() { s.load(&mask_row[strip]) } else { mask.load(s, row, strip * LANES) };
                let sum = s.add(s.load(&rows[row]), addend);
                rows[row] = s.store(s.if_less(addend, s.splat(scoring.hides), addend, sum));
            }
            highest = s.max(highest, s.load(&rows[row]));
        }
        let (highest, mut total) = (s.splat(s.reduce_max(highest)), s.splat(0.0));
        for rows in scores.iter_mut() {
            let weights = exp2(s, s.mul(s.sub(s.load(&rows[row]), highest), s.splat(LOG2_E)));
            total = s.add(total, weights);
            rows[row] = s.store(weights);
        }
        let total = s.reduce_sum(total);
        if total.is_nan() && scoring.zero_nan {
            scores.iter_mut().for_each(|rows| rows[row] = [0.0; LANES]);
            return 0.0;
        }
        1.0 / total
    }
}

#[inline(always)]
fn product<S: Simd, const ROWS: usize>(s: S, input: &[[Lanes; ROWS]], panel: &[Square<f32>]) -> [[S::Floats; 1]; ROWS] {
    let mut sums = [[s.splat(0.0); 1]; ROWS];
    for (rows, square) in input.iter().zip(panel) {
        accumulate(s, &mut sums, rows, [square]);
    }
    sums
}
