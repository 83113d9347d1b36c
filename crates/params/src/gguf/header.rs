//! The header of one GGUF file.

use std::ops::Range;

use hotshoe_tensor::{DType, Result, bail, ensure, error};

use super::{MAGIC, cursor::Cursor};
use crate::{Metadata, safetensors};

const MAX_TENSORS: u64 = 1 << 20;
const MAX_KEYS: u64 = 1 << 20;
const MAX_RANK: u32 = 64;

/// The codes of tensor types. The gaps are types that were withdrawn.
#[rustfmt::skip]
pub(crate) const TENSOR_TYPES: &[(u32, DType)] = {
    use DType::*;
    &[
        (0, F32), (1, F16), (2, Q4_0), (3, Q4_1), (6, Q5_0), (7, Q5_1), (8, Q8_0), (9, Q8_1),
        (10, Q2K), (11, Q3K), (12, Q4K), (13, Q5K), (14, Q6K), (15, Q8K),
        (16, IQ2XXS), (17, IQ2XS), (18, IQ3XXS), (19, IQ1S), (20, IQ4NL), (21, IQ3S), (22, IQ2S), (23, IQ4XS),
        (24, I8), (25, I16), (26, I32), (27, I64), (28, F64), (29, IQ1M), (30, BF16),
        (34, TQ1_0), (35, TQ2_0), (39, MXFP4), (40, NVFP4), (41, Q1_0), (42, Q2_0), (43, F8E4M3),
    ]
};

pub(super) fn dtype_of(code: u32) -> Option<DType> {
    TENSOR_TYPES.iter().find(|(known, _)| *known == code).map(|&(_, dtype)| dtype)
}

pub(crate) struct Header {
    pub(super) metadata: Metadata,
    pub(super) tensors: Vec<TensorInfo>,
    /// In bytes, without the padding that follows.
    pub(super) len: usize,
}

pub(super) struct TensorInfo {
    pub(super) name: String,
    pub(super) code: u32,
    /// Row-major, which is the reverse of the file's order.
    pub(super) shape: Vec<usize>,
    /// Counted from the start of the data. For an unknown type it is only the first byte.
    pub(super) range: Range<usize>,
}

impl Header {
    pub(crate) fn parse(file: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(file);
        check_magic(cursor.take(MAGIC.len() as u64)?, file)?;
        check_version(cursor.u32()?)?;
        let tensor_count = cursor.count("tensors", MAX_TENSORS)?;
        let key_count = cursor.count("metadata keys", MAX_KEYS)?;

        let mut metadata = Metadata::new();
        for _ in 0..key_count {
            let key = cursor.name()?;
            let value = cursor.value().map_err(|error| error.within(format_args!("metadata key {key:?}")))?;
            ensure!(metadata.insert(key, value).is_none(), Malformed, "metadata key {key:?} appears twice");
        }
        let mut tensors = Vec::new();
        for _ in 0..tensor_count {
            let name = cursor.name()?;
            tensors
                .push(parse_tensor(name, &mut cursor).map_err(|error| error.within(format_args!("tensor {name:?}")))?);
        }
        Ok(Self { metadata, tensors, len: cursor.position() })
    }

    /// Where the last tensor's data ends. Fails if two tensors overlap.
    pub(super) fn data_len(&self) -> Result<usize> {
        let mut sorted: Vec<_> = self.tensors.iter().collect();
        sorted.sort_by_key(|tensor| (tensor.range.start, tensor.range.end));
        for [first, second] in sorted.array_windows() {
            let (end, start) = (first.range.end, second.range.start);
            ensure!(
                end <= start,
                Malformed,
                "tensor {:?} starts at offset {start}, and so overlaps {:?}, which ends at {end}",
                second.name,
                first.name
            );
        }
        Ok(sorted.last().map_or(0, |tensor| tensor.range.end))
    }
}

fn check_magic(magic: &[u8], file: &[u8]) -> Result<()> {
    match magic {
        MAGIC => Ok(()),
        b"lmgg" | b"fmgg" | b"tjgg" => {
            bail!(Unsupported, "this is the GGML format that came before GGUF; convert the model again")
        }
        _ if safetensors::has_magic(file) => {
            bail!(Malformed, "this is a safetensors file, not GGUF; give the path of its folder")
        }
        _ => bail!(Malformed, "this is not a GGUF file: it starts with \"{}\", not \"GGUF\"", magic.escape_ascii()),
    }
}

fn check_version(version: u32) -> Result<()> {
    match version {
        // They differ only in that 3 may be big-endian.
        2 | 3 => Ok(()),
        1 => bail!(Unsupported, "GGUF version 1 is not supported, only 2 and 3; convert the model again"),
        _ if matches!(version.swap_bytes(), 1..=0xffff) => {
            bail!(
                Unsupported,
                "big-endian GGUF is not supported; use a little-endian file (gguf-convert-endian makes one)"
            )
        }
        _ => bail!(Unsupported, "GGUF version {version} is not supported, only 2 and 3"),
    }
}

fn parse_tensor(name: &str, cursor: &mut Cursor) -> Result<TensorInfo> {
    let rank = cursor.u32()?;
    ensure!(rank <= MAX_RANK, Malformed, "it claims {rank} axes, over the limit of {MAX_RANK}");
    let mut shape = (0..rank).map(|_| addressable(cursor.u64()?)).collect::<Result<Vec<_>>>()?;
    shape.reverse();
    let code = cursor.u32()?;
    let len = match dtype_of(code) {
        Some(dtype) => dtype.byte_len(&shape).map_err(|error| error!(Malformed, "{error}"))?,
        None => usize::from(!shape.contains(&0)),
    };
    let start = addressable(cursor.u64()?)?;
    Ok(TensorInfo { name: name.into(), code, shape, range: start..start + len })
}

/// At most `isize::MAX`, so that the sum of two cannot overflow.
fn addressable(size: u64) -> Result<usize> {
    isize::try_from(size)
        .map(isize::unsigned_abs)
        .map_err(|_| error!(Malformed, "a size or offset of {size} is too large to address"))
}
