//! `hotshoe run`.

use std::{
    io::{self, IsTerminal},
    mem,
    path::PathBuf,
};

use clap::Args;
use hotshoe::{
    Completion, FinishReason, GenerateOptions, Generator, Message, Prefix, Prompt, Result, Stream, TokenLogprobs,
};
use serde_json::{Value, json};

use crate::{
    flags::{ModelFlags, OptionFlags},
    input::{MAX_TEXT_BYTES, TextReader},
    invalid,
    output::{Outcome, aside, remark, write, write_line},
};

const TRANSLATION: &str = "Encoder-decoders";

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    adapter: AdapterFlag,
    /// What to ask [default: standard input]
    prompt: Option<String>,
    /// Read the prompt from a file
    #[arg(short, long, conflicts_with = "prompt")]
    file: Option<PathBuf>,
    /// Continue the prompt as it is, without the chat template
    #[arg(long, conflicts_with_all = ["system", "chat_template", "template_args"])]
    raw: bool,
    /// Print the whole completion as JSON
    #[arg(long)]
    json: bool,
    /// Add each token's log-probability to the JSON, with those of the N likeliest tokens
    #[arg(long, value_name = "N", requires = "json")]
    logprobs: Option<usize>,
    /// Add this many replies to the JSON, as its candidates
    #[arg(long, value_name = "N", requires = "json")]
    n: Option<usize>,
    #[command(flatten)]
    options: OptionFlags,
    /// Make the reply start with this text
    #[arg(long, help_heading = TRANSLATION, value_name = "TEXT", allow_hyphen_values = true)]
    target_prefix: Option<String>,
    /// The prompt's language, as a multilingual model spells it: en, eng_Latn
    #[arg(long, help_heading = TRANSLATION, value_name = "CODE")]
    source_language: Option<String>,
    /// The reply's language, likewise
    #[arg(long, help_heading = TRANSLATION, value_name = "CODE")]
    target_language: Option<String>,
}

#[derive(Args)]
pub struct AdapterFlag {
    /// A LoRA adapter in PEFT's format: a folder or a hub id
    #[arg(long, value_name = "PATH")]
    adapter: Option<PathBuf>,
}

impl AdapterFlag {
    /// Loads the adapter, if one is given, and makes `options` choose it.
    pub fn apply(&self, generator: &Generator, options: &mut GenerateOptions) -> Result<()> {
        let Some(path) = &self.adapter else { return Ok(()) };
        generator.load_adapter(options.adapter.insert(path.display().to_string()), path)
    }
}

impl Run {
    pub fn run(self) -> Outcome {
        let mut options = self.options.options()?;
        (options.logprobs, options.n) = (self.logprobs, self.n);
        options.target_prefix = self.target_prefix.clone().map(Prefix::Text);
        options.source_language.clone_from(&self.source_language);
        options.target_language.clone_from(&self.target_language);
        let text = self.read_prompt()?;
        let generator = self.model.load()?;
        self.adapter.apply(&generator, &mut options)?;
        let is_chat = self.options.ask_for_chat() || (!self.raw && generator.tokenizer()?.has_chat_template());
        let prompt = match is_chat {
            true => {
                Prompt::Messages(self.options.system.iter().map(Message::system).chain([Message::user(text)]).collect())
            }
            false => Prompt::Text(text),
        };
        if self.json {
            let completion = generator.generate(prompt, &options)?;
            let mut whole = to_json(&completion);
            if self.n.is_some() {
                whole["candidates"] = completion.candidates.iter().map(to_json).collect();
            }
            return write_line(whole);
        }
        print_reply(&generator, generator.stream(prompt, &options)?, &mut String::new())
    }

    /// The line ending that closes a file's last line is not part of the prompt.
    fn read_prompt(&self) -> Result<String> {
        if let Some(prompt) = self.prompt.clone().filter(|prompt| prompt != "-") {
            return Ok(prompt);
        }
        if self.file.is_none() && io::stdin().is_terminal() {
            remark("Type the prompt, then Ctrl-D on a line of its own.");
        }
        let (mut reader, mut text) = (TextReader::open(self.file.as_deref())?, String::new());
        while reader.read_block(&mut text)? && text.len() <= MAX_TEXT_BYTES {}
        let name = reader.name().display();
        match text.strip_suffix('\n').unwrap_or(&text) {
            "" => Err(invalid(format!("{name} is empty; give the prompt there or as an argument"))),
            _ if text.len() > MAX_TEXT_BYTES => {
                Err(invalid(format!("{name} holds over {MAX_TEXT_BYTES} bytes, which is the most that a prompt may")))
            }
            prompt => Ok(prompt.into()),
        }
    }
}

/// Prints a reply as it comes, and ends its line. `text` receives what was printed, even if the stream fails.
/// Reasoning is not the result, so it goes to stderr, with a blank line after it.
pub fn print_reply(generator: &Generator, stream: Stream, text: &mut String) -> Outcome {
    let (mut ending, mut is_reasoning) = (Ok(None), false);
    for chunk in stream {
        if let Ok(chunk) = &chunk {
            if !chunk.reasoning.is_empty() {
                aside(&chunk.reasoning);
                is_reasoning = true;
            }
            if !chunk.text.is_empty() && mem::take(&mut is_reasoning) {
                remark("\n");
            }
            write(&chunk.text)?;
            text.push_str(&chunk.text);
        }
        ending = chunk.map(|chunk| chunk.completion);
    }
    if is_reasoning {
        remark("");
    }
    if ending.is_ok() || !text.is_empty() {
        write("\n")?;
    }
    let context = generator.info().context;
    if let Some(Completion { finish_reason: FinishReason::Length, usage, .. }) = ending?
        && usage.prompt_tokens + usage.completion_tokens == context
    {
        remark(format_args!("warning: the reply was cut off at the end of the context, which holds {context} tokens"));
    }
    Ok(())
}

/// The fields have the names that they have in Python and Rust.
fn to_json(completion: &Completion) -> Value {
    let entry = |entry: &TokenLogprobs| json!({"token_id": entry.token_id, "logprob": entry.logprob, "top": entry.top});
    json!({
        "text": completion.text,
        "reasoning": completion.reasoning,
        "token_ids": completion.token_ids,
        "finish_reason": completion.finish_reason.name(),
        "logprobs": completion.logprobs.as_ref().map(|entries| entries.iter().map(entry).collect::<Vec<_>>()),
        "usage": {
            "prompt_tokens": completion.usage.prompt_tokens,
            "completion_tokens": completion.usage.completion_tokens,
            "cached_tokens": completion.usage.cached_tokens,
        },
    })
}
