//! The one error type of every Hotshoe crate.

use std::{fmt::Display, io, path::Path};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a program needs to tell cases apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or setting has a value that cannot be used.
    InvalidArgument,
    /// A file is damaged or is not what its name says.
    Malformed,
    /// The input is well formed but uses something that Hotshoe does not implement.
    Unsupported,
    /// A file, folder or hub repository does not exist.
    NotFound,
    /// A named entry, such as a weight, does not exist.
    MissingKey,
    /// The system or the hub refused access.
    PermissionDenied,
    /// A wait ran out.
    TimedOut,
    /// Memory could not be had.
    OutOfMemory,
    /// A device or the network cannot be reached.
    Unavailable,
    /// A queue is full, and the caller chose not to wait.
    Busy,
    /// The work was cancelled, or its owner closed.
    Aborted,
    /// Reading or writing failed for another reason.
    Io,
    /// A bug in Hotshoe.
    Internal,
}

/// A failure with a message for people: the file or argument, the value found and the value wanted.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The failure of an operation on `path`.
    #[doc(hidden)]
    pub fn io(path: &Path, error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            io::ErrorKind::TimedOut => ErrorKind::TimedOut,
            _ => ErrorKind::Io,
        };
        Self::new(kind, format!("{}: {error}", path.display()))
    }

    /// The class of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts `place: ` before the message.
    #[must_use]
    #[doc(hidden)]
    pub fn within(self, place: impl Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }
}

/// Builds an [`Error`]: `error!(Malformed, "{found} is not {wanted}")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`]; takes what [`error!`] takes.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`Error`] unless the condition holds: `ensure!(n > 0, InvalidArgument, "...")`.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if $condition {
        } else {
            $crate::bail!($($error)+);
        }
    };
}
