//! The packed form of each weight encoding.

use std::ops::Range;

use bytemuck::cast_slice;
use half::{bf16, f16};
use hotshoe_tensor::{DType, Result, bail};

use super::{
    InputForm,
    groups::Panel,
    input::Record,
    pack,
    scheme::{BlockType, with_format},
};
use crate::{
    simd::{LANES, Lanes, Simd, vectorized},
    tile::Stored,
};

/// How the panels of a matrix are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(super) kind: Kind,
    /// The type of the rows that are packed.
    dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    F32,
    F16,
    BF16,
    Blocks(BlockType),
}

impl Layout {
    /// For Q8_0 rows whose blocks all have the same scale, which is then stored once.
    pub const INT8_ROWS: Self = Self { kind: Kind::Blocks(BlockType::Int8Rows), dtype: DType::Q8_0 };

    /// The layout for rows of `dtype`.
    pub fn of(dtype: DType) -> Result<Self> {
        let kind = match dtype {
            DType::F32 => Kind::F32,
            DType::F16 => Kind::F16,
            DType::BF16 => Kind::BF16,
            DType::Q4_0 => Kind::Blocks(BlockType::Q4_0),
            DType::Q4_1 => Kind::Blocks(BlockType::Q4_1),
            DType::Q5_0 => Kind::Blocks(BlockType::Q5_0),
            DType::Q5_1 => Kind::Blocks(BlockType::Q5_1),
            DType::Q8_0 => Kind::Blocks(BlockType::Q8_0),
            DType::Q2K => Kind::Blocks(BlockType::Q2K),
            DType::Q3K => Kind::Blocks(BlockType::Q3K),
            DType::Q4K => Kind::Blocks(BlockType::Q4K),
            DType::Q5K => Kind::Blocks(BlockType::Q5K),
            DType::Q6K => Kind::Blocks(BlockType::Q6K),
            DType::IQ4NL => Kind::Blocks(BlockType::Iq4Nl),
            DType::IQ4XS => Kind::Blocks(BlockType::Iq4Xs),
            DType::MXFP4 => Kind::Blocks(BlockType::Mxfp4),
            other => bail!(Unsupported, "there is no matmul kernel for {other} weights"),
        };
        Ok(Self { kind, dtype })
    }

    /// The size of a panel. Float panels are padded to 16 columns; block types always fill their blocks.
    pub fn panel_bytes(self, columns: usize) -> usize {
        match self.kind {
            Kind::Blocks(block_type) => block_type.scheme().panel_bytes(columns),
            _ => columns.next_multiple_of(LANES) * LANES * self.dtype.block_bytes(),
        }
    }

    /// The activations that this layout multiplies: int8 if the weights are blocks and `quantize` allows it.
    pub fn input_form(self, quantize: bool) -> InputForm {
        match self.kind {
            Kind::Blocks(block_type) if quantize => InputForm(Some(Record::of(&block_type.scheme()))),
            _ => InputForm(None),
        }
    }

    /// Packs up to 16 `rows`, as they are stored and at any alignment. Missing rows multiply to zero.
    pub fn pack(self, rows: &[u8], columns: usize, panel: &mut [u8]) -> Result<()> {
        panel.fill(0);
        match self.kind {
            Kind::F32 => pack::floats::<4>(rows, columns, panel),
            Kind::F16 | Kind::BF16 => pack::floats::<2>(rows, columns, panel),
            Kind::Blocks(block_type) => {
                with_format!(block_type, |F| pack::blocks::<F>(self.dtype, rows, columns, panel))?
            }
        }
        Ok(())
    }

    /// Decodes `columns` of a panel to one vector each. They must be whole blocks.
    pub(super) fn widen<S: Simd>(self, s: S, panel: &[u8], columns: Range<usize>, out: &mut [Lanes]) {
        match self.kind {
            Kind::F32 => widen_floats::<S, f32>(s, &cast_slice(panel)[columns], out),
            Kind::F16 => widen_floats::<S, f16>(s, &cast_slice(panel)[columns], out),
            Kind::BF16 => widen_floats::<S, bf16>(s, &cast_slice(panel)[columns], out),
            Kind::Blocks(block_type) => {
                with_format!(block_type, |F| vectorized!(s, Panel::<F>::new(panel).widen(s, columns, out)))
            }
        }
    }
}

fn widen_floats<S: Simd, T: Stored>(s: S, columns: &[[T; LANES]], out: &mut [Lanes]) {
    vectorized!(s, {
        for (column, out) in columns.iter().zip(out) {
            *out = s.store(T::widen(s, column));
        }
    })
}
