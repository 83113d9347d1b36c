//! Putting the arrays of a call, given by position or by name, into the order of a signature.

use hotshoe::{Function, Tensor, TensorSpec};
use pyo3::{
    exceptions::PyValueError,
    prelude::*,
    types::{PyDict, PyList, PyString, PyTuple},
};

use super::Results;
use crate::{
    arguments::Argument,
    error::{wrong_type, wrong_value},
    tensor::from_array,
};

/// A function's arguments or its results, as places to fill.
pub struct Slots<'a> {
    function: &'a Function,
    kind: &'static str,
    specs: &'a [TensorSpec],
}

impl<'a> Slots<'a> {
    pub fn arguments(function: &'a Function) -> Self {
        Self { function, kind: "argument", specs: &function.signature().arguments }
    }

    pub fn results(function: &'a Function) -> Self {
        Self { function, kind: "result", specs: &function.signature().results }
    }

    /// Fills them from a list or from a dict by name.
    pub fn fill_from(&self, arrays: Argument) -> PyResult<Vec<Tensor>> {
        let (py, value) = (arrays.py(), arrays.value);
        if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() || value.is_instance_of::<Results>() {
            return self.fill(&py.get_type::<PyTuple>().call1((value,))?.cast_into()?, None);
        }
        // Any other iterable may be an array, whose rows would pass for a list.
        self.fill(&PyTuple::empty(py), Some(&arrays.mapping("a list of arrays or a dict of them")?))
    }

    /// Fills them as Python does a function's parameters.
    pub fn fill(&self, by_position: &Bound<PyTuple>, by_name: Option<&Bound<PyDict>>) -> PyResult<Vec<Tensor>> {
        let (py, Self { function, kind, specs }) = (by_position.py(), self);
        let fault = |fault: String| {
            let takes = if specs.is_empty() { "it has none".into() } else { format!("they are {}", names(*specs)) };
            wrong_type(py, format!("{fault}; {takes}"))
        };
        if by_position.len() > specs.len() {
            let (found, wanted) = (by_position.len(), specs.len());
            return Err(fault(format!("the number of {kind}s is {found}, but must be {wanted} for {function}")));
        }
        let mut tensors = Vec::with_capacity(specs.len());
        for (spec, array) in specs.iter().zip(by_position) {
            tensors.push(self.borrow(spec, &array)?);
        }

        let (filled, rest) = specs.split_at(tensors.len());
        let mut named = vec![None; rest.len()];
        for (name, array) in by_name.into_iter().flatten() {
            let text = name.cast::<PyString>().ok().and_then(|name| name.to_str().ok());
            let is_meant = |spec: &TensorSpec| Some(spec.name.as_str()) == text;
            if let Some(index) = rest.iter().position(is_meant) {
                named[index] = Some(self.borrow(&rest[index], &array)?);
            } else if let Some(spec) = filled.iter().find(|spec| is_meant(spec)) {
                return Err(wrong_type(py, format!("{kind} `{}` is given both by position and by name", spec.name)));
            } else {
                let name = text.map_or_else(|| format!("{name:?}"), |text| format!("`{text}`"));
                return Err(fault(format!("{name} is not among the {kind}s of {function}")));
            }
        }
        if named.iter().any(Option::is_none) {
            let missing = rest.iter().zip(&named).filter(|(_, tensor)| tensor.is_none()).map(|(spec, _)| spec);
            let (found, wanted) = (tensors.len() + named.iter().flatten().count(), specs.len());
            let message = format!("missing {kind} {}: {function} has {wanted}, but got {found}", names(missing));
            return Err(wrong_type(py, message));
        }
        tensors.extend(named.into_iter().flatten());
        Ok(tensors)
    }

    fn borrow(&self, spec: &TensorSpec, array: &Bound<PyAny>) -> PyResult<Tensor> {
        let py = array.py();
        from_array(array).map_err(|cause| {
            if !cause.is_instance_of::<PyValueError>(py) {
                return cause;
            }
            let message = format!("{} `{}`: {}", self.kind, spec.name, cause.value(py));
            let error =
                cause.get_type(py).call1((&message,)).map_or_else(|_| wrong_value(py, message), PyErr::from_value);
            error.set_cause(py, cause.cause(py));
            error
        })
    }
}

pub fn names<'a>(specs: impl IntoIterator<Item = &'a TensorSpec>) -> String {
    specs.into_iter().map(|spec| format!("`{}`", spec.name)).collect::<Vec<_>>().join(", ")
}
