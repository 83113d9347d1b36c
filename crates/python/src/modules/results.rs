//! `hs.Results`.

use hotshoe::{Error, ErrorKind, TensorSpec};
use pyo3::{
    exceptions::PyIndexError,
    prelude::*,
    types::{PyInt, PyIterator, PySlice, PyString, PyTuple},
};

use super::binding::names;
use crate::{arguments::Argument, error::Raise, tensor::Tensor};

/// What a function gave: a sequence of Tensors, which also looks them up by name.
#[pyclass(module = "hotshoe", frozen, sequence, weakref)]
pub struct Results {
    function: hotshoe::Function,
    tensors: Py<PyTuple>,
}

impl Results {
    pub fn new(py: Python, function: &hotshoe::Function, tensors: Vec<hotshoe::Tensor>) -> PyResult<Self> {
        Ok(Self { function: function.clone(), tensors: PyTuple::new(py, tensors.into_iter().map(Tensor))?.unbind() })
    }

    fn specs(&self) -> &[TensorSpec] {
        &self.function.signature().results
    }

    fn position(&self, name: &Bound<PyString>) -> Option<usize> {
        let name = name.to_str().ok()?;
        self.specs().iter().position(|spec| spec.name == name)
    }
}

#[pymethods]
impl Results {
    /// The names, in order.
    fn keys(&self) -> Vec<&str> {
        self.specs().iter().map(|spec| spec.name.as_str()).collect()
    }

    /// The tensors, in order.
    fn values<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyAny>> {
        self.tensors.bind(py).iter().collect()
    }

    /// Each name with its tensor, in order.
    fn items<'py>(&self, py: Python<'py>) -> Vec<(&str, Bound<'py, PyAny>)> {
        self.keys().into_iter().zip(self.tensors.bind(py)).collect()
    }

    /// As a tuple's.
    #[pyo3(signature = (*args))]
    fn index<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        self.tensors.bind(args.py()).call_method1("index", args)
    }

    /// As a tuple's.
    #[pyo3(signature = (value, /))]
    fn count<'py>(&self, value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.tensors.bind(value.py()).call_method1("count", (value,))
    }

    fn __len__(&self, py: Python) -> usize {
        self.tensors.bind(py).len()
    }

    fn __getitem__<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, tensors) = (key.py(), self.tensors.bind(key.py()));
        if let Ok(name) = key.cast::<PyString>() {
            let message = || format!("there is no result `{name}`; they are {}", names(self.specs()));
            let position = self.position(name).ok_or_else(|| Error::new(ErrorKind::MissingKey, message()));
            return tensors.get_item(position.or_raise(py)?);
        }
        if !key.is_instance_of::<PySlice>() && !key.is_instance_of::<PyInt>() && !key.hasattr("__index__")? {
            return Err(Argument::new("the key", key).is_not("a position, a slice or a name"));
        }
        let beyond = || PyIndexError::new_err(format!("there is no result {key}; their number is {}", tensors.len()));
        tensors.as_any().get_item(key).map_err(|e| if e.is_instance_of::<PyIndexError>(py) { beyond() } else { e })
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.tensors.bind(py).try_iter()
    }

    /// True of the names and of the tensors.
    fn __contains__(&self, key: &Bound<PyAny>) -> bool {
        let is_tensor = |_| self.tensors.bind(key.py()).iter().any(|tensor| tensor.is(key));
        key.cast::<PyString>().map_or_else(is_tensor, |name| self.position(name).is_some())
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let describe = |(name, tensor): (&str, Bound<PyAny>)| {
            let tensor = &tensor.cast::<Tensor>()?.get().0;
            Ok(format!(" {name}: {}{:?}", tensor.dtype(), tensor.shape()))
        };
        let described = self.items(py).into_iter().map(describe).collect::<PyResult<Vec<_>>>()?;
        Ok(format!("<hotshoe.Results{}>", described.join(",")))
    }
}
