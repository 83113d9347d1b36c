//! `/v1/completions`.

use std::collections::HashMap;

use hotshoe::{FinishReason, GenerateOptions, Prompt, TokenLogprobs, Tokenizer};
use serde_json::{Map, Value, json};

use crate::{
    failure::Outcome,
    fields::{Fields, one_or_many},
    options::take_top_count,
    reply::{Dialect, Written, finite},
};

/// OpenAI's default for this route.
const DEFAULT_MAX_TOKENS: usize = 16;
/// Of all prompts together.
const MAX_CHOICES: usize = 256;

pub struct Completions {
    tokenizer: Tokenizer,
    /// The text of each prompt, if the request needs it.
    prompts: Vec<String>,
    echoes: bool,
    /// The choices of each prompt.
    each: usize,
    /// For each choice that has begun, where its next token starts, in characters from the start of the prompt.
    offsets: HashMap<usize, usize>,
}

impl Dialect for Completions {
    const ID_PREFIX: &str = "cmpl";
    const OBJECTS: [&str; 2] = ["text_completion"; 2];

    fn take(fields: &mut Fields, options: &mut GenerateOptions, tokenizer: Tokenizer) -> Outcome<(Self, Vec<Prompt>)> {
        let (each, echoes) = (options.n.unwrap_or(1), fields.flag("echo")?);
        fields.only("best_of", each)?;
        fields.only("suffix", "")?;
        options.max_tokens.get_or_insert(DEFAULT_MAX_TOKENS.max(options.min_tokens));
        options.logprobs = take_top_count(fields, "logprobs")?;
        if echoes && options.logprobs.is_some() {
            return Err(fields.refuse("echo", "is not supported together with logprobs").code("unsupported_value"));
        }

        let prompts = one_or_many(fields.require("prompt")?, Prompt::Text, Prompt::Tokens)
            .ok_or_else(|| fields.refuse("prompt", "must be a string, a list of token ids, or a list of either"))?;
        if prompts.len() > 1 && prompts.len().saturating_mul(each) > MAX_CHOICES {
            let complaint = format_args!("has {} prompts of {each} choices; the limit is {MAX_CHOICES}", prompts.len());
            return Err(fields.refuse("prompt", complaint));
        }
        let texts = prompts.iter().map(|prompt| match prompt {
            Prompt::Text(text) if echoes || options.logprobs.is_some() => Ok(text.clone()),
            Prompt::Tokens(ids) if echoes || options.logprobs.is_some() => tokenizer.decode(ids, false),
            _ => Ok(String::new()),
        });
        let texts = texts.collect::<hotshoe::Result<_>>()?;
        Ok((Self { tokenizer, prompts: texts, echoes, each, offsets: HashMap::new() }, prompts))
    }

    fn whole(&mut self, index: usize, choice: Written) -> Outcome<Value> {
        self.delta(index, choice)
    }

    fn delta(&mut self, index: usize, mut news: Written) -> Outcome<Value> {
        let prompt = &self.prompts[index / self.each];
        let offset = self.offsets.entry(index).or_insert_with(|| {
            news.text.insert_str(0, if self.echoes { prompt } else { "" });
            prompt.chars().count()
        });
        let logprobs = news.shown_logprobs(&self.tokenizer).map(|entries| columns(&self.tokenizer, entries, offset));
        let finish_reason = news.finish_reason.map(FinishReason::name);
        Ok(
            json!({"index": index, "text": news.text, "logprobs": logprobs.transpose()?, "finish_reason": finish_reason}),
        )
    }
}

/// This route's form of log-probabilities. It moves `offset` past the tokens.
fn columns(tokenizer: &Tokenizer, entries: &[TokenLogprobs], offset: &mut usize) -> Outcome<Value> {
    let (mut tokens, mut offsets, mut tops) = (Vec::new(), Vec::new(), Vec::new());
    for entry in entries {
        let bytes = tokenizer.token_bytes(entry.token_id)?;
        tokens.push(spelling(&bytes));
        offsets.push(*offset);
        // A character counts for the token that has its first byte.
        *offset += bytes.iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
        let mut top = Map::new();
        for &(id, logprob) in entry.top.iter().chain([&(entry.token_id, entry.logprob)]) {
            top.entry(spelling(&tokenizer.token_bytes(id)?)).or_insert(finite(logprob).into());
        }
        tops.push(top);
    }
    let logprobs = Vec::from_iter(entries.iter().map(|entry| finite(entry.logprob)));
    Ok(json!({"tokens": tokens, "token_logprobs": logprobs, "top_logprobs": tops, "text_offset": offsets}))
}

/// A token that is not UTF-8 by itself is written as OpenAI writes it: `bytes:\xe2\x80`.
fn spelling(bytes: &[u8]) -> String {
    let escaped = |_| bytes.iter().fold("bytes:".into(), |text, byte| format!("{text}\\x{byte:02x}"));
    str::from_utf8(bytes).map_or_else(escaped, String::from)
}
