//! Writes one safetensors file.

use std::cmp::Reverse;

use hotshoe_tensor::{DType, Result, bail, ensure};
use safetensors::Dtype;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Elements, Layout, describe, lasting_metadata, no_such_type};
use crate::{
    Entry, Metadata, MetadataArray, MetadataValue,
    index::blame,
    safetensors::{MAX_HEADER_BYTES, our_dtype},
};

const METADATA_KEY: &str = "__metadata__";
const KNOWN_TYPES: &[Dtype] = {
    use Dtype::*;
    &[BOOL, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64, F8_E4M3, F8_E5M2]
};

struct Described<'a> {
    key: &'a str,
    entry: &'a Entry,
    dtype: Dtype,
    shape: Vec<usize>,
}

pub(crate) fn layout<'a>(
    entries: impl IntoIterator<Item = (&'a str, &'a Entry)>,
    metadata: &Metadata,
) -> Result<Layout<'a>> {
    let tensors = entries.into_iter().map(|(key, entry)| Described::new(key, entry).map_err(blame(key)));
    let mut tensors = tensors.collect::<Result<Vec<_>>>()?;
    // The format allows no padding, so only the order can align each tensor for its type.
    if !all_aligned(&tensors) {
        tensors.sort_by_key(|tensor| Reverse(tensor.dtype.bitsize()));
    }

    let mut header = Map::new();
    let strings = lasting_metadata(metadata).map(|(key, value)| Ok((key.into(), text(key, value)?.into())));
    let strings = strings.collect::<Result<Map<_, _>>>()?;
    if !strings.is_empty() {
        header.insert(METADATA_KEY.into(), strings.into());
    }
    let mut start = 0;
    for Described { key, entry, dtype, shape } in &tensors {
        let end = start + entry.length() as u64;
        header.insert((*key).into(), json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]}));
        start = end;
    }
    let mut header = Value::from(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
    let len = header.len() as u64;
    ensure!(
        len <= MAX_HEADER_BYTES,
        Unsupported,
        "the header would have {len} bytes, but safetensors allows {MAX_HEADER_BYTES}; save less metadata, or shards"
    );

    let mut layout = Layout::default();
    layout.bytes(len.to_le_bytes().into());
    layout.bytes(header);
    tensors.iter().for_each(|tensor| layout.data(tensor.key, tensor.entry));
    Ok(layout)
}

impl<'a> Described<'a> {
    fn new(key: &'a str, entry: &'a Entry) -> Result<Self> {
        ensure!(key != METADATA_KEY, Unsupported, "safetensors keeps this name for itself; rename the entry");
        let (elements, shape) = describe(entry, DType::U8);
        let dtype = match elements {
            Elements::Known(dtype) => KNOWN_TYPES.iter().copied().find(|&known| our_dtype(known) == Some(dtype)),
            Elements::Opaque(opaque) => Dtype::deserialize(Value::from(&*opaque.name)).ok().filter(|dtype| {
                let bits = shape.iter().try_fold(dtype.bitsize(), |bits, &size| bits.checked_mul(size));
                bits.is_some_and(|bits| bits.div_ceil(8) == entry.length())
            }),
        };
        Ok(Self { key, entry, dtype: dtype.ok_or_else(|| no_such_type(&elements, "safetensors"))?, shape })
    }
}

fn all_aligned(tensors: &[Described]) -> bool {
    let step = |start: u64, tensor: &Described| {
        start.is_multiple_of(tensor.dtype.bitsize().div_ceil(8) as u64).then(|| start + tensor.entry.length() as u64)
    };
    tensors.iter().try_fold(0, step).is_some()
}

/// The format's metadata is all strings, so other values become JSON, as Python writes it.
fn text(key: &str, value: &MetadataValue) -> Result<String> {
    match (value, value_json(value)) {
        (MetadataValue::String(text), _) => Ok(text.clone()),
        (_, Some(json)) => Ok(json),
        (_, None) => {
            bail!(
                Unsupported,
                "metadata key {key} is {value}, which safetensors cannot hold; remove it, or save as GGUF"
            )
        }
    }
}

/// Defines `value_json` and `array_json`, which give `None` for text that is not UTF-8.
macro_rules! metadata_json {
    (plain: $($plain:ident),+; floats: $($float:ident),+) => {
        fn value_json(value: &MetadataValue) -> Option<String> {
            match value {
                $(MetadataValue::$plain(one) => serde_json::to_string(one).ok(),)+
                $(MetadataValue::$float(one) => Some(float_json(one)),)+
                MetadataValue::RawString(_) => None,
                MetadataValue::Array(array) => array_json(array),
            }
        }

        fn array_json(array: &MetadataArray) -> Option<String> {
            let items: Vec<_> = match array {
                $(MetadataArray::$plain(all) => return serde_json::to_string(all).ok(),)+
                $(MetadataArray::$float(all) => all.iter().map(float_json).collect(),)+
                MetadataArray::RawString(_) => return None,
                MetadataArray::Array(all) => all.iter().map(array_json).collect::<Option<_>>()?,
            };
            Some(format!("[{}]", items.join(",")))
        }
    };
}

metadata_json!(plain: U8, I8, U16, I16, U32, I32, U64, I64, Bool, String; floats: F32, F64);

/// The shortest digits that give the value back, or `NaN`, `Infinity` or `-Infinity`.
fn float_json(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").replace("inf", "Infinity")
}
