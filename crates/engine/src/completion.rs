//! What a request gives back.

use std::fmt;

use hotshoe_text::ToolCall;

/// A finished reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Completion {
    /// The reply, without its reasoning and tool calls, or the end token or stop string that ended it. Empty if the
    /// model has no tokenizer.
    pub text: String,
    /// The reasoning that a chat reply began with, if any.
    pub reasoning: Option<String>,
    /// The calls that a chat reply made, in order.
    pub tool_calls: Vec<ToolCall>,
    /// Every generated token, including the one that ended the reply.
    pub token_ids: Vec<u32>,
    /// Why the reply ended.
    pub finish_reason: FinishReason,
    /// An entry for each of `token_ids`, if the `logprobs` option was given.
    pub logprobs: Option<Vec<TokenLogprobs>>,
    /// The tokens read, and those written for all candidates.
    pub usage: Usage,
    /// What beam search ranked it by: its log-probability, divided by its length to the power of `length_penalty`.
    pub score: Option<f32>,
    /// All `n` replies, of which this is the first. They have no candidates of their own.
    pub candidates: Vec<Completion>,
}

/// What one token adds to a streamed reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Chunk {
    /// Which of the `n` replies it belongs to.
    pub index: usize,
    /// The new text. It is empty while a character is incomplete or a stop string, marker or call may be starting.
    pub text: String,
    /// The new reasoning.
    pub reasoning: String,
    /// The calls that are now complete. Each comes once, whole.
    pub tool_calls: Vec<ToolCall>,
    /// The new tokens.
    pub token_ids: Vec<u32>,
    /// An entry for each of `token_ids`, if the `logprobs` option was given.
    pub logprobs: Option<Vec<TokenLogprobs>>,
    /// Why its reply ended, on the last chunk of that reply.
    pub finish_reason: Option<FinishReason>,
    /// The whole completion, on the last chunk of all.
    pub completion: Option<Completion>,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model wrote an end token or a stop string, or all that its constraint allows.
    Stop,
    /// The reply reached `max_tokens` or the end of the context.
    Length,
    /// As for `Stop`, but the reply has tool calls.
    ToolCalls,
}

impl FinishReason {
    /// The lower-case name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::ToolCalls => "tool_calls",
        }
    }
}

impl fmt::Display for FinishReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Natural-log probabilities at one position, from the model's logits before any penalty, temperature or filter.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TokenLogprobs {
    /// The token that was generated.
    pub token_id: u32,
    /// Its log-probability.
    pub logprob: f32,
    /// The likeliest token ids with their log-probabilities, likeliest first.
    pub top: Vec<(u32, f32)>,
}

/// The token counts of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Usage {
    /// The tokens of the prompt, after any truncation.
    pub prompt_tokens: usize,
    /// The tokens generated.
    pub completion_tokens: usize,
    /// The prompt tokens whose keys and values came from earlier requests.
    pub cached_tokens: usize,
}
