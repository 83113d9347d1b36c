//! Reads an entry, and verifies each blob as it hands it out.

use std::{
    collections::HashMap,
    fs::File,
    io,
    sync::{Mutex, OnceLock},
};

use hotshoe_params::ResidentMapping;
use hotshoe_tensor::{Error, FreshStorage, Result, Storage, ensure, error};

use super::{
    Blob, Failure, Request,
    format::{HEADER_LEN, Header, PIECE, Table, checksum, padded},
    supplied::Lease,
    system,
};
use crate::lock;

/// The pieces that are verified between two looks for an interrupt.
const BATCH: usize = 64;

/// A file that may hold an entry, and that nobody rewrites while this or a mapping of it lives.
pub(super) struct Opened {
    pub file: File,
    pub mmap: bool,
    pub _lease: Option<Lease>,
}

/// An entry whose header and table are sound.
pub(super) struct Entry {
    opened: Opened,
    table: Table,
    /// By name and length, each blob's place in the table and its offset in the file.
    places: HashMap<(String, usize), (usize, usize)>,
    data_end: usize,
}

/// A part of a blob, with its padding.
struct Piece {
    offset: usize,
    len: usize,
    checksum: u64,
}

impl Entry {
    /// Fails, with the reason, unless the file holds a complete entry for `key`.
    pub fn read(opened: Opened, key: u128) -> Result<Self> {
        let header = read_header(&opened.file)?;
        ensure!(header.key == key, InvalidArgument, "the entry was for other weights, settings or another version");
        let table = read_table(&opened.file, &header)?;
        let (mut places, mut data_end) = (HashMap::new(), HEADER_LEN);
        for (index, record) in table.blobs.iter().enumerate() {
            places.insert((record.name.clone(), record.len), (index, data_end));
            data_end += padded(record.len);
        }
        Ok(Self { opened, table, places, data_end })
    }

    pub fn findings(&self) -> &[String] {
        &self.table.findings
    }

    pub fn has(&self, blob: &Blob) -> bool {
        self.place(blob).is_some()
    }

    /// All that it holds, in order.
    pub fn blobs(&self) -> Vec<Blob> {
        self.table.blobs.iter().map(|record| Blob { name: record.name.clone(), len: record.len }).collect()
    }

    pub fn data_len(&self) -> usize {
        self.table.blobs.iter().map(|record| record.len).sum()
    }

    /// Each blob of the request that it holds, verified and resident.
    pub fn load(&self, request: Request) -> Result<Vec<Option<Storage>>, Failure> {
        let (mut pieces, mut ranges, mut copied) = (Vec::new(), Vec::new(), 0);
        for blob in request.blobs {
            ranges.push(self.place(blob).map(|(index, offset)| {
                let starts = (0..padded(blob.len)).step_by(PIECE);
                pieces.extend(starts.zip(&self.table.blobs[index].checksums).map(|(start, &checksum)| Piece {
                    offset: offset + start,
                    len: PIECE.min(padded(blob.len) - start),
                    checksum,
                }));
                let start = if self.opened.mmap { offset } else { copied };
                copied += padded(blob.len);
                start..start + blob.len
            }));
        }
        let all = if self.opened.mmap { self.map(&pieces, request)? } else { self.copy(&pieces, copied, request)? };
        let slices = ranges.into_iter().map(|range| range.map(|range| all.slice(range)).transpose());
        slices.collect::<Result<_>>().map_err(Failure::Cache)
    }

    fn place(&self, blob: &Blob) -> Option<(usize, usize)> {
        self.places.get(&(blob.name.clone(), blob.len)).copied()
    }

    /// The whole file, so that offsets and addresses agree on where huge pages start.
    fn map(&self, pieces: &[Piece], request: Request) -> Result<Storage, Failure> {
        let mapping = ResidentMapping::new(&self.opened.file, self.data_end);
        let mapping = mapping.map_err(|cause| Failure::Cache(error!(Io, "cannot map the entry: {cause}")))?;
        in_parallel(pieces.len(), request, &|index| {
            let piece = &pieces[index];
            piece.verify(mapping.populate(piece.offset..piece.offset + piece.len).map_err(unreadable)?)
        })?;
        Ok(mapping.into_storage())
    }

    /// The pieces end to end, which take `len` bytes.
    fn copy(&self, pieces: &[Piece], len: usize, request: Request) -> Result<Storage, Failure> {
        let mut fresh = FreshStorage::new(len).map_err(|error| Failure::Load(error.within("the weights")))?;
        let (mut rest, file) = (fresh.bytes_mut(), &self.opened.file);
        let parts: Vec<_> = pieces.iter().filter_map(|piece| rest.split_off_mut(..piece.len)).map(Mutex::new).collect();
        in_parallel(pieces.len(), request, &|index| {
            let mut part = lock(&parts[index]);
            system::read_at(file, pieces[index].offset as u64, &mut part).map_err(unreadable)?;
            pieces[index].verify(&part)
        })?;
        Ok(fresh.share())
    }
}

impl Piece {
    fn verify(&self, bytes: &[u8]) -> Result<()> {
        let Self { offset, len, .. } = self;
        ensure!(checksum(bytes) == self.checksum, Malformed, "the entry was damaged in the {len} bytes from {offset}");
        Ok(())
    }
}

fn in_parallel(count: usize, request: Request, work: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<(), Failure> {
    for first in (0..count).step_by(BATCH) {
        (request.progress)(0, 0).map_err(Failure::Load)?;
        let failure = OnceLock::new();
        request.packer.spread(BATCH.min(count - first), &|index| {
            if let Err(error) = work(first + index) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), |error| Err(Failure::Cache(error)))?;
    }
    Ok(())
}

pub(super) fn read_header(file: &File) -> Result<Header> {
    let (mut bytes, len) = ([0; HEADER_LEN], file.metadata().map_err(unreadable)?.len());
    ensure!(len >= HEADER_LEN as u64, Malformed, "the entry was unfinished or damaged: it had {len} bytes");
    system::read_at(file, 0, &mut bytes).map_err(unreadable)?;
    Header::parse(&bytes, len)
}

pub(super) fn read_table(file: &File, header: &Header) -> Result<Table> {
    let len = usize::try_from(header.table.end - header.table.start).unwrap_or(usize::MAX);
    let bytes = Storage::filled(len, |bytes| system::read_at(file, header.table.start, bytes).map_err(unreadable))?;
    Table::parse(bytes.bytes(), header)
}

fn unreadable(cause: io::Error) -> Error {
    error!(Io, "the entry could not be read: {cause}")
}
