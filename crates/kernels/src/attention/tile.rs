//! Scores, softmax and weighted values for a few queries, which are the rows of the float tile.
//!
//! int8 enters the tile unscaled. Scales run along positions, as scores and weights do, so a block of keys scales its
//! share of the scores and a block of values scales the weights.

use std::{f32::consts::LOG2_E, ops::Range};

use super::{
    Bias, Query, SEGMENT_STRIPS, STRIP, Scoring, Segment,
    strip::{self, BLOCK_SQUARES, Cached},
};
use crate::{
    Scratch,
    general::tanh,
    simd::{LANES, Lanes, Simd, exp2, load_padded, vectorized},
    tile::{Square, accumulate},
};

/// As many queries as the float tile has rows, against one segment.
pub(super) struct Tile<'a> {
    pub queries: &'a [Query<'a>],
    pub segment: &'a Segment<'a>,
    /// The squares of a strip.
    pub squares: usize,
}

impl Tile<'_> {
    pub fn attend<S: Simd, T: Cached, const ROWS: usize, const COLUMNS: usize>(
        &self,
        s: S,
        Scoring { scale, cap }: Scoring,
        partials: &mut [Lanes],
        scratch: &mut Scratch,
    ) {
        let seen = || self.queries.iter().map(|query| &query.visible).filter(|visible| !visible.is_empty());
        let start = seen().map(|visible| visible.start / STRIP).min().unwrap_or(0);
        let strips = start..seen().map(|visible| visible.end.div_ceil(STRIP)).max().unwrap_or(0);
        let rows: &mut [Lanes] = scratch.take((self.squares + 2 * SEGMENT_STRIPS) * ROWS);
        let (queries, rest) = rows.as_chunks_mut::<ROWS>().0.split_at_mut(self.squares);
        let (scores, scaled_weights) = rest.split_at_mut(SEGMENT_STRIPS);

        vectorized!(s, {
            // Scores are in units of log 2, so that the softmax needs only `exp2`.
            let scale = s.splat(scale * LOG2_E);
            for (row, query) in self.queries.iter().enumerate() {
                for (scaled, dims) in queries.iter_mut().zip(query.values.chunks(LANES)) {
                    scaled[row] = s.store(s.mul(load_padded(s, dims), scale));
                }
            }
            let wide_end =
                if const { COLUMNS == 2 || S::ROOMY } { strips.end - strips.len() % 2 } else { strips.start };
            for strip in (strips.start..wide_end).step_by(2) {
                self.score::<S, T, ROWS, 2>(s, queries, strip, scores);
            }
            for strip in wide_end..strips.end {
                self.score::<S, T, ROWS, 1>(s, queries, strip, scores);
            }
        });
        if let Some(cap) = cap {
            cap_scores(s, cap * LOG2_E, scores[strips.clone()].as_flattened_mut());
        }
        for (row, query) in self.queries.iter().enumerate() {
            query.bias.inspect(|&bias| add_bias(s, bias, (strips.start, &mut scores[strips.clone()]), row));
        }
        vectorized!(s, {
            for (row, query) in self.queries.iter().enumerate() {
                hide(s, (scores, row), strips.clone(), &query.visible);
            }
            let summaries = softmax(s, &mut scores[strips.clone()]);
            for row in 0..ROWS {
                let summary = &mut partials[(row + 1) * (self.squares + 1) - 1];
                *summary = [0.0; LANES];
                [summary[0], summary[1]] = summaries[row];
            }
        });
        vectorized!(s, {
            for squares in self.runs::<T>() {
                if T::SCALED {
                    self.scale_weights::<S, T, ROWS>(s, scores, strips.clone(), squares.start, scaled_weights);
                }
                let weights = if T::SCALED { &*scaled_weights } else { &*scores };
                let wide_end =
                    if const { COLUMNS == 2 || S::ROOMY } { squares.end - squares.len() % 2 } else { squares.start };
                for square in (squares.start..wide_end).step_by(2) {
                    self.weigh::<S, T, ROWS, 2>(s, weights, strips.clone(), square, partials);
                }
                for square in wide_end..squares.end {
                    self.weigh::<S, T, ROWS, 1>(s, weights, strips.clone(), square, partials);
                }
            }
        });
    }

    /// The runs of squares that share a scale: each block, or all of them at once where there are no scales.
    #[inline(always)]
    fn runs<T: Cached>(&self) -> impl Iterator<Item = Range<usize>> {
        let squares = self.squares;
        let (count, length) = if T::SCALED { (squares.div_ceil(BLOCK_SQUARES), BLOCK_SQUARES) } else { (1, squares) };
        (0..count).map(move |run| run * length..squares.min((run + 1) * length))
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
            strips[column] = strip::squares(self.segment.keys[first + column], self.squares);
        }
        for run in self.runs::<T>() {
            let mut sums = [[s.splat(0.0); COLUMNS]; ROWS];
            for square in run.clone() {
                let mut keys = [&strips[0][square]; COLUMNS];
                for column in 0..COLUMNS {
                    keys[column] = &strips[column][square];
                    strip::prefetch::<S, T>(s, self.segment.values[first + column], square);
                }
                accumulate(s, &mut sums, &queries[square], keys);
            }
            for column in 0..COLUMNS {
                let scores = &mut scores[first + column];
                if !T::SCALED {
                    for row in 0..ROWS {
                        scores[row] = s.store(sums[row][column]);
                    }
                    continue;
                }
                let scales = strip::scales::<S, T>(s, self.segment.keys[first + column], self.squares, run.start);
                for row in 0..ROWS {
                    let earlier = if run.start == 0 { s.splat(0.0) } else { s.load(&scores[row]) };
                    scores[row] = s.store(s.mul_add(sums[row][column], scales, earlier));
                }
            }
        }
    }

    /// Multiplies `weights` by the scales of the block of values that holds `square`.
    #[inline(always)]
    fn scale_weights<S: Simd, T: Cached, const ROWS: usize>(
        &self,
        s: S,
        weights: &[[Lanes; ROWS]],
        strips: Range<usize>,
        square: usize,
        scaled: &mut [[Lanes; ROWS]],
    ) {
        for strip in strips {
            let scales = strip::scales::<S, T>(s, self.segment.values[strip], self.squares, square);
            for row in 0..ROWS {
                scaled[strip][row] = s.store(s.mul(s.load(&weights[strip][row]), scales));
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
            let squares = strip::squares::<T>(self.segment.values[strip], self.squares);
            let mut values = [&squares[first]; COLUMNS];
            for column in 0..COLUMNS {
                values[column] = &squares[first + column];
                strip::prefetch::<S, T>(s, self.segment.upcoming, (first + column) * SEGMENT_STRIPS + strip);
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

fn cap_scores<S: Simd>(s: S, cap: f32, scores: &mut [Lanes]) {
    vectorized!(s, {
        for scores in scores {
            *scores = s.store(s.mul(tanh(s, s.mul(s.load(scores), s.splat(1.0 / cap))), s.splat(cap)));
        }
    })
}

/// `scores` are those of the strips from `first` on.
fn add_bias<S: Simd, const ROWS: usize>(s: S, bias: Bias, (first, scores): (usize, &mut [[Lanes; ROWS]]), row: usize) {
    let entry = |index: isize| bias.table[index.clamp(0, bias.table.len() as isize - 1) as usize];
    vectorized!(s, {
        for (strip, rows) in (first..).zip(scores) {
            let start = bias.origin + (strip * STRIP) as isize;
            let addend = match bias.table.get(start as usize..).and_then(<[f32]>::first_chunk) {
                Some(within) => s.load(within),
                None if start <= -(LANES as isize) || start >= bias.table.len() as isize => s.splat(entry(start)),
                None => s.load(&std::array::from_fn(|lane| entry(start + lane as isize))),
            };
            rows[row] = s.store(s.mul_add(addend, s.splat(LOG2_E), s.load(&rows[row])));
        }
    })
}

/// Gives no weight to a row's scores outside `visible`.
#[inline(always)]
fn hide<S: Simd, const ROWS: usize>(
    s: S,
    (scores, row): (&mut [[Lanes; ROWS]], usize),
    strips: Range<usize>,
    visible: &Range<usize>,
) {
    let (start, end) = (s.splat(visible.start as i32 as f32), s.splat(visible.end as i32 as f32));
    let (lanes, hidden) = (s.load(&std::array::from_fn(|lane| lane as f32)), s.splat(f32::NEG_INFINITY));
    let before = strips.start..strips.end.min(visible.start.div_ceil(STRIP));
    for edge in [before, strips.start.max(visible.end / STRIP)..strips.end] {
        for strip in edge {
            let (scores, positions) = (&mut scores[strip][row], s.add(lanes, s.splat((strip * STRIP) as i32 as f32)));
            *scores = s.store(s.if_less(positions, start, hidden, s.if_less(positions, end, s.load(scores), hidden)));
        }
    }
}

/// Turns scores into weights, and gives each row's sum and top score. Rows take turns, to hide each other's latency.
#[inline(always)]
fn softmax<S: Simd, const ROWS: usize>(s: S, scores: &mut [[Lanes; ROWS]]) -> [[f32; 2]; ROWS] {
    let (mut highest, mut totals) = ([s.splat(f32::MIN); ROWS], [s.splat(0.0); ROWS]);
    for rows in &*scores {
        for row in 0..ROWS {
            highest[row] = s.max(highest[row], s.load(&rows[row]));
        }
    }
    let mut summaries = [[0.0; 2]; ROWS];
    for row in 0..ROWS {
        summaries[row][1] = s.reduce_max(highest[row]);
    }
    for rows in scores {
        for row in 0..ROWS {
            let weights = exp2(s, s.sub(s.load(&rows[row]), s.splat(summaries[row][1])));
            totals[row] = s.add(totals[row], weights);
            rows[row] = s.store(weights);
        }
    }
    for row in 0..ROWS {
        summaries[row][0] = s.reduce_sum(totals[row]);
    }
    summaries
}
