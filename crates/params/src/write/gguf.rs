//! Writes GGUF version 3, as one file.

use hotshoe_tensor::{DType, Result, bail, ensure, error};

use super::{Elements, Layout, describe, lasting_metadata, no_such_type};
use crate::{
    Entry, Metadata, MetadataArray, MetadataValue, ParameterIndex,
    gguf::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, MAGIC, header},
    index::blame,
};

const VERSION: u32 = 3;
/// The limits of ggml, past which llama.cpp refuses the whole file.
const MAX_NAME_BYTES: usize = 63;
const MAX_RANK: usize = 4;

pub(crate) fn layout(index: &ParameterIndex) -> Result<Layout<'_>> {
    let alignment = alignment(index.metadata())?;
    let mut header = Encoder([MAGIC, &VERSION.to_le_bytes()].concat());
    header.count(index.len());
    header.count(lasting_metadata(index.metadata()).count());
    for (key, value) in lasting_metadata(index.metadata()) {
        header.string(key);
        match key {
            ALIGNMENT_KEY => header.value(&alignment.into()),
            _ => header.value(value),
        }
    }
    let mut offset = 0u64;
    for (key, entry) in index.iter() {
        header.tensor(key, entry, offset).map_err(blame(key))?;
        offset += (entry.length() as u64).next_multiple_of(alignment.into());
    }
    // The reader knows the limits on counts, lengths and nesting.
    header::Header::parse(&header.0)
        .map_err(|error| error!(Unsupported, "the file could not be read back: {error}"))?;

    let mut layout = Layout::default();
    layout.bytes(header.0);
    layout.pad_to(alignment.into());
    for (key, entry) in index.iter() {
        layout.data(key, entry);
        layout.pad_to(alignment.into());
    }
    Ok(layout)
}

/// Other readers insist on a `uint32`, whichever integer it was given as. From safetensors it comes as text.
fn alignment(metadata: &Metadata) -> Result<u32> {
    let Some(value) = metadata.get(ALIGNMENT_KEY) else { return Ok(DEFAULT_ALIGNMENT) };
    let number = match value {
        MetadataValue::String(text) => text.parse().ok(),
        _ => metadata.integer::<u32>(ALIGNMENT_KEY).ok().flatten(),
    };
    match number {
        Some(alignment) if alignment.is_power_of_two() => Ok(alignment),
        _ => bail!(InvalidArgument, "metadata key {ALIGNMENT_KEY} is {value}, but must be a power of two below 2^32"),
    }
}

struct Encoder(Vec<u8>);

/// Implements `value` and `array` from rows of `variant: type code` for the numbers.
macro_rules! encode_metadata {
    ($($number:ident: $code:literal),+) => {
        /// A type's code, then the value.
        fn value(&mut self, value: &MetadataValue) {
            match value {
                $(MetadataValue::$number(number) => self.code($code).0.extend(number.to_le_bytes()),)+
                MetadataValue::Bool(flag) => self.code(7).0.push((*flag).into()),
                MetadataValue::String(text) => self.code(8).string(text),
                MetadataValue::RawString(bytes) => self.code(8).string(bytes),
                MetadataValue::Array(array) => self.code(9).array(array),
            }
        }

        /// The code of the values' type, their number, then the values.
        fn array(&mut self, array: &MetadataArray) {
            match array {
                $(MetadataArray::$number(all) => self.list($code, all, |out, one| out.0.extend(one.to_le_bytes())),)+
                MetadataArray::Bool(all) => self.list(7, all, |out, &flag| out.0.push(flag.into())),
                MetadataArray::String(all) => self.list(8, all, |out, text| out.string(text)),
                MetadataArray::RawString(all) => self.list(8, all, |out, bytes| out.string(bytes)),
                MetadataArray::Array(all) => self.list(9, all, Self::array),
            }
        }
    };
}

impl Encoder {
    encode_metadata!(U8: 0, I8: 1, U16: 2, I16: 3, U32: 4, I32: 5, F32: 6, U64: 10, I64: 11, F64: 12);

    fn tensor(&mut self, key: &str, entry: &Entry, offset: u64) -> Result<()> {
        let (elements, shape) = describe(entry, DType::I8);
        let code = match elements {
            Elements::Known(dtype) => header::TENSOR_TYPES.iter().find(|row| row.1 == dtype).map(|row| row.0),
            // Under a known code, readers would take its size from the shape, which nothing has checked.
            Elements::Opaque(opaque) => opaque.gguf_id.filter(|&id| header::TENSOR_TYPES.iter().all(|row| row.0 != id)),
        };
        let code = code.ok_or_else(|| no_such_type(&elements, "GGUF"))?;
        ensure!(
            key.len() <= MAX_NAME_BYTES,
            Unsupported,
            "its name has {} bytes, but GGUF allows {MAX_NAME_BYTES}; shorten it, or save as safetensors or IRPA",
            key.len()
        );
        ensure!(
            shape.len() <= MAX_RANK,
            Unsupported,
            "its shape {shape:?} has {} axes, but GGUF allows {MAX_RANK}; reshape it, or save as safetensors or IRPA",
            shape.len()
        );
        self.string(key);
        self.code(shape.len() as u32);
        shape.iter().rev().for_each(|&size| self.count(size));
        self.code(code).0.extend(offset.to_le_bytes());
        Ok(())
    }

    fn list<T>(&mut self, code: u32, values: &[T], put: impl Fn(&mut Self, &T)) {
        self.code(code).count(values.len());
        values.iter().for_each(|value| put(self, value));
    }

    fn string(&mut self, text: impl AsRef<[u8]>) {
        self.count(text.as_ref().len());
        self.0.extend(text.as_ref());
    }

    fn count(&mut self, count: usize) {
        self.0.extend((count as u64).to_le_bytes());
    }

    fn code(&mut self, code: u32) -> &mut Self {
        self.0.extend(code.to_le_bytes());
        self
    }
}
