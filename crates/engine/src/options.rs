//! What a caller may choose for one request.

use std::collections::BTreeMap;

use hotshoe_tensor::{Result, ensure, error, setters};
use hotshoe_text::ChatOptions;

use crate::Pattern;

/// The most replies, and the most beams, of one request.
const MOST_LANES: usize = 256;

/// How to generate one reply. Start from the default and chain what differs.
///
/// A field that is `None` takes its value from the model's generation config. Without one, decoding is greedy and
/// runs until an end token or the end of the context.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// The most tokens to generate.
    pub max_tokens: Option<usize>,
    /// No end token is chosen until this many tokens have been generated. With 0, an encoder-decoder's config decides.
    pub min_tokens: usize,
    /// Divides the logits before sampling. 0 always takes the likeliest token.
    pub temperature: Option<f32>,
    /// Samples among this many of the likeliest tokens. 0 means all.
    pub top_k: Option<usize>,
    /// Samples among the fewest likeliest tokens that hold this share of the probability.
    pub top_p: Option<f32>,
    /// Samples among the tokens with at least this share of the likeliest token's probability.
    pub min_p: Option<f32>,
    /// Makes sampling repeatable. By default each request draws its own seed.
    pub seed: Option<u64>,
    /// Strings that end the reply. They are left out of its text.
    pub stop: Vec<String>,
    /// Treats end tokens like any other.
    pub ignore_eos: bool,
    /// Divides the positive logits, and multiplies the negative ones, of tokens in the prompt or reply. 1 is off.
    pub repetition_penalty: Option<f32>,
    /// Subtracted from the logit of each token that is in the reply.
    pub presence_penalty: f32,
    /// Subtracted from a token's logit once for each time that it is in the reply.
    pub frequency_penalty: f32,
    /// Never completes a run of this many tokens that the prompt and reply already hold. 0 is off.
    pub no_repeat_ngram_size: Option<usize>,
    /// Added to the logits of these token ids. Negative infinity bans a token.
    pub logit_bias: BTreeMap<u32, f32>,
    /// Reports each token's log-probability, with those of this many of the likeliest tokens.
    pub logprobs: Option<usize>,
    /// How many replies to give, as [`Completion::candidates`](crate::Completion::candidates). Each adds 1 to the seed.
    pub n: Option<usize>,
    /// Searches for the likeliest reply with this many beams, and does not sample. 1 is off.
    pub beam_size: Option<usize>,
    /// A beam's log-probability is divided by its length to this power, which is 1 by default.
    pub length_penalty: Option<f32>,
    /// A JSON schema, as JSON text, that the reply's text must fit.
    pub json_schema: Option<String>,
    /// A regular expression that all of the reply's text must match.
    pub regex: Option<String>,
    /// A Lark grammar, in `llguidance`'s dialect, that the reply's text must follow.
    pub grammar: Option<String>,
    /// The name of a loaded adapter.
    pub adapter: Option<String>,
    /// An encoder-decoder's reply starts with this.
    pub target_prefix: Option<Prefix>,
    /// The code of the prompt's language, for a model that translates between many.
    pub source_language: Option<String>,
    /// That of the reply's language.
    pub target_language: Option<String>,
    /// Drops the start of a prompt that leaves no room for the reply, rather than refusing it. An encoder-decoder
    /// drops the end of one that is longer than its encoder's context.
    pub truncate: bool,
    /// How messages are rendered into a prompt, and which tools the reply may call.
    pub chat: ChatOptions,
}

/// Text or token ids that a reply is made to start with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prefix {
    /// Encoded with no special tokens.
    Text(String),
    /// Used as they are.
    Tokens(Vec<u32>),
}

impl From<&str> for Prefix {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Prefix {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Vec<u32>> for Prefix {
    fn from(tokens: Vec<u32>) -> Self {
        Self::Tokens(tokens)
    }
}

impl GenerateOptions {
    setters!(
        max_tokens: usize, min_tokens: usize, temperature: f32, top_k: usize, top_p: f32, min_p: f32, seed: u64,
        ignore_eos: bool, repetition_penalty: f32, presence_penalty: f32, frequency_penalty: f32,
        no_repeat_ngram_size: usize, logprobs: usize, n: usize, beam_size: usize, length_penalty: f32, truncate: bool,
        chat: ChatOptions,
        adapter: impl Into<String> => Some(adapter.into()),
        json_schema: impl Into<String> => Some(json_schema.into()),
        regex: impl Into<String> => Some(regex.into()),
        grammar: impl Into<String> => Some(grammar.into()),
        target_prefix: impl Into<Prefix> => Some(target_prefix.into()),
        source_language: impl Into<String> => Some(source_language.into()),
        target_language: impl Into<String> => Some(target_language.into()),
    );

