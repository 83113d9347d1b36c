//! `hotshoe completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::{
    Command,
    output::{Outcome, write},
};

#[derive(Args)]
pub struct Completions {
    /// The shell that is to load the script
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Outcome {
        // Given stdout itself, the generator would panic at a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "hotshoe", &mut script);
        write(String::from_utf8_lossy(&script))
    }
}
