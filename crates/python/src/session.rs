//! `hs.Session`.

use pyo3::{prelude::*, types::PyDict};

use crate::{
    arguments::Argument, completion::completion, error::Raise, interrupt::detached, options::generate_options,
};

/// A sequence of tokens whose keys and values are kept. A call that fails or is interrupted changes nothing.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct Session(pub hotshoe::Session);

#[pymethods]
impl Session {
    /// Appends text or token ids, and runs them. An empty session takes messages too.
    fn prefill(&self, py: Python, prompt: &Bound<PyAny>) -> PyResult<()> {
        let prompt = Argument::new("prompt", prompt).prompt()?;
        detached(py, || self.0.prefill(prompt))
    }

    /// Generates a reply to what it holds, and appends every token of that.
    #[pyo3(signature = (**options))]
    fn decode<'py>(&self, py: Python<'py>, options: Option<&Bound<PyDict>>) -> PyResult<Bound<'py, PyAny>> {
        let options = generate_options(options)?;
        completion(py, detached(py, || self.0.decode(&options))?)
    }

    /// A session with the same tokens. The two share their pages, and copy one only where they come to differ.
    fn fork(&self) -> Self {
        Self(self.0.fork())
    }

    /// Keeps only the first `position` tokens.
    fn rewind(&self, py: Python, position: &Bound<PyAny>) -> PyResult<()> {
        self.0.rewind(Argument::new("position", position).count()?).or_raise(py)
    }

    /// How many tokens it holds.
    #[getter]
    fn position(&self) -> usize {
        self.0.position()
    }

    /// Those tokens.
    #[getter]
    fn token_ids(&self) -> Vec<u32> {
        self.0.token_ids()
    }

    fn __repr__(&self) -> String {
        format!("<hotshoe.Session position={}>", self.0.position())
    }
}
