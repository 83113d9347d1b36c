//! Decides where a model's entry lies, and the key that it must bear.
//!
//! The file's name follows from the model's path and the settings. The key, inside the file, also covers the model's
//! files and the versions, so that an entry for newer weights takes the place of the old one.

use std::path::{self, Path, PathBuf};

use hotshoe_params::FileStamp;
use hotshoe_tensor::{Error, Result, bail, error};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::{
    CacheFile, CacheFolder, Failure,
    entry::{Entry, Opened},
    folder::{Slot, configured},
    format, name,
};
use crate::{Machine, Progress, Settings};

const NO_CACHE: &str = "cache_dir is \":nocache\"";

/// Where a model's weights come from.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The model's file or folder, with the links of its folder resolved.
    path: Option<PathBuf>,
    is_folder: bool,
    files: Vec<FileStamp>,
    derives_weights: bool,
    findings: Vec<String>,
}

impl Origin {
    /// `files` are all that hold its weights or say where they lie.
    pub fn new(path: Option<&Path>, files: Vec<FileStamp>) -> Self {
        let is_folder = path.is_some_and(Path::is_dir);
        let resolve = |path: &Path| {
            let absolute = path::absolute(path).unwrap_or_else(|_| path.into());
            // A file's own link stays: in the hub's cache it leads to a name that means nothing.
            let real = match absolute.parent().zip(absolute.file_name()).filter(|_| !is_folder) {
                Some((folder, name)) => folder.canonicalize().map(|folder| folder.join(name)),
                None => absolute.canonicalize(),
            };
            real.unwrap_or(absolute)
        };
        Self { path: path.map(resolve), is_folder, files, derives_weights: false, findings: Vec::new() }
    }

    /// For a model that computes weights from its own, which the settings for running a graph can change.
    #[must_use]
    pub fn deriving_weights(self) -> Self {
        Self { derives_weights: true, ..self }
    }

    /// Has the entry remember something that took reading the weights to find out, for [`CachePlan::recalls`].
    #[must_use]
    pub fn with_finding(mut self, finding: &str) -> Self {
        self.findings.push(finding.into());
        self
    }
}

/// What one cache would do for one model with one set of settings. Making it touches no entry.
#[derive(Clone, Debug)]
pub struct CachePlan {
    pub(super) place: Place,
    pub(super) key: u128,
    pub(super) files: Vec<FileStamp>,
    pub(super) model: Option<PathBuf>,
    /// Those that change the packed bytes.
    pub(super) settings: String,
    pub(super) findings: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Place {
    /// As asked, or by the nature of the model.
    Off(&'static str),
    /// Worth a warning.
    Unusable(Error),
    Store(Store),
}

#[derive(Clone, Debug)]
pub(super) enum Store {
    Folder(Slot),
    Supplied { file: CacheFile, mmap: bool },
}

/// What differs between the two caches.
struct Contents<'a> {
    /// Says what the entry is for, and is part of its name.
    words: Vec<String>,
    /// What else must not have changed.
    version: String,
    /// The setting that supplies a file, and its value.
    file: (&'static str, &'a Option<CacheFile>),
}

impl CachePlan {
    /// The weight cache's. Fails only if `settings` ask for the folder of a model that has none.
    #[doc(hidden)]
    pub fn for_weights(origin: Option<&Origin>, machine: &Machine, settings: &Settings) -> Result<Self> {
        let Some(origin) = origin else { return Ok(Self::off("the weights come from no file")) };
        let (device, version) = machine.layout.clone().unwrap_or_default();
        let mut words = vec![device];
        words.extend(settings.weights.map(|weights| format!("weights={weights}")));
        if origin.derives_weights {
            words.extend((!settings.fuse).then(|| "fuse=false".into()));
            words.extend((!settings.quantize_activations).then(|| "quantize_activations=false".into()));
        }
        let contents =
            Contents { words, version: version.to_string(), file: ("weight_cache_file", &settings.weight_cache_file) };
        let plan = Self::new(origin, contents, settings)?;
        Ok(match plan.place {
            Place::Off(NO_CACHE) => plan,
            _ if machine.layout.is_none() => Self::off("this driver packs no weights"),
            _ if origin.files.is_empty() => Self::off("the weights come from no file"),
            _ => plan,
        })
    }

    /// The same for the program cache.
    pub(crate) fn for_programs(origin: Option<&Origin>, machine: &Machine, settings: &Settings) -> Result<Self> {
        let Some((adapter, version)) = machine.programs.clone() else {
            return Ok(Self::off("only a GPU has programs to cache"));
        };
        let mut words = vec![format!("programs for {adapter}")];
        words.extend(settings.gpu.cache_programs_only.then(|| "cache_programs_only=true".into()));
        let contents = Contents { words, version, file: ("program_cache_file", &settings.program_cache_file) };
        let plan = Self::new(origin.unwrap_or(&Origin::new(None, Vec::new())), contents, settings)?;
        Ok(Self { findings: Vec::new(), ..plan })
    }

