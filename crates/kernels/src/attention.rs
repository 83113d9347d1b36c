//! Attention of some queries over one KV head, a segment of positions at a time.
//!
//! Segments start at fixed positions, and each gives a *partial* result that knows nothing of the others. Merging the
//! partials in order therefore gives the same bits whether one thread made them in turn or many did at once.
//!
//! Keys and values are stored in squares of 16 positions by 16 dimensions, laid out for the float tile: lanes are
//! positions for keys, and dimensions for values. Queries that share the head are the tile's rows.

use std::{f32::consts::LOG2_E, ops::Range};

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;

use crate::{
    Isa, Scratch,
    isa::with_simd,
    simd::{LANES, Lanes, Simd, exp2, load_padded, vectorized},
    tile::{MAX_ROWS, Square, Stored, accumulate, prefetch_square, with_tile_shape},
};

/// The positions of a strip: one square deep and a head wide. A page of the cache holds whole strips.
pub const STRIP: usize = LANES;
/// The strips of a segment.
pub const SEGMENT_STRIPS: usize = 16;
/// The positions of a segment.
pub const SEGMENT: usize = SEGMENT_STRIPS * STRIP;

/// The precision of cached keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Saturates at the largest finite value.
    F16,
    /// Exact.
    F32,
}

/// The shape of one KV head's cache.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// The width of a key or value.
    pub dim: usize,
    /// How they are stored.
    pub precision: Precision,
}

/// The strips of one segment, from its start. Those that no query sees may be empty.
#[derive(Clone, Copy, Default)]
pub struct Segment<'a> {
    /// Each [`Head::strip_bytes`] long and aligned to 4 bytes.
    pub keys: [&'a [u8]; SEGMENT_STRIPS],
    /// Likewise.
    pub values: [&'a [u8]; SEGMENT_STRIPS],
    /// Where the keys start that are likely to be read next. They are fetched while the values are summed, as the
    /// values are while the keys are scored, so that memory is never idle.
    pub upcoming: &'a [u8],
}

/// One head of one token.
#[derive(Clone, Default)]
pub struct Query<'a> {
    /// As wide as the head.
    pub values: &'a [f32],
    /// The positions that it sees, counted from the start of the segment. May be empty.
    pub visible: Range<usize>,
}

trait Cached: Stored {
    fn narrow<S: Simd>(s: S, vector: S::Floats) -> [Self; LANES];
}

impl Cached for f32 {
    #[inline(always)]
    fn narrow<S: Simd>(s: S, vector: S::Floats) -> Lanes {
        s.store(vector)
    }
}

impl Cached for f16 {
    #[inline(always)]
    fn narrow<S: Simd>(s: S, vector: S::Floats) -> [f16; LANES] {
        let largest = f16::MAX.to_f32_const();
        s.store_f16(s.min(s.splat(largest), s.max(s.splat(-largest), vector)))
    }
}

impl Head {
    /// The size of a strip of keys, or of values.
    pub fn strip_bytes(self) -> usize {
        self.squares()
            * match self.precision {
                Precision::F16 => size_of::<Square<f16>>(),
                Precision::F32 => size_of::<Square<f32>>(),
            }
    }

    /// The floats of a partial result: the weighted sum of values, padded, then the weights' sum and the top score.
    pub fn partial_len(self) -> usize {
        (self.squares() + 1) * LANES
    }

