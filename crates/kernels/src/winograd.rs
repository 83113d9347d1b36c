//! Winograd's transforms for a 3 × 3 filter, which give 2 × 2 results for 16 products in place of 36.
//!
//! A 4 × 4 patch of the input and a filter each become 16 *points*. At each point, the sum over channels is an ordinary
//! matrix product, and the 16 sums become the four results.

use crate::{
    Isa,
    isa::with_simd,
    simd::{Lanes, Simd, unrolled},
};

/// The points of a patch or a filter.
pub const POINTS: usize = 16;

/// Writes one `point` of a filter, which is 9 taps of as many channels as `out` holds.
pub fn transform_filter(filter: &[f32], point: usize, out: &mut [f32]) {
    const ALONG_AXIS: [[f32; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];
    out.fill(0.0);
    for (tap, weights) in filter.chunks_exact(out.len()).enumerate() {
        let factor = ALONG_AXIS[point / 4][tap / 3] * ALONG_AXIS[point % 4][tap % 3];
        if factor != 0.0 {
            out.iter_mut().zip(weights).for_each(|(out, weight)| *out += factor * weight);
        }
    }
}

/// Transforms a patch, which is the channels of 16 positions. Vector `v` of point `p` goes to
/// `out[p * strides[0] + v * strides[1]]`.
pub fn transform_patch(isa: Isa, patch: [&[Lanes]; POINTS], out: &mut [Lanes], strides: [usize; 2]) {
    with_simd!(isa, |s| {
        for vector in 0..patch[0].len() {
            unrolled!(row in [0, 1, 2, 3] {
                let (mut line, [first, second]) = ([s.splat(0.0); 4], [[0, 2], [1, 2], [2, 1], [1, 3]][row]);
                for column in 0..4 {
                    let (a, b) = (s.load(&patch[4 * first + column][vector]), s.load(&patch[4 * second + column][vector]));
                    line[column] = if row == 1 { s.add(a, b) } else { s.sub(a, b) };
                }
                let points = [s.sub(line[0], line[2]), s.add(line[1], line[2]), s.sub(line[2], line[1]), s.sub(line[1], line[3])];
                for column in 0..4 {
                    out[(4 * row + column) * strides[0] + vector * strides[1]] = s.store(points[column]);
                }
            });
        }
    })
}

/// Turns `sums`, which is `[16, vectors]`, into `out`, which is `[2, 2, vectors]`.
pub fn transform_sums(isa: Isa, sums: &[Lanes], out: &mut [Lanes]) {
    let vectors = sums.len() / POINTS;
    with_simd!(isa, |s| {
        for vector in 0..vectors {
            let mut halves = [[s.splat(0.0); 4]; 2];
            for column in 0..4 {
                let mut line = [s.splat(0.0); 4];
                for row in 0..4 {
                    line[row] = s.load(&sums[(4 * row + column) * vectors + vector]);
                }
                [halves[0][column], halves[1][column]] = fold(s, line);
            }
            for row in 0..2 {
                let [left, right] = fold(s, halves[row]);
                (out[2 * row * vectors + vector], out[(2 * row + 1) * vectors + vector]) =
                    (s.store(left), s.store(right));
            }
        }
    })
}

#[inline(always)]
fn fold<S: Simd>(s: S, [a, b, c, d]: [S::Floats; 4]) -> [S::Floats; 2] {
    [s.add(s.add(a, b), c), s.sub(s.sub(b, c), d)]
}
