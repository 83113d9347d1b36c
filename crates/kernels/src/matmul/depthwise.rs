//! Convolutions in which each channel has a filter of its own, so that lanes are channels and nothing is summed across.

use bytemuck::cast_slice;

use super::Matrix;
use crate::{
    Isa,
    isa::with_simd,
    simd::{LANES, Lanes, Simd, load_padded, store_cut},
};

impl Matrix<'_> {
    /// For float32 filters, one to a row: `out[c] = Σ filters[c][tap] * input[start + c]` over each `(tap, start)`.
    pub fn filter_channels(self, isa: Isa, input: &[f32], taps: &[(usize, usize)], out: &mut [f32]) {
        with_simd!(isa, |s| {
            for ((panel, out), first) in self.panels().zip(out.chunks_mut(LANES)).zip((0..).step_by(LANES)) {
                let (filters, mut sum): (&[Lanes], _) = (cast_slice(panel), s.splat(0.0));
                for &(tap, start) in taps {
                    sum = s.mul_add(s.load(&filters[tap]), load_padded(s, &input[start + first..][..out.len()]), sum);
                }
                store_cut(s, sum, out);
            }
        })
    }
}
