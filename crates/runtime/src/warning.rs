//! Trouble that does not stop the work.

use std::{
    io::{self, Write},
    sync::{PoisonError, RwLock},
};

static HANDLER: RwLock<Option<fn(&str)>> = RwLock::new(None);

/// Sends every warning of this process to `handler`, in place of standard error.
///
/// It is called on the thread that met the trouble, perhaps in the midst of a call, so it must not call a model.
pub fn set_warning_handler(handler: fn(&str)) {
    *HANDLER.write().unwrap_or_else(PoisonError::into_inner) = Some(handler);
}

pub(crate) fn warn(message: &str) {
    let handler = *HANDLER.read().unwrap_or_else(PoisonError::into_inner);
    match handler {
        Some(handler) => handler(message),
        None => drop(writeln!(io::stderr(), "warning: {message}")),
    }
}
