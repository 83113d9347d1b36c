//! How a weight lies on the device.
//!
//! Blocks keep their bits, and so their size. Their bytes are sorted into two planes, so that the codes can be read in
//! aligned vectors: see `shaders/formats/blocks.wgsl`. A matrix that is too large to bind is cut into *banks* of rows.

use std::ops::Range;

use hotshoe_runtime::Encoding;
use hotshoe_tensor::{DType, Result, blocks, ensure};

use crate::{
    kernel::{Kernel, Operand, Slot},
    shaders,
};

/// Raise it with any change to the planes, which the weight cache may hold.
pub(crate) const LAYOUT_VERSION: u32 = 1;
/// A bank is converted through a second buffer of its size.
const LARGEST_BANK: usize = 512 << 20;

/// One form of a weight.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    pub encoding: Encoding,
    /// What is no matrix has one row.
    pub rows: usize,
    pub columns: usize,
    bank_rows: usize,
}

impl Packing {
    pub fn matrix(encoding: Encoding, [rows, columns]: [usize; 2], binding_bytes: usize) -> Result<Self> {
        let (row, most) = (encoding.dtype().byte_len(&[columns])?, binding_bytes.min(LARGEST_BANK));
        ensure!(row <= most, OutOfMemory, "a row of weights takes {row} bytes, but the GPU can bind {most}");
        Ok(Self { encoding, rows, columns, bank_rows: (most / row).min(rows) })
    }

    /// Plain elements in one buffer. A matrix of them that has one bank is the same.
    pub fn dense(dtype: DType, shape: &[usize]) -> Self {
        let (rows, columns) =
            if let [rows @ (1..), columns] = *shape { (rows, columns) } else { (1, shape.iter().product()) };
        Self { encoding: Encoding::Plain(dtype), rows, columns, bank_rows: rows }
    }

    pub fn dtype(&self) -> DType {
        self.encoding.dtype()
    }

    pub fn row_bytes(&self) -> usize {
        self.columns / self.dtype().block_len() * self.dtype().block_bytes()
    }

    /// The rows of each bank.
    pub fn banks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (rows, step) = (self.rows, self.bank_rows);
        (0..rows).step_by(step).map(move |first| first..rows.min(first + step))
    }

    /// Whether its bytes lie in another order than in a file.
    pub fn has_planes(&self) -> bool {
        self.dtype().is_quantized() && wide_part(self.dtype()).len() < self.dtype().block_bytes()
    }

    /// Where the narrow plane of a bank with this many rows starts.
    fn narrow_start(&self, rows: usize) -> usize {
        rows * self.columns / self.dtype().block_len() * wide_part(self.dtype()).len()
    }

    /// Sorts one bank's blocks into planes.
    pub fn sort(&self, blocks: &[u8], planes: &mut [u8]) {
        let (size, wide) = (self.dtype().block_bytes(), wide_part(self.dtype()));
        let (wides, narrows) = planes.split_at_mut(blocks.len() / size * wide.len());
        let narrow = if wide.start == 0 { wide.end..size } else { 0..wide.start };
        for (plane, part) in [(wides, wide), (narrows, narrow)] {
            let pairs = plane.chunks_exact_mut(part.len()).zip(blocks.chunks_exact(size));
            pairs.for_each(|(to, block)| to.copy_from_slice(&block[part.clone()]));
        }
    }

    /// Makes `kernel` do what [`sort`](Self::sort) does, from its first argument to its first result.
    pub fn sort_with(&self, kernel: &mut Kernel, rows: usize) {
        let (size, wide) = (self.dtype().block_bytes(), wide_part(self.dtype()));
        kernel
            .read("blocks", Operand { slot: Slot::Argument(0), dtype: DType::U8, stored: DType::U8 })
            .bind("planes", Slot::Result(0), "u32")
            .given("bytes", rows * self.row_bytes())
            .given("narrow_start", self.narrow_start(rows))
            .given("wide_offset", wide.start)
            .given("wide_bytes", wide.len())
            .given("narrow_bytes", size - wide.len())
            .add(shaders::REPACK);
    }

    /// Lets `kernel` read a bank with this many rows as the matrix `name`.
    pub fn read_with(&self, kernel: &mut Kernel, name: &str, slot: Slot, rows: usize) {
        use DType::*;
        let dtype = self.dtype();
        let decoder = match dtype {
            Q4_0 | Q4_1 => shaders::FORMATS_Q4,
            Q5_0 | Q5_1 => shaders::FORMATS_Q5,
            Q8_0 => shaders::FORMATS_Q8_0,
            Q2K => shaders::FORMATS_Q2_K,
            Q3K => shaders::FORMATS_Q3_K,
            Q4K => shaders::FORMATS_Q4_K,
            Q5K => shaders::FORMATS_Q5_K,
            Q6K => shaders::FORMATS_Q6_K,
            IQ4NL | IQ4XS => shaders::FORMATS_IQ4,
            MXFP4 => shaders::FORMATS_MXFP4,
            _ => return read_floats(kernel, name, Operand { slot, dtype: F32, stored: dtype }),
        };
        let values = if dtype == MXFP4 { blocks::MXFP4_VALUES } else { blocks::IQ4_VALUES };
        let [a, b, c, d]: [u32; 4] = bytemuck::cast(values.map(|value| value as u8 ^ 0x80));
        let wide = wide_part(dtype).len();
        kernel
            .bind(name, slot, "vec4u")
            .constant(format_args!("{name}_HAS_MINIMUM"), matches!(dtype, Q4_1 | Q5_1 | Q2K | Q4K | Q5K))
            .constant(format_args!("{name}_VALUES"), format_args!("vec4u({a}, {b}, {c}, {d})"))
            .integer(format_args!("{name}_BLOCK_LEN"), dtype.block_len())
            .integer(format_args!("{name}_WIDE_VECTORS"), wide / 16)
            .integer(format_args!("{name}_NARROW_BYTES"), dtype.block_bytes() - wide)
            .given(format_args!("{name}_narrow_start"), self.narrow_start(rows))
            .add_for(name, shaders::FORMATS_BLOCKS)
            .add_for(name, decoder);
    }

    /// The 16-byte loads that share out a row among threads.
    pub fn pieces(&self) -> usize {
        self.columns.div_ceil(if self.dtype().is_quantized() && self.dtype() != DType::Q8_0 { 32 } else { 16 })
    }
}

/// Lets `kernel` read `operand` as the matrix `name`.
pub(crate) fn read_floats(kernel: &mut Kernel, name: &str, operand: Operand) {
    kernel.read(name, operand).add_for(name, shaders::ACCESS_ROWS).add_for(name, shaders::FORMATS_FLOATS);
}

/// The bytes of a block that are whole vectors. They start or end it.
fn wide_part(dtype: DType) -> Range<usize> {
    let (size, rest) = (dtype.block_bytes(), dtype.block_bytes() % 16);
    if matches!(dtype, DType::Q2K | DType::Q3K | DType::Q6K) { 0..size - rest } else { rest..size }
}
