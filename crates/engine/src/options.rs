//! What a caller may choose for one request.

use std::collections::BTreeMap;

use hotshoe_tensor::{Result, ensure, error};
use hotshoe_text::ChatOptions;

/// How to generate one reply. Start from the default and chain what differs.
///
/// A field that is `None` takes its value from the model's generation config. Without one, decoding is greedy and
/// runs until an end token or the end of the context.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// The most tokens to generate.
    pub max_tokens: Option<usize>,
    /// No end token is chosen until this many tokens have been generated.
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
    /// Drops the start of a prompt that leaves no room for the reply, rather than refusing it.
    pub truncate: bool,
    /// How messages are rendered into a prompt.
    pub chat: ChatOptions,
}

macro_rules! setters {
    ($($field:ident: $type:ty),+) => {
        $(
            #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
            #[must_use]
            pub fn $field(mut self, $field: $type) -> Self {
                self.$field = $field.into();
                self
            }
        )+
    };
}

impl GenerateOptions {
    setters!(
        max_tokens: usize, min_tokens: usize, temperature: f32, top_k: usize, top_p: f32, min_p: f32, seed: u64,
        ignore_eos: bool, repetition_penalty: f32, presence_penalty: f32, frequency_penalty: f32,
        no_repeat_ngram_size: usize, logprobs: usize, truncate: bool, chat: ChatOptions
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
        Ok(())
    }
}