    /// Stores the key and value of each of `entries` in a strip, from position `first` on, and clears what follows.
    ///
    /// Tiles read whole strips and give unseen positions a weight of zero, which a stale NaN would survive.
    pub fn store<'a>(
        self,
        isa: Isa,
        entries: impl Iterator<Item = (&'a [f32], &'a [f32])>,
        first: usize,
        keys: &mut [u8],
        values: &mut [u8],
    ) {
        with_simd!(isa, |s| match self.precision {
            Precision::F16 => store::<_, f16>(s, entries, first, cast_slice_mut(keys), cast_slice_mut(values)),
            Precision::F32 => store::<_, f32>(s, entries, first, cast_slice_mut(keys), cast_slice_mut(values)),
        })
    }

    /// Writes each query's partial result over `segment`. Scores are multiplied by `scale`.
    pub fn attend(
        self,
        isa: Isa,
        queries: &[Query],
        scale: f32,
        segment: &Segment,
        partials: &mut [f32],
        scratch: &mut Scratch,
    ) {
        let rows = queries.len().div_ceil(queries.len().div_ceil(MAX_ROWS).max(1)).max(1);
        for (queries, partials) in queries.chunks(rows).zip(partials.chunks_mut(rows * self.partial_len())) {
            let tile = Tile { queries, segment, squares: self.squares() };
            let partials = partials.as_chunks_mut().0;
            with_simd!(isa, |s| with_tile_shape!(queries.len(), |ROWS, COLUMNS| match self.precision {
                Precision::F16 => tile.attend::<_, f16, ROWS, COLUMNS>(s, scale, partials, scratch),
                Precision::F32 => tile.attend::<_, f32, ROWS, COLUMNS>(s, scale, partials, scratch),
            }))
        }
    }

    /// Makes each of `totals` the partial result of no positions.
    pub fn clear(self, totals: &mut [f32]) {
        totals.fill(0.0);
        totals.chunks_exact_mut(self.partial_len()).for_each(|total| total[self.top_index()] = f32::MIN);
    }

    /// Folds each of `partials` into the total of the same query.
    pub fn merge(self, isa: Isa, partials: &[f32], totals: &mut [f32]) {
        let (length, top) = (self.partial_len(), self.top_index());
        with_simd!(isa, |s| {
            for (partial, total) in partials.chunks_exact(length).zip(totals.chunks_exact_mut(length)) {
                let highest = total[top].max(partial[top]);
                let (old, new) = (exp2(s, s.splat(total[top] - highest)), exp2(s, s.splat(partial[top] - highest)));
                for (partial, total) in partial.as_chunks().0.iter().zip(total.as_chunks_mut().0) {
                    *total = s.store(s.mul_add(s.load(partial), new, s.mul(s.load(total), old)));
                }
                total[top] = highest;
            }
        })
    }

    /// Turns one query's total into its result.
    pub fn finish(self, total: &[f32], out: &mut [f32]) {
        let inverse = 1.0 / total[self.top_index() - 1];
        out.iter_mut().zip(total).for_each(|(out, sum)| *out = sum * inverse);
    }

    fn squares(self) -> usize {
        self.dim.div_ceil(LANES)
    }

    fn top_index(self) -> usize {
        self.squares() * LANES + 1
    }
}

#[inline(always)]
fn store<'a, S: Simd, T: Cached>(
    s: S,
    entries: impl Iterator<Item = (&'a [f32], &'a [f32])>,
    mut position: usize,
    keys: &mut [Square<T>],
    values: &mut [Square<T>],
) {
    for (key, value) in entries {
        for (square, dims) in keys.iter_mut().zip(key.chunks(LANES)) {
            let narrowed = T::narrow(s, load_padded(s, dims));
            for dim in 0..LANES {
                square[dim][position] = narrowed[dim];
            }
        }
        for (square, dims) in values.iter_mut().zip(value.chunks(LANES)) {
            square[position] = T::narrow(s, load_padded(s, dims));
        }
        position += 1;
    }
    for square in values {
        square[position..].fill([T::zeroed(); LANES]);
    }
}

/// Up to [`MAX_ROWS`] queries against one segment.
struct Tile<'a> {
    queries: &'a [Query<'a>],
    segment: &'a Segment<'a>,
    /// The squares of a strip.
    squares: usize,
}

