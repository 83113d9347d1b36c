//! Getting at a weight file's bytes, and recognizing what a failed download leaves in place of them.

use std::path::Path;

use hotshoe_tensor::{Error, Result, Storage, bail, ensure, error};

use crate::{
    Access, Entry, FileHandle, FileReading, FileStamp, LoadOptions, ParameterIndex, handle::Source, load::Request,
};

/// How much of a file is enough to tell its kind. A Git LFS pointer is never longer.
const HEAD_LEN: usize = 1024;
/// How much is preloaded between looks for an interrupt.
const READ_LEN: usize = 8 << 20;

/// A weight file that is being loaded.
pub(crate) struct WeightFile<'a> {
    handle: FileHandle,
    pub(crate) request: Request<'a>,
    len: usize,
    /// Taken before anything is read.
    stamp: Option<FileStamp>,
    /// The first bytes.
    pub(crate) head: Vec<u8>,
}

impl<'a> WeightFile<'a> {
    pub(crate) fn open(path: &Path, request: Request<'a>) -> Result<Self> {
        Self::new(FileHandle::open(path, needed_access(&request.options))?, request)
    }

    pub(crate) fn new(handle: FileHandle, request: Request<'a>) -> Result<Self> {
        handle.access().check(needed_access(&request.options), "the file handle")?;
        let (name, stamp, len) = (handle.name().display(), handle.stamp()?, handle.length()?);
        ensure!(len > 0, Malformed, "{name}: the file is empty (0 bytes); download it again");
        let mut head = vec![0; len.min(HEAD_LEN)];
        Entry::from_file_handle(&handle, head.len(), 0)?.read_at(0, &mut head)?;
        refuse_lfs_pointer(&head).and_then(|()| refuse_web_page(&head)).map_err(|error| error.within(name))?;
        Ok(Self { handle, request, len, stamp, head })
    }

    /// Maps or reads the whole file, and hands it to `parser`.
    pub(crate) fn index(&self, parser: impl FnOnce(&Storage) -> Result<ParameterIndex>) -> Result<ParameterIndex> {
        let contents = self.contents()?;
        self.adopt(parser(&contents), &contents)
    }

    /// The whole file, mapped or read.
    pub(crate) fn contents(&self) -> Result<Storage> {
        match &self.handle.source {
            Source::Memory(memory) => Ok(memory.clone()),
            Source::File(file) if self.request.options.mmap => {
                file.map(0..self.len, self.request.options.access.writable)
            }
            Source::File(file) => Storage::filled(self.len, |bytes| {
                bytes.chunks_mut(READ_LEN).enumerate().try_for_each(|(index, piece)| {
                    (self.request.interrupt)()?;
                    file.read_at(index * READ_LEN, piece)
                })
            }),
        }
    }

    /// Takes what was parsed from `contents`: entries get the access asked for, and an error gets the file's name.
    pub(crate) fn adopt(&self, parsed: Result<ParameterIndex>, contents: &Storage) -> Result<ParameterIndex> {
        let mut index = parsed.map_err(|error| self.blame(error))?;
        for entry in index.entries.values_mut() {
            entry.grant(self.request.options.access, &self.handle.source, contents, self.request.options.mmap);
        }
        index.files.extend(self.stamp.clone());
        Ok(index)
    }

    pub(crate) fn name(&self) -> &Path {
        self.handle.name()
    }

    /// Puts the file's name before the message.
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.within(self.name().display())
    }
}

/// The whole of a model file in a format that another crate parses, mapped or read. Its stamp is added to `stamps`.
pub fn read_file(path: &Path, reading: FileReading, stamps: &mut Vec<FileStamp>) -> Result<Storage> {
    let file = WeightFile::open(path, reading.request())?;
    stamps.extend(file.stamp.clone());
    file.contents()
}

/// The header is read even if the parameters may not be.
fn needed_access(options: &LoadOptions) -> Access {
    Access::new(true, options.access.writable)
}

pub(crate) fn refuse_lfs_pointer(contents: &[u8]) -> Result<()> {
    if !contents.starts_with(b"version https://git-lfs.github.com/spec/") {
        return Ok(());
    }
    let pointer = String::from_utf8_lossy(contents);
    let size = pointer.lines().find_map(|line| line.strip_prefix("size ")?.trim().parse::<u64>().ok());
    let size = size.map(|size| format!(" of {size} bytes")).unwrap_or_default();
    bail!(Malformed, "this is a Git LFS pointer, not the file{size} that it stands for; run `git lfs pull` to fetch it")
}

fn refuse_web_page(head: &[u8]) -> Result<()> {
    let start = head.trim_ascii_start().to_ascii_lowercase();
    let is_page = start.starts_with(b"<!doctype html") || start.starts_with(b"<html");
    ensure!(
        !is_page,
        Malformed,
        "this is a web page, not a weight file; download the file itself, not the page about it"
    );
    Ok(())
}

/// The error for a file that has `found` bytes where `what` needs `wanted`.
pub(crate) fn truncated(what: &str, wanted: impl std::fmt::Display, found: usize) -> Error {
    error!(Malformed, "the file is truncated: {what} needs {wanted} bytes, but it has {found}; download it again")
}

pub(crate) fn check_shard_exists(shard: &Path, named_by: &Path) -> Result<()> {
    ensure!(
        shard.try_exists().map_err(|error| Error::io(shard, error))?,
        NotFound,
        "{}: this shard is missing, and {} needs it; download every shard into the same folder",
        shard.display(),
        named_by.file_name().unwrap_or_default().display()
    );
    Ok(())
}
