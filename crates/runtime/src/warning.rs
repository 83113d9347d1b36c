//! Trouble that does not stop the work.

use std::{
    io::{self, Write},
    sync::{Arc, PoisonError, RwLock},
};

/// What a warning is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WarningKind {
    /// A cache cannot be used, and the model runs without it.
    Cache,
    /// Some ops of a model on a GPU run on the CPU.
    Fallback,
}

type Handler = Arc<dyn Fn(WarningKind, &str) + Send + Sync>;

static HANDLER: RwLock<Option<Handler>> = RwLock::new(None);

/// Sends every warning of this process to `handler`, in place of standard error.
///
/// It is called on the thread that met the trouble, perhaps in the midst of a call, so it must not call a model.
pub fn set_warning_handler(handler: impl Fn(WarningKind, &str) + Send + Sync + 'static) {
    *HANDLER.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(handler));
}

pub(crate) fn warn(kind: WarningKind, message: &str) {
    let handler = HANDLER.read().unwrap_or_else(PoisonError::into_inner).clone();
    match handler {
        Some(handler) => handler(kind, message),
        None => drop(writeln!(io::stderr(), "warning: {message}")),
    }
}
