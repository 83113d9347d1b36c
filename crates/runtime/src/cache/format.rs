//! An entry's bytes: a header, the blobs, and a table of them. A checksum covers every byte.

use std::ops::Range;

use hotshoe_tensor::{Result, ensure, error};
use serde::{Deserialize, Serialize};
pub(super) use xxhash_rust::xxh3::xxh3_64 as checksum;

const MAGIC: [u8; 8] = *b"HOTSHOE\0";
/// Of this file's layout. That of the blobs is their back end's to count.
pub(super) const VERSION: u64 = 1;
pub(super) const HEADER_LEN: usize = 64;
/// Each blob is padded with zeros to a multiple of this.
pub(super) const ALIGNMENT: usize = 64;
/// A blob has a checksum for each piece of this size, so that threads can share a large one.
pub(super) const PIECE: usize = 4 << 20;

/// It is written last, and so marks the entry as complete.
pub(super) struct Header {
    pub key: u128,
    /// It ends the file.
    pub table: Range<u64>,
    pub table_checksum: u64,
}

/// Stored as JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct Table {
    /// The model's path, for people.
    pub model: Option<String>,
    /// What it was packed with, for people.
    pub settings: String,
    /// What was learnt by reading the model's weights.
    pub findings: Vec<String>,
    /// They lie end to end in this order, from the end of the header.
    pub blobs: Vec<Record>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub name: String,
    pub len: usize,
    /// Of each piece, with the padding.
    pub checksums: Vec<u64>,
}

impl Header {
    pub fn to_bytes(&self) -> [u8; HEADER_LEN] {
        let (magic, key) = (u64::from_le_bytes(MAGIC), self.key);
        let words = [magic, VERSION, key as u64, (key >> 64) as u64, self.table.start, self.table.end];
        let mut bytes = [0; HEADER_LEN];
        let (slots, _) = bytes.as_chunks_mut();
        slots.iter_mut().zip(words.into_iter().chain([self.table_checksum])).for_each(|(slot, word)| {
            *slot = word.to_le_bytes();
        });
        let (body, sum) = bytes.split_at_mut(HEADER_LEN - 8);
        sum.copy_from_slice(&checksum(body).to_le_bytes());
        bytes
    }

    /// `file_len` is that of the whole entry.
    pub fn parse(bytes: &[u8; HEADER_LEN], file_len: u64) -> Result<Self> {
        let words: [u64; 8] = std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
        let [_, version, low, high, start, end, table_checksum, sum] = words;
        ensure!(bytes.starts_with(&MAGIC), Malformed, "the entry was unfinished or damaged: it had no header");
        ensure!(version == VERSION, Unsupported, "the entry had format {version}, not {VERSION}");
        ensure!(sum == checksum(&bytes[..HEADER_LEN - 8]), Malformed, "the entry's header was damaged");
        ensure!(start <= end && end == file_len, Malformed, "the entry was damaged: {file_len} bytes, not {end}");
        Ok(Self { key: u128::from(high) << 64 | u128::from(low), table: start..end, table_checksum })
    }
}

impl Table {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).map_err(|cause| error!(Internal, "cannot write the entry's table: {cause}"))
    }

    /// Checks that the blobs exactly fill the room between the header and the table.
    pub fn parse(bytes: &[u8], header: &Header) -> Result<Self> {
        let intact = Some(bytes).filter(|bytes| checksum(bytes) == header.table_checksum);
        let table = intact.and_then(|bytes| serde_json::from_slice::<Self>(bytes).ok());
        let fits = |table: &Self| {
            let end = table.blobs.iter().try_fold(HEADER_LEN, |start, record| {
                let padded = record.len.checked_next_multiple_of(ALIGNMENT)?;
                start.checked_add(padded).filter(|_| record.checksums.len() == padded.div_ceil(PIECE))
            });
            end.is_some_and(|end| end as u64 == header.table.start)
        };
        table.filter(fits).ok_or_else(|| error!(Malformed, "the entry's table was damaged"))
    }
}

/// The room that a blob takes.
pub(super) fn padded(len: usize) -> usize {
    len.next_multiple_of(ALIGNMENT)
}
