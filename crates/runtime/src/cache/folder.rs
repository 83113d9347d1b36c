//! The folder of entries: finding, replacing, listing and evicting them.

use std::{
    env,
    fs::{self, File, FileTimes, TryLockError},
    io,
    path::{self, Path, PathBuf},
    time::SystemTime,
};

use hotshoe_params::FileStamp;
use hotshoe_tensor::{Error, Result, ensure, error};
use tempfile::TempPath;

use super::{
    entry::{Opened, read_header, read_table},
    name, system,
};

const DEFAULT_LIMIT: u64 = 64_000_000_000;

/// A folder that holds entries of the weight cache, perhaps among other files. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheFolder(PathBuf);

/// One file of a [`CacheFolder`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheEntry {
    /// Where it is.
    pub path: PathBuf,
    /// Its size in bytes.
    pub size: u64,
    /// When a load last used it.
    pub last_used: SystemTime,
    /// The model that it was made from. An entry that is unfinished, damaged or of another format does not tell.
    pub model: Option<PathBuf>,
    /// The back end, the instruction set and the settings that it was packed with, for people to read.
    pub settings: Option<String>,
}

/// The place of one entry in a folder.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub folder: CacheFolder,
    pub path: PathBuf,
    /// Whether the folder is the model's, which has no size bound.
    pub is_own: bool,
    pub mmap: bool,
}

/// An entry that is being written. Dropping it leaves nothing.
pub(super) struct Aside<'a> {
    slot: &'a Slot,
    /// Locked, which tells it from the leftover of a killed process.
    file: File,
    /// Where the system allows, the file has no name until it is complete, and so vanishes with a killed process.
    name: Option<TempPath>,
}

/// `cache_dir`, or else `HOTSHOE_CACHE`.
pub(super) fn configured(cache_dir: Option<&Path>) -> Option<PathBuf> {
    cache_dir.map(PathBuf::from).or_else(|| variable("HOTSHOE_CACHE"))
}

impl CacheFolder {
    /// The folder `cache_dir`, or else the one that `HOTSHOE_CACHE` names, or else `hotshoe` in the user's cache folder.
    pub fn new(cache_dir: Option<&Path>) -> Result<Self> {
        let path = configured(cache_dir).or_else(|| Some(user_cache_folder()?.join("hotshoe")));
        let path = path.ok_or_else(|| error!(NotFound, "there is no home folder for the cache; set HOTSHOE_CACHE"))?;
        let is_folder = !matches!(path.to_str(), Some("" | ":nocache"));
        ensure!(is_folder, InvalidArgument, "cache_dir is {path:?}, but must name a folder here");
        path::absolute(&path).map(Self).map_err(|error| Error::io(&path, error))
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Its entries, and what killed processes have left unfinished, most recently used first.
    pub fn entries(&self) -> Result<Vec<CacheEntry>> {
        let mut entries = self.scan()?;
        for entry in &mut entries {
            let file = system::open_unnoticed(&entry.path).ok();
            if let Some(table) = file.and_then(|file| read_table(&file, &read_header(&file).ok()?).ok()) {
                (entry.model, entry.settings) = (table.model.map(PathBuf::from), Some(table.settings));
            }
        }
        Ok(entries)
    }

    /// Removes what [`entries`](Self::entries) lists, and nothing else, and gives that. Open models keep working.
    pub fn clear(&self) -> Result<Vec<CacheEntry>> {
        let entries = self.entries()?;
        let failures: Vec<_> = entries.iter().filter_map(|entry| remove(&entry.path).err()).collect();
        failures.into_iter().next().map_or(Ok(entries), Err)
    }

    /// [`entries`](Self::entries), without their descriptions.
    fn scan(&self) -> Result<Vec<CacheEntry>> {
        let listing = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing.map_err(|error| Error::io(&self.0, error))?,
        };
        let describe = |item: fs::DirEntry| {
            let (name, path) = (item.file_name().into_string().ok()?, item.path());
            let is_entry = name::is_entry(&name);
            let status = (is_entry || name::is_unfinished(&name)).then(|| item.metadata().ok())??;
            let last_used = status.accessed().or_else(|_| status.modified()).ok()?;
            let is_listed = status.is_file() && (is_entry || !is_being_written(&path));
            is_listed.then_some(CacheEntry { path, size: status.len(), last_used, model: None, settings: None })
        };
        let mut entries: Vec<_> = listing.flatten().filter_map(describe).collect();
        entries.sort_by(|a, b| (b.last_used, &a.path).cmp(&(a.last_used, &b.path)));
        Ok(entries)
    }
}

