//! A model's reply as text, reasoning and tool calls, the same whether it is read token by token or whole.

mod call;
mod format;
pub mod harmony;
mod kinds;
mod literal;
mod notations;
mod parser;
mod styles;
#[cfg(test)]
mod tests;

use hotshoe_tensor::Result;

use self::parser::{Parser, Rest};
pub use self::{
    format::{CallFormat, ReasoningFormat, ReplyFormat, Tool},
    kinds::Kinds,
    literal::is_label,
    styles::{CallBody, CallStyle, ReasoningStyle, marker_parts},
};
use crate::TextStream;

/// A model's request to run one of the tools that it was given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ToolCall {
    /// Its place among the calls of the reply, from 0.
    pub index: usize,
    /// Nine letters and digits, for the `tool_call_id` of the result. The same prompt and calls give the same ids.
    pub id: String,
    /// The name of the tool.
    pub name: String,
    /// A JSON object: as the model wrote it, if its style is JSON.
    pub arguments: String,
}

/// A reply, or what one token adds to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// All that is neither reasoning nor a call.
    pub text: String,
    /// What stood between the markers of reasoning.
    pub reasoning: String,
    /// Each is whole.
    pub tool_calls: Vec<ToolCall>,
}

impl Reply {
    /// Adds what came next.
    pub fn append(&mut self, next: &Self) {
        self.text += &next.text;
        self.reasoning += &next.reasoning;
        self.tool_calls.extend_from_slice(&next.tool_calls);
    }
}

/// Turns generated ids into the parts of a reply. It keeps the guarantees of [`TextStream`], and gives out no part of
/// a marker or of a call as text until it is known not to be one.
pub struct ReplyStream {
    text: TextStream,
    parser: Parser,
}

impl ReplyStream {
    /// Reads `text`, a new stream of the tokens that follow `prompt`, in `format`.
    pub fn new(text: TextStream, prompt: &[u32], format: &ReplyFormat) -> Self {
        Self { text: text.showing(format.markers()), parser: Parser::new(format, prompt) }
    }

    /// Takes the next token, and gives what is now certain.
    pub fn push(&mut self, token: u32) -> Result<Reply> {
        Ok(self.parser.push(&self.text.push(token)?, Rest::MayFollow))
    }

    /// Whether the reply is over: it has met a stop string, or made the only call that it may.
    pub fn stopped(&self) -> bool {
        self.text.stopped() || self.parser.is_done()
    }

    /// Gives what was held back, once no more tokens will come. `cut_off` says that the reply ran out of room.
    pub fn finish(&mut self, cut_off: bool) -> Reply {
        let last = self.text.finish();
        self.parser.push(&last, if cut_off && !self.text.stopped() { Rest::CutOff } else { Rest::Ended })
    }
}
