//! IRPA, IREE's parameter archive: a chain of headers, each with a table of entries, their names and their data.
//!
//! Fields are little-endian and packed. A range is an offset and a length, both `u64`.

pub(crate) mod typed;

use hotshoe_tensor::{Result, Storage, bail, ensure, error};

use self::typed::TensorType;
use crate::{Entry, ParameterIndex, file::truncated};

pub(crate) const MAGIC: &[u8] = b"IRPA";

pub(crate) const HEADER_LEN: u64 = 88;
/// Of headers and of entries.
pub(crate) const RECORD_ALIGNMENT: u64 = 16;
const SKIPPED: u32 = 0;
pub(crate) const SPLAT: u32 = 1;
pub(crate) const DATA: u32 = 2;
const EXTERNAL: u32 = 3;
pub(crate) const MAX_PATTERN_LEN: usize = 16;

const MAX_HEADERS: usize = 1 << 16;
pub(crate) const MAX_ENTRIES: u64 = 1 << 20;
/// For all names and metadata together. Entries may share these bytes, so the file's size is no bound.
pub(crate) const MAX_TEXT_BYTES: u64 = 256 << 20;

/// Indexes the entries of every linked header. Among duplicate keys the first wins.
pub(crate) fn parse(file: &Storage) -> Result<ParameterIndex> {
    let mut reader = Reader { file, index: ParameterIndex::new(), entry_count: 0, text_len: 0 };
    let mut start = 0;
    for _ in 0..MAX_HEADERS {
        let place = |error: hotshoe_tensor::Error| match start {
            0 => error,
            _ => error.within(format_args!("the linked header at byte {start}")),
        };
        match reader.archive(start).map_err(place)? {
            Some(next) => start = next,
            None => return Ok(reader.index),
        }
    }
    bail!(Malformed, "the headers are linked past the limit of {MAX_HEADERS}")
}

struct Reader<'a> {
    file: &'a Storage,
    index: ParameterIndex,
    entry_count: u64,
    text_len: u64,
}

impl Reader<'_> {
    /// Adds the entries of the header at `start`, and gives the start of the next one.
    fn archive(&mut self, start: u64) -> Result<Option<u64>> {
        let magic = &self.file.bytes()[start as usize..];
        let magic = &magic[..magic.len().min(MAGIC.len())];
        ensure!(
            MAGIC.starts_with(magic),
            Malformed,
            "this is not an IRPA file: it starts with \"{}\", not \"IRPA\"",
            magic.escape_ascii()
        );
        let header = self.segment("its header", start, (0, HEADER_LEN))?;
        let mut fields = Fields(&header.bytes()[MAGIC.len()..]);
        let (major, minor) = (u16::from_le_bytes(fields.take()?), u16::from_le_bytes(fields.take()?));
        ensure!((major, minor) == (0, 0), Unsupported, "IRPA version {major}.{minor} is not supported, only 0.0");
        let (len, link, _flags, count) = (fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?);
        ensure!(len == HEADER_LEN, Malformed, "the header claims {len} bytes, but must have {HEADER_LEN}");
        self.entry_count = self.entry_count.saturating_add(count);
        let total = self.entry_count;
        ensure!(total <= MAX_ENTRIES, Malformed, "the file claims {total} entries, over the limit of {MAX_ENTRIES}");
        let table = self.segment("its table of entries", start, fields.range()?)?;
        let text = self.segment("its table of names", start, fields.range()?)?;
        let data = self.segment("its data", start, fields.range()?)?;

        let mut table = table.bytes();
        for number in 0..count {
            let added = next_record(&mut table).and_then(|record| self.entry(record, &text, &data));
            added.map_err(|error| error.within(format_args!("entry {number}")))?;
        }
        if link == 0 {
            return Ok(None);
        }
        ensure!(
            link >= HEADER_LEN && link.is_multiple_of(RECORD_ALIGNMENT),
            Malformed,
            "the next header is {link} bytes on, but must follow this one at a multiple of {RECORD_ALIGNMENT}"
        );
        self.segment("its next header", start, (link, HEADER_LEN))?;
        Ok(Some(start + link))
    }

    fn entry(&mut self, mut fields: Fields, text: &Storage, data: &Storage) -> Result<()> {
        let (_len, kind) = (fields.u64()?, u32::from_le_bytes(fields.take()?));
        if kind == SKIPPED {
            return Ok(());
        }
        let (_flags, name, metadata, _alignment) = (fields.u64()?, fields.range()?, fields.range()?, fields.u64()?);
        let (name, metadata) = (part("its name", text, name)?, part("its metadata", text, metadata)?);
        self.text_len += name.len() as u64 + metadata.len() as u64;
        ensure!(
            self.text_len <= MAX_TEXT_BYTES,
            Malformed,
            "the names and metadata run past the limit of {MAX_TEXT_BYTES} bytes"
        );
        let name = str::from_utf8(name.bytes()).map_err(|_| error!(Malformed, "its name is not UTF-8"))?;
        let entry = contents(kind, fields, metadata.bytes(), data);
        self.index.insert(name, entry.map_err(|error| error.within(format_args!("{name:?}")))?);
        Ok(())
    }

    /// A range of the file, counted from the header at `start`.
    fn segment(&self, what: &str, start: u64, (offset, len): (u64, u64)) -> Result<Storage> {
        let end = u128::from(start) + u128::from(offset) + u128::from(len);
        match len {
            0 => self.file.slice(0..0),
            _ if end > self.file.len() as u128 => Err(truncated(what, end, self.file.len())),
            _ => self.file.slice((start + offset) as usize..end as usize),
        }
    }
}

