//! What GPTQ and AWQ share: weights `scale * (code - zero)`, with a scale and a zero point for each group of a row.
//!
//! Both store the transposed matrix, with several codes in an int32 word.

use std::fmt;

use hotshoe_tensor::{DType, Result, Tensor, blocks};

use super::{
    bands::{fill_bands, rounded_type},
    stored_among,
};
use crate::{
    config::{Config, MAX_SIZE},
    name::Name,
    recipe::Recipe,
    scope::Scope,
};

/// The tensor of codes, which marks a layer as quantized.
pub const CODES: &str = "qweight";
/// The columns of words that are gathered at a time: one cache line of each row of words.
const BAND: usize = 16;
/// The weights in a block of the types that keep codes.
const BLOCK: usize = 32;

/// How codes are grouped.
#[derive(Clone, Copy, Debug)]
pub struct Grouping {
    pub bits: usize,
    /// The columns in a group, unless a row is one group.
    pub size: Option<usize>,
    /// Whether every zero point is the middle code.
    pub is_symmetric: bool,
    /// Whether a group's columns may lie anywhere.
    pub is_scattered: bool,
}

/// One matrix, with its zero points unpacked.
pub struct Groups<'a> {
    pub grouping: Grouping,
    /// The stored codes.
    pub words: &'a Tensor,
    /// `[groups, rows]`.
    pub scales: &'a Tensor,
    /// Likewise.
    pub zeros: Vec<u8>,
    /// The group of each column.
    pub group_of: Vec<usize>,
}

impl Grouping {
    pub fn read_size(config: &Config) -> Result<Option<usize>> {
        let size = config.read(Name::folder("group_size"), "-1 or a whole number above 0", |value| {
            value.as_i64().filter(|size| *size == -1 || (1..=MAX_SIZE as i64).contains(size))
        })?;
        Ok(usize::try_from(size.unwrap_or(128)).ok())
    }

    pub fn groups(self, columns: usize) -> usize {
        self.size.map_or(1, |size| columns.div_ceil(size))
    }

    /// The group of each column, unless they are scattered.
    pub fn in_order(self, columns: usize) -> Vec<usize> {
        (0..columns).map(|column| self.size.map_or(0, |size| column / size)).collect()
    }

    /// The words that hold this many codes.
    pub fn words(self, codes: usize) -> usize {
        (codes * self.bits).div_ceil(32)
    }

    /// The smallest type that keeps the codes, if one does.
    fn exact_type(self, columns: usize) -> Option<DType> {
        let groups_are_blocks = !self.is_scattered && self.size.is_some_and(|size| size.is_multiple_of(BLOCK));
        let blocks_share_a_scale = columns.is_multiple_of(BLOCK) && (groups_are_blocks || self.groups(columns) == 1);
        match (self.bits, self.is_symmetric) {
            _ if !blocks_share_a_scale => None,
            (..4, _) | (4, true) => Some(DType::Q4_0),
            (4, false) => Some(DType::Q4_1),
            (_, true) => Some(DType::Q8_0),
            (_, false) => None,
        }
    }

    /// The type that a matrix of this width becomes.
    pub fn dtype(self, columns: usize) -> DType {
        self.exact_type(columns).unwrap_or(rounded_type(columns))
    }

    /// The codes of the layer at `scope`, which must have the shape `words`, then its zero points and its scales.
    pub fn parts(self, scope: &Scope, [rows, columns]: [usize; 2], words: [usize; 2]) -> Result<Vec<Recipe>> {
        let groups = self.groups(columns);
        Ok(vec![
            stored_among(scope, CODES, &[DType::I32], &words)?,
            stored_among(scope, "qzeros", &[DType::I32], &[groups, self.words(rows)])?,
            stored_among(scope, "scales", &[DType::F16, DType::BF16, DType::F32], &[groups, rows])?,
        ])
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bits", self.bits)?;
        self.size.iter().try_for_each(|size| write!(f, ", groups of {size}"))?;
        let flags = [(self.is_symmetric, ", symmetric"), (self.is_scattered, ", reordered")];
        flags.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, text)| f.write_str(text))
    }
}

impl Groups<'_> {
    /// Writes the matrix in the type of its grouping.
    ///
    /// A column of words holds `rows_per_word` rows, and `unpack(that column, which of them, codes)` reads one.
    pub fn write(
        &self,
        out: &mut [u8],
        rows_per_word: usize,
        unpack: impl Fn(&[u32], usize, &mut [u8]) + Sync,
    ) -> Result<()> {
        let Self { grouping, words, zeros, group_of, .. } = self;
        let (rows, columns, scales) = (self.scales.shape()[1], group_of.len(), self.scales.to_f32_vec()?);
        let (bytes, height, width) = (words.bytes()?, words.shape()[0], words.shape()[1]);
        let (dtype, keeps_codes) = (grouping.dtype(columns), grouping.exact_type(columns).is_some());
        let row_bytes = dtype.byte_len(&[columns])?;
        fill_bands(out, row_bytes, BAND * rows_per_word, |first, band| {
            let start = first / rows_per_word;
            let mut gathered = vec![0; BAND * height];
            for (place, line) in bytes.as_chunks::<4>().0.chunks_exact(width).enumerate() {
                for (column, &word) in line[start..].iter().take(BAND).enumerate() {
                    gathered[column * height + place] = u32::from_le_bytes(word);
                }
            }
            let (mut codes, mut values, mut factors) = (vec![0; columns], vec![0.0; columns], Vec::new());
            for (within, out) in band.chunks_exact_mut(row_bytes).enumerate() {
                unpack(&gathered[within / rows_per_word * height..][..height], within % rows_per_word, &mut codes);
                factors.clear();
                factors.extend((first + within..scales.len()).step_by(rows).map(|at| (zeros[at], scales[at])));
                if keeps_codes {
                    let size = grouping.size.map_or(columns, |size| size.min(columns));
                    let runs = codes.chunks(size).zip(out.chunks_mut(size / BLOCK * dtype.block_bytes()));
                    for ((codes, out), &(zero, scale)) in runs.zip(&factors) {
                        blocks::encode_codes(dtype, codes, zero, scale, out)?;
                    }
                } else {
                    for ((value, &code), &group) in values.iter_mut().zip(&codes).zip(group_of) {
                        let (zero, scale) = factors[group];
                        *value = scale * (f32::from(code) - f32::from(zero));
                    }
                    blocks::encode(dtype, &values, out)?;
                }
            }
            Ok(())
        })
    }
}

/// The elements of an int32 tensor, which need not be aligned.
pub fn read_words(tensor: &Tensor) -> Result<Vec<u32>> {
    Ok(tensor.bytes()?.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
}
