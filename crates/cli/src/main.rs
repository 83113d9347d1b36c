//! The `hotshoe` binary.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    hotshoe_cli::run(env::args_os()).into()
}
