//! Naming a model, and finding its files.

use std::{
    fmt,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use hotshoe_models::{ModelKind, check_folder};
use hotshoe_params::{FileReading, ParameterIndex};
use hotshoe_tensor::{Error, Result, ensure, error};

#[cfg(feature = "hub")]
use crate::hub;
use crate::{
    modules::onnx_files,
    progress::{Progress, Report},
};

/// What to open: a hub id, a Hugging Face folder, a GGUF file (any shard), an open GGUF file, or an ONNX file.
///
/// A hub id is `owner/name`, or `owner/name:Q4_K_M` to pick one of a repository's GGUF files, or
/// `owner/name:onnx/model.onnx` for one of its ONNX files. A path that exists wins over a hub id of the same spelling.
#[derive(Clone, Debug)]
pub struct Model {
    name: Name,
    revision: Option<String>,
}

#[derive(Clone, Debug)]
enum Name {
    PathOrId(PathBuf),
    Open(Arc<File>),
}

/// A model's files on this machine.
pub(crate) enum Files {
    Folder(PathBuf),
    /// A GGUF or an ONNX file.
    Single(PathBuf),
    OpenGguf(Arc<File>),
}

/// The files that must be fetched from the hub.
#[derive(Clone, Copy)]
pub(crate) enum Needs {
    Tokenizer,
    Parameters,
    Weights,
    Adapter,
}

impl Model {
    /// The branch, tag or commit of a hub id. Opening a local model that has one fails.
    #[must_use]
    pub fn revision(mut self, revision: impl Into<String>) -> Self {
        self.revision = Some(revision.into());
        self
    }

    /// The file or folder that holds the parameters. Those of a hub id are downloaded, whatever their architecture.
    ///
    /// `progress` is called on this thread, and its error ends the download.
    #[doc(hidden)]
    pub fn fetch_parameters(&self, progress: &dyn Fn(Progress) -> Result<()>) -> Result<PathBuf> {
        match self.locate(Needs::Parameters, progress)? {
            Files::Folder(path) | Files::Single(path) => Ok(path),
            Files::OpenGguf(_) => Err(error!(InvalidArgument, "{self} has no path")),
        }
    }

    /// Which class opens it, unless it is wanted as another that it can be. A hub id is downloaded.
    ///
    /// `progress` is called on this thread, and its error ends the download.
    #[doc(hidden)]
    pub fn kind(&self, progress: &dyn Fn(Progress) -> Result<()>) -> Result<ModelKind> {
        self.locate_built_in(progress)?.kind(self)
    }

    /// [`locate`](Self::locate), for the weights of a model that is not ONNX.
    pub(crate) fn locate_built_in(&self, report: Report) -> Result<Files> {
        let files = self.locate(Needs::Weights, report)?;
        ensure!(
            onnx_files(&files).is_empty(),
            Unsupported,
            "{self} is an ONNX model, which opens as a Module; generating text, embedding it and transcribing need \
             safetensors or GGUF weights"
        );
        Ok(files)
    }

    /// The default name of its module: a file's stem, or the name of a folder or a repository.
    pub(crate) fn stem(&self) -> String {
        let stem = match &self.name {
            Name::Open(_) => None,
            Name::PathOrId(path) if path.is_file() => path.file_stem().map(|stem| stem.to_string_lossy().into_owned()),
            Name::PathOrId(path) if path.is_dir() => {
                let path = if path.file_name().is_some() { Some(path.clone()) } else { path.canonicalize().ok() };
                path.and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()))
            }
            Name::PathOrId(id) => id.to_str().and_then(|id| {
                let (repository, file) = id.split_once(':').unwrap_or((id, ""));
                file.strip_suffix(".onnx").unwrap_or(repository).rsplit('/').next().map(String::from)
            }),
        };
        stem.unwrap_or_else(|| "model".into())
    }

    /// Finds the files, downloading them if need be.
    pub(crate) fn locate(&self, needs: Needs, report: Report) -> Result<Files> {
        let files = match &self.name {
            Name::Open(file) => Files::OpenGguf(file.clone()),
            Name::PathOrId(path) => match fs::metadata(path) {
                Ok(_) => Files::at(path.clone()),
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                    return fetch(path, self.revision.as_deref(), needs, report).map(Files::at);
                }
                Err(error) => return Err(Error::io(path, error)),
            },
        };
        match &self.revision {
            Some(revision) => {
                Err(error!(InvalidArgument, "revision is {revision:?}, but {self} is local, not a hub id"))
            }
            None => Ok(files),
        }
    }
}

#[cfg(feature = "hub")]
fn fetch(name: &Path, revision: Option<&str>, needs: Needs, report: Report) -> Result<PathBuf> {
    let Some(id) = name.to_str().filter(|name| hub::is_id(name)) else {
        return Err(error!(NotFound, "model {name:?} is no file or folder, nor a hub id of the form owner/name"));
    };
    let needs = match needs {
        Needs::Tokenizer => hub::Needs::Tokenizer,
        Needs::Parameters => hub::Needs::Parameters,
        Needs::Weights => hub::Needs::Weights,
        Needs::Adapter => hub::Needs::Adapter,
    };
    hub::fetch(id, revision, needs, report)
}

#[cfg(not(feature = "hub"))]
fn fetch(name: &Path, _revision: Option<&str>, _needs: Needs, _report: Report) -> Result<PathBuf> {
    Err(error!(NotFound, "model {name:?} is no file or folder; hub ids need the `hub` feature"))
}

impl Files {
    fn at(path: PathBuf) -> Self {
        if path.is_dir() { Self::Folder(path) } else { Self::Single(path) }
    }

    /// That of the built-in `model` whose files these are.
    pub(crate) fn kind(&self, model: &Model) -> Result<ModelKind> {
        match self {
            Self::Folder(folder) => ModelKind::of_folder(folder),
            _ => ModelKind::of_gguf(self.index(FileReading::Mapped)?.metadata()).map_err(|error| error.within(model)),
        }
    }

    /// [`index`](Self::index), once a folder's config has shown that it can be run.
    pub(crate) fn checked_index(&self, reading: FileReading) -> Result<ParameterIndex> {
        if let Self::Folder(folder) = self {
            check_folder(folder)?;
        }
        self.index(reading)
    }

    /// Reads the headers of the weight files.
    pub(crate) fn index(&self, reading: FileReading) -> Result<ParameterIndex> {
        let load = |path| ParameterIndex::from_path(path, &reading.options(), reading.interrupt());
        match self {
            Self::Folder(folder) => load(folder),
            Self::OpenGguf(file) => ParameterIndex::from_open_gguf(file, reading),
            Self::Single(path) => {
                ensure!(
                    !path.extension().is_some_and(|extension| extension == "safetensors" || extension == "json"),
                    InvalidArgument,
                    "{}: this is only part of a model; give the folder that holds it and config.json",
                    path.display()
                );
                load(path)
            }
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Name::PathOrId(path) => path.display().fmt(f),
            Name::Open(_) => f.write_str("the open model file"),
        }
    }
}

impl From<File> for Model {
    fn from(file: File) -> Self {
        Self { name: Name::Open(Arc::new(file)), revision: None }
    }
}

impl From<&Model> for Model {
    fn from(model: &Model) -> Self {
        model.clone()
    }
}

macro_rules! from_names {
    ($($name:ty),+) => {
        $(
            impl From<$name> for Model {
                fn from(name: $name) -> Self {
                    Self { name: Name::PathOrId(name.into()), revision: None }
                }
            }
        )+
    };
}

from_names!(&str, String, &String, &Path, PathBuf, &PathBuf);
