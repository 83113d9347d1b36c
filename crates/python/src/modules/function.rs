//! `hs.Function`, and the descriptions of tensors as Python's values.

use std::hash::{Hash, Hasher};

use hotshoe::{Axis, DType, ParameterSpec, TensorSpec};
use pyo3::{IntoPyObjectExt, prelude::*, types::PyTuple};

/// One function of a module, for `Context.invoke`.
#[pyclass(module = "hotshoe", frozen, eq, hash, weakref)]
#[derive(PartialEq, Eq)]
pub struct Function(pub hotshoe::Function);

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.0.module_name(), self.0.ordinal()).hash(state);
    }
}

#[pymethods]
impl Function {
    /// Its name within its module.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Its `arguments` and `results`, each with a name, a dtype and a shape.
    #[getter]
    fn signature<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let signature = self.0.signature();
        let tuple = |specs: &[TensorSpec]| {
            PyTuple::new(py, specs.iter().map(|spec| tensor_spec(py, spec)).collect::<PyResult<Vec<_>>>()?)
        };
        crate::class(py, "Signature")?.call1((tuple(&signature.arguments)?, tuple(&signature.results)?))
    }

    fn __repr__(&self) -> String {
        format!("<hotshoe.Function {}{}>", self.0, self.0.signature())
    }
}

pub fn parameter_spec<'py>(py: Python<'py>, spec: &ParameterSpec) -> PyResult<Bound<'py, PyAny>> {
    crate::class(py, "ParameterSpec")?.call1((&spec.key, dtype(py, spec.dtype)?, PyTuple::new(py, &spec.shape)?))
}

fn tensor_spec<'py>(py: Python<'py>, spec: &TensorSpec) -> PyResult<Bound<'py, PyAny>> {
    let axis = |axis: &Axis| match axis {
        Axis::Fixed(size) => size.into_py_any(py),
        Axis::Named(name) => name.into_py_any(py),
        _ => Ok(py.None()),
    };
    let shape = spec.shape.as_ref().map(|axes| PyTuple::new(py, axes.iter().map(axis).collect::<PyResult<Vec<_>>>()?));
    crate::class(py, "TensorSpec")?.call1((&spec.name, dtype(py, spec.dtype)?, shape.transpose()?))
}

fn dtype(py: Python, dtype: DType) -> PyResult<Bound<PyAny>> {
    crate::class(py, "DType")?.call1((dtype.name(),))
}
