//! `hs.ParameterIndex`.

use hotshoe::{Access, Error, ErrorKind, Format, LoadOptions, SaveOptions};
use pyo3::{
    prelude::*,
    types::{PyByteArray, PyBytes, PyDict, PyIterator, PyList, PyString},
};

use super::{Count, FileHandle, ParameterEntry, ParameterProvider, metadata};
use crate::{
    arguments::Argument,
    error::Raise,
    interrupt::{self, detached},
    tensor::Tensor,
};

type Optional<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// Parameters by key, in insertion order. Among duplicate keys the first wins, so an override is loaded first.
#[pyclass(module = "hotshoe", frozen, mapping, weakref)]
pub struct ParameterIndex(pub hotshoe::ParameterIndex);

#[pymethods]
impl ParameterIndex {
    #[new]
    fn new() -> Self {
        Self(hotshoe::ParameterIndex::new())
    }

    /// Adds a gguf, safetensors, irpa, npz or npy file, a shard index, or a Hugging Face folder.
    ///
    /// Writes to a file loaded with `writable=True` reach the file, mapped or not. On failure nothing is added.
    #[pyo3(signature = (file_path, format=None, readable=true, writable=false, mmap=true))]
    fn load(
        &self,
        file_path: &Bound<PyAny>,
        format: Optional,
        readable: bool,
        writable: bool,
        mmap: bool,
    ) -> PyResult<()> {
        let path = super::path(Argument::new("file_path", file_path))?;
        let options = load_options(format, Access::new(readable, writable))?.mmap(mmap);
        detached(file_path.py(), || self.0.load_with_interrupt(path, &options, &interrupt::check))
    }

    /// Adds the parameters of one file, with the handle's permissions.
    #[pyo3(signature = (file_handle, format=None))]
    fn load_from_file_handle(&self, file_handle: &Bound<PyAny>, format: Optional) -> PyResult<()> {
        let handle = handle(file_handle)?;
        let options = load_options(format, handle.access())?;
        detached(file_handle.py(), || self.0.load_from_file_handle(&handle, &options))
    }

    /// Adds a contiguous array, which is retained, not copied, and keeps its dtype and shape.
    #[pyo3(signature = (key, buffer, readable=true, writable=false, metadata=None))]
    fn add_buffer(
        &self,
        key: &Bound<PyAny>,
        buffer: &Bound<PyAny>,
        readable: bool,
        writable: bool,
        metadata: Optional,
    ) -> PyResult<()> {
        let is_bare = buffer.is_instance_of::<PyBytes>() || buffer.is_instance_of::<PyByteArray>();
        let (py, key, buffer) = (key.py(), super::key(key)?, super::buffer("buffer", buffer)?);
        let (access, metadata) = (Access::new(readable, writable), entry_metadata(metadata)?);
        if is_bare {
            let handle = hotshoe::FileHandle::wrap_memory(&buffer, access).or_raise(py)?;
            return self.0.add_from_file_handle(&key, &handle, buffer.byte_len(), 0, metadata.as_deref()).or_raise(py);
        }
        self.0.add_buffer(&key, &buffer, access, metadata.as_deref()).or_raise(py)
    }

