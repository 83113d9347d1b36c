//! Results go to stdout, and everything else to stderr.

use std::{
    fmt::Display,
    io::{self, Write},
    path::Path,
};

use hotshoe::Error;

/// Why a command ended early.
pub enum Failure {
    Error(Error),
    /// The reader of stdout has all that it wants, as with `| head`.
    ClosedPipe,
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// Writes to stdout at once.
pub fn write(text: impl Display) -> Outcome {
    let mut stdout = io::stdout().lock();
    write!(stdout, "{text}").and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Error::io(Path::new("standard output"), error).into(),
    })
}

pub fn write_line(text: impl Display) -> Outcome {
    write(format_args!("{text}\n"))
}

/// Writes a line to stderr, if that is open.
pub fn remark(text: impl Display) {
    writeln!(io::stderr(), "{text}").ok();
}
