//! The public parameter index.

use std::{fmt, path::Path};

use hotshoe_params::{Entry, Provider, SharedIndex};

use crate::{
    Access, FileHandle, Format, LoadOptions, Metadata, MetadataValue, ParameterEntry, ParameterProvider, Progress,
    Result, Stage, Tensor,
};

/// How an index is saved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SaveOptions {
    format: Option<Format>,
    max_shard_size: Option<u64>,
}

impl SaveOptions {
    /// The file's format. Without one the extension tells it.
    #[must_use]
    pub fn format(self, format: impl Into<Option<Format>>) -> Self {
        Self { format: format.into(), ..self }
    }

    /// Spreads safetensors over shards of at most this many bytes of data. A larger parameter gets a shard to itself.
    #[must_use]
    pub fn max_shard_size(self, bytes: impl Into<Option<u64>>) -> Self {
        Self { max_shard_size: bytes.into(), ..self }
    }
}

/// Parameters by key, in insertion order. Clones are the same index.
///
/// Among duplicate keys the first wins, so loading an override first replaces a weight.
///
/// ```
/// use hotshoe::{Access, LoadOptions, ParameterIndex, Tensor};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("weights.gguf");
/// let index = ParameterIndex::new();
/// index.add_buffer("bias", &Tensor::from_vec(vec![0.5f32, 2.0], &[2])?, Access::READ, None)?;
/// index.set_metadata("general.name", "tiny");
/// index.save(&path)?;
///
/// let loaded = ParameterIndex::new();
/// loaded.load(&path, &LoadOptions::default())?;
/// assert_eq!(loaded.tensor("bias")?.as_slice::<f32>()?, [0.5, 2.0]);
/// assert_eq!(loaded.metadata().string("general.name")?, Some("tiny"));
/// # Ok::<(), hotshoe::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct ParameterIndex(SharedIndex);

impl ParameterIndex {
    /// An empty index.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the parameters and metadata of a weight file, a shard index, a Hugging Face folder, or a GGUF file and its
    /// sibling shards. On failure nothing is added.
    pub fn load(&self, path: impl AsRef<Path>, options: &LoadOptions) -> Result<()> {
        self.load_with_interrupt(path, options, &|| Ok(()))
    }

    /// [`load`](Self::load), calling `interrupt` now and then on this thread. Its error ends the work.
    pub fn load_with_interrupt(
        &self,
        path: impl AsRef<Path>,
        options: &LoadOptions,
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let loaded = hotshoe_params::ParameterIndex::from_path(path.as_ref(), options, interrupt)?;
        self.0.write().merge(loaded);
        Ok(())
    }

    /// Adds the parameters and metadata of one file, whose handle must be readable and allow what the options ask for.
    pub fn load_from_file_handle(&self, handle: &FileHandle, options: &LoadOptions) -> Result<()> {
        let loaded = hotshoe_params::ParameterIndex::from_file_handle(&handle.0, options)?;
        self.0.write().merge(loaded);
        Ok(())
    }

    /// Adds a contiguous CPU tensor, which is retained and not copied.
    pub fn add_buffer(&self, key: &str, buffer: &Tensor, access: Access, metadata: Option<&[u8]>) -> Result<()> {
        self.add(key, Entry::from_buffer(super::lent(buffer)?, access), metadata)
    }

    /// Adds `length` bare bytes at `offset` in a file, with the handle's access.
    pub fn add_from_file_handle(
        &self,
        key: &str,
        handle: &FileHandle,
        length: usize,
        offset: usize,
        metadata: Option<&[u8]>,
    ) -> Result<()> {
        self.add(key, Entry::from_file_handle(&handle.0, length, offset), metadata)
    }

    /// Adds bare bytes that repeat a pattern of 1 to 16 bytes a whole number of times, and take no storage.
    pub fn add_splat(&self, key: &str, pattern: &[u8], total_length: usize, metadata: Option<&[u8]>) -> Result<()> {
        self.add(key, Entry::splat(pattern, total_length), metadata)
    }

