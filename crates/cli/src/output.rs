//! Results go to stdout, and everything else to stderr.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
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

/// Writes to stderr, if that is open, and dimly on a terminal.
pub fn aside(text: &str) {
    let mut stderr = io::stderr();
    let is_styled = stderr.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let (dim, normal) = if is_styled { ("\x1b[2m", "\x1b[0m") } else { ("", "") };
    write!(stderr, "{dim}{text}{normal}").ok();
}

/// Writes a line to stderr, if that is open.
pub fn remark(text: impl Display) {
    writeln!(io::stderr(), "{text}").ok();
}
