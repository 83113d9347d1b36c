//! `hs.ParameterProvider`.

use hotshoe::Span;
use pyo3::prelude::*;

use super::{Count, buffer};
use crate::{
    arguments::Argument,
    error::wrong_value,
    interrupt::{self, detached},
    tensor::Tensor,
};

const SPAN: &str = "(key, parameter_offset, buffer_offset, length)";

/// Serves an index's parameters under a scope. Offsets and lengths count bytes, and buffers must be contiguous.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct ParameterProvider(pub hotshoe::ParameterProvider);

#[pymethods]
impl ParameterProvider {
    /// The name by which a graph asks for these parameters.
    #[getter]
    fn scope(&self) -> &str {
        self.0.scope()
    }

    /// The most reads and writes that run at once, whichever threads ask for them.
    #[getter]
    fn max_concurrent_operations(&self) -> usize {
        self.0.max_concurrent_operations()
    }

    /// The parameters' names in order.
    fn keys(&self) -> Vec<String> {
        self.0.keys()
    }

    /// The parameter as `ParameterIndex.tensor` gives it.
    fn load(&self, py: Python, key: &Bound<PyAny>) -> PyResult<Tensor> {
        let key = super::key(key)?;
        detached(py, || self.0.load(&key)).map(Tensor)
    }

    /// Fills `target` from the parameter, starting `offset` bytes into that.
    #[pyo3(signature = (key, target, offset=Count::Default(0)), text_signature = "($self, key, target, offset=0)")]
    fn read(&self, py: Python, key: &Bound<PyAny>, target: &Bound<PyAny>, offset: Count) -> PyResult<()> {
        let target = buffer("target", target)?;
        self.gather_into(py, &[Span::new(super::key(key)?, offset.named("offset")?, 0, target.byte_len())], &target)
    }

    /// Copies `source` to `offset` in the parameter, and so to its file if it has one.
    #[pyo3(signature = (key, source, offset=Count::Default(0)), text_signature = "($self, key, source, offset=0)")]
    fn write(&self, py: Python, key: &Bound<PyAny>, source: &Bound<PyAny>, offset: Count) -> PyResult<()> {
        let source = buffer("source", source)?;
        self.scatter_from(py, &source, &[Span::new(super::key(key)?, offset.named("offset")?, 0, source.byte_len())])
    }

    /// Copies each span, `(key, parameter_offset, buffer_offset, length)`, to `target`. All are checked first.
    fn gather(&self, py: Python, spans: &Bound<PyAny>, target: &Bound<PyAny>) -> PyResult<()> {
        self.gather_into(py, &parse_spans(spans)?, &buffer("target", target)?)
    }

    /// Copies each span, `(key, parameter_offset, buffer_offset, length)`, from `source`. All are checked first.
    fn scatter(&self, py: Python, source: &Bound<PyAny>, spans: &Bound<PyAny>) -> PyResult<()> {
        self.scatter_from(py, &buffer("source", source)?, &parse_spans(spans)?)
    }

    fn __repr__(&self) -> String {
        format!("<hotshoe.ParameterProvider of scope {:?}>", self.scope())
    }
}

impl ParameterProvider {
    fn gather_into(&self, py: Python, spans: &[Span], target: &hotshoe::Tensor) -> PyResult<()> {
        // SAFETY: no slice outlives a call from Python. As with any array that NumPy fills, keeping other threads away
        // from the bytes meanwhile is the documented duty of the caller.
        detached(py, || unsafe { self.0.gather_into(spans, target, &interrupt::check) })
    }

    fn scatter_from(&self, py: Python, source: &hotshoe::Tensor, spans: &[Span]) -> PyResult<()> {
        // SAFETY: as in `gather_into`.
        detached(py, || unsafe { self.0.scatter_from(source, spans, &interrupt::check) })
    }
}

fn parse_spans(spans: &Bound<PyAny>) -> PyResult<Vec<Span>> {
    Argument::new("spans", spans).each(&format!("a sequence of {SPAN}"), |span| {
        let fields = span.each(SPAN, |field| Ok(field.value.clone()))?;
        let [key, parameter_offset, buffer_offset, length] = &fields[..] else {
            let message = format!("{} has {} items, but must be {SPAN}", span.name, fields.len());
            return Err(wrong_value(span.py(), message));
        };
        let name = |field| format!("the {field} of {}", span.name);
        let count = |field, value| Argument::new(&name(field), value).count();
        Ok(Span::new(
            Argument::new(&name("key"), key).text()?,
            count("parameter_offset", parameter_offset)?,
            count("buffer_offset", buffer_offset)?,
            count("length", length)?,
        ))
    })
}
