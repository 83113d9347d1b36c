//! Writes an entry, one blob at a time.
//!
//! It is written with plain writes and mapped only afterwards, since a mapping reports a full disk with SIGBUS.

use std::{fs::File, sync::Mutex};

use hotshoe_tensor::{Error, FreshStorage, Storage};

use super::{
    Blob, CachePlan, Failure, Request,
    entry::Entry,
    folder::Aside,
    format::{HEADER_LEN, Header, PIECE, Record, Table, checksum, padded},
    key::Store,
    system,
};
use crate::lock;

/// Writes start and end on multiples of this, which lets the page cache hold the file in huge pages.
const HUGE_PAGE: usize = 2 << 20;
/// How much is written between reports, each of which may end the load.
const WRITE_LEN: usize = 16 * HUGE_PAGE;

/// Where the bytes of a blob come from.
pub(super) enum Source<'a> {
    /// An earlier entry.
    Kept(&'a Storage),
    /// The packer, at this index.
    Packed(usize),
}

/// Replaces what `store` holds by `blobs`. Gives `None` if it is a supplied file that others have locked.
pub(super) fn write(
    plan: &CachePlan,
    store: &Store,
    blobs: &[(&Blob, Source)],
    request: Request,
) -> Result<Option<Entry>, Failure> {
    let record = |(blob, _): &(&Blob, _)| Record {
        name: blob.name.clone(),
        len: blob.len,
        // The widest numbers, so that the size below is not too low.
        checksums: vec![u64::MAX; padded(blob.len).div_ceil(PIECE)],
    };
    let model = plan.model.as_ref().map(|path| path.display().to_string());
    let (settings, findings) = (plan.settings.clone(), plan.findings.clone());
    let table = Table { model, settings, findings, blobs: blobs.iter().map(record).collect() };
    let data_len: usize = blobs.iter().map(|(blob, _)| padded(blob.len)).sum();
    let size = (HEADER_LEN + data_len + table.to_bytes().map_err(Failure::Cache)?.len()) as u64;

    let fill = |file: &File| {
        let blame = |error| Failure::Cache(Error::io(store.name(), error));
        system::check_room(file, size).map_err(blame)?;
        plan.outwait_clock_tick();
        Writer { file, blame: &blame, request, data_len }.write(plan.key, blobs, table)
    };
    let opened = match store {
        Store::Folder(slot) => {
            let aside = Aside::begin(slot, size, &plan.files).map_err(Failure::Cache)?;
            fill(aside.file())?;
            aside.commit().map_err(Failure::Cache)?
        }
        Store::Supplied { file, mmap } => match file.rewrite(*mmap, &plan.files, fill)? {
            Some(opened) => opened,
            None => return Ok(None),
        },
    };
    Entry::read(opened, plan.key).map(Some).map_err(Failure::Cache)
}

struct Writer<'a> {
    /// Empty.
    file: &'a File,
    blame: &'a dyn Fn(std::io::Error) -> Failure,
    request: Request<'a>,
    data_len: usize,
}

impl Writer<'_> {
    /// Only one blob is in memory at a time. The header is zeros until the rest is there.
    fn write(&self, key: u128, blobs: &[(&Blob, Source)], mut table: Table) -> Result<(), Failure> {
        let largest = blobs.iter().map(|(blob, _)| padded(blob.len)).max().unwrap_or(0);
        let mut staging = FreshStorage::new(HUGE_PAGE.min(HEADER_LEN + self.data_len) + largest)
            .map_err(|error| Failure::Load(error.within("the weights")))?;
        let staging = staging.bytes_mut();
        let (mut written, mut staged) = (0, HEADER_LEN);
        for ((blob, source), record) in blobs.iter().zip(&mut table.blobs) {
            let before = written + staged - HEADER_LEN;
            let progress = &|done| self.progress(before + done);
            progress(0).map_err(Failure::Load)?;
            let room = &mut staging[staged..staged + padded(blob.len)];
            // The first touch of a large blob's pages can take seconds.
            for piece in room.chunks_mut(PIECE) {
                piece.fill(0);
                progress(0).map_err(Failure::Load)?;
            }
            match *source {
                Source::Kept(bytes) => {
                    room[..blob.len].copy_from_slice(bytes.bytes());
                    bytes.release_pages();
                }
                Source::Packed(index) => {
                    self.request.packer.pack(index, &mut room[..blob.len], progress).map_err(Failure::Load)?;
                }
            }
            let pieces: Vec<_> = room.chunks(PIECE).zip(record.checksums.iter_mut().map(Mutex::new)).collect();
            self.request.packer.spread(pieces.len(), &|index| **lock(&pieces[index].1) = checksum(pieces[index].0));

            staged += padded(blob.len);
            let whole = staged - staged % HUGE_PAGE;
            for (index, piece) in staging[..whole].chunks(WRITE_LEN).enumerate() {
                self.write_at(written + index * WRITE_LEN, piece)?;
                progress(blob.len).map_err(Failure::Load)?;
            }
            if whole > 0 {
                staging.copy_within(whole..staged, 0);
                (written, staged) = (written + whole, staged - whole);
            }
        }
        self.write_at(written, &staging[..staged])?;

        let (start, table) = (written + staged, table.to_bytes().map_err(Failure::Cache)?);
        self.write_at(start, &table)?;
        let header =
            Header { key, table: start as u64..(start + table.len()) as u64, table_checksum: checksum(&table) };
        self.write_at(0, &header.to_bytes())?;
        self.file.sync_data().map_err(self.blame)?;
        self.progress(self.data_len).map_err(Failure::Load)
    }

    fn progress(&self, done: usize) -> Result<(), Error> {
        (self.request.progress)(done as u64, self.data_len as u64)
    }

    fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<(), Failure> {
        system::write_at(self.file, offset as u64, bytes).map_err(self.blame)
    }
}
