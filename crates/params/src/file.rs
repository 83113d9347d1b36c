//! Getting at a file's bytes, and recognizing what a failed download leaves in place of them.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use hotshoe_tensor::{Error, Result, Storage, bail, ensure, error};

use crate::{LoadOptions, mapping::Mapping};

/// How much of a file is enough to tell its kind. A Git LFS pointer is never longer.
const HEAD_LEN: usize = 1024;

/// An open weight file.
pub(crate) struct WeightFile<'a> {
    file: File,
    /// What errors call it.
    name: &'a Path,
    len: usize,
    /// The first bytes.
    pub(crate) head: Vec<u8>,
}

impl<'a> WeightFile<'a> {
    pub(crate) fn open(path: &'a Path) -> Result<Self> {
        Self::new(open_regular(path)?, path)
    }

    /// Neither uses nor moves the file's cursor.
    pub(crate) fn new(file: File, name: &'a Path) -> Result<Self> {
        let status = file.metadata().map_err(|error| Error::io(name, error))?;
        check_regular(&status, name)?;
        let len = usize::try_from(status.len())
            .map_err(|_| error!(OutOfMemory, "{}: {} bytes are too many to address", name.display(), status.len()))?;
        ensure!(len > 0, Malformed, "{}: the file is empty (0 bytes); download it again", name.display());
        let mut head = vec![0; len.min(HEAD_LEN)];
        read_from_start(&file, &mut head).map_err(|error| Error::io(name, error))?;
        refuse_lfs_pointer(&head)
            .and_then(|()| refuse_web_page(&head))
            .map_err(|error| error.within(name.display()))?;
        Ok(Self { file, name, len, head })
    }

    /// Maps or reads the whole file and hands it to `parser`. Errors get the file's name.
    pub(crate) fn parse<T>(&self, options: &LoadOptions, parser: impl FnOnce(&Storage) -> Result<T>) -> Result<T> {
        let contents = if options.mmap { self.map() } else { self.read() };
        contents.and_then(|contents| parser(&contents)).map_err(|error| self.blame(error))
    }

    /// Puts the file's name before the message.
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.within(self.name.display())
    }

    fn map(&self) -> Result<Storage> {
        Mapping::new(&self.file).map(Storage::from_backing).map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => error!(OutOfMemory, "cannot map {} bytes: {error}", self.len),
            _ => error!(Io, "cannot map the file: {error}; turn off mmap to read it instead"),
        })
    }

    fn read(&self) -> Result<Storage> {
        Storage::filled(self.len, |bytes| {
            read_from_start(&self.file, bytes).map_err(|error| error!(Io, "cannot read the file: {error}"))
        })
    }
}

pub(crate) fn open_regular(path: &Path) -> Result<File> {
    // Checked before opening, which would wait forever on a named pipe.
    check_regular(&fs::metadata(path).map_err(|error| Error::io(path, error))?, path)?;
    File::open(path).map_err(|error| Error::io(path, error))
}

fn check_regular(status: &fs::Metadata, name: &Path) -> Result<()> {
    let found = if status.is_dir() { "a folder" } else { "a pipe, socket or device" };
    ensure!(status.is_file(), InvalidArgument, "{}: this is {found}, not a regular file", name.display());
    Ok(())
}

#[cfg(unix)]
fn read_from_start(file: &File, bytes: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, 0)
}

/// Goes through a short-lived mapping, as every kind of read moves the cursor on Windows.
#[cfg(not(unix))]
fn read_from_start(file: &File, bytes: &mut [u8]) -> io::Result<()> {
    io::Read::read_exact(&mut hotshoe_tensor::Backing::bytes(&Mapping::new(file)?), bytes)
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
