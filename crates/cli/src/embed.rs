//! `hotshoe embed`.

use std::{
    io::{self, IsTerminal},
    mem,
    path::PathBuf,
};

use clap::Args;
use hotshoe::{EmbedOptions, Encoder, Tensor, save_npy};

use crate::{
    flags::ModelFlags,
    input::LineReader,
    item_at_fault,
    output::{Outcome, remark, write},
    progress,
};

/// The texts of one call. Enough to fill every step, and few enough that a long file is never held whole.
const BATCH: usize = 512;

#[derive(Args)]
pub struct Embed {
    #[command(flatten)]
    model: ModelFlags,
    /// The texts [default: each line of standard input]
    texts: Vec<String>,
    /// Embed each line of a file
    #[arg(short, long, conflicts_with = "texts")]
    file: Option<PathBuf>,
    /// Write an npy file with a row for each text [default: print a line of numbers for each]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print each embedding as a JSON list, on a line of its own
    #[arg(long, conflicts_with = "output")]
    json: bool,
    /// Put this one of the model's prompts before each text, such as query
    #[arg(long, value_name = "NAME")]
    prompt_name: Option<String>,
    /// Put this text before each text
    #[arg(long, value_name = "TEXT", conflicts_with = "prompt_name", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Keep only the first so many dimensions
    #[arg(long, value_name = "N")]
    dimensions: Option<usize>,
    /// Drop the end of a text that is too long, rather than fail
    #[arg(long)]
    truncate: bool,
}

impl Embed {
    pub fn run(mut self) -> Outcome {
        let reads_lines = self.texts.is_empty() || self.texts == ["-"];
        let mut lines = reads_lines.then(|| LineReader::open(self.file.as_deref())).transpose()?;
        let (encoder, options) = (self.model.open(Encoder::load_with_progress)?, self.options());
        // An empty call checks the options, and gives the width even where there is no text.
        let width = encoder.embed([""; 0], &options)?.vectors.shape()[1];
        if lines.is_some() && self.file.is_none() && io::stdin().is_terminal() {
            remark("Type a text on each line, then Ctrl-D on a line of its own.");
        }

        let (bar, mut kept, mut done) = (progress::bar("{pos} texts"), Vec::new(), 0);
        loop {
            let texts = lines.as_mut().map_or_else(|| Ok(mem::take(&mut self.texts)), |lines| lines.read(BATCH))?;
            if texts.is_empty() {
                break;
            }
            let place = |index| match &lines {
                Some(lines) => format!("{}, line {}", lines.name().display(), done + index + 1),
                None => format!("text {}", index + 1),
            };
            let embedded =
                encoder.embed(texts.iter().map(String::as_str), &options).map_err(|error| {
                    match item_at_fault(&error, "texts") {
                        Some((index, cause)) => cause.within(place(index)),
                        None => error,
                    }
                });
            let vectors = embedded?.vectors.to_vec::<f32>()?;
            match self.output {
                Some(_) => kept.extend(vectors),
                None => bar.suspend(|| write(String::from_iter(vectors.chunks(width).map(|row| self.line(row)))))?,
            }
            done += texts.len();
            bar.set_position(done as u64);
        }
        Ok(self.output.map_or(Ok(()), |path| save_npy(path, &Tensor::from_vec(kept, &[done, width])?))?)
    }

    fn options(&self) -> EmbedOptions {
        let mut options = EmbedOptions::default();
        options.prompt_name.clone_from(&self.prompt_name);
        options.prompt.clone_from(&self.prompt);
        options.dimensions = self.dimensions;
        options.truncate = self.truncate;
        options
    }

    /// Each number has the fewest digits that read back as the same float32.
    fn line(&self, row: &[f32]) -> String {
        let numbers = Vec::from_iter(row.iter().map(f32::to_string));
        if self.json { format!("[{}]\n", numbers.join(",")) } else { numbers.join(" ") + "\n" }
    }
}