    /// Sets [`stop`](field@Self::stop).
    #[must_use]
    pub fn stop(mut self, stop: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.stop = stop.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`logit_bias`](field@Self::logit_bias) from pairs of token id and bias.
    #[must_use]
    pub fn logit_bias(mut self, logit_bias: impl IntoIterator<Item = (u32, f32)>) -> Self {
        self.logit_bias = logit_bias.into_iter().collect();
        self
    }

    /// Whether any option is given that only the choosing of tokens can honour.
    #[doc(hidden)]
    pub fn steers_decoding(&self) -> bool {
        let Self { adapter, target_prefix, source_language, target_language, truncate, chat, .. } = self.clone();
        *self != Self { adapter, target_prefix, source_language, target_language, truncate, chat, ..Self::default() }
    }

    /// Refuses values that no model could run with. Every request checks this first.
    pub fn validate(&self) -> Result<()> {
        let check = |name: &str, value: Option<f32>, wanted: &str, is_valid: fn(f32) -> bool| match value {
            Some(value) if !is_valid(value) => Err(error!(InvalidArgument, "{name} is {value}, but must be {wanted}")),
            _ => Ok(()),
        };
        let is_share = |value| (0.0..=1.0).contains(&value);
        check("temperature", self.temperature, "finite and at least 0", |value| value.is_finite() && value >= 0.0)?;
        check("top_p", self.top_p, "from 0 to 1", is_share)?;
        check("min_p", self.min_p, "from 0 to 1", is_share)?;
        let is_positive = |value: f32| value.is_finite() && value > 0.0;
        check("repetition_penalty", self.repetition_penalty, "finite and above 0 (1 is off)", is_positive)?;
        check("presence_penalty", Some(self.presence_penalty), "finite", f32::is_finite)?;
        check("frequency_penalty", Some(self.frequency_penalty), "finite", f32::is_finite)?;
        for (id, &bias) in &self.logit_bias {
            ensure!(bias < f32::INFINITY, InvalidArgument, "logit_bias[{id}] is {bias}, but must be finite or -inf");
        }
        let (min, max) = (self.min_tokens, self.max_tokens.unwrap_or(usize::MAX));
        ensure!(min <= max, InvalidArgument, "min_tokens is {min}, but must be at most max_tokens, which is {max}");
        let has_empty_stop = self.stop.iter().any(String::is_empty);
        ensure!(!has_empty_stop, InvalidArgument, "stop holds an empty string, but each must have a character");
        check("length_penalty", self.length_penalty, "finite", f32::is_finite)?;
        self.pattern()?;
        self.validate_beams()
    }

    /// The one of `json_schema`, `regex` and `grammar` that is given.
    #[doc(hidden)]
    pub fn pattern(&self) -> Result<Option<Pattern<'_>>> {
        Pattern::one_of(self.json_schema.as_deref(), self.regex.as_deref(), self.grammar.as_deref())
    }

    /// Whether the reply is searched for, and not sampled.
    #[doc(hidden)]
    pub fn searches_beams(&self) -> bool {
        self.beam_size.is_some_and(|size| size > 1)
    }

    fn validate_beams(&self) -> Result<()> {
        let (n, beams) = (self.n.unwrap_or(1), self.beam_size.unwrap_or(1));
        for (name, count) in [("n", n), ("beam_size", beams)] {
            let fits = (1..=MOST_LANES).contains(&count);
            ensure!(fits, InvalidArgument, "{name} is {count}, but must be from 1 to {MOST_LANES}");
        }
        if beams == 1 {
            return Ok(());
        }
        ensure!(n <= beams, InvalidArgument, "n is {n}, but must be at most beam_size, which is {beams}");
        for (name, is_given) in
            [("temperature", self.temperature.is_some_and(|value| value > 0.0)), ("stop", !self.stop.is_empty())]
        {
            ensure!(!is_given, InvalidArgument, "{name} is given, but beam search cannot use it; drop it or beam_size");
        }
        Ok(())
    }
}
