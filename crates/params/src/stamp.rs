//! What tells one state of a file from another, without reading it.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use hotshoe_tensor::{Error, Result};

/// An open file's status. Any write changes it, even one that keeps the size and puts the time of modification back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileStamp {
    path: PathBuf,
    id: Option<(u64, u64)>,
    size: u64,
    modified: Duration,
    /// Unix's ctime, which no program can set; elsewhere the time of creation.
    changed: Duration,
    mode: u32,
}

impl FileStamp {
    /// Asks the descriptor, so that it describes the file that is read even if `path` leads elsewhere by now.
    pub fn of(file: &File, path: &Path) -> Result<Self> {
        let status = file.metadata().map_err(|error| Error::io(path, error))?;
        let since_epoch = |time: std::io::Result<SystemTime>| {
            time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default()
        };
        #[cfg(unix)]
        let (id, changed, mode) = {
            use std::os::unix::fs::MetadataExt;
            let changed = Duration::new(status.ctime().unsigned_abs(), status.ctime_nsec() as u32);
            (Some((status.dev(), status.ino())), changed, status.mode())
        };
        #[cfg(not(unix))]
        let (id, changed, mode) = (None, since_epoch(status.created()), 0o666);
        Ok(Self { path: path.into(), id, size: status.len(), modified: since_epoch(status.modified()), changed, mode })
    }

    /// What it was opened as.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its device and inode, on Unix.
    pub fn id(&self) -> Option<(u64, u64)> {
        self.id
    }

    /// Its Unix permissions.
    pub fn mode(&self) -> u32 {
        self.mode
    }

    /// Equal for two stamps only if they are of one file in one state, by whatever path.
    pub fn identity(&self) -> String {
        format!("{:?} {} {} {}", self.id, self.size, self.modified.as_nanos(), self.changed.as_nanos())
    }

    /// For how much longer another write might leave the stamp as it is.
    pub fn rest_of_tick(&self) -> Duration {
        let counts_seconds = self.changed.subsec_nanos() == 0;
        let tick = Duration::from_millis(if counts_seconds { 2000 } else { 10 });
        let age = SystemTime::now().duration_since(UNIX_EPOCH + self.changed).unwrap_or_default();
        tick.saturating_sub(age)
    }
}
