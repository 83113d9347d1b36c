//! `hs.Tensor`.

use hotshoe::DType;
use pyo3::{
    prelude::*,
    types::{PyDict, PyTuple},
};

use crate::error::wrong_value;

/// An array that Hotshoe owns. `np.asarray(tensor)` views it without a copy, and keeps it alive.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct Tensor(pub hotshoe::Tensor);

#[pymethods]
impl Tensor {
    /// How the elements are stored.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::class(py, "DType")?.call1((self.0.dtype().name(),))
    }

    /// The number of elements along each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The bytes from one index to the next along each axis, as in NumPy.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.strides())
    }

    /// Where the elements are.
    #[getter]
    fn device(&self) -> &'static str {
        "cpu"
    }

    /// Whether the elements must not be written.
    #[getter]
    fn readonly(&self) -> bool {
        self.0.is_readonly()
    }

    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let typestr = match self.0.dtype() {
            DType::F32 => "<f4",
            other => return Err(wrong_value(py, format!("the tensor is {other}, but NumPy is given only float32"))),
        };
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", typestr)?;
        interface.set_item("shape", self.shape(py)?)?;
        interface.set_item("strides", self.strides(py)?)?;
        interface.set_item("data", (self.0.data_ptr().expose_provenance(), self.readonly()))?;
        Ok(interface)
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
