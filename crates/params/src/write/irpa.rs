//! Writes IRPA with one header, byte for byte as IREE does.

use std::borrow::Cow;

use hotshoe_tensor::{DType, Result, ensure, error};

use super::Layout;
use crate::{
    Entry, ParameterIndex,
    index::blame,
    irpa::{
        DATA, HEADER_LEN, MAGIC, MAX_ENTRIES, MAX_PATTERN_LEN, MAX_TEXT_BYTES, RECORD_ALIGNMENT, SPLAT,
        typed::TensorType,
    },
};

const DATA_ALIGNMENT: u64 = 64;
const FILE_ALIGNMENT: u64 = 4096;

pub(crate) fn layout(index: &ParameterIndex) -> Result<Layout<'_>> {
    let count = index.len() as u64;
    ensure!(count <= MAX_ENTRIES, Unsupported, "there are {count} entries, over the limit of {MAX_ENTRIES} for IRPA");
    let (mut table, mut text, mut data_len) = (Vec::new(), Vec::new(), 0u64);
    for (key, entry) in index.iter() {
        let metadata = metadata(entry).map_err(blame(key))?;
        let (name, metadata) = (append(&mut text, key.as_bytes()), append(&mut text, &metadata));
        let len = entry.length() as u64;
        let (kind, alignment, tail) = match entry.splat_pattern() {
            Some(pattern) => {
                let padding = &[0; MAX_PATTERN_LEN][pattern.len()..];
                (SPLAT, 0, [&len.to_le_bytes(), pattern, padding, &[pattern.len() as u8]].concat())
            }
            None => {
                let offset = data_len.next_multiple_of(DATA_ALIGNMENT);
                data_len = offset + len;
                (DATA, DATA_ALIGNMENT, fields(&[offset, len]))
            }
        };
        let common = fields(&[0, name.0, name.1, metadata.0, metadata.1, alignment]);
        let record = [&kind.to_le_bytes(), &*common, &tail].concat();
        table.resize(table.len().next_multiple_of(RECORD_ALIGNMENT as usize), 0);
        table.extend(fields(&[(size_of::<u64>() + record.len()) as u64]));
        table.extend(record);
    }
    let (table_len, text_len) = (table.len() as u64, text.len() as u64);
    ensure!(
        text_len <= MAX_TEXT_BYTES,
        Unsupported,
        "the names and metadata have {text_len} bytes, over the limit of {MAX_TEXT_BYTES} for IRPA"
    );

    let stored: Vec<_> = index.iter().filter(|(_, entry)| entry.splat_pattern().is_none()).collect();
    let table_start = HEADER_LEN.next_multiple_of(RECORD_ALIGNMENT);
    let text_start = table_start + table_len;
    let data_start = (text_start + text_len).next_multiple_of(if stored.is_empty() { 1 } else { DATA_ALIGNMENT });
    let (version, link, flags) = ([0; 4], 0, 0);
    let segments = fields(&[table_start, table_len, text_start, text_len, data_start, data_len]);

    let mut layout = Layout::default();
    layout.bytes([MAGIC, &version, &fields(&[HEADER_LEN, link, flags, count]), &segments].concat());
    layout.pad_to(RECORD_ALIGNMENT);
    layout.bytes(table);
    layout.bytes(text);
    for (key, entry) in stored {
        layout.pad_to(DATA_ALIGNMENT);
        layout.data(key, entry);
    }
    layout.pad_to(FILE_ALIGNMENT);
    Ok(layout)
}

/// The entry's own metadata, unless it has none or that describes another tensor. Then it is its type and shape.
fn metadata(entry: &Entry) -> Result<Cow<'_, [u8]>> {
    let own = entry.metadata().unwrap_or_default();
    let actual = TensorType::of(entry);
    let Some(claimed) = TensorType::parse(own) else {
        return Ok(actual.filter(|_| own.is_empty()).map_or(own.into(), |actual| actual.to_metadata().into()));
    };
    let (name, shape, len) = (&claimed.0.name, &claimed.0.shape, entry.length());
    let fits = claimed.dtype().is_none_or(|dtype| dtype.byte_len(shape).is_ok_and(|wanted| wanted == len));
    match actual {
        // IREE's own helper passes every tensor as bytes, with its real type in the metadata.
        _ if fits && matches!(entry.dtype(), None | Some(DType::U8)) => Ok(own.into()),
        Some(actual) if (&actual.0.name, &actual.0.shape) == (name, shape) => Ok(own.into()),
        Some(actual) => Ok(actual.to_metadata().into()),
        None => Err(error!(InvalidArgument, "its metadata says {name} of shape {shape:?}, but it has {len} bytes")),
    }
}

/// Gives the range of `bytes` in `text`. An empty range is all zeros.
fn append(text: &mut Vec<u8>, bytes: &[u8]) -> (u64, u64) {
    let offset = if bytes.is_empty() { 0 } else { text.len() };
    text.extend(bytes);
    (offset as u64, bytes.len() as u64)
}

fn fields(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}