impl Tile<'_> {
    fn attend<S: Simd, T: Cached, const ROWS: usize, const COLUMNS: usize>(
        &self,
        s: S,
        scale: f32,
        partials: &mut [Lanes],
        scratch: &mut Scratch,
    ) {
        let seen = || self.queries.iter().map(|query| &query.visible).filter(|visible| !visible.is_empty());
        let start = seen().map(|visible| visible.start / STRIP).min().unwrap_or(0);
        let strips = start..seen().map(|visible| visible.end.div_ceil(STRIP)).max().unwrap_or(0);
        let rows: &mut [Lanes] = scratch.take((self.squares + SEGMENT_STRIPS) * ROWS);
        let (queries, scores) = rows.as_chunks_mut::<ROWS>().0.split_at_mut(self.squares);

        vectorized!(s, {
            // Scores are in units of log 2, so that the softmax needs only `exp2`.
            let scale = s.splat(scale * LOG2_E);
            for (row, query) in self.queries.iter().enumerate() {
                for (scaled, dims) in queries.iter_mut().zip(query.values.chunks(LANES)) {
                    scaled[row] = s.store(s.mul(load_padded(s, dims), scale));
                }
            }
            let wide_end = strips.end - strips.len() % COLUMNS;
            for strip in (strips.start..wide_end).step_by(COLUMNS) {
                self.score::<S, T, ROWS, COLUMNS>(s, queries, strip, scores);
            }
            if COLUMNS > 1 && wide_end < strips.end {
                self.score::<S, T, ROWS, 1>(s, queries, wide_end, scores);
            }
        });
        vectorized!(s, {
            for (row, query) in self.queries.iter().enumerate() {
                partials[(row + 1) * (self.squares + 1) - 1] = softmax(s, scores, row, strips.clone(), &query.visible);
            }
        });
        vectorized!(s, {
            let wide_end = self.squares - self.squares % COLUMNS;
            for square in (0..wide_end).step_by(COLUMNS) {
                self.weigh::<S, T, ROWS, COLUMNS>(s, scores, strips.clone(), square, partials);
            }
            if COLUMNS > 1 && wide_end < self.squares {
                self.weigh::<S, T, ROWS, 1>(s, scores, strips, wide_end, partials);
            }
        });
    }

    /// The scores of `COLUMNS` strips from `first` on.
    #[inline(always)]
    fn score<S: Simd, T: Cached, const ROWS: usize, const COLUMNS: usize>(
        &self,
        s: S,
        queries: &[[Lanes; ROWS]],
        first: usize,
        scores: &mut [[Lanes; ROWS]],
    ) {
        let mut strips: [&[Square<T>]; COLUMNS] = [&[]; COLUMNS];
        for column in 0..COLUMNS {
            strips[column] = cast_slice(self.segment.keys[first + column]);
        }
        let mut sums = [[s.splat(0.0); COLUMNS]; ROWS];
        for (square, rows) in queries.iter().enumerate() {
            let mut keys = [&strips[0][square]; COLUMNS];
            for column in 0..COLUMNS {
                keys[column] = &strips[column][square];
                prefetch_square::<S, T>(s, self.segment.values[first + column].as_ptr(), square);
            }
            accumulate(s, &mut sums, rows, keys);
        }
        for column in 0..COLUMNS {
            for row in 0..ROWS {
                scores[first + column][row] = s.store(sums[row][column]);
            }
        }
    }

    /// The weighted sums of `COLUMNS` squares of dimensions from `first` on.
    #[inline(always)]
    fn weigh<S: Simd, T: Cached, const ROWS: usize, const COLUMNS: usize>(
        &self,
        s: S,
        weights: &[[Lanes; ROWS]],
        strips: Range<usize>,
        first: usize,
        partials: &mut [Lanes],
    ) {
        let mut sums = [[s.splat(0.0); COLUMNS]; ROWS];
        for strip in strips {
            let squares: &[Square<T>] = cast_slice(self.segment.values[strip]);
            let mut values = [&squares[first]; COLUMNS];
            for column in 0..COLUMNS {
                values[column] = &squares[first + column];
                prefetch_square::<S, T>(s, self.segment.upcoming.as_ptr(), (first + column) * SEGMENT_STRIPS + strip);
            }
            accumulate(s, &mut sums, &weights[strip], values);
        }
        for row in 0..ROWS {
            for column in 0..COLUMNS {
                partials[row * (self.squares + 1) + first + column] = s.store(sums[row][column]);
            }
        }
    }
}

/// Turns a row's scores into weights, zero outside `visible`. Gives their sum and the top score in the first two lanes.
#[inline(always)]
fn softmax<S: Simd, const ROWS: usize>(
    s: S,
    scores: &mut [[Lanes; ROWS]],
    row: usize,
    strips: Range<usize>,
    visible: &Range<usize>,
) -> Lanes {
    let mut highest = s.splat(f32::MIN);
    for strip in strips.clone() {
        let (scores, first) = (&mut scores[strip][row], strip * STRIP);
        if first < visible.start || first + STRIP > visible.end {
            for lane in 0..LANES {
                scores[lane] = if visible.contains(&(first + lane)) { scores[lane] } else { f32::NEG_INFINITY };
            }
        }
        highest = s.max(highest, s.load(scores));
    }
    let (highest, mut total) = (s.reduce_max(highest), s.splat(0.0));
    for rows in &mut scores[strips] {
        let weights = exp2(s, s.sub(s.load(&rows[row]), s.splat(highest)));
        total = s.add(total, weights);
        rows[row] = s.store(weights);
    }
    let mut summary = [0.0; LANES];
    (summary[0], summary[1]) = (s.reduce_sum(total), highest);
    summary
}
