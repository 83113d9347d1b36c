//! An entry in a file that the caller has opened.
//!
//! It cannot be renamed over, so it is rewritten in place, under an exclusive lock. Readers take a shared one, which a
//! mapping keeps for as long as it lives. A lock belongs to one opening of a file, and duplicates share it, so each use
//! opens the file anew. Where that cannot be done the entry is copied, never mapped, and checksums catch any race.

use std::{
    fmt,
    fs::{File, TryLockError},
    hash::{Hash, Hasher},
    io,
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use hotshoe_params::FileStamp;
use hotshoe_tensor::{Error, Result, ensure, error};

use super::{Failure, entry::Opened, system};
use crate::Progress;

/// How long a reader waits for a writer that adds nothing to the file.
const PATIENCE: Duration = Duration::from_secs(5);

/// An open file for a cache to use as its entry. Its cursor is neither used nor moved.
///
/// Two are equal if they are the same file.
#[derive(Clone)]
pub struct CacheFile {
    file: Arc<File>,
    /// Its device and inode.
    id: Option<(u64, u64)>,
    /// The setting that it was given as.
    pub(super) name: &'static str,
}

/// Unlocks a file whose opening is shared with the caller, so that closing our duplicate would not.
pub(super) struct Lease(Arc<File>);

impl Drop for Lease {
    fn drop(&mut self) {
        drop(self.0.unlock());
    }
}

impl CacheFile {
    pub(super) fn named(&self, name: &'static str) -> Self {
        Self { name, ..self.clone() }
    }

    /// Waits for a writer to finish. Gives `None` if the file is empty.
    pub(super) fn open(&self, mmap: bool, progress: Progress) -> Result<Option<Opened>, Failure> {
        let opened = self.reopen(false, mmap).map_err(Failure::Cache)?;
        let len = || opened.file.metadata().map(|status| status.len()).map_err(|error| self.fault(error));
        let (mut seen, mut since) = (len()?, Instant::now());
        while !self.is_taken(opened.file.try_lock_shared())? {
            progress(0, 0).map_err(Failure::Load)?;
            if len()? != seen {
                (seen, since) = (len()?, Instant::now());
            } else if since.elapsed() > PATIENCE {
                return Err(Failure::Cache(error!(TimedOut, "{} is locked, and nobody is filling it", self.name)));
            }
            thread::sleep(Duration::from_millis(10));
        }
        let is_empty = len()? == 0;
        Ok((!is_empty).then_some(opened))
    }

    /// Empties the file and lets `fill` write it. Gives `None`, and changes nothing, if anyone has it locked.
    pub(super) fn rewrite(
        &self,
        mmap: bool,
        sources: &[FileStamp],
        fill: impl FnOnce(&File) -> Result<(), Failure>,
    ) -> Result<Option<Opened>, Failure> {
        if self.id.is_some() && sources.iter().any(|source| source.id() == self.id) {
            return Err(Failure::Cache(error!(InvalidArgument, "{} is one of the model's own files", self.name)));
        }
        let opened = self.reopen(true, mmap).map_err(Failure::Cache)?;
        let file = &opened.file;
        if !self.is_taken(file.try_lock())? {
            return Ok(None);
        }
        let filled = file.set_len(0).map_err(|error| self.fault(error)).and_then(|()| fill(file));
        if filled.is_err() {
            drop(file.set_len(0));
        }
        // A process that was forked meanwhile shares this opening, so closing it might not unlock it.
        drop(file.unlock());
        filled?;
        Ok(self.is_taken(file.try_lock_shared())?.then_some(opened))
    }

    /// The new opening allows no more than the caller's does.
    fn reopen(&self, write: bool, mmap: bool) -> Result<Opened> {
        let (name, blame) = (self.name, |error| Error::io(Path::new(self.name), error));
        ensure!(self.file.metadata().map_err(blame)?.is_file(), InvalidArgument, "{name} is not a regular file");
        let mode = system::open_mode(&self.file).map_err(blame)?;
        ensure!(mode.reads, PermissionDenied, "{name} is not open for reading");
        ensure!(mode.writes || !write, PermissionDenied, "{name} lacks these weights, and is not open for writing");
        if let Some(file) = system::reopen(&self.file, write) {
            return Ok(Opened { file, mmap, _lease: None });
        }
        ensure!(!(mode.appends && write), InvalidArgument, "{name} is open for appending, not for updating");
        Ok(Opened { file: self.file.try_clone().map_err(blame)?, mmap: false, _lease: Some(Lease(self.file.clone())) })
    }

    fn is_taken(&self, attempt: Result<(), TryLockError>) -> Result<bool, Failure> {
        match attempt {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(self.fault(error)),
        }
    }

    fn fault(&self, error: io::Error) -> Failure {
        Failure::Cache(Error::io(Path::new(self.name), error))
    }
}

impl From<File> for CacheFile {
    fn from(file: File) -> Self {
        let name = "the cache file";
        Self { id: FileStamp::of(&file, Path::new(name)).ok().and_then(|stamp| stamp.id()), file: Arc::new(file), name }
    }
}

impl PartialEq for CacheFile {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) || self.id.is_some() && self.id == other.id
    }
}

impl Eq for CacheFile {}

impl Hash for CacheFile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Debug for CacheFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CacheFile").field(&self.file).finish()
    }
}
