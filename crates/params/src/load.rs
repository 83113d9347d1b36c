//! Opening weight files of every format.

use std::{fs::File, path::Path};

use hotshoe_tensor::{Error, Result, ensure, error};

use crate::{Access, FileHandle, Format, ParameterIndex, file::WeightFile, folder, gguf, irpa, npy, npz, safetensors};

/// How a file is loaded. The default maps it, for reading only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadOptions {
    pub(crate) format: Option<Format>,
    pub(crate) access: Access,
    pub(crate) mmap: bool,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { format: None, access: Access::READ, mmap: true }
    }
}

impl LoadOptions {
    /// The file's format. Without one the extension tells it, or else the first bytes.
    #[must_use]
    pub fn format(self, format: impl Into<Option<Format>>) -> Self {
        Self { format: format.into(), ..self }
    }

    /// Whether the parameters may be read.
    #[must_use]
    pub fn readable(self, readable: bool) -> Self {
        Self { access: Access { readable, ..self.access }, ..self }
    }

    /// Whether the parameters may be written. Writes reach the file, mapped or not.
    #[must_use]
    pub fn writable(self, writable: bool) -> Self {
        Self { access: Access { writable, ..self.access }, ..self }
    }

    /// True maps the file, which others must then leave unchanged while its tensors live. False reads all of it now.
    #[must_use]
    pub fn mmap(self, mmap: bool) -> Self {
        Self { mmap, ..self }
    }
}

/// One call's options, and what it asks now and then whether to stop.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) options: LoadOptions,
    pub(crate) interrupt: &'a dyn Fn() -> Result<()>,
}

/// How a model's files are brought into memory.
#[derive(Clone, Copy)]
pub enum FileReading<'a> {
    /// Page by page, as they are used.
    Mapped,
    /// All at once. The function is called now and then, and its error ends the work.
    Copied(&'a dyn Fn() -> Result<()>),
}

impl<'a> FileReading<'a> {
    /// The one that the setting `mmap` asks for.
    pub fn new(mmap: bool, interrupt: &'a dyn Fn() -> Result<()>) -> Self {
        if mmap { Self::Mapped } else { Self::Copied(interrupt) }
    }

    /// For reading only, in any format.
    pub fn options(self) -> LoadOptions {
        LoadOptions::default().mmap(matches!(self, Self::Mapped))
    }

    /// What to ask whether to stop.
    pub fn interrupt(self) -> &'a dyn Fn() -> Result<()> {
        if let Self::Copied(interrupt) = self { interrupt } else { &|| Ok(()) }
    }

    pub(crate) fn request(self) -> Request<'a> {
        Request { options: self.options(), interrupt: self.interrupt() }
    }
}

impl ParameterIndex {
    /// Adds the parameters and metadata of a weight file, a shard index, a Hugging Face folder, or a GGUF file and its
    /// sibling shards. On failure nothing is added.
    pub fn load(&mut self, path: &Path, options: &LoadOptions) -> Result<()> {
        Self::from_path(path, options, &|| Ok(())).map(|loaded| self.merge(loaded))
    }

    /// What [`load`](Self::load) would add. `interrupt` is called now and then, and its error ends the work.
    pub fn from_path(path: &Path, options: &LoadOptions, interrupt: &dyn Fn() -> Result<()>) -> Result<Self> {
        let request = Request { options: *options, interrupt };
        if path.is_dir() {
            check_sharded_format(path, "folder", options)?;
            folder::load(path, request)
        } else if is_shard_index(path, options)? {
            check_sharded_format(path, "shard index", options)?;
            folder::load_shards(path, request)
        } else {
            load_one(&WeightFile::open(path, request)?, Some(path))
        }
    }

    /// The parameters and metadata of one file, whose handle must allow what the options ask for.
    pub fn from_file_handle(handle: &FileHandle, options: &LoadOptions) -> Result<Self> {
        load_one(&WeightFile::new(handle.clone(), Request { options: *options, interrupt: &|| Ok(()) })?, None)
    }

    /// Those of an open GGUF model, without using or moving its cursor. The file may be closed afterwards.
    pub fn from_open_gguf(file: &File, reading: FileReading) -> Result<Self> {
        let name = Path::new("the open model file");
        let file = file.try_clone().map_err(|error| Error::io(name, error))?;
        let request = Request { options: reading.options().format(Format::Gguf), ..reading.request() };
        load_one(&WeightFile::new(FileHandle::wrap_named(file, name, Access::READ)?, request)?, None)
    }
}

fn is_shard_index(path: &Path, options: &LoadOptions) -> Result<bool> {
    if Format::from_extension(path).is_some() {
        return Ok(false);
    }
    let head = WeightFile::open(path, FileReading::Mapped.request())?.head;
    let named_so = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    // A safetensors file may start with a brace too, but its header's length has zero bytes in it.
    Ok((named_so && options.format.is_none()) || (head.trim_ascii_start().starts_with(b"{") && !head.contains(&0)))
}

fn check_sharded_format(path: &Path, what: &str, options: &LoadOptions) -> Result<()> {
    let (path, format) = (path.display(), options.format.unwrap_or(Format::Safetensors));
    ensure!(format == Format::Safetensors, InvalidArgument, "{path}: a {what} holds safetensors, not {format}");
    Ok(())
}

fn load_one(file: &WeightFile, path: Option<&Path>) -> Result<ParameterIndex> {
    let named = file.request.options.format.or_else(|| Format::from_extension(file.name()));
    match named.map_or_else(|| Format::from_magic(&file.head), Ok).map_err(|error| file.blame(error))? {
        Format::Gguf => gguf::load(file, path),
        Format::Safetensors => file.index(safetensors::parse),
        Format::Irpa => file.index(irpa::parse),
        Format::Npz if file.request.options.access.writable => Err(file.blame(error!(
            Unsupported,
            "npz cannot be writable, as writes would break its checksums; save it in another format first"
        ))),
        Format::Npz => file.index(npz::parse),
        Format::Npy => {
            // Without a file name, it gets the key that NumPy gives an unnamed array.
            let named = path.or(Format::from_extension(file.name()).and(Some(file.name())));
            let key = named.and_then(Path::file_stem).map_or("arr_0".into(), |stem| stem.to_string_lossy());
            file.index(|contents| npy::parse(contents, &key))
        }
    }
}