    pub(crate) fn off(reason: &'static str) -> Self {
        let (files, settings, findings) = Default::default();
        Self { place: Place::Off(reason), key: 0, files, model: None, settings, findings }
    }

    fn new(origin: &Origin, Contents { mut words, version, file }: Contents, settings: &Settings) -> Result<Self> {
        let suffix = settings.cache_suffix.as_deref().filter(|suffix| !suffix.is_empty());
        words.extend(suffix.map(|suffix| format!("cache_suffix={suffix}")));
        let described = words.join(" ");

        let identities: Vec<_> = origin.files.iter().map(FileStamp::identity).collect();
        let versions = (env!("CARGO_PKG_VERSION"), format::VERSION, version);
        let key = xxh3_128(format!("{versions:?} {described:?} {identities:?}").as_bytes());

        let slot = |folder: CacheFolder, is_own: bool, path: &Path| {
            // In the model's own folder the name must outlast a move of that folder.
            let within = if origin.is_folder { Path::new("") } else { Path::new(path.file_name().unwrap_or_default()) };
            let path = if is_own { within } else { path };
            let stem = if origin.is_folder { path.file_name() } else { path.file_stem() };
            let id = xxh3_64(&[path.as_os_str().as_encoded_bytes(), b"\0", described.as_bytes()].concat());
            let name = name::of_entry(&stem.unwrap_or("model".as_ref()).to_string_lossy(), suffix, id);
            Place::Store(Store::Folder(Slot { path: folder.path().join(name), folder, is_own, mmap: settings.mmap }))
        };
        let chosen = configured(settings.cache_dir.as_deref());
        let place = match (chosen.as_deref().and_then(Path::to_str), file.1, &origin.path) {
            (Some(":nocache"), ..) => Place::Off(NO_CACHE),
            (Some(""), None, None) => {
                bail!(
                    InvalidArgument,
                    "cache_dir is \"\", which means the model's own folder, but the model has no path"
                )
            }
            (_, Some(supplied), _) => {
                Place::Store(Store::Supplied { file: supplied.named(file.0), mmap: settings.mmap })
            }
            (_, None, None) if file.0 == "weight_cache_file" => {
                Place::Off("the model has no path, and no weight_cache_file is given")
            }
            (_, None, None) => Place::Off("the model has no path, and no program_cache_file is given"),
            (Some(""), None, Some(path)) => {
                let folder = if origin.is_folder { path } else { path.parent().unwrap_or(path) };
                slot(CacheFolder::new(Some(folder))?, true, path)
            }
            (_, None, Some(path)) => {
                CacheFolder::new(chosen.as_deref()).map_or_else(Place::Unusable, |folder| slot(folder, false, path))
            }
        };
        let Origin { path: model, files, findings, .. } = origin.clone();
        Ok(Self { place, key, files, model, settings: described, findings })
    }

    /// The key, even if the cache is off, of weights that come from files.
    pub(crate) fn identity(&self) -> Option<u128> {
        (!self.files.is_empty()).then_some(self.key)
    }

    /// Whether there is an entry, and it has this [finding](Origin::with_finding).
    #[doc(hidden)]
    pub fn recalls(&self, finding: &str) -> bool {
        let Place::Store(store) = &self.place else { return false };
        // Waiting for a writer would take longer than finding it out again.
        let opened = store.open(&|_, _| Err(error!(Aborted, "the entry is being written"))).ok().flatten();
        let entry = opened.and_then(|opened| Entry::read(opened, self.key).ok());
        entry.is_some_and(|entry| entry.findings().iter().any(|found| found == finding))
    }

    /// The key in hexadecimal, unless the cache is off.
    pub fn key(&self) -> Option<String> {
        matches!(self.place, Place::Store(_)).then(|| format!("{:032x}", self.key))
    }

    /// The entry's path, whether or not it exists yet. A supplied file has none.
    pub fn path(&self) -> Option<PathBuf> {
        if let Place::Store(Store::Folder(slot)) = &self.place { Some(slot.path.clone()) } else { None }
    }

    /// Why the cache is off, if it is.
    pub fn reason(&self) -> Option<String> {
        match &self.place {
            Place::Off(reason) => Some((*reason).into()),
            Place::Unusable(error) => Some(error.to_string()),
            Place::Store(_) => None,
        }
    }
}

impl Store {
    pub fn is_supplied(&self) -> bool {
        matches!(self, Self::Supplied { .. })
    }

    /// What errors call it.
    pub fn name(&self) -> &Path {
        match self {
            Self::Folder(slot) => &slot.path,
            Self::Supplied { file, .. } => Path::new(file.name),
        }
    }

    /// The file, unless there is none or it is empty.
    pub fn open(&self, progress: Progress) -> Result<Option<Opened>, Failure> {
        match self {
            Self::Folder(slot) => Ok(slot.open()),
            Self::Supplied { file, mmap } => file.open(*mmap, progress),
        }
    }
}
