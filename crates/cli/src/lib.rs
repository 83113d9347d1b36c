//! The `hotshoe` command, as a library so that the Python package can install it too.

#![forbid(unsafe_code)]

mod bench;
mod cache;
mod call;
mod chat;
mod completions;
mod convert;
mod devices;
mod embed;
mod explain;
mod flags;
mod function;
mod gpu_flags;
mod input;
mod inspect;
mod output;
mod perplexity;
mod progress;
mod run;
mod serve;
mod table;
mod transcribe;

use std::{
    ffi::OsString,
    panic::{self, AssertUnwindSafe},
};

use clap::Parser;
use hotshoe::{Error, ErrorKind};

use crate::output::Failure;
pub use crate::progress::{AudioDisplay, ProgressDisplay};

/// Runs text models, speech models and ONNX graphs from the files that you already have.
#[derive(Parser)]
#[command(name = "hotshoe", version, arg_required_else_help = true)]
enum Command {
    /// Answer one prompt
    Run(run::Run),
    /// Hold a conversation
    Chat(chat::Chat),
    /// Turn texts into vectors
    Embed(embed::Embed),
    /// Turn speech into text or subtitles
    Transcribe(transcribe::Transcribe),
    /// Serve models over OpenAI's HTTP API
    Serve(serve::Serve),
    /// Measure the speed of reading prompts and of generating
    Bench(bench::Bench),
    /// Measure how well a model predicts a text
    Perplexity(perplexity::Perplexity),
    /// Call a function of an ONNX graph or a language model, with npy files
    Call(call::Call),
    /// Show a model's options, graph and plan, and the time that each op takes
    Explain(explain::Explain),
    /// List the tensors and metadata of a weight file
    Inspect(inspect::Inspect),
    /// Write weights in another format or type
    Convert(convert::Convert),
    /// List the devices that can hold tensors
    Devices(devices::Devices),
    /// List or remove the packed weights that loading keeps
    Cache(cache::Cache),
    /// Print a script that lets a shell complete commands and flags
    Completions(completions::Completions),
}

/// Runs a command line, whose first word is the program. The exit status is 0, 1 for a failure or 2 for wrong usage.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(usage) => {
            usage.print().ok();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    let outcome = catch_panic(|| match command {
        Command::Run(run) => run.run(),
        Command::Chat(chat) => chat.run(),
        Command::Embed(embed) => embed.run(),
        Command::Transcribe(transcribe) => transcribe.run(),
        Command::Serve(serve) => serve.run(),
        Command::Bench(bench) => bench.run(),
        Command::Perplexity(perplexity) => perplexity.run(),
        Command::Call(call) => call.run(),
        Command::Explain(explain) => explain.run(),
        Command::Inspect(inspect) => inspect.run(),
        Command::Convert(convert) => convert.run(),
        Command::Devices(devices) => devices.run(),
        Command::Cache(cache) => cache.run(),
        Command::Completions(completions) => completions.run(),
    });
    match outcome.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(()) | Err(Failure::ClosedPipe) => 0,
        Err(Failure::Error(error)) => {
            output::remark(format_args!("error: {error}"));
            1
        }
    }
}

/// Runs `work`, and turns a panic into an error.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> hotshoe::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Error::new(ErrorKind::Internal, format!("a bug in Hotshoe, please report it: {}", message.unwrap_or("a panic")))
    })
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

/// The index and the cause, from an error about one item of the argument `list`, which a command's user never sees.
fn item_at_fault(error: &Error, list: &str) -> Option<(usize, Error)> {
    let message = error.to_string();
    let (index, cause) = message.strip_prefix(list)?.strip_prefix('[')?.split_once("]: ")?;
    Some((index.parse().ok()?, Error::new(error.kind(), cause)))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn no_flags_clash() {
        Command::command().debug_assert();
    }

    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        let count = 3;
        for outcome in [catch_panic::<()>(|| panic!("3 too many")), catch_panic(|| panic!("{count} too many"))] {
            let error = outcome.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Internal);
            assert!(error.to_string().ends_with("3 too many"), "{error}");
        }
    }
}
