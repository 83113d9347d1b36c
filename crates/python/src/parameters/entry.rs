//! `hs.ParameterEntry`.

use pyo3::{prelude::*, types::PyTuple};

/// Describes one parameter of a `ParameterIndex`.
#[pyclass(module = "hotshoe", frozen)]
pub struct ParameterEntry {
    /// Its name in the index.
    #[pyo3(get)]
    pub key: String,
    pub entry: hotshoe::ParameterEntry,
}

#[pymethods]
impl ParameterEntry {
    /// The size in bytes.
    #[getter]
    fn length(&self) -> usize {
        self.entry.length()
    }

    /// The element type; None for bare bytes, and for a type that is no `DType`.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.entry.dtype().map(|dtype| crate::class(py, "DType")?.call1((dtype.name(),))).transpose()
    }

    /// The name of the element type, even of one that is no `DType`; None for bare bytes.
    #[getter]
    fn type_name(&self) -> Option<&str> {
        self.entry.type_name()
    }

    /// The number of elements along each axis; None for bare bytes.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.entry.shape().map(|shape| PyTuple::new(py, shape)).transpose()
    }

    /// The bytes attached to describe it, or None.
    #[getter]
    fn metadata(&self) -> Option<&[u8]> {
        self.entry.metadata()
    }

    /// The bytes that a splat repeats, or None.
    #[getter]
    fn splat_pattern(&self) -> Option<&[u8]> {
        self.entry.splat_pattern()
    }

    /// Whether it may be read.
    #[getter]
    fn readable(&self) -> bool {
        self.entry.access().readable
    }

    /// Whether it may be written.
    #[getter]
    fn writable(&self) -> bool {
        self.entry.access().writable
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let layout = self.type_name().zip(self.shape(py)?).map(|(name, shape)| format!("{name} {shape}, "));
        let splat = self.splat_pattern().map(|pattern| format!(" repeating b'{}'", pattern.escape_ascii()));
        let (layout, splat, access) = (layout.unwrap_or_default(), splat.unwrap_or_default(), self.entry.access());
        Ok(format!("<hotshoe.ParameterEntry {:?}: {layout}{} bytes{splat}, {access}>", self.key, self.length()))
    }
}