    /// Adds `length` bare bytes at `offset` in a file, with the handle's permissions.
    #[pyo3(
        signature = (key, file_handle, length, offset=Count::Default(0), metadata=None),
        text_signature = "($self, key, file_handle, length, offset=0, metadata=None)"
    )]
    fn add_from_file_handle(
        &self,
        key: &Bound<PyAny>,
        file_handle: &Bound<PyAny>,
        length: Count,
        offset: Count,
        metadata: Optional,
    ) -> PyResult<()> {
        let (py, key, handle) = (key.py(), super::key(key)?, handle(file_handle)?);
        let (length, offset) = (length.named("length")?, offset.named("offset")?);
        self.0.add_from_file_handle(&key, &handle, length, offset, entry_metadata(metadata)?.as_deref()).or_raise(py)
    }

    /// Adds `total_length` bare bytes that repeat a buffer of 1 to 16 bytes, and take no storage.
    #[pyo3(signature = (key, pattern, total_length, metadata=None))]
    fn add_splat(
        &self,
        key: &Bound<PyAny>,
        pattern: &Bound<PyAny>,
        total_length: Count,
        metadata: Optional,
    ) -> PyResult<()> {
        let (py, key, pattern) = (key.py(), super::key(key)?, super::buffer("pattern", pattern)?);
        let (length, metadata) = (total_length.named("total_length")?, entry_metadata(metadata)?);
        pattern.bytes().and_then(|pattern| self.0.add_splat(&key, pattern, length, metadata.as_deref())).or_raise(py)
    }

    /// Makes room for `n` parameters in all.
    fn reserve(&self, py: Python, n: Count) -> PyResult<()> {
        self.0.reserve(n.named("n")?).or_raise(py)
    }

    /// The parameters' names in order.
    fn keys(&self) -> Vec<String> {
        self.0.keys()
    }

    /// The entries in order.
    fn values(&self) -> Vec<ParameterEntry> {
        self.0.items().into_iter().map(|(key, entry)| ParameterEntry { key, entry }).collect()
    }

    /// The names and entries in order.
    fn items(&self) -> Vec<(String, ParameterEntry)> {
        self.values().into_iter().map(|entry| (entry.key.clone(), entry)).collect()
    }

    /// The entry of this name, or `default`.
    #[pyo3(signature = (key, default=None))]
    fn get(&self, key: &Bound<PyAny>, default: Option<Py<PyAny>>) -> PyResult<Option<Py<PyAny>>> {
        if !self.__contains__(key) {
            return Ok(default);
        }
        Ok(Some(Py::new(key.py(), self.__getitem__(key)?)?.into_any()))
    }

    /// A view of the parameter, not a copy. Bare bytes are a vector of uint8; block types decode with `.to("float32")`.
    fn tensor(&self, py: Python, key: &Bound<PyAny>) -> PyResult<Tensor> {
        let key = super::key(key)?;
        detached(py, || self.0.tensor(&key)).map(Tensor)
    }

    /// The metadata of the files loaded, as a dict. Keys set or deleted in it change what `save` writes.
    #[getter]
    fn metadata<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let (py, values) = (this.py(), PyDict::new(this.py()));
        for (key, value) in this.get().0.metadata().iter() {
            values.set_item(key, metadata::to_python(py, value)?)?;
        }
        py.import("hotshoe._metadata")?.call_method1("Metadata", (this, values))
    }

    /// Gives the value as it is stored, which for a float is rounded.
    fn _set_metadata<'py>(&self, key: &Bound<PyAny>, value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, key) = (value.py(), super::key(key)?);
        let value = metadata::from_python(Argument::new(&format!("metadata[{key:?}]"), value))?;
        let stored = metadata::to_python(py, &value)?;
        self.0.set_metadata(&key, value);
        Ok(stored)
    }

    fn _remove_metadata(&self, key: &str) {
        self.0.remove_metadata(key);
    }

    /// Writes the index, by default in the format that the extension names. `max_shard_size` shards safetensors.
    ///
    /// An old file is replaced only when the new one is complete, so it may be loaded, even by this index.
    #[pyo3(signature = (path, format=None, max_shard_size=None))]
    fn save(&self, py: Python, path: &Bound<PyAny>, format: Optional, max_shard_size: Optional) -> PyResult<()> {
        let path = super::path(Argument::new("path", path))?;
        let shard_size = max_shard_size.map(|size| Argument::new("max_shard_size", size).count::<u64>()).transpose()?;
        let options = SaveOptions::default().format(parse_format(format)?).max_shard_size(shard_size);
        detached(py, || self.0.save_with_progress(path, &options, &|_| interrupt::check()))
    }

    /// Serves these parameters, and those added later, under `scope`.
    ///
    /// At most `max_concurrent_operations` of its reads and writes run at once; by default 16.
    #[pyo3(signature = (scope="", max_concurrent_operations=None))]
    fn create_provider(
        &self,
        py: Python,
        scope: &str,
        max_concurrent_operations: Option<Count>,
    ) -> PyResult<ParameterProvider> {
        let limit = max_concurrent_operations.map(|limit| limit.named("max_concurrent_operations")).transpose()?;
        self.0.create_provider(scope, limit).map(ParameterProvider).or_raise(py)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __contains__(&self, key: &Bound<PyAny>) -> bool {
        key.extract().is_ok_and(|key: &str| self.0.contains(key))
    }

    fn __getitem__(&self, key: &Bound<PyAny>) -> PyResult<ParameterEntry> {
        let (py, key) = (key.py(), super::key(key)?);
        let missing = || Error::new(ErrorKind::MissingKey, format!("there is no tensor named {key:?}"));
        let entry = self.0.get(&key).ok_or_else(missing).or_raise(py)?;
        Ok(ParameterEntry { key, entry })
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        PyList::new(py, self.0.keys())?.try_iter()
    }

    fn __repr__(&self) -> String {
        let items = self.0.items();
        let bytes: u128 = items.iter().map(|(_, entry)| entry.length() as u128).sum();
        let plural = if items.len() == 1 { "" } else { "s" };
        format!("<hotshoe.ParameterIndex of {} parameter{plural}, {bytes} bytes>", items.len())
    }
}

fn parse_format(format: Optional) -> PyResult<Option<Format>> {
    format.map(|format| Argument::new("format", format).choice()).transpose()
}

fn load_options(format: Optional, access: Access) -> PyResult<LoadOptions> {
    Ok(LoadOptions::default().format(parse_format(format)?).readable(access.readable).writable(access.writable))
}

fn handle(value: &Bound<PyAny>) -> PyResult<hotshoe::FileHandle> {
    let handle = value.cast::<FileHandle>().map_err(|_| Argument::new("file_handle", value).is_not("a FileHandle"))?;
    Ok(handle.get().0.clone())
}

/// A copy of a buffer, or text as UTF-8.
fn entry_metadata(metadata: Optional) -> PyResult<Option<Vec<u8>>> {
    let Some(value) = metadata else { return Ok(None) };
    let argument = Argument::new("metadata", value);
    if value.is_instance_of::<PyString>() {
        return argument.text().map(|text| Some(text.into()));
    }
    let buffer = super::buffer("metadata", value).map_err(|_| argument.is_not("a str or contiguous bytes"))?;
    buffer.bytes().map(|bytes| Some(bytes.into())).or_raise(value.py())
}
