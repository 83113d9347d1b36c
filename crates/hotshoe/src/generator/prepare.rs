//! From what a caller gives to a request that the engine has checked.

use hotshoe_engine::{Checked, Matcher, Request};
use hotshoe_models::GenerationDefaults;
use hotshoe_tensor::{bail, ensure, lock};
use hotshoe_text::ReplyFormat;

use super::{Generator, translate};
use crate::{ChatOptions, EncodeOptions, GenerateOptions, Prompt, Result, Tokenizer};

/// Where a prompt's special tokens come from.
#[derive(PartialEq)]
enum Framing {
    Added,
    /// By the chat template.
    Written,
}

impl Generator {
    pub(super) fn prepare(&self, prompt: Prompt, options: &GenerateOptions) -> Result<Checked> {
        let engine = &self.shared.engine;
        engine.check_open()?;
        if let Some(target) = &self.shared.defaults.target {
            return self.prepare_target(target, prompt, options);
        }
        translate::refuse_options(options)?;
        let (prompt, format) = match prompt {
            Prompt::Messages(messages) => {
                let tokenizer = self.needed_tokenizer()?;
                let (text, format) = tokenizer.0.prepare_chat(&messages, &options.chat)?;
                (self.encode_prompt(&text, Framing::Written, options)?, format)
            }
            plain => (self.encode(plain, options)?, ReplyFormat::default()),
        };
        self.check(Request { format, ..Request::new(prompt, options) })
    }

    /// Adds to a request what the model knows, and has the engine check it.
    pub(super) fn check(&self, request: Request) -> Result<Checked> {
        let (engine, options) = (&self.shared.engine, request.options);
        engine.check(Request {
            matcher: self.matcher(options, &request.format)?,
            options: &with_defaults(options.clone(), &self.shared.defaults),
            end_tokens: &self.shared.defaults.end_tokens,
            tokenizer: self.tokenizer().ok().as_ref().map(|tokenizer| &tokenizer.0),
            adapter: engine.adapter(options.adapter.as_deref())?,
            ..request
        })
    }

    /// The tokens that a sequence starts with.
    pub(super) fn encode(&self, prompt: Prompt, options: &GenerateOptions) -> Result<Vec<u32>> {
        let chat = &options.chat;
        ensure!(
            matches!(prompt, Prompt::Messages(_)) || *chat == ChatOptions::default(),
            InvalidArgument,
            "chat options, such as tools and template_args, apply to messages, but the prompt is text or token ids"
        );
        match prompt {
            Prompt::Tokens(tokens) => Ok(tokens),
            Prompt::Text(text) => self.encode_prompt(&text, Framing::Added, options),
            Prompt::Messages(messages) => {
                self.encode_prompt(&self.needed_tokenizer()?.render_chat(&messages, chat)?, Framing::Written, options)
            }
        }
    }

    fn encode_prompt(&self, text: &str, framing: Framing, options: &GenerateOptions) -> Result<Vec<u32>> {
        let (tokenizer, context) = (self.needed_tokenizer()?.0, self.shared.info.context);
        let how = EncodeOptions::default().add_special_tokens(framing == Framing::Added);
        if options.truncate {
            return tokenizer.encode_to_truncate(text, how, context);
        }
        tokenizer.refuse_overlong("the prompt", text, context)?;
        tokenizer.encode(text, how)
    }

    /// Tokens that follow others: they have no start token, nor the space that some tokenizers open a text with.
    pub(super) fn encode_continuation(&self, continuation: Prompt) -> Result<Vec<u32>> {
        let text = match continuation {
            Prompt::Tokens(tokens) => return Ok(tokens),
            Prompt::Text(text) => text,
            Prompt::Messages(_) => {
                bail!(InvalidArgument, "only text or token ids can follow other tokens, not messages")
            }
        };
        let tokenizer = self.needed_tokenizer()?;
        tokenizer.0.refuse_overlong("the text", &text, self.shared.info.context)?;
        let encode = |text: &str| tokenizer.encode(text, &EncodeOptions::default().add_special_tokens(false));
        // A tokenizer that adds the space joins a line break to no text, and one that joins it adds none.
        let (line_break, after_it) = (encode("\n")?, encode(&format!("\n{text}"))?);
        after_it.strip_prefix(&line_break[..]).map_or_else(|| encode(&text), |tokens| Ok(tokens.to_vec()))
    }

    fn matcher(&self, options: &GenerateOptions, format: &ReplyFormat) -> Result<Option<Matcher>> {
        let constraints = lock(&self.shared.constraints).clone();
        match (constraints, options.pattern()?) {
            (Some(constraints), pattern) => constraints.matcher(pattern, format),
            (None, None) => Ok(None),
            (None, Some(pattern)) => {
                self.shared.engine.check_open()?;
                bail!(InvalidArgument, "{} needs a tokenizer, but this model has none", pattern.option())
            }
        }
    }

    pub(super) fn needed_tokenizer(&self) -> Result<Tokenizer> {
        self.tokenizer().map_err(|error| error.within("a prompt that is not token ids needs a tokenizer"))
    }
}

/// Fills in what `options` leaves open.
fn with_defaults(mut options: GenerateOptions, defaults: &GenerationDefaults) -> GenerateOptions {
    options.max_tokens = options.max_tokens.or(defaults.max_tokens.map(|most| most.max(options.min_tokens)));
    options.temperature = options.temperature.or(defaults.temperature.filter(|_| !options.searches_beams()));
    options.top_k = options.top_k.or(defaults.top_k);
    options.top_p = options.top_p.or(defaults.top_p);
    options.min_p = options.min_p.or(defaults.min_p);
    options.repetition_penalty = options.repetition_penalty.or(defaults.repetition_penalty);
    options.no_repeat_ngram_size = options.no_repeat_ngram_size.or(defaults.no_repeat_ngram_size);
    options
}
