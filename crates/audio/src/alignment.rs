//! Finds when each token is spoken, from where the decoder attends as it predicts that token.

use std::ops::Range;

/// The positions that a median is taken over.
const FILTER_WIDTH: usize = 7;

/// A decoder's attention to the audio.
pub struct Attention<'a> {
    /// Before the softmax, as `[heads, tokens, positions]`.
    pub scores: &'a [f32],
    /// The rows of a head.
    pub tokens: usize,
    /// The length of a row.
    pub positions: usize,
}

impl Attention<'_> {
    /// The position at which each of `rows` starts, if they are spoken in order within the first `heard` positions.
    pub fn starts(&self, rows: Range<usize>, heard: usize) -> Vec<usize> {
        let mut affinity = vec![0.0; rows.len() * heard];
        for head in self.scores.chunks(self.tokens * self.positions) {
            let mut weights = Vec::from_iter(head.chunks(self.positions).flat_map(|row| &row[..heard]).copied());
            weights.chunks_mut(heard).for_each(softmax);
            standardize_columns(&mut weights, heard);
            for (row, sums) in weights.chunks(heard).skip(rows.start).zip(affinity.chunks_mut(heard)) {
                sums.iter_mut().enumerate().for_each(|(position, sum)| *sum += median_around(row, position));
            }
        }
        warp(&affinity, heard)
    }
}

fn softmax(row: &mut [f32]) {
    let best = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    row.iter_mut().for_each(|score| *score = (*score - best).exp());
    let total: f32 = row.iter().sum();
    row.iter_mut().for_each(|weight| *weight /= total);
}

/// Gives each column a mean of 0 and a variance of 1, so that a position which every token attends to does not count.
fn standardize_columns(matrix: &mut [f32], width: usize) {
    let count = (matrix.len() / width) as f64;
    let (mut sums, mut squares) = (vec![0.0; width], vec![0.0; width]);
    for row in matrix.chunks(width) {
        for ((&value, sum), square) in row.iter().zip(&mut sums).zip(&mut squares) {
            *sum += f64::from(value);
            *square += f64::from(value).powi(2);
        }
    }
    let moments = Vec::from_iter(sums.iter().zip(&squares).map(|(sum, square)| {
        let (mean, variance) = (sum / count, square / count - (sum / count).powi(2));
        (mean, if variance > 0.0 { variance.sqrt().recip() } else { 0.0 })
    }));
    for row in matrix.chunks_mut(width) {
        for (value, (mean, scale)) in row.iter_mut().zip(&moments) {
            *value = ((f64::from(*value) - mean) * scale) as f32;
        }
    }
}

/// With the row mirrored at its ends.
fn median_around(row: &[f32], centre: usize) -> f32 {
    let (reach, last) = (FILTER_WIDTH / 2, row.len() - 1);
    if last < reach {
        return row[centre];
    }
    let mut near: [f32; FILTER_WIDTH] =
        std::array::from_fn(|offset| row[last - last.abs_diff((centre + offset).abs_diff(reach))]);
    // Each pass carries the largest value that is left to the end, with no branches.
    for end in (reach..FILTER_WIDTH).rev() {
        for index in 0..end {
            let (one, other) = (near[index], near[index + 1]);
            (near[index], near[index + 1]) = (one.min(other), one.max(other));
        }
    }
    near[reach]
}

/// Dynamic time warping: the column at which each row is entered, on the path from corner to corner of `affinity` that
/// never goes up or left and has the largest sum.
fn warp(affinity: &[f32], width: usize) -> Vec<usize> {
    // By how many rows and columns the best path to each cell has just moved.
    let mut moves = Vec::with_capacity(affinity.len());
    // The best sums in the row above and in this one, after a column that lies outside.
    let (mut above, mut sums) = (vec![f32::NEG_INFINITY; width + 1], vec![f32::NEG_INFINITY; width + 1]);
    above[0] = 0.0;
    for row in affinity.chunks(width) {
        sums[0] = f32::NEG_INFINITY;
        for (column, gain) in row.iter().enumerate() {
            let (best, step) = match (above[column], above[column + 1], sums[column]) {
                (both, down, right) if both > down && both > right => (both, [1u8, 1]),
                (_, down, right) if down > right => (down, [1, 0]),
                (_, _, right) => (right, [0, 1]),
            };
            sums[column + 1] = best + gain;
            moves.push(step);
        }
        std::mem::swap(&mut above, &mut sums);
    }
    let mut starts = vec![0; affinity.len() / width];
    let (mut rows, mut columns) = (starts.len(), width);
    while rows > 0 && columns > 0 {
        starts[rows - 1] = columns - 1;
        let [down, right] = moves[(rows - 1) * width + columns - 1];
        (rows, columns) = (rows - usize::from(down), columns - usize::from(right));
    }
    starts
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn tokens_start_where_their_attention_does(lengths in vec(4..12usize, 2..8), padding in 0..5usize) {
            let owners = Vec::from_iter(lengths.iter().enumerate().flat_map(|(token, &length)| vec![token; length]));
            let (tokens, positions) = (lengths.len(), owners.len() + padding);
            let score = |index: usize| match owners.get(index % positions) {
                Some(&owner) if owner != index / positions => 0.0,
                _ => 9.0,
            };
            let scores = Vec::from_iter((0..tokens * positions).map(score));
            let starts = Attention { scores: &scores, tokens, positions }.starts(0..tokens, owners.len());
            let wanted = Vec::from_iter((0..tokens).map(|token| lengths[..token].iter().sum::<usize>()));
            prop_assert_eq!(starts, wanted);
        }

        #[test]
        fn the_median_is_that_of_the_mirrored_row(row in vec(-9f32..9.0, 4..20)) {
            let (before, after) = (row[1..4].iter().rev(), row.iter().rev().skip(1).take(3));
            let mirrored = Vec::from_iter(before.chain(&row).chain(after).copied());
            for (centre, near) in mirrored.windows(FILTER_WIDTH).enumerate() {
                let mut near = near.to_vec();
                near.sort_by(f32::total_cmp);
                prop_assert_eq!(median_around(&row, centre), near[3]);
            }
        }
    }
}
