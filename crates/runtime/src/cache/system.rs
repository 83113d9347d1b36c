//! What the cache needs of files, where systems differ.

use std::{
    fs::{DirBuilder, File},
    io,
    path::Path,
};

pub(super) use self::{basics::*, extras::*};

/// What a file was opened for.
pub(super) struct OpenMode {
    pub reads: bool,
    pub writes: bool,
    pub appends: bool,
}

/// Makes a folder and those above it, for this user alone.
pub(super) fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// A new file, for reading and writing.
#[cfg_attr(not(unix), allow(unused_variables))]
pub(super) fn create(path: &Path, mode: u32) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    options.read(true).write(true).create_new(true).open(path)
}

#[cfg(unix)]
mod basics {
    use std::os::unix::fs::FileExt;

    use rustix::{
        fs::{OFlags, fcntl_getfl, fstatvfs},
        process::{Resource, getrlimit},
    };

    use super::*;

    pub fn read_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
        file.read_exact_at(out, offset)
    }

    pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    pub(in crate::cache) fn open_mode(file: &File) -> io::Result<OpenMode> {
        let flags = fcntl_getfl(file)?;
        let (mode, appends) = (flags & OFlags::RWMODE, flags.contains(OFlags::APPEND));
        Ok(OpenMode { reads: mode != OFlags::WRONLY, writes: mode != OFlags::RDONLY, appends })
    }

    /// Fails if an empty file cannot grow to `size`. Passing the process's limit would raise SIGXFSZ, which kills.
    pub fn check_room(file: &File, size: u64) -> io::Result<()> {
        let lacks = |what: String| Err(io::Error::other(format!("the entry takes {size} bytes, but {what}")));
        // Some file systems, such as that of anonymous files, count no blocks.
        let counted = fstatvfs(file).ok().filter(|status| status.f_blocks > 0);
        match (
            getrlimit(Resource::Fsize).current,
            counted.map(|status| status.f_bavail.saturating_mul(status.f_frsize)),
        ) {
            (Some(limit), _) if size > limit => lacks(format!("this process may write files of only {limit}")),
            (_, Some(free)) if size > free => lacks(format!("the disk has only {free} free")),
            _ => Ok(()),
        }
    }
}

/// Positional reads and writes move the cursor here.
#[cfg(windows)]
mod basics {
    use std::os::windows::fs::FileExt;

    use super::*;

    pub fn read_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
        repeat(out.len(), |done| file.seek_read(&mut out[done..], offset + done as u64))
    }

    pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        repeat(bytes.len(), |done| file.seek_write(&bytes[done..], offset + done as u64))
    }

    fn repeat(len: usize, mut transfer: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
        let mut done = 0;
        while done < len {
            done += Some(transfer(done)?).filter(|&more| more > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
        }
        Ok(())
    }

    /// The first read or write tells otherwise.
    pub(in crate::cache) fn open_mode(_file: &File) -> io::Result<OpenMode> {
        Ok(OpenMode { reads: true, writes: true, appends: false })
    }

    /// A write reports the lack.
    pub fn check_room(_file: &File, _size: u64) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(target_os = "linux")]
mod extras {
    use std::{os::fd::AsRawFd, path::PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    use super::*;

    /// A new file in `folder` that has no name until [`link`] gives it one.
    pub fn create_unnamed(folder: &Path, mode: u32) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = File::from(open(folder, flags, Mode::from_raw_mode(mode)).ok()?);
        path_of(&file).exists().then_some(file)
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, path_of(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// Another opening of the same file, with a cursor and locks of its own.
    pub fn reopen(file: &File, write: bool) -> Option<File> {
        File::options().read(true).write(write).open(path_of(file)).ok()
    }

    /// For reading that leaves the time of access alone, which only the file's owner may ask for.
    pub fn open_unnoticed(path: &Path) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOATIME | OFlags::CLOEXEC;
        open(path, flags, Mode::empty()).map(File::from).or_else(|_| File::open(path))
    }

    fn path_of(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod extras {
    use super::*;

    pub fn create_unnamed(_folder: &Path, _mode: u32) -> Option<File> {
        None
    }

    pub fn link(_file: &File, _path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn reopen(_file: &File, _write: bool) -> Option<File> {
        None
    }

    pub fn open_unnoticed(path: &Path) -> io::Result<File> {
        File::open(path)
    }
}
