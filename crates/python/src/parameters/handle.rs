//! `hs.FileHandle`.

use hotshoe::Access;
use pyo3::prelude::*;

use super::buffer;
use crate::{arguments::Argument, error::Raise, interrupt::detached, model::open_file};

/// An open file, or memory that stands for one. It stays open while the handle or a parameter needs it.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct FileHandle(pub hotshoe::FileHandle);

#[pymethods]
impl FileHandle {
    /// Stands a contiguous buffer in for a file. It is retained, not copied.
    #[staticmethod]
    #[pyo3(signature = (host_buffer, readable=true, writable=false))]
    fn wrap_memory(host_buffer: &Bound<PyAny>, readable: bool, writable: bool) -> PyResult<Self> {
        let memory = buffer("host_buffer", host_buffer)?;
        hotshoe::FileHandle::wrap_memory(&memory, Access::new(readable, writable)).map(Self).or_raise(host_buffer.py())
    }

    /// Duplicates a descriptor, or that of an open file, so the caller may close theirs. Its cursor is not used.
    #[staticmethod]
    #[pyo3(signature = (fd, readable=true, writable=false))]
    fn wrap_fd(fd: &Bound<PyAny>, readable: bool, writable: bool) -> PyResult<Self> {
        let file = open_file(Argument::new("fd", fd), "a descriptor or an open file")?;
        hotshoe::FileHandle::wrap_fd(file, Access::new(readable, writable)).map(Self).or_raise(fd.py())
    }

    /// Opens an existing file.
    #[staticmethod]
    #[pyo3(signature = (path, readable=true, writable=false))]
    fn open(py: Python, path: &Bound<PyAny>, readable: bool, writable: bool) -> PyResult<Self> {
        let path = super::path(Argument::new("path", path))?;
        detached(py, || hotshoe::FileHandle::open(path, Access::new(readable, writable))).map(Self)
    }

    /// The present size in bytes.
    #[getter]
    fn length(&self, py: Python) -> PyResult<usize> {
        self.0.length().or_raise(py)
    }

    /// Whether it may be read.
    #[getter]
    fn readable(&self) -> bool {
        self.0.access().readable
    }

    /// Whether it may be written.
    #[getter]
    fn writable(&self) -> bool {
        self.0.access().writable
    }

    fn __repr__(&self) -> String {
        format!("<hotshoe.FileHandle of {}>", self.0)
    }
}
