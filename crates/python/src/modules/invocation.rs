//! `hs.Invocation`.

use std::{
    task::Wake,
    time::{Duration, Instant},
};

use hotshoe::{Result, Tensor};
use pyo3::{IntoPyObjectExt, prelude::*, types::PyType};

use super::{Optional, Results};
use crate::{
    arguments::Argument,
    callbacks::Callback,
    error::{Raise, wrong_value},
    interrupt::{self, detached},
    threads,
};

/// The longest that a wait goes without looking for signals.
const SLICE: Duration = Duration::from_millis(50);

/// A call that runs in the background. Dropping it leaves it running; cancelling an `await` of it aborts it.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct Invocation {
    /// The same work, whatever it gives.
    pub inner: hotshoe::Invocation<()>,
    /// What it is an invocation of.
    subject: String,
    result: Converter,
}

/// Gives the value of work that has ended well.
type Converter = Box<dyn Fn(Python) -> PyResult<Bound<PyAny>> + Send + Sync>;

impl Invocation {
    pub fn of_call(call: hotshoe::Invocation<Vec<Tensor>>, function: hotshoe::Function) -> Self {
        Self::of_request(call, function.to_string(), move |py, tensors| {
            Results::new(py, &function, tensors)?.into_bound_py_any(py)
        })
    }

    /// Its result is what `convert` makes of the request's.
    pub fn of_request<T: Clone + Send + Sync + 'static>(
        request: hotshoe::Invocation<T>,
        subject: impl Into<String>,
        convert: impl Fn(Python, T) -> PyResult<Bound<PyAny>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            inner: request.without_result(),
            subject: subject.into(),
            result: Box::new(move |py| convert(py, request.result().or_raise(py)?)),
        }
    }

    /// Whether the invocation ended within `timeout`. Fails if it did, or if a signal handler raised.
    fn ends_within(&self, timeout: Option<Duration>) -> Result<bool> {
        let start = Instant::now();
        loop {
            let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(start.elapsed()));
            let has_ended = self.inner.wait_optional(Some(left.min(SLICE)))?;
            if has_ended || left <= SLICE {
                return Ok(has_ended);
            }
            interrupt::check()?;
        }
    }

    fn wait_for(&self, timeout: Option<Duration>) -> Result<()> {
        if self.ends_within(timeout)? {
            return Ok(());
        }
        let (subject, seconds) = (&self.subject, timeout.unwrap_or_default().as_secs_f64());
        let message = format!("the invocation of {subject} has not ended within {seconds} s, and goes on");
        Err(hotshoe::Error::new(hotshoe::ErrorKind::TimedOut, message))
    }
}

#[pymethods]
impl Invocation {
    /// True when done and False while pending. Raises what the invocation failed with.
    fn query_status(&self, py: Python) -> PyResult<bool> {
        self.inner.query_status().or_raise(py)
    }

    /// Whether it has ended, be it in failure.
    fn done(&self) -> bool {
        self.inner.query_status().unwrap_or(true)
    }

    /// Waits for the end, and raises what the invocation failed with. `TimeoutError` ends the wait, not the work.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python, timeout: Optional) -> PyResult<()> {
        let timeout = duration(timeout)?;
        detached(py, || self.wait_for(timeout))
    }

    /// As `wait`, but gives False where the time runs out, and otherwise True.
    #[pyo3(signature = (timeout=None))]
    fn wait_optional(&self, py: Python, timeout: Optional) -> PyResult<bool> {
        let timeout = duration(timeout)?;
        detached(py, || self.ends_within(timeout))
    }

    /// Waits as `wait` does, and gives a function's tensors or what the request asked for. It can be repeated.
    #[pyo3(signature = (timeout=None))]
    fn result<'py>(&self, py: Python<'py>, timeout: Optional) -> PyResult<Bound<'py, PyAny>> {
        self.wait(py, timeout)?;
        (self.result)(py)
    }

    /// Has the work stop before its next op and fail with `AbortedError`. Does not wait, or change what has ended.
    fn abort(&self, py: Python) {
        py.detach(|| self.inner.abort());
    }

    /// Has `callback` called once the invocation has ended, on any thread.
    fn _on_done(&self, py: Python, callback: Py<PyAny>) -> PyResult<()> {
        let callback = Callback::new(py, callback)?;
        if threads::is_exiting() {
            // No other thread may call Python any more, so this one must.
            return detached(py, || self.ends_within(None)).map(|_| callback.call(py));
        }
        self.inner.on_done(|| callback.wake());
        Ok(())
    }

    /// Lets an annotation say what it gives, as in `Invocation[Completion]`.
    #[classmethod]
    #[pyo3(signature = (item, /))]
    fn __class_getitem__<'py>(class: &Bound<'py, PyType>, item: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        crate::generic_alias(class, item)
    }

    /// The same as `abort`. A coroutine's other methods are in `_awaiting.py`.
    fn close(&self, py: Python) {
        self.abort(py);
    }

    fn __repr__(&self) -> String {
        let status = match self.inner.query_status() {
            Ok(true) => "done".into(),
            Ok(false) => "pending".into(),
            Err(error) => format!("failed: {error}"),
        };
        format!("<hotshoe.Invocation of {}, {status}>", self.subject)
    }
}

/// A time in seconds. One too long to count is no limit.
fn duration(timeout: Optional) -> PyResult<Option<Duration>> {
    let Some(timeout) = timeout else { return Ok(None) };
    let seconds: f64 = timeout.extract().map_err(|_| Argument::new("timeout", timeout).is_not("a number or None"))?;
    if seconds.is_nan() || seconds < 0.0 {
        return Err(wrong_value(
            timeout.py(),
            format!("timeout is {timeout}, but must be at least 0 seconds, or None"),
        ));
    }
    Ok(Duration::try_from_secs_f64(seconds).ok())
}
