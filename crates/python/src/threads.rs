//! Which thread is Python's main one, and how Hotshoe's own threads call Python safely until it exits.

use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use pyo3::{prelude::*, types::IntoPyDict};

/// Set when the interpreter begins to exit.
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// The calls of [`attached`] that are under way, on all threads.
static VISITS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Remembered, since asking Python costs as much as a small model's call.
    static IS_MAIN: Cell<Option<bool>> = const { Cell::new(None) };
    /// This thread's share of `VISITS`.
    static OWN_VISITS: Cell<usize> = const { Cell::new(0) };
}

/// Has Python tell us of its exit and of forks.
pub fn register_hooks(py: Python) -> PyResult<()> {
    py.import("atexit")?.call_method1("register", (wrap_pyfunction!(before_exit, py)?,))?;
    if let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? {
        register.call((), Some(&[("after_in_child", wrap_pyfunction!(after_fork, py)?)].into_py_dict(py)?))?;
    }
    Ok(())
}

/// Whether this is the thread on which Python handles signals.
pub fn is_main(py: Python) -> PyResult<bool> {
    if let Some(is_main) = IS_MAIN.get() {
        return Ok(is_main);
    }
    let threading = py.import("threading")?;
    let is_main =
        threading.call_method0("get_ident")?.eq(threading.call_method0("main_thread")?.getattr("ident")?)?;
    IS_MAIN.set(Some(is_main));
    Ok(is_main)
}

/// Whether [`attached`] now does nothing on any thread but the main one.
pub fn is_exiting() -> bool {
    IS_EXITING.load(SeqCst)
}

/// Runs `work` with the GIL, from any thread, unless the interpreter is exiting.
///
/// An exiting interpreter ends a thread that asks for the GIL, and in the midst of Rust code that ends the process.
pub fn attached(work: impl FnOnce(Python)) {
    VISITS.fetch_add(1, SeqCst);
    OWN_VISITS.set(OWN_VISITS.get() + 1);
    if !is_exiting() || IS_MAIN.get() == Some(true) {
        Python::try_attach(work);
    }
    OWN_VISITS.set(OWN_VISITS.get() - 1);
    VISITS.fetch_sub(1, SeqCst);
}

/// Keeps other threads out from now on, and lets those that are in finish.
#[pyfunction]
fn before_exit(py: Python) -> PyResult<()> {
    IS_MAIN.set(Some(true));
    IS_EXITING.store(true, SeqCst);
    while VISITS.load(SeqCst) > OWN_VISITS.get() {
        py.detach(|| thread::sleep(Duration::from_millis(1)));
        py.check_signals()?;
    }
    Ok(())
}

/// The thread that forked is the child's only one.
#[pyfunction]
fn after_fork() {
    IS_MAIN.set(Some(true));
    VISITS.store(OWN_VISITS.get(), SeqCst);
}
