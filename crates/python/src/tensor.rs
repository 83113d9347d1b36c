//! `hs.Tensor`.

use hotshoe::DType;
use pyo3::{
    prelude::*,
    types::{PyDict, PyTuple},
};

use crate::error::{Raise, wrong_value};

/// How many items are printed at each end of a long axis.
const EDGE_ITEMS: usize = 3;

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

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let values = elided(self.0.as_slice().or_raise(py)?, self.0.shape(), "Tensor([".len());
        Ok(format!("Tensor({values}, device={}, dtype={}, shape={})", self.device(), self.0.dtype(), self.shape(py)?))
    }
}

/// Nested lists with the middle of each long axis left out. Rows start at column `indent`.
fn elided(values: &[f32], shape: &[usize], indent: usize) -> String {
    let Some((&length, inner)) = shape.split_first() else { return format!("{:?}", values[0]) };
    let step: usize = inner.iter().product();
    let item = |index: usize| elided(&values[index * step..][..step], inner, indent + 1);
    let items: Vec<_> = if length > 2 * EDGE_ITEMS {
        (0..EDGE_ITEMS).map(item).chain(["...".into()]).chain((length - EDGE_ITEMS..length).map(item)).collect()
    } else {
        (0..length).map(item).collect()
    };
    let separator = if inner.is_empty() { ", ".into() } else { format!(",\n{:indent$}", "") };
    format!("[{}]", items.join(&separator))
}
