//! File handles: an open file, or memory that stands for one, with what may be done to it.

use std::{
    fmt,
    fs::{self, File},
    io,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use hotshoe_tensor::{Error, Result, Storage, ensure, error};

use crate::{FileStamp, mapping};

/// What may be done to a parameter or a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// Whether it may be read.
    pub readable: bool,
    /// Whether it may be written.
    pub writable: bool,
}

impl Access {
    /// Reading only.
    pub const READ: Self = Self::new(true, false);
    /// Writing only.
    pub const WRITE: Self = Self::new(false, true);
    /// Both.
    pub const READ_WRITE: Self = Self::new(true, true);

    /// Either, both or neither.
    pub const fn new(readable: bool, writable: bool) -> Self {
        Self { readable, writable }
    }

    /// Fails if `wanted` asks for more than this allows.
    pub(crate) fn check(self, wanted: Self, what: &str) -> Result<()> {
        ensure!(self.readable || !wanted.readable, PermissionDenied, "{what} is not readable");
        ensure!(self.writable || !wanted.writable, PermissionDenied, "{what} is not writable");
        Ok(())
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match (self.readable, self.writable) {
            (true, true) => "read-write",
            (true, false) => "read-only",
            (false, true) => "write-only",
            (false, false) => "no access",
        })
    }
}

/// An open file, or memory that stands for one. It stays open while a clone or a parameter needs it.
#[derive(Clone, Debug)]
pub struct FileHandle {
    pub(crate) source: Source,
    access: Access,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Memory(Storage),
    File(Arc<OpenFile>),
}

impl FileHandle {
    /// Stands `memory` in for a file, without copying it.
    pub fn wrap_memory(memory: Storage, access: Access) -> Result<Self> {
        Access::new(true, !memory.is_readonly()).check(access, "the buffer")?;
        Ok(Self { source: Source::Memory(memory), access })
    }

    /// Takes over a regular file that is open for `access`. Its cursor is not used.
    pub fn wrap_fd(file: File, access: Access) -> Result<Self> {
        Self::wrap_named(file, Path::new("the open file"), access)
    }

    /// Opens an existing regular file.
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        Self::wrap_named(open_regular(path, access)?, path, access)
    }

    /// What may be done to it.
    pub fn access(&self) -> Access {
        self.access
    }

    /// The present size in bytes.
    pub fn length(&self) -> Result<usize> {
        match &self.source {
            Source::Memory(memory) => Ok(memory.len()),
            Source::File(file) => file.len(),
        }
    }

    /// What errors call it: its path, if that is known.
    pub fn name(&self) -> &Path {
        match &self.source {
            Source::Memory(_) => Path::new("the buffer"),
            Source::File(file) => &file.name,
        }
    }

    /// The file's present status. Memory has none.
    pub(crate) fn stamp(&self) -> Result<Option<FileStamp>> {
        match &self.source {
            Source::Memory(_) => Ok(None),
            Source::File(file) => FileStamp::of(&file.file, &file.name).map(Some),
        }
    }

    pub(crate) fn wrap_named(file: File, name: &Path, access: Access) -> Result<Self> {
        check_regular(&file.metadata().map_err(|error| Error::io(name, error))?, name)?;
        #[cfg(unix)]
        check_open_mode(&file, access).map_err(|error| error.within(name.display()))?;
        Ok(Self { source: Source::File(Arc::new(OpenFile { file, name: name.into() })), access })
    }
}

/// A regular file that is read and written by position, so that threads can share it.
#[derive(Debug)]
pub(crate) struct OpenFile {
    file: File,
    name: PathBuf,
}

impl OpenFile {
    fn len(&self) -> Result<usize> {
        let len = self.file.metadata().map_err(|error| Error::io(&self.name, error))?.len();
        usize::try_from(len).map_err(|_| self.blame(error!(OutOfMemory, "{len} bytes are too many to address")))
    }

    pub(crate) fn map(&self, range: Range<usize>, writable: bool) -> Result<Storage> {
        // Touching a mapping past the file's end would kill the process.
        if self.len()? < range.end {
            return Err(self.shrunk(range.end));
        }
        let len = range.len();
        mapping::map(&self.file, range, writable).map_err(|error| {
            self.blame(match error.kind() {
                io::ErrorKind::OutOfMemory => error!(OutOfMemory, "cannot map {len} bytes: {error}"),
                _ => error!(Io, "cannot map the file: {error}; turn off mmap to read it instead"),
            })
        })
    }

    #[cfg(unix)]
    pub(crate) fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, out, offset as u64).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.shrunk(offset + out.len()),
            _ => Error::io(&self.name, error),
        })
    }

    /// Goes through a short-lived mapping, as every kind of read moves the cursor on Windows.
    #[cfg(windows)]
    pub(crate) fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(self.map(offset..offset + out.len(), false)?.bytes());
        Ok(())
    }

    #[cfg(unix)]
    pub(crate) fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let written = std::os::unix::fs::FileExt::write_all_at(&self.file, bytes, offset as u64);
        written.map_err(|error| Error::io(&self.name, error))
    }

    #[cfg(windows)]
    pub(crate) fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            let written = std::os::windows::fs::FileExt::seek_write(&self.file, &bytes[done..], (offset + done) as u64);
            done += written.map_err(|error| Error::io(&self.name, error))?;
        }
        Ok(())
    }

    fn shrunk(&self, wanted: usize) -> Error {
        self.blame(error!(Io, "the file has shrunk since it was opened, to less than the {wanted} bytes needed"))
    }

    fn blame(&self, error: Error) -> Error {
        error.within(self.name.display())
    }
}

pub(crate) fn open_regular(path: &Path, access: Access) -> Result<File> {
    // Checked before opening, which would wait forever on a named pipe.
    check_regular(&fs::metadata(path).map_err(|error| Error::io(path, error))?, path)?;
    let mut options = File::options();
    options.read(access.readable || !access.writable).write(access.writable);
    options.open(path).map_err(|error| Error::io(path, error))
}

fn check_regular(status: &fs::Metadata, name: &Path) -> Result<()> {
    let found = if status.is_dir() { "a folder" } else { "a pipe, socket or device" };
    ensure!(status.is_file(), InvalidArgument, "{}: this is {found}, not a regular file", name.display());
    Ok(())
}

#[cfg(unix)]
fn check_open_mode(file: &File, wanted: Access) -> Result<()> {
    use rustix::fs::{OFlags, fcntl_getfl};
    let flags = fcntl_getfl(file).map_err(|error| error!(Io, "{error}"))?;
    let mode = flags & OFlags::RWMODE;
    let opened = Access::new(mode != OFlags::WRONLY, mode != OFlags::RDONLY);
    opened.check(wanted, &format!("it was opened {opened}, and so"))?;
    ensure!(
        !(wanted.writable && flags.contains(OFlags::APPEND)),
        InvalidArgument,
        "it was opened for appending, which sends every write to its end; open it for updating (\"r+b\")"
    );
    Ok(())
}
