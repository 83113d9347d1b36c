//! Finds the best elements of each row. NaN is the largest, and ties keep their order.

use std::{cmp::Reverse, collections::BinaryHeap, ops::BitXor};

use bytemuck::Pod;
use hotshoe_tensor::DType;

use super::elements;
use crate::{Isa, isa::with_simd};

/// The elements whose best is found by vector code, before any of them is looked at on its own.
const BLOCK: usize = 64;

/// Fills its last argument with `count` places for each row of the input.
pub type RankingKernel = fn(Isa, Ranking, &[u8], &mut [i64]);

/// What is wanted of each row.
#[derive(Clone, Copy, Debug)]
pub struct Ranking {
    /// The elements of a row.
    pub width: usize,
    /// How many places are given, best first: from 1 to `width`.
    pub count: usize,
    /// Whether the largest are the best, or the smallest.
    pub largest: bool,
}

/// An integer in the order of the floats, with one zero and one NaN.
macro_rules! float_key {
    ($float:ty, $key:ty) => {
        |x: $float| {
            let magnitude = x.abs().to_bits() as $key;
            if x.is_nan() {
                <$key>::MAX
            } else if x < 0.0 {
                -magnitude
            } else {
                magnitude
            }
        }
    };
}

impl Ranking {
    /// The kernel for elements of `dtype`.
    pub fn kernel(dtype: DType) -> Option<RankingKernel> {
        let kernel: RankingKernel = match dtype {
            DType::F32 => |isa, ranking, input, out| ranking.run(isa, input, out, float_key!(f32, i32)),
            DType::F64 => |isa, ranking, input, out| ranking.run(isa, input, out, float_key!(f64, i64)),
            DType::I32 => |isa, ranking, input, out| ranking.run(isa, input, out, |x: i32| x),
            DType::I64 => |isa, ranking, input, out| ranking.run(isa, input, out, |x: i64| x),
            DType::U8 => |isa, ranking, input, out| ranking.run(isa, input, out, |x: u8| i16::from(x)),
            _ => return None,
        };
        Some(kernel)
    }

    fn run<T: Pod, Key>(self, isa: Isa, input: &[u8], out: &mut [i64], key: impl Fn(T) -> Key)
    where
        Key: Copy + Ord + From<i8> + Into<i64> + BitXor<Output = Key>,
    {
        // Flipping every bit reverses the order.
        let flip = Key::from(if self.largest { 0 } else { -1 });
        let key = |x: &T| key(*x) ^ flip;
        let mut candidates = Candidates(BinaryHeap::new());
        with_simd!(isa, |_s| {
            for (row, out) in elements::<T>(input).chunks_exact(self.width).zip(out.chunks_exact_mut(self.count)) {
                // The key that an element has to beat, once enough are known.
                let (mut bar, mut best_start) = (None, 0);
                for (start, block) in (0..).step_by(BLOCK).zip(row.chunks(BLOCK)) {
                    let mut best = key(&block[0]);
                    for x in block {
                        best = best.max(key(x));
                    }
                    if Some(best.into()) <= bar {
                        continue;
                    }
                    if self.count == 1 {
                        (bar, best_start) = (Some(best.into()), start);
                        continue;
                    }
                    for (place, x) in (start..).zip(block) {
                        if Some(key(x).into()) > bar {
                            bar = candidates.offer(key(x).into(), place, self.count);
                        }
                    }
                }
                if self.count == 1 {
                    let within = row[best_start..].iter().position(|x| Some(key(x).into()) == bar);
                    out[0] = (best_start + within.unwrap_or(0)) as i64;
                } else {
                    candidates.finish(out);
                }
            }
        })
    }
}

/// The best keys so far and their places, with the worst of them on top.
struct Candidates(BinaryHeap<(Reverse<i64>, usize)>);

impl Candidates {
    /// Takes a key that beats the bar. Gives the new bar, once there are `count`.
    #[inline(never)]
    fn offer(&mut self, key: i64, place: usize, count: usize) -> Option<i64> {
        if self.0.len() < count {
            self.0.push((Reverse(key), place));
        } else if let Some(mut worst) = self.0.peek_mut() {
            *worst = (Reverse(key), place);
        }
        self.0.peek().filter(|_| self.0.len() == count).map(|&(Reverse(key), _)| key)
    }

    #[inline(never)]
    fn finish(&mut self, out: &mut [i64]) {
        for out in out.iter_mut().rev() {
            *out = self.0.pop().map_or(0, |(_, place)| place as i64);
        }
    }
}
