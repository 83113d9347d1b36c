//! The register tile behind every float product: weights, attention scores and attention values.

use bytemuck::Pod;
use half::{bf16, f16};

use crate::simd::{LANES, Lanes, Simd, unrolled};

/// The most rows of a tile. With one vector each, their sums fill 12 of AVX2's 16 registers.
pub(crate) const MAX_ROWS: usize = 6;

/// 16 steps along the summed axis, each a vector of 16 results' factors.
pub(crate) type Square<T> = [[T; LANES]; LANES];

/// A type in which floats are stored.
pub(crate) trait Stored: Pod {
    fn widen<S: Simd>(s: S, values: &[Self; LANES]) -> S::Floats;
}

impl Stored for f32 {
    #[inline(always)]
    fn widen<S: Simd>(s: S, values: &Lanes) -> S::Floats {
        s.load(values)
    }
}

impl Stored for f16 {
    #[inline(always)]
    fn widen<S: Simd>(s: S, values: &[f16; LANES]) -> S::Floats {
        s.load_f16(values)
    }
}

impl Stored for bf16 {
    #[inline(always)]
    fn widen<S: Simd>(s: S, values: &[bf16; LANES]) -> S::Floats {
        s.as_floats(s.shift_left(s.widen_u16(bytemuck::cast_ref(values)), 16))
    }
}

/// `sums[row][column] += Σ rows[row][step] * squares[column][step]`, one step after another.
#[inline(always)]
pub(crate) fn accumulate<S: Simd, T: Stored, const ROWS: usize, const COLUMNS: usize>(
    s: S,
    sums: &mut [[S::Floats; COLUMNS]; ROWS],
    rows: &[Lanes; ROWS],
    squares: [&Square<T>; COLUMNS],
) {
    for quad in 0..LANES / 4 {
        unrolled!(within in [0, 1, 2, 3] {
            let step = 4 * quad + within;
            for column in 0..COLUMNS {
                let factors = T::widen(s, &squares[column][step]);
                for row in 0..ROWS {
                    sums[row][column] = s.mul_add(s.splat(rows[row][step]), factors, sums[row][column]);
                    s.keep_order();
                }
            }
        });
    }
}

/// Evaluates `$body` with `$rows`, from 1 to [`MAX_ROWS`], as the constant `$ROWS`.
///
/// `$COLUMNS` is the vectors per row that suit it: few rows take two, so that enough sums hide each other's latency.
macro_rules! with_tile_shape {
    ($rows:expr, |$ROWS:ident, $COLUMNS:ident| $body:expr) => {
        $crate::tile::with_tile_shape!(@ $rows, $ROWS, $COLUMNS, $body, (1, 2), (2, 2), (3, 1), (4, 1), (5, 1), (6, 1))
    };
    (@ $rows:expr, $ROWS:ident, $COLUMNS:ident, $body:expr, $(($height:literal, $width:literal)),+) => {
        match $rows {
            $($height => {
                const $ROWS: usize = $height;
                const $COLUMNS: usize = $width;
                $body
            })+
            rows => unreachable!("a tile of {rows} rows"),
        }
    };
}
pub(crate) use with_tile_shape;
