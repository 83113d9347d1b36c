//! Long calls: they run without the GIL, answer Ctrl-C, and turn a panic into an ordinary error.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use hotshoe::{Error, ErrorKind, Result};
use pyo3::prelude::*;

use crate::{error::Raise, threads, warnings};

/// Taking the GIL costs 5 ms when another thread is busy, so signals are looked for no more often than this.
const INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    /// When to look for signals next. Python delivers them to its main thread alone, so elsewhere this is `None`.
    static NEXT_CHECK: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What a signal handler or a callback raised, while the Rust code that it interrupted returns.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs `work` without the GIL. If [`check`] ends it, the signal handler's own exception is raised.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    // A loop in C, such as `list(stream)`, makes many short calls and never looks for signals itself.
    py.check_signals()?;
    NEXT_CHECK.set(threads::is_main(py)?.then(|| Instant::now() + INTERVAL));
    let (result, warned) = warnings::collect(|| py.detach(|| hotshoe_cli::catch_panic(work)).and_then(|result| result));
    let value = RAISED.take().map_or_else(|| result.or_raise(py), Err)?;
    warnings::issue(py, warned).map(|()| value)
}

/// Runs Python's signal handlers now and then, and fails if one raises. Cheap enough to call between ops.
pub fn check() -> Result<()> {
    if NEXT_CHECK.get().is_none_or(|next| Instant::now() < next) {
        return Ok(());
    }
    let checked = visit(|py| py.check_signals());
    NEXT_CHECK.set(Some(Instant::now() + INTERVAL));
    checked
}

/// Runs Python code in the midst of [`detached`] work, on its thread. What that raises, the whole call raises.
pub fn visit(code: impl FnOnce(Python) -> PyResult<()>) -> Result<()> {
    let Some(Err(raised)) = Python::try_attach(code) else { return Ok(()) };
    RAISED.set(Some(raised));
    Err(Error::new(ErrorKind::Aborted, "interrupted by an exception"))
}