impl Slot {
    /// What cannot be opened counts as absent: writing it will tell why.
    pub fn open(&self) -> Option<Opened> {
        // Opening a named pipe would wait for ever.
        let file = self.path.is_file().then(|| File::open(&self.path).ok())??;
        Some(self.used(file))
    }

    /// Recency is the time of access, which is set outright since most mounts keep it only by the day.
    fn used(&self, file: File) -> Opened {
        drop(file.set_times(FileTimes::new().set_accessed(SystemTime::now())));
        Opened { file, mmap: self.mmap, _lease: None }
    }

    /// Removes leftovers, and the least recently used entries that would put the folder over its bound.
    fn make_room(&self, size: u64) -> Result<()> {
        let limit = if self.is_own { u64::MAX } else { limit()? };
        ensure!(size <= limit, Io, "the entry takes {size} bytes, but HOTSHOE_CACHE_LIMIT allows {limit}");
        let mut total = size;
        for entry in self.folder.scan()?.iter().filter(|entry| entry.path != self.path) {
            let is_leftover = entry.path.to_string_lossy().ends_with(name::UNFINISHED);
            total = total.saturating_add(if is_leftover { 0 } else { entry.size });
            if is_leftover || total > limit {
                // Another user's entry may have to stay.
                drop(remove(&entry.path));
            }
        }
        Ok(())
    }

    /// Gives a fresh name beside the entry's to the file that `make` puts there.
    fn temporary<T>(&self, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
        let mut prefix = self.path.file_name().unwrap_or_default().to_owned();
        prefix.push(".");
        let made = tempfile::Builder::new().prefix(&prefix).suffix(name::UNFINISHED).make_in(self.folder.path(), make);
        Ok(made?.into_parts())
    }
}

impl<'a> Aside<'a> {
    /// An empty file for an entry of `size` bytes, which only those who may read all of `sources` may read.
    pub fn begin(slot: &'a Slot, size: u64, sources: &[FileStamp]) -> Result<Self> {
        let (folder, mode) =
            (slot.folder.path(), sources.iter().fold(0o644, |mode, file| mode & (file.mode() | 0o600)));
        let blame = |error| Error::io(folder, error);
        if !slot.is_own {
            system::create_private_folder(folder).map_err(blame)?;
        }
        slot.make_room(size)?;
        let (file, name) = match system::create_unnamed(folder, mode) {
            Some(file) => (file, None),
            None => slot
                .temporary(|path| system::create(path, mode))
                .map(|(file, name)| (file, Some(name)))
                .map_err(blame)?,
        };
        // Without locks, the worst is that another process removes the file, and this load goes uncached.
        drop(file.try_lock());
        Ok(Self { slot, file, name })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Takes the entry's name in one step. Whoever has mapped the old file keeps it.
    pub fn commit(self) -> Result<Opened> {
        let Self { slot, file, name } = self;
        let name = name.map_or_else(|| slot.temporary(|path| system::link(&file, path)).map(|((), name)| name), Ok);
        // Opened anew, so that the mapping has no right to write, holds no lock, and shows under the entry's name.
        let rename = |name: TempPath| File::open(&name).and_then(|file| Ok(name.persist(&slot.path).map(|()| file)?));
        let file = name.and_then(rename).map_err(|error| Error::io(&slot.path, error))?;
        Ok(slot.used(file))
    }
}

fn is_being_written(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io(path, error)),
        _ => Ok(()),
    }
}

/// `HOTSHOE_CACHE_LIMIT` in bytes.
fn limit() -> Result<u64> {
    let Some(text) = env::var_os("HOTSHOE_CACHE_LIMIT").filter(|text| !text.is_empty()) else {
        return Ok(DEFAULT_LIMIT);
    };
    let lower = text.to_string_lossy().trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"].iter().position(|&prefix| prefix == unit.strip_suffix('b').unwrap_or(unit));
    let number = number.trim().parse::<f64>().ok().filter(|&number| number >= 0.0);
    let bytes = number.zip(power).map(|(number, power)| (number * 1e3f64.powi(power as i32)) as u64);
    bytes.ok_or_else(|| error!(InvalidArgument, "HOTSHOE_CACHE_LIMIT is {text:?}, but must be a size such as 20GB"))
}

fn user_cache_folder() -> Option<PathBuf> {
    let in_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    variable(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" })
        .or_else(|| Some(env::home_dir()?.join(in_home)))
}

/// A variable's value as a path, in which a leading `~` is the home folder. An empty one counts as unset.
fn variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    let in_home = path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    in_home.or(Some(path))
}
