//! The block types that no kernel reads: those with grids, the ternary and binary ones, and NVFP4.

use half::f16;

use super::{
    MXFP4_VALUES, grids,
    split::{u16_at, unpack},
};
use crate::DType;

/// One block taken apart: weight i is `unit * multiples[i / 16] * levels[i]`, which `f32` holds exactly.
pub(super) struct Levels {
    pub unit: f32,
    pub multiples: [u8; 16],
    pub levels: [i8; 256],
}

impl Levels {
    pub fn takes(dtype: DType) -> bool {
        use DType::*;
        matches!(dtype, IQ1S | IQ1M | IQ2XXS | IQ2XS | IQ2S | IQ3XXS | IQ3S | TQ1_0 | TQ2_0 | Q1_0 | Q2_0)
    }

    /// Reads a whole block of a type that it [takes](Self::takes).
    pub fn of(dtype: DType, block: &[u8]) -> Self {
        let mut this = Self { unit: 0.0, multiples: [1; 16], levels: [0; 256] };
        let (scale, factor) = match dtype {
            DType::IQ1S => (this.read_iq1_s(block), 0.125),
            DType::IQ1M => (this.read_iq1_m(block), 0.125),
            DType::IQ2XXS => (this.read_iq2_xxs(block), 0.125),
            DType::IQ2XS => (this.read_iq2_xs(block), 0.125),
            DType::IQ2S => (this.read_iq2_s(block), 0.125),
            DType::IQ3XXS => (this.read_iq3_xxs(block), 0.5),
            DType::IQ3S => (this.read_iq3_s(block), 1.0),
            DType::TQ1_0 => (this.read_tq1_0(block), 1.0),
            DType::TQ2_0 => (this.read_tq2_0(block), 1.0),
            DType::Q1_0 => (this.read_q1_0(block), 1.0),
            DType::Q2_0 => (this.read_q2_0(block), 1.0),
            _ => unreachable!("{dtype} has no levels"),
        };
        this.unit = f16::from_bits(scale).to_f32() * factor;
        this
    }

    pub fn expand(&self, out: &mut [f32]) {
        let spans = self.levels.as_chunks::<16>().0.iter().zip(self.multiples);
        for (out, (levels, multiple)) in out.as_chunks_mut::<16>().0.iter_mut().zip(spans) {
            let step = self.unit * f32::from(multiple);
            *out = levels.map(|level| step * f32::from(level));
        }
    }

    // Each reader returns the bits of the block's f16 scale. A *run* is 8 weights, and a *group* is 32.

    /// The scale, each run's low index byte, and 16 bits a group: 4 × 3 high index bits, a multiple and a shift.
    fn read_iq1_s(&mut self, block: &[u8]) -> u16 {
        for run in 0..32 {
            let group = usize::from(u16_at(block, 34 + run / 4 * 2));
            self.set_shifted(run, block[2 + run], group >> (run % 4 * 3), group >> 15 != 0);
            self.set_multiple(run, (group >> 12) as u8 & 7);
        }
        u16_at(block, 0)
    }

    /// Each run's low index byte, its 3 high bits and shift, and 4 × 16 bits: 4 multiples and a quarter of the scale.
    fn read_iq1_m(&mut self, block: &[u8]) -> u16 {
        for run in 0..32 {
            let high = nibble(&block[32..], run);
            self.set_shifted(run, block[run], high.into(), high & 8 != 0);
            self.set_multiple(run, (u16_at(block, 48 + run / 8 * 2) >> (run / 2 % 4 * 3)) as u8 & 7);
        }
        (0..4).map(|quarter| u16_at(block, 48 + 2 * quarter) >> 12 << (4 * quarter)).sum()
    }

    /// The scale, and for each group 4 indices and a word of signs and multiple.
    fn read_iq2_xxs(&mut self, block: &[u8]) -> u16 {
        for run in 0..32 {
            let group = &block[2 + run / 4 * 8..];
            self.set_from_word(run, grids::IQ2_XXS[usize::from(group[run % 4])], &group[4..]);
        }
        u16_at(block, 0)
    }

    /// The scale, 9 bits of index and 7 signs for each run, and a multiple for each two.
    fn read_iq2_xs(&mut self, block: &[u8]) -> u16 {
        for run in 0..32 {
            let field = u16_at(block, 2 + 2 * run);
            self.set_signed(run, grids::IQ2_XS[usize::from(field & 511)], with_eighth_sign((field >> 9) as u8));
            self.set_multiple(run, nibble(&block[66..], run / 2));
        }
        u16_at(block, 0)
    }

    /// The scale, the runs' low index bytes, their signs, their 2 high index bits, and a multiple for each two.
    fn read_iq2_s(&mut self, block: &[u8]) -> u16 {
        for run in 0..32 {
            let index = u16::from_le_bytes([block[2 + run], (block[66 + run / 4] >> (run % 4 * 2)) & 3]);
            self.set_signed(run, grids::IQ2_S[usize::from(index)], block[34 + run]);
            self.set_multiple(run, nibble(&block[74..], run / 2));
        }
        u16_at(block, 0)
    }

