//! safetensors: a header's length in 8 bytes, the header as JSON, then the tensors' data with no gaps.

use hotshoe_tensor::{DType, Result, Storage, Tensor, bail, ensure, error};
use safetensors::{Dtype, tensor::TensorInfo};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Entry, Metadata, OpaqueType, ParameterIndex, file::truncated, gguf};

/// The reference implementation's limit.
pub(crate) const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The format has no magic number, but a plausible length followed by a JSON object serves as one.
pub(crate) fn has_magic(head: &[u8]) -> bool {
    head.split_first_chunk().is_some_and(|(length, header)| {
        u64::from_le_bytes(*length) <= MAX_HEADER_BYTES && header.trim_ascii_start().starts_with(b"{")
    })
}

/// Indexes the tensors in the order of their data.
pub(crate) fn parse(file: &Storage) -> Result<ParameterIndex> {
    let (mut header, data_start) = parse_header(file.bytes())?;
    let mut index = ParameterIndex::new();
    index.metadata = parse_metadata(header.shift_remove("__metadata__").unwrap_or_default())?;

    let mut tensors = Vec::new();
    for (name, description) in header {
        let info = parse_tensor(&description).map_err(|error| error.within(format_args!("tensor {name:?}")))?;
        tensors.push((name, info));
    }
    // By both ends, which puts an empty tensor before the one that starts where it does.
    tensors.sort_by_key(|(_, info)| info.data_offsets);
    let data = file.slice(data_start..file.len())?;
    let data_len = contiguous_len(&tensors)?;
    let wanted = data_start as u128 + data_len as u128;
    if data.len() < data_len {
        return Err(truncated("its data", wanted, file.len()));
    }
    ensure!(data.len() == data_len, Malformed, "the file has {} bytes, but its header describes {wanted}", file.len());

    for (name, TensorInfo { dtype, shape, data_offsets: (start, end) }) in tensors {
        let bytes = data.slice(start..end)?;
        let entry = match our_dtype(dtype) {
            Some(dtype) => Tensor::from_storage(dtype, &shape, bytes)
                .map(Entry::from_tensor)
                .map_err(|error| error!(Malformed, "tensor {name:?}: {error}"))?,
            None => Entry::opaque(bytes, OpaqueType { name: dtype.to_string(), gguf_id: None, shape }),
        };
        index.entries.insert(name, entry);
    }
    Ok(index)
}

/// The header, and where the data starts: right after it, aligned or not.
fn parse_header(file: &[u8]) -> Result<(Map<String, Value>, usize)> {
    ensure!(!file.starts_with(gguf::MAGIC), Malformed, "this is a GGUF file, not safetensors; name it *.gguf");
    let (length, rest) = file.split_first_chunk().ok_or_else(|| truncated("its header", "at least 8", file.len()))?;
    let header_len = u64::from_le_bytes(*length);
    ensure!(
        header_len <= MAX_HEADER_BYTES,
        Malformed,
        "this is not a safetensors file: it starts with \"{}\", a header length over the limit of {MAX_HEADER_BYTES}",
        length.escape_ascii()
    );
    let data_start = length.len() + header_len as usize;
    let json = rest.get(..header_len as usize).ok_or_else(|| truncated("its header alone", data_start, file.len()))?;
    let header = serde_json::from_slice(json)
        .map_err(|error| error!(Malformed, "the safetensors header is not a JSON object: {error}"))?;
    Ok((header, data_start))
}

fn parse_metadata(json: Value) -> Result<Metadata> {
    let mut metadata = Metadata::new();
    match json {
        Value::Null => {}
        Value::Object(pairs) => {
            for (key, value) in pairs {
                let Value::String(text) = value else { bail!(Malformed, "__metadata__: {key:?} must be a string") };
                metadata.insert(key, text);
            }
        }
        _ => bail!(Malformed, "__metadata__ must be an object of strings"),
    }
    Ok(metadata)
}

fn parse_tensor(description: &Value) -> Result<TensorInfo> {
    let info = TensorInfo::deserialize(description).map_err(|error| error!(Malformed, "{error}"))?;
    let TensorInfo { dtype, shape, data_offsets: (start, end) } = &info;
    let bits = shape
        .iter()
        .try_fold(dtype.bitsize(), |bits, &size| bits.checked_mul(size))
        .ok_or_else(|| error!(Malformed, "shape {shape:?} is too large to address"))?;
    let wanted = bits.div_ceil(8);
    ensure!(
        end.checked_sub(*start) == Some(wanted),
        Malformed,
        "{dtype} of shape {shape:?} takes {wanted} bytes, but its offsets are {start} to {end}"
    );
    Ok(info)
}

/// Where the last tensor ends. Fails unless each starts where the one before it ends.
fn contiguous_len(sorted: &[(String, TensorInfo)]) -> Result<usize> {
    sorted.iter().try_fold(0, |wanted, (name, TensorInfo { data_offsets: (start, end), .. })| {
        let fault = if *start < wanted { "overlaps the one before it" } else { "leaves a gap" };
        ensure!(*start == wanted, Malformed, "tensor {name:?} {fault}: it starts at offset {start}, not {wanted}");
        Ok(*end)
    })
}

pub(crate) fn our_dtype(dtype: Dtype) -> Option<DType> {
    Some(match dtype {
        Dtype::BOOL => DType::Bool,
        Dtype::U8 => DType::U8,
        Dtype::I8 => DType::I8,
        Dtype::U16 => DType::U16,
        Dtype::I16 => DType::I16,
        Dtype::U32 => DType::U32,
        Dtype::I32 => DType::I32,
        Dtype::U64 => DType::U64,
        Dtype::I64 => DType::I64,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        Dtype::F32 => DType::F32,
        Dtype::F64 => DType::F64,
        Dtype::F8_E4M3 => DType::F8E4M3,
        Dtype::F8_E5M2 => DType::F8E5M2,
        _ => return None,
    })
}
