//! `hotshoe perplexity`: slides a window over a text, and scores each token once.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::Args;
use hotshoe::{EncodeOptions, Generator, Result, Tokenizer};
use serde_json::json;

use crate::{
    flags::ModelFlags,
    input::TextReader,
    invalid,
    output::{Outcome, remark, write_line},
    progress,
};

const DEFAULT_WINDOW: usize = 512;

#[derive(Args)]
pub struct Perplexity {
    #[command(flatten)]
    model: ModelFlags,
    /// A UTF-8 text file [default: standard input]
    file: Option<PathBuf>,
    /// The tokens that the model sees at once [default: 512, or the context if that is less]
    #[arg(long, value_name = "TOKENS")]
    window: Option<usize>,
    /// How far the window moves; the rest of it is only context [default: half the window]
    #[arg(long, value_name = "TOKENS")]
    stride: Option<usize>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Perplexity {
    pub fn run(self) -> Outcome {
        let reader = TextReader::open(self.file.as_deref())?;
        let name = reader.name().display().to_string();
        let generator = self.model.load()?;
        let (window, stride) = self.sizes(generator.info().context)?;
        if self.file.is_none() && io::stdin().is_terminal() {
            remark("Type the text, then Ctrl-D on a line of its own.");
        }
        let mut text =
            TokenReader { reader, tokenizer: generator.tokenizer()?, held: String::new(), place: Place::Start };
        let start_token = text.start_token()?;

        let bar = progress::bar("{pos} tokens, perplexity {msg}");
        let mut loss = Loss::default();
        // The window is the first tokens of `tokens`. Those before `scored` are only context.
        let (mut tokens, mut scored) = (Vec::from_iter(start_token), 1);
        loop {
            while tokens.len() < window && text.read(&mut tokens)? {}
            let end = tokens.len().min(window);
            if end <= scored {
                break;
            }
            loss.add(&generator, &tokens[..end], scored)?;
            bar.set_position(loss.tokens);
            bar.set_message(format!("{:.4}", loss.mean().exp()));
            if end < window {
                break;
            }
            // A start token stays, since the model was trained to find it there.
            let kept = usize::from(start_token.is_some());
            tokens.drain(kept..kept + stride);
            scored = window - stride;
        }
        drop(bar);

        let (perplexity, tokens) = (loss.mean().exp(), loss.tokens);
        if tokens == 0 {
            return Err(invalid(format!("{name} is too short: it has no token that follows another")).into());
        }
        if self.json {
            return write_line(json!({
                "perplexity": perplexity, "nats_per_token": loss.mean(), "tokens": tokens,
                "window": window, "stride": stride,
            }));
        }
        write_line(format_args!("perplexity {perplexity:.4} over {tokens} tokens (window {window}, stride {stride})"))
    }

    fn sizes(&self, context: usize) -> Result<(usize, usize)> {
        let window = self.window.unwrap_or(DEFAULT_WINDOW.min(context));
        if !(2..=context).contains(&window) {
            return Err(invalid(format!(
                "--window is {window}, but must be from 2 to the context, which is {context}"
            )));
        }
        let stride = self.stride.unwrap_or(window / 2);
        if !(1..window).contains(&stride) {
            return Err(invalid(format!(
                "--stride is {stride}, but must be at least 1 and below the window, {window}"
            )));
        }
        Ok((window, stride))
    }
}

#[derive(Default)]
struct Loss {
    nats: f64,
    tokens: u64,
}

impl Loss {
    /// Scores `window[first..]`, each token by the logits after the one before it.
    fn add(&mut self, generator: &Generator, window: &[u32], first: usize) -> Result<()> {
        let logits = generator.logits(window)?;
        let rows = logits.as_slice::<f32>()?.chunks(logits.shape()[1]);
        for (row, &token) in rows.skip(first - 1).zip(&window[first..]) {
            let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let sum: f64 = row.iter().map(|logit| f64::from((logit - largest).exp())).sum();
            self.nats += sum.ln() + f64::from(largest - row[token as usize]);
            self.tokens += 1;
        }
        Ok(())
    }

    fn mean(&self) -> f64 {
        self.nats / self.tokens as f64
    }
}

/// Tokenizes a text of any length a block at a time, cutting where tokenizers do: between a word and a space.
struct TokenReader {
    reader: TextReader,
    tokenizer: Tokenizer,
    /// The text after the last cut.
    held: String,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    Middle,
    End,
}

impl TokenReader {
    /// The token that the tokenizer puts before every text, if any.
    fn start_token(&self) -> Result<Option<u32>> {
        let first = self.tokenizer.encode("a", &EncodeOptions::default())?.first().copied();
        Ok(self.tokenizer.bos_token().filter(|&token| Some(token) == first))
    }

    /// Appends more tokens, unless the text has ended.
    fn read(&mut self, tokens: &mut Vec<u32>) -> Result<bool> {
        if self.place == Place::End {
            return Ok(false);
        }
        let more = self.reader.read_block(&mut self.held)?;
        let mut spaces = self.held.rmatch_indices([' ', '\n']).map(|(at, _)| at);
        let cut = spaces.find(|&at| self.held[..at].ends_with(char::is_alphanumeric)).filter(|_| more);
        let piece: String = self.held.drain(..cut.unwrap_or(self.held.len())).collect();

        let plain = EncodeOptions::default().add_special_tokens(false).parse_special(false);
        let encode = |text: &str| self.tokenizer.encode(text, &plain);
        // Some tokenizers put a space before a text. Behind a word that is then dropped, a later piece gets none.
        let behind_word = match self.place {
            Place::Middle => encode(&format!("a{piece}"))?.strip_prefix(&*encode("a")?).map(<[u32]>::to_vec),
            _ => None,
        };
        tokens.extend(behind_word.map_or_else(|| encode(&piece), Ok)?);
        self.place = if more { Place::Middle } else { Place::End };
        Ok(true)
    }
}
