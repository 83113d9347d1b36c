//! Replacing a file in one step: the new one is written beside it, synced, and then renamed over it.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use hotshoe_tensor::{Error, Result, bail, ensure};
use tempfile::TempPath;

/// As in Linux.
const MAX_LINKS: usize = 40;

/// A complete file that has yet to take its place. Dropping it deletes it.
pub(crate) struct Aside {
    temporary: TempPath,
    target: PathBuf,
}

impl Aside {
    /// Lets `fill` write what is to be at `path`, or at the file that `path` links to.
    pub(crate) fn write(path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<Self> {
        let io_error = |error| Error::io(path, error);
        let old = check_replaceable(path)?;
        let target = follow_links(path)?;
        // A new file gets the usual permissions. A replacement is private until it has the old file's.
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, if old.is_some() { 0o600 } else { 0o666 });
        let create = |path: &Path| options.write(true).create_new(true).open(path);
        let made = tempfile::Builder::new().prefix(".hotshoe-").suffix(".part").make_in(folder_of(&target), create);
        let (file, temporary) = made.map_err(io_error)?.into_parts();
        if let Some(old) = old {
            inherit_access(&file, &old).map_err(io_error)?;
        }
        fill(&file)?;
        file.sync_all().map_err(io_error)?;
        Ok(Self { temporary, target })
    }

    /// Deletes the file that this one will replace, ahead of time.
    pub(crate) fn remove_old(&self) -> Result<()> {
        remove_if_present(&self.target)
    }

    pub(crate) fn commit(self) -> Result<()> {
        self.temporary.persist(&self.target).map_err(|failure| Error::io(&self.target, failure.error))?;
        sync_folder(&self.target);
        Ok(())
    }
}

/// The status of the file at `path`, if there is one. Fails wherever writing it in place would.
pub(crate) fn check_replaceable(path: &Path) -> Result<Option<fs::Metadata>> {
    let status = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        status => status.map_err(|error| Error::io(path, error))?,
    };
    let found = if status.is_dir() { "a folder" } else { "a pipe, socket or device" };
    ensure!(status.is_file(), InvalidArgument, "{}: this is {found}; give the path of a regular file", path.display());
    // Renaming needs no right to the file itself, so it alone would replace one that is write-protected.
    match File::options().write(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Error::io(path, error)),
        _ => Ok(Some(status)),
    }
}

pub(crate) fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(Error::io(path, error)),
        Err(_) => {}
        Ok(()) => sync_folder(path),
    }
    Ok(())
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut target = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(next) = fs::read_link(&target) else { return Ok(target) };
        target = folder_of(&target).join(next);
    }
    bail!(Io, "{}: there are more than {MAX_LINKS} levels of symbolic links", path.display())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn inherit_access(file: &File, old: &fs::Metadata) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Few users may give a file away, but most may choose its group.
        drop(fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid()))));
    }
    // File systems without permissions refuse to set any, but give every file the same.
    if file.metadata()?.permissions() == old.permissions() { Ok(()) } else { file.set_permissions(old.permissions()) }
}

/// Makes a change of names outlast a power cut, on the systems that can sync a folder.
fn sync_folder(member: &Path) {
    drop(File::open(folder_of(member)).and_then(|folder| folder.sync_all()));
}
