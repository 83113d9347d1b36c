//! `hotshoe chat`.

use std::{
    io::{self, IsTerminal},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use clap::Args;
use hotshoe::{Error, ErrorKind, GenerateOptions, Generator, Message, Result};
use rustyline::{DefaultEditor, config::Configurer, error::ReadlineError};

use crate::{
    flags::{ModelFlags, OptionFlags},
    invalid,
    output::{Failure, Outcome, remark},
    run::{AdapterFlag, print_reply},
};

const HELP: &str = "Ctrl-C stops a reply, /clear starts over, and /exit or Ctrl-D leaves.";

#[derive(Args)]
pub struct Chat {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    adapter: AdapterFlag,
    #[command(flatten)]
    options: OptionFlags,
}

impl Chat {
    /// Each line of stdin is a message. On a terminal, a turn that fails does not end the conversation.
    pub fn run(self) -> Outcome {
        let mut options = self.options.options()?;
        let mut generator = self.model.load()?;
        self.adapter.apply(&generator, &mut options)?;
        if !generator.tokenizer()?.has_chat_template() && self.options.chat_template.is_none() {
            let model = self.model.model.display();
            return Err(
                invalid(format!("{model} has no chat template; give --chat-template, or use `hotshoe run`")).into()
            );
        }

        let interactive = io::stdin().is_terminal();
        let ctrl_c = Arc::new(AtomicBool::new(false));
        if interactive {
            generator = stop_on_ctrl_c(&generator, ctrl_c.clone())?;
            remark(HELP);
        }
        let unreadable = |error| Error::new(ErrorKind::Io, format!("standard input: {error}"));
        let mut editor = DefaultEditor::new().map_err(unreadable)?;
        editor.set_auto_add_history(true);

        let opening: Vec<_> = self.options.system.iter().map(Message::system).collect();
        let mut messages = opening.clone();
        loop {
            let line = match editor.readline(if interactive { "> " } else { "" }) {
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => "/help".into(),
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(unreadable(error).into()),
            };
            let line = line.trim_start_matches('\u{feff}');
            ctrl_c.store(false, Ordering::Relaxed);
            match line.trim() {
                "" => {}
                "/help" => remark(HELP),
                "/clear" => messages.clone_from(&opening),
                "/exit" => return Ok(()),
                _ => match take_turn(&generator, &options, &mut messages, line) {
                    Err(Failure::Error(error)) if error.kind() == ErrorKind::Aborted && interactive => {}
                    Err(Failure::Error(error)) if interactive => remark(format_args!("error: {error}\n{HELP}")),
                    outcome => outcome?,
                },
            }
        }
    }
}

/// The conversation keeps as much of the reply as was shown, and drops a message that got none.
fn take_turn(generator: &Generator, options: &GenerateOptions, messages: &mut Vec<Message>, line: &str) -> Outcome {
    messages.push(Message::user(line));
    let mut reply = String::new();
    let stream = generator.stream(&*messages, options).map_err(Failure::from);
    let outcome = stream.and_then(|stream| print_reply(generator, stream, &mut reply));
    if outcome.is_ok() || !reply.is_empty() {
        messages.push(Message::assistant(reply));
    } else {
        messages.pop();
    }
    outcome
}

/// From here on, Ctrl-C sets `pressed` and so aborts the reply instead of ending the process.
fn stop_on_ctrl_c(generator: &Generator, pressed: Arc<AtomicBool>) -> Result<Generator> {
    signal_hook::flag::register(signal_hook::consts::SIGINT, pressed.clone())
        .map_err(|error| Error::new(ErrorKind::Io, format!("cannot catch Ctrl-C: {error}")))?;
    Ok(generator.with_interrupt(move || match pressed.load(Ordering::Relaxed) {
        true => Err(Error::new(ErrorKind::Aborted, "interrupted")),
        false => Ok(()),
    }))
}