    /// The scale, two indices for each run, and a word of signs and multiple for each group.
    fn read_iq3_xxs(&mut self, block: &[u8]) -> u16 {
        for run in 0..32 {
            let halves = [2 * run, 2 * run + 1].map(|half| grids::IQ3_XXS[usize::from(block[2 + half])]);
            self.set_from_word(run, bytemuck::cast(halves), &block[66 + run / 4 * 4..]);
        }
        u16_at(block, 0)
    }

    /// The scale, two low index bytes for each run, their high bits, the signs, and a multiple for each group.
    fn read_iq3_s(&mut self, block: &[u8]) -> u16 {
        let index = |half: usize| u16::from_le_bytes([block[2 + half], (block[66 + half / 8] >> (half % 8)) & 1]);
        for run in 0..32 {
            let halves = [2 * run, 2 * run + 1].map(|half| grids::IQ3_S[usize::from(index(half))]);
            self.set_signed(run, bytemuck::cast(halves), block[74 + run]);
            self.set_multiple(run, nibble(&block[106..], run / 4));
        }
        u16_at(block, 0)
    }

    /// Each byte is a fraction of 256 whose digits in base 3 are codes. A stretch of bytes gives all its first digits,
    /// then all its second ones, and so on.
    fn read_tq1_0(&mut self, block: &[u8]) -> u16 {
        let mut levels = self.levels.iter_mut();
        for (bytes, digits) in [(&block[..32], 5), (&block[32..48], 5), (&block[48..52], 4)] {
            for power in &[1, 3, 9, 27, 81][..digits] {
                for (byte, level) in bytes.iter().zip(&mut levels) {
                    *level = ((u16::from(byte.wrapping_mul(*power)) * 3) >> 8) as i8 - 1;
                }
            }
        }
        u16_at(block, 52)
    }

    fn read_tq2_0(&mut self, block: &[u8]) -> u16 {
        unpack::<2, 32>(&block[..64], bytemuck::cast_slice_mut(&mut self.levels), 0);
        self.levels.iter_mut().for_each(|level| *level -= 1);
        u16_at(block, 64)
    }

    fn read_q1_0(&mut self, block: &[u8]) -> u16 {
        block[2..].iter().enumerate().for_each(|(run, positive)| self.set_signed(run, [1; 8], !positive));
        u16_at(block, 0)
    }

    fn read_q2_0(&mut self, block: &[u8]) -> u16 {
        unpack::<2, 1>(&block[2..], bytemuck::cast_slice_mut(&mut self.levels[..64]), 0);
        self.levels[..64].iter_mut().for_each(|level| *level -= 1);
        u16_at(block, 0)
    }

    /// Multiples are odd, and each is shared by two runs at least.
    fn set_multiple(&mut self, run: usize, field: u8) {
        self.multiples[run / 2] = 2 * field + 1;
    }

    /// A run of the IQ1 grid, moved up or down by an eighth of its step.
    fn set_shifted(&mut self, run: usize, low: u8, high: usize, is_down: bool) {
        let levels = grids::IQ1[(high & 7) << 8 | usize::from(low)];
        self.levels.as_chunks_mut().0[run] = levels.map(|level| if is_down { level - 1 } else { level + 1 });
    }

    /// Bit i of `signs` negates level i.
    fn set_signed(&mut self, run: usize, magnitudes: [i8; 8], signs: u8) {
        self.levels.as_chunks_mut::<8>().0[run] =
            std::array::from_fn(|place| if (signs >> place) & 1 == 0 { magnitudes[place] } else { -magnitudes[place] });
    }

    /// `word` starts with 32 bits: 7 signs for each run of the group, then its multiple.
    fn set_from_word(&mut self, run: usize, magnitudes: [i8; 8], word: &[u8]) {
        let word = u32::from_le_bytes([word[0], word[1], word[2], word[3]]);
        self.set_signed(run, magnitudes, with_eighth_sign((word >> (run % 4 * 7)) as u8 & 127));
        self.set_multiple(run, (word >> 28) as u8);
    }
}

/// Where only seven signs are stored, an even number of the eight are negative.
fn with_eighth_sign(seven: u8) -> u8 {
    seven | (seven.count_ones() as u8 & 1) << 7
}

fn nibble(bytes: &[u8], index: usize) -> u8 {
    (bytes[index / 2] >> (index % 2 * 4)) & 15
}

/// NVFP4, whose steps are no multiples of one unit: an unsigned 8-bit float for each 16 weights, then MXFP4's codes.
pub(super) fn expand_nvfp4(block: &[u8], out: &mut [f32]) {
    let mut codes = [0; 64];
    unpack::<4, 8>(&block[4..], &mut codes, 0);
    for ((out, codes), &scale) in out.as_chunks_mut::<16>().0.iter_mut().zip(codes.as_chunks().0).zip(&block[..4]) {
        let (exponent, fraction) = ((scale >> 3) & 15, u32::from(scale & 7));
        let units = match exponent {
            // The code of NaN.
            _ if scale == 0x7f => 0,
            0 => fraction,
            _ => (8 + fraction) << (exponent - 1),
        };
        let step = units as f32 / 1024.0;
        *out = codes.map(|code| step * f32::from(MXFP4_VALUES[usize::from(code)]));
    }
}
