//! `hs.Invocation`.

use std::time::{Duration, Instant};

use hotshoe::{Result, Tensor};
use pyo3::prelude::*;

use super::{Optional, Results};
use crate::{
    arguments::Argument,
    error::{Raise, wrong_value},
    interrupt::{self, detached},
    threads,
};

/// The longest that a wait goes without looking for signals.
const SLICE: Duration = Duration::from_millis(50);

/// A call that runs in the background. Dropping it leaves it running; cancelling an `await` of it aborts it.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct Invocation {
    pub inner: hotshoe::Invocation<Vec<Tensor>>,
    pub function: hotshoe::Function,
}

impl Invocation {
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
        let (function, seconds) = (&self.function, timeout.unwrap_or_default().as_secs_f64());
        let message = format!("the invocation of {function} has not ended within {seconds} s, and goes on");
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

    /// Waits as `wait` does, and gives the tensors, by position or by name. It can be repeated.
    #[pyo3(signature = (timeout=None))]
    fn result(&self, py: Python, timeout: Optional) -> PyResult<Results> {
        let timeout = duration(timeout)?;
        Results::new(py, &self.function, detached(py, || self.wait_for(timeout).and_then(|()| self.inner.result()))?)
    }

    /// Has the work stop before its next op and fail with `AbortedError`. Does not wait, or change what has ended.
    fn abort(&self, py: Python) {
        py.detach(|| self.inner.abort());
    }

    /// Has `callback` called once the invocation has ended, on any thread.
    fn _on_done(&self, py: Python, callback: Py<PyAny>) -> PyResult<()> {
        detached(py, || {
            // No other thread may call Python any more, so this one must.
            if threads::is_exiting() {
                self.ends_within(None)?;
            }
            self.inner.on_done(move || {
                threads::attached(move |py| {
                    if let Err(error) = callback.call0(py) {
                        error.write_unraisable(py, Some(callback.bind(py)));
                    }
                });
            });
            Ok(())
        })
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
        format!("<hotshoe.Invocation of {}, {status}>", self.function)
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
