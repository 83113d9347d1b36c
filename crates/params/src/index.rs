//! The parameter index: weights by name, whichever files they came from.

use hotshoe_tensor::{Error, Result, Tensor, error};
use indexmap::IndexMap;

use crate::{Entry, FileStamp, Metadata};

/// Parameters by key, in insertion order. Among duplicate keys the first wins, so an override is loaded first.
#[derive(Clone, Debug, Default)]
pub struct ParameterIndex {
    pub(crate) entries: IndexMap<String, Entry>,
    pub(crate) metadata: Metadata,
    pub(crate) files: Vec<FileStamp>,
}

impl ParameterIndex {
    /// An empty index.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a parameter, unless `key` is already there.
    pub fn insert(&mut self, key: impl Into<String>, entry: Entry) {
        self.entries.entry(key.into()).or_insert(entry);
    }

    /// Adds a tensor, unless `key` is already there.
    pub fn insert_tensor(&mut self, key: impl Into<String>, tensor: Tensor) {
        self.insert(key, Entry::from_tensor(tensor));
    }

    /// Adds the parameters and metadata of `other` whose keys are not here yet.
    pub fn merge(&mut self, other: Self) {
        for (key, entry) in other.entries {
            self.insert(key, entry);
        }
        self.metadata.merge(other.metadata);
        self.files.extend(other.files);
    }

    /// The same parameters, with `prefix` before each key.
    #[must_use]
    pub fn prefixed(self, prefix: &str) -> Self {
        Self {
            entries: self.entries.into_iter().map(|(key, entry)| (format!("{prefix}{key}"), entry)).collect(),
            ..self
        }
    }

    /// The files that were loaded into it, as they were when they were opened.
    pub fn files(&self) -> &[FileStamp] {
        &self.files
    }

    /// Makes room for `capacity` parameters in all.
    pub fn reserve(&mut self, capacity: usize) -> Result<()> {
        let reserved = self.entries.try_reserve(capacity.saturating_sub(self.len()));
        reserved.map_err(|_| error!(OutOfMemory, "cannot make room for {capacity} parameters"))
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

    /// The parameter of this name, or an error that says it is missing.
    pub fn entry(&self, key: &str) -> Result<&Entry> {
        self.get(key).ok_or_else(|| error!(MissingKey, "there is no tensor named {key:?}"))
    }

    /// The keys and parameters in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Entry)> + Clone {
        self.entries.iter().map(|(key, entry)| (key.as_str(), entry))
    }

    /// The parameter as [`Entry::tensor`] gives it.
    pub fn tensor(&self, key: &str) -> Result<Tensor> {
        self.entry(key)?.tensor().map_err(blame(key))
    }

    /// The metadata of every file loaded; here too the first value of a key wins.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The metadata, to change before saving.
    pub fn metadata_mut(&mut self) -> &mut Metadata {
        &mut self.metadata
    }
}

/// Puts a parameter's name before an error's message.
pub(crate) fn blame(key: &str) -> impl FnOnce(Error) -> Error {
    move |error| error.within(format_args!("tensor {key:?}"))
}
