//! `hs.Stream`.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicBool, Ordering},
};

use pyo3::prelude::*;

use crate::{completion::chunk, interrupt::detached};

/// An iterator over the chunks of a reply. The model runs only while the next one is asked for.
#[pyclass(module = "hotshoe", frozen)]
pub struct Stream {
    /// Waited for only without the GIL, since its holder takes the GIL to look for signals.
    stream: Mutex<Option<hotshoe::Stream>>,
    closed: AtomicBool,
}

impl Stream {
    pub fn new(stream: hotshoe::Stream) -> Self {
        Self { stream: Mutex::new(Some(stream)), closed: AtomicBool::new(false) }
    }
}

#[pymethods]
impl Stream {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let next = detached(py, || {
            let mut stream = self.stream.lock().unwrap_or_else(PoisonError::into_inner);
            let is_closed = || self.closed.load(Ordering::Relaxed);
            let next = stream.as_mut().filter(|_| !is_closed()).and_then(Iterator::next);
            stream.take_if(|_| is_closed());
            next.transpose()
        })?;
        next.map(|next| chunk(py, next)).transpose()
    }

    /// Cancels the request, as dropping the stream does. A step that is running is the last.
    fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        if let Ok(mut stream) = self.stream.try_lock() {
            *stream = None;
        }
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(&self, _kind: Py<PyAny>, _error: Py<PyAny>, _traceback: Py<PyAny>) {
        self.close();
    }
}
