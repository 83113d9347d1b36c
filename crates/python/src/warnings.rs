//! Hotshoe's warnings as Python's. They wait for the end of the call, when no lock is held and the GIL is.

use std::{
    cell::RefCell,
    io::{self, Write},
};

use hotshoe::WarningKind;
use pyo3::prelude::*;

type Warnings = Vec<(WarningKind, String)>;

thread_local! {
    /// `None` outside [`collect`].
    static COLLECTED: RefCell<Option<Warnings>> = const { RefCell::new(None) };
}

/// An invocation's worker, and the command line, have no Python caller to tell.
pub fn handle(kind: WarningKind, message: &str) {
    COLLECTED.with_borrow_mut(|collected| match collected {
        Some(collected) => collected.push((kind, message.into())),
        None => drop(writeln!(io::stderr(), "warning: {message}")),
    });
}

/// Runs `work`, and gives the warnings that it caused on this thread.
pub fn collect<T>(work: impl FnOnce() -> T) -> (T, Warnings) {
    let outer = COLLECTED.replace(Some(Vec::new()));
    (work(), COLLECTED.replace(outer).unwrap_or_default())
}

/// Fails if the program's filters turn one into an error.
pub fn issue(py: Python, messages: Warnings) -> PyResult<()> {
    for (kind, message) in messages {
        let category = if kind == WarningKind::Fallback { "FallbackWarning" } else { "CacheWarning" };
        py.import("warnings")?.call_method1("warn", (message, crate::class(py, category)?))?;
    }
    Ok(())
}
