//! The parameter index: weights by name, whichever files they came from.

use std::{fs::File, path::Path};

use hotshoe_tensor::{DType, Error, Result, Storage, Tensor, bail, error};
use indexmap::IndexMap;

use crate::{Metadata, file::WeightFile, folder, gguf, safetensors};

/// How [`ParameterIndex::load`] gets at a file's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadOptions {
    /// True, the default, maps the file, which must then stay unchanged while its tensors live. False reads all of it
    /// into memory.
    pub mmap: bool,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { mmap: true }
    }
}

/// One parameter.
#[derive(Clone, Debug)]
pub struct Entry(Contents);

#[derive(Clone, Debug)]
enum Contents {
    Tensor(Tensor),
    /// Elements of a type that has no [`DType`].
    Opaque {
        bytes: Storage,
        type_name: String,
    },
}

impl Entry {
    pub(crate) fn from_tensor(tensor: Tensor) -> Self {
        Self(Contents::Tensor(tensor))
    }

    pub(crate) fn opaque(bytes: Storage, type_name: String) -> Self {
        Self(Contents::Opaque { bytes, type_name })
    }

    /// The element type; `None` for bare bytes.
    pub fn dtype(&self) -> Option<DType> {
        self.as_tensor().map(Tensor::dtype)
    }

    /// The row-major shape; `None` for bare bytes.
    pub fn shape(&self) -> Option<&[usize]> {
        self.as_tensor().map(Tensor::shape)
    }

    /// The size in bytes.
    pub fn length(&self) -> usize {
        match &self.0 {
            Contents::Tensor(tensor) => tensor.byte_len(),
            Contents::Opaque { bytes, .. } => bytes.len(),
        }
    }

    fn as_tensor(&self) -> Option<&Tensor> {
        if let Contents::Tensor(tensor) = &self.0 { Some(tensor) } else { None }
    }
}

/// Parameters by key, in insertion order. Among duplicate keys the first wins, so an override is loaded first.
#[derive(Clone, Debug, Default)]
pub struct ParameterIndex {
    pub(crate) entries: IndexMap<String, Entry>,
    pub(crate) metadata: Metadata,
}

impl ParameterIndex {
    /// An empty index.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the parameters and metadata of a safetensors file, a shard index, a Hugging Face folder, or a GGUF file and
    /// its sibling shards. The extension tells the format; without a known one, the first bytes do.
    ///
    /// On failure nothing is added.
    pub fn load(&mut self, path: &Path, options: &LoadOptions) -> Result<()> {
        let loaded = if path.is_dir() { folder::load(path, options)? } else { load_path(path, options)? };
        self.merge(loaded);
        Ok(())
    }

    /// Adds an open GGUF file, without using or moving its cursor. The file may be closed afterwards.
    pub fn load_file(&mut self, file: &File, options: &LoadOptions) -> Result<()> {
        let name = Path::new("the open model file");
        let file = WeightFile::new(file.try_clone().map_err(|error| Error::io(name, error))?, name)?;
        self.merge(gguf::load(&file, None, options)?);
        Ok(())
    }

    /// Adds a tensor, unless `key` is already there.
    pub fn insert_tensor(&mut self, key: impl Into<String>, tensor: Tensor) {
        self.entries.entry(key.into()).or_insert(Entry::from_tensor(tensor));
    }

    /// The number of parameters.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no parameters.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether there is a parameter of this name.
    pub fn contains(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// The parameters' names in order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The parameter of this name.
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key)
    }

    /// The parameter as a row-major tensor that shares the file's memory and keeps it alive.
    pub fn tensor(&self, key: &str) -> Result<Tensor> {
        match &self.get(key).ok_or_else(|| error!(MissingKey, "there is no tensor named {key:?}"))?.0 {
            Contents::Tensor(tensor) => Ok(tensor.clone()),
            Contents::Opaque { type_name, .. } => {
                bail!(Unsupported, "tensor {key:?} has type {type_name}, which is not supported")
            }
        }
    }

    /// The metadata of every file loaded; here too the first value of a key wins.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn merge(&mut self, other: Self) {
        for (key, entry) in other.entries {
            self.entries.entry(key).or_insert(entry);
        }
        self.metadata.merge(other.metadata);
    }
}

fn load_path(path: &Path, options: &LoadOptions) -> Result<ParameterIndex> {
    let file = WeightFile::open(path)?;
    match Format::of(path, &file.head).map_err(|error| error.within(path.display()))? {
        Format::Gguf => gguf::load(&file, Some(path), options),
        Format::Safetensors => file.parse(options, safetensors::parse),
        Format::ShardIndex => folder::load_shards(path, options),
    }
}

enum Format {
    Gguf,
    Safetensors,
    ShardIndex,
}

impl Format {
    fn of(path: &Path, head: &[u8]) -> Result<Self> {
        const WANTED: &str = "Hotshoe reads safetensors and GGUF files";
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("gguf") => Self::Gguf,
            Some("safetensors") => Self::Safetensors,
            Some("json") => Self::ShardIndex,
            _ if head.starts_with(gguf::MAGIC) => Self::Gguf,
            _ if safetensors::has_magic(head) => Self::Safetensors,
            _ if head.trim_ascii_start().starts_with(b"{") => Self::ShardIndex,
            _ if head.starts_with(b"PK\x03\x04") || head.starts_with(b"\x80\x02") => {
                bail!(Unsupported, "this is a zip archive or a pickle, such as a PyTorch checkpoint; {WANTED}")
            }
            _ => bail!(
                Unsupported,
                "unknown format, starting with \"{}\"; {WANTED}",
                head[..head.len().min(8)].escape_ascii()
            ),
        })
    }
}
