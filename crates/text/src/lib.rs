//! Tokenizers, chat templates and streaming decode.
//!
//! A [`Tokenizer`] loads from a Hugging Face folder or from GGUF metadata. It renders [`Message`]s into a prompt and
//! the prompt into ids; a [`TextStream`] turns the ids that a model generates back into text.

#![forbid(unsafe_code)]

mod chat;
mod stream;
#[cfg(test)]
mod testing;
mod tokenizer;

pub use chat::{ChatOptions, Message};
pub use stream::TextStream;
pub use tokenizer::{EncodeOptions, GgufTokenizer, Tokenizer};
