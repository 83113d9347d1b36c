//! Hotshoe's errors as Python exceptions.

use hotshoe::{Error, ErrorKind};
use pyo3::prelude::*;

/// Gives a result the exception that stands for its error.
pub trait Raise<T> {
    fn or_raise(self, py: Python) -> PyResult<T>;
}

impl<T> Raise<T> for Result<T, Error> {
    fn or_raise(self, py: Python) -> PyResult<T> {
        self.map_err(|error| exception(py, class_name(error.kind()), error.to_string()))
    }
}

/// A `ValueError`.
pub fn wrong_value(py: Python, message: String) -> PyErr {
    exception(py, class_name(ErrorKind::InvalidArgument), message)
}

/// Both a `TypeError` and a `ValueError`.
pub fn wrong_type(py: Python, message: String) -> PyErr {
    exception(py, "ArgumentTypeError", message)
}

fn exception(py: Python, class: &str, message: String) -> PyErr {
    crate::class(py, class).and_then(|class| class.call1((message,))).map_or_else(|error| error, PyErr::from_value)
}

fn class_name(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::InvalidArgument => "InvalidArgumentError",
        ErrorKind::Malformed => "MalformedError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::NotFound => "NotFoundError",
        ErrorKind::MissingKey => "MissingKeyError",
        ErrorKind::PermissionDenied => "PermissionDeniedError",
        ErrorKind::TimedOut => "TimedOutError",
        ErrorKind::OutOfMemory => "OutOfMemoryError",
        ErrorKind::Unavailable | ErrorKind::Busy => "UnavailableError",
        ErrorKind::Aborted => "AbortedError",
        ErrorKind::Io => "FileError",
        _ => "InternalError",
    }
}
