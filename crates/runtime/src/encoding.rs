//! The encoding that a matrix of weights runs in.

use std::{borrow::Cow, fmt, ops::Range};

use hotshoe_tensor::{DType, Result, TensorView, blocks};

use crate::WeightType;

/// How the rows of a weight are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// A float or block type.
    Plain(DType),
    /// Q8_0 blocks, where all blocks of a row have the same scale.
    Int8Rows,
}

impl Encoding {
    /// The type that decodes the rows.
    pub fn dtype(self) -> DType {
        match self {
            Self::Plain(dtype) => dtype,
            Self::Int8Rows => DType::Q8_0,
        }
    }

    /// What a matrix runs in if no other type is asked for: the stored type, unless no kernel reads that.
    pub fn for_stored(stored: DType) -> Self {
        Self::Plain(blocks::running_type(stored))
    }

    /// What `weights=` means for a matrix of this width.
    ///
    /// Where the asked-for blocks do not divide the width, the next more precise type that does is used. A matrix with
    /// a row for each vocabulary entry keeps at least 6 bits, since its errors reach the logits unaveraged.
    pub fn choose(asked: WeightType, stored: DType, width: usize, per_vocabulary: bool) -> Self {
        use {DType::*, Encoding::Plain};
        let preferences: &[Self] = match asked {
            WeightType::Float32 => &[Plain(F32)],
            WeightType::Float16 => &[Plain(F16)],
            WeightType::BFloat16 => &[Plain(BF16)],
            WeightType::Int8 => &[Self::Int8Rows],
            WeightType::Q8_0 => &[Plain(Q8_0)],
            WeightType::Q6K => &[Plain(Q6K), Plain(Q8_0)],
            _ if per_vocabulary => &[Plain(Q6K), Plain(Q8_0)],
            WeightType::Q5K => &[Plain(Q5K), Plain(Q8_0)],
            WeightType::Q5_0 => &[Plain(Q5_0)],
            WeightType::Q4K => &[Plain(Q4K), Plain(Q5_0)],
            WeightType::Q4_0 => &[Plain(Q4_0)],
        };
        let fits = |encoding: &Self| width.is_multiple_of(encoding.dtype().block_len());
        preferences.iter().copied().find(fits).unwrap_or(Plain(stored))
    }

    /// Some rows of a contiguous matrix in this encoding. They are borrowed unless they need converting.
    pub fn rows(self, matrix: TensorView<'_>, rows: Range<usize>) -> Result<Cow<'_, [u8]>> {
        let width = matrix.shape()[1];
        let stored_row = matrix.dtype().byte_len(&[width])?;
        let stored = &matrix.bytes()[rows.start * stored_row..rows.end * stored_row];
        if self == Self::Plain(matrix.dtype()) {
            return Ok(Cow::Borrowed(stored));
        }
        let encoded_row = self.dtype().byte_len(&[width])?;
        let mut encoded = vec![0; rows.len() * encoded_row];
        if self == Self::for_stored(matrix.dtype()) {
            blocks::transcode(matrix.dtype(), stored, &mut encoded)?;
            return Ok(Cow::Owned(encoded));
        }
        let mut values = vec![0.0; width];
        for (from, to) in stored.chunks(stored_row).zip(encoded.chunks_mut(encoded_row)) {
            blocks::decode(matrix.dtype(), from, &mut values)?;
            match self {
                Self::Plain(dtype) => blocks::encode(dtype, &values, to)?,
                Self::Int8Rows => blocks::encode_int8_row(&values, to)?,
            }
        }
        Ok(Cow::Owned(encoded))
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(dtype) => dtype.fmt(f),
            Self::Int8Rows => WeightType::Int8.fmt(f),
        }
    }
}
