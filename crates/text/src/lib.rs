//! Tokenizers, chat templates, streaming decode and the parsing of replies.
//!
//! A [`Tokenizer`] loads from a Hugging Face folder or from GGUF metadata. It renders [`Message`]s into a prompt and
//! the prompt into ids; a [`TextStream`] turns the ids that a model generates back into text, and a [`ReplyStream`]
//! sorts that into text, reasoning and tool calls.

#![forbid(unsafe_code)]

mod chat;
mod reply;
mod stream;
#[cfg(test)]
mod testing;
mod tokenizer;

pub use chat::{ChatOptions, Message, ToolChoice};
pub use reply::{
    CallBody, CallFormat, CallStyle, Kinds, ReasoningFormat, ReasoningStyle, Reply, ReplyFormat, ReplyStream, Tool,
    ToolCall, harmony, is_label, marker_parts,
};
pub use stream::TextStream;
pub use tokenizer::{EncodeOptions, Encoded, GgufTokenizer, Tokenizer};
