//! `hs.Buffer`.

use hotshoe::BufferUsage;
use pyo3::prelude::*;

use crate::{
    arguments::Argument,
    error::Raise,
    tensor::{Tensor, dtype_from},
};

/// Memory from `Context.allocate`. Its views keep it alive, and allow only what its usage does.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct Buffer(pub hotshoe::Buffer);

#[pymethods]
impl Buffer {
    /// In bytes.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    /// Where it lies.
    #[getter]
    fn placement<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::class(py, "BufferPlacement")?.call1((self.0.placement().to_string(),))
    }

    /// What may be done with it.
    #[getter]
    fn usage<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::class(py, "BufferUsage")?.call1((self.0.usage().to_string(),))
    }

    /// A Tensor over the buffer's first bytes.
    fn view(&self, shape: &Bound<PyAny>, dtype: &Bound<PyAny>) -> PyResult<Tensor> {
        let (py, shape) = (shape.py(), Argument::new("shape", shape));
        let sizes =
            shape.count().map(|size| vec![size]).or_else(|_| shape.each("a tuple of sizes", |size| size.count()));
        self.0.view(&sizes?, dtype_from(dtype)?).or_raise(py).map(Tensor)
    }

    fn __repr__(&self) -> String {
        format!("<hotshoe.Buffer of {} bytes placement={} usage={}>", self.0.size(), self.0.placement(), self.0.usage())
    }
}

/// An `hs.BufferUsage`, or names such as "transfer|dispatch".
pub fn usage_from(value: &Bound<PyAny>) -> PyResult<BufferUsage> {
    let (py, argument) = (value.py(), Argument::new("usage", value));
    if value.is_instance(&crate::class(py, "BufferUsage")?)? {
        return Argument::new("usage", value.str()?.as_any()).choice();
    }
    argument.text().map_err(|_| argument.is_not("an hs.BufferUsage or its name"))?.parse().or_raise(py)
}