    /// Makes room for `capacity` parameters in all.
    pub fn reserve(&self, capacity: usize) -> Result<()> {
        self.0.write().reserve(capacity)
    }

    /// The number of parameters.
    pub fn len(&self) -> usize {
        self.0.read().len()
    }

    /// Whether there are no parameters.
    pub fn is_empty(&self) -> bool {
        self.0.read().is_empty()
    }

    /// Whether there is a parameter of this name.
    pub fn contains(&self, key: &str) -> bool {
        self.0.read().contains(key)
    }

    /// The parameters' names in order.
    pub fn keys(&self) -> Vec<String> {
        self.0.read().keys().map(String::from).collect()
    }

    /// The names and parameters in order.
    pub fn items(&self) -> Vec<(String, ParameterEntry)> {
        self.0.read().iter().map(|(key, entry)| (key.into(), ParameterEntry(entry.clone()))).collect()
    }

    /// The parameter of this name.
    pub fn get(&self, key: &str) -> Option<ParameterEntry> {
        self.0.read().get(key).cloned().map(ParameterEntry)
    }

    /// A view of the parameter, which keeps its memory alive. Bare bytes are a vector of uint8.
    ///
    /// Splats, and compressed or big-endian data, are expanded on each call.
    pub fn tensor(&self, key: &str) -> Result<Tensor> {
        self.0.tensor(key).map(Tensor::new)
    }

    /// A copy of the metadata of every file loaded; here too the first value of a key wins.
    pub fn metadata(&self) -> Metadata {
        self.0.read().metadata().clone()
    }

    /// Sets a key of the metadata that [`save`](Self::save) writes, and gives its earlier value.
    pub fn set_metadata(&self, key: &str, value: impl Into<MetadataValue>) -> Option<MetadataValue> {
        self.0.write().metadata_mut().insert(key, value)
    }

    /// Takes a key out of the metadata, and gives its value.
    pub fn remove_metadata(&self, key: &str) -> Option<MetadataValue> {
        self.0.write().metadata_mut().remove(key)
    }

    /// Writes the index in the format that the extension names.
    ///
    /// An old file is replaced only when the new one is complete, so it may be loaded, even by this index.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path, &SaveOptions::default())
    }

    /// [`save`](Self::save) with options.
    pub fn save_with(&self, path: impl AsRef<Path>, options: &SaveOptions) -> Result<()> {
        self.save_with_progress(path, options, &|_| Ok(()))
    }

    /// [`save_with`](Self::save_with), reporting on the calling thread. An error from `progress` ends the work.
    pub fn save_with_progress(
        &self,
        path: impl AsRef<Path>,
        options: &SaveOptions,
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<()> {
        let SaveOptions { format, max_shard_size } = *options;
        let name = &path.as_ref().to_string_lossy();
        let report = |done, total| progress(Progress { stage: Stage::Write, name, done, total });
        let options = hotshoe_params::SaveOptions { format, max_shard_size, progress: Some(&report) };
        self.snapshot().save(path.as_ref(), &options)
    }

    /// Serves these parameters, and those added later, under `scope`.
    ///
    /// At most `max_concurrent_operations` of its reads and writes run at once; by default 16.
    pub fn create_provider(&self, scope: &str, max_concurrent_operations: Option<usize>) -> Result<ParameterProvider> {
        Provider::new(self.0.clone(), scope, max_concurrent_operations).map(ParameterProvider)
    }

    /// The present entries and metadata, for long work that must not hold the lock.
    pub(crate) fn snapshot(&self) -> hotshoe_params::ParameterIndex {
        self.0.read().clone()
    }

    fn add(&self, key: &str, entry: Result<Entry>, metadata: Option<&[u8]>) -> Result<()> {
        let mut entry = entry.map_err(|error| error.within(format_args!("tensor {key:?}")))?;
        if let Some(metadata) = metadata {
            entry = entry.with_metadata(metadata.into());
        }
        self.0.write().insert(key, entry);
        Ok(())
    }
}

impl fmt::Debug for ParameterIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.items()).finish()
    }
}
