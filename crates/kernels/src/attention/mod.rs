//! Attention of some queries over one KV head, a segment of positions at a time.
//!
//! Segments start at fixed positions, and each gives a *partial* result that knows nothing of the others. Merging the
//! partials in order therefore gives the same bits whether one thread made them in turn or many did at once.

mod strip;
mod tile;

use std::{f32::consts::LOG2_E, ops::Range};

use bytemuck::cast_slice;
use half::f16;

use self::tile::Tile;
use crate::{
    Isa, Scratch,
    isa::with_simd,
    matmul::Strided,
    simd::{LANES, Lanes, Simd, exp2},
    tile::{MAX_ROWS, with_tile_shape},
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
    /// int8, with a float16 scale for each 32 dimensions. Saturates at 127 times the largest scale.
    Q8_0,
}

/// Evaluates `$body` with `$T` as the element type of `$precision`.
macro_rules! with_element {
    ($precision:expr, |$T:ident| $body:expr) => {
        match $precision {
            Precision::F16 => {
                type $T = f16;
                $body
            }
            Precision::F32 => {
                type $T = f32;
                $body
            }
            Precision::Q8_0 => {
                type $T = i8;
                $body
            }
        }
    };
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
    /// Added to its scores.
    pub bias: Option<Bias<'a>>,
}

/// An addend for each position of a segment: `table[origin + position]`, or the nearest entry that exists.
#[derive(Clone, Copy)]
pub struct Bias<'a> {
    /// Not empty.
    pub table: &'a [f32],
    /// The entry of the segment's first position.
    pub origin: isize,
}

impl<'a> Bias<'a> {
    /// For a query at `position` and a segment from `start` on. The middle of `table` is for a key at `position`.
    pub fn around(table: &'a [f32], position: usize, start: usize) -> Self {
        Self { table, origin: (table.len() / 2 + start) as isize - position as isize }
    }
}

/// What becomes of the product of a query and a key before the softmax.
#[derive(Clone, Copy)]
pub struct Scoring {
    /// Multiplies it.
    pub scale: f32,
    /// Then makes it `cap * tanh(score / cap)`.
    pub cap: Option<f32>,
}

impl Head {
    /// The size of a strip of keys, or of values.
    pub fn strip_bytes(self) -> usize {
        with_element!(self.precision, |T| strip::bytes::<T>(self.squares()))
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
        with_simd!(isa, |s| with_element!(self.precision, |T| {
            strip::store::<_, T>(s, entries, first, self.squares(), keys, values)
        }))
    }

    /// Lays out whole sequences of float32 `keys` and `values`, which have a row for each position, as strips.
    pub fn pack<'a>(isa: Isa, keys: Strided, values: Strided, scratch: &'a mut Scratch) -> [&'a [u8]; 2] {
        let [count, dim] = keys.shape;
        let (squares, vectors) = (dim.div_ceil(LANES), count.div_ceil(STRIP) * dim.next_multiple_of(LANES));
        let (key_strips, value_strips) = scratch.take::<Lanes>(2 * vectors).split_at_mut(vectors);
        with_simd!(isa, |s| {
            keys.pack_with(s, key_strips);
            for (index, square) in value_strips.as_chunks_mut::<STRIP>().0.iter_mut().enumerate() {
                for (position, out) in (index / squares * STRIP..).zip(square) {
                    let is_real = position < count;
                    *out =
                        if is_real { s.store(values.load(s, position, index % squares * LANES)) } else { [0.0; LANES] };
                }
            }
        });
        [cast_slice(key_strips), cast_slice(value_strips)]
    }

    /// Writes each query's partial result over `segment`.
    pub fn attend(
        self,
        isa: Isa,
        queries: &[Query],
        scoring: Scoring,
        segment: &Segment,
        partials: &mut [f32],
        scratch: &mut Scratch,
    ) {
        let rows = queries.len().div_ceil(queries.len().div_ceil(MAX_ROWS).max(1)).max(1);
        for (queries, partials) in queries.chunks(rows).zip(partials.chunks_mut(rows * self.partial_len())) {
            let tile = Tile { queries, segment, squares: self.squares() };
            let partials = partials.as_chunks_mut().0;
            with_simd!(isa, |s| with_tile_shape!(queries.len(), |ROWS, COLUMNS| with_element!(self.precision, |T| {
                tile.attend::<_, T, ROWS, COLUMNS>(s, scoring, partials, scratch)
            })))
        }
    }

    /// Makes each of `totals` the partial result of no positions.
    pub fn clear(self, totals: &mut [f32]) {
        totals.fill(0.0);
        totals.chunks_exact_mut(self.partial_len()).for_each(|total| total[self.top_index()] = f32::MIN);
    }

    /// Gives a [cleared](Self::clear) total one score that has no value.
    pub fn add_sink(self, total: &mut [f32], score: f32) {
        (total[self.top_index() - 1], total[self.top_index()]) = (1.0, (score * LOG2_E).max(f32::MIN));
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