/// Splits the next entry off the table.
fn next_record<'a>(table: &mut &'a [u8]) -> Result<Fields<'a>> {
    let (len, left) = (Fields(table).u64()?, table.len());
    ensure!(len <= left as u64, Malformed, "it claims {len} bytes, but the table of entries has only {left} more");
    let record = &table[..len as usize];
    *table = table.get(len.next_multiple_of(RECORD_ALIGNMENT) as usize..).unwrap_or_default();
    Ok(Fields(record))
}

/// `fields` are those that only this kind of entry has.
fn contents(kind: u32, mut fields: Fields, metadata: &[u8], data: &Storage) -> Result<Entry> {
    let tensor_type = TensorType::parse(metadata);
    let entry = match kind {
        DATA => {
            let bytes = part("its data", data, fields.range()?)?;
            match &tensor_type {
                Some(tensor_type) if tensor_type.dtype().is_none() => Entry::opaque(bytes, tensor_type.0.clone()),
                _ => Entry::from_bytes(bytes),
            }
        }
        SPLAT => {
            let (len, pattern, [pattern_len]) = (fields.u64()?, fields.take::<MAX_PATTERN_LEN>()?, fields.take()?);
            let Some(pattern) = pattern.get(..pattern_len.into()) else {
                bail!(Malformed, "its pattern claims {pattern_len} bytes, over the limit of {MAX_PATTERN_LEN}")
            };
            let len = isize::try_from(len).map_err(|_| error!(Malformed, "{len} bytes are too many to address"))?;
            Entry::splat(pattern, len.unsigned_abs()).map_err(|error| error!(Malformed, "{error}"))?
        }
        EXTERNAL => bail!(Unsupported, "its data is in another file, which is not supported; embed it in the archive"),
        _ => bail!(Unsupported, "its type is {kind}, but must be 0 (skipped), 1 (splat) or 2 (data)"),
    };
    let entry = match tensor_type.as_ref().and_then(|found| Some((found.dtype()?, &found.0.shape))) {
        Some((dtype, shape)) => entry.typed(dtype, shape).map_err(|error| error!(Malformed, "{error}"))?,
        None => entry,
    };
    Ok(if metadata.is_empty() { entry } else { entry.with_metadata(metadata.to_vec()) })
}

/// A range of a segment.
fn part(what: &str, segment: &Storage, (offset, len): (u64, u64)) -> Result<Storage> {
    match offset.checked_add(len) {
        _ if len == 0 => segment.slice(0..0),
        Some(end) if end <= segment.len() as u64 => segment.slice(offset as usize..end as usize),
        _ => bail!(Malformed, "{what}, {len} bytes at offset {offset}, leaves a segment of {} bytes", segment.len()),
    }
}

/// The unread fields of a header or an entry.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk().ok_or_else(|| error!(Malformed, "it ends within its fields"))?;
        self.0 = rest;
        Ok(*field)
    }

    fn u64(&mut self) -> Result<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn range(&mut self) -> Result<(u64, u64)> {
        Ok((self.u64()?, self.u64()?))
    }
}
