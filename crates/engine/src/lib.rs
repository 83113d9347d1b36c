//! Scheduling, KV pages and sampling.
//!
//! A [`Stream`] is one request. For each token it waits for its turn at the [`Engine`], which runs the positions that
//! the KV cache lacks; then it samples from the logits and turns the token into text. All of this happens on the
//! thread that asks for the token. The model itself is a [`Decoder`], a module whose `step` the engine calls.

#![forbid(unsafe_code)]

mod chooser;
mod completion;
mod constraint;
mod decoder;
mod engine;
mod guesser;
mod options;
mod pages;
mod sampler;
mod stream;
mod turns;

pub use completion::{Chunk, Completion, FinishReason, TokenLogprobs, Usage};
pub use constraint::{Constraints, Matcher, Pattern};
pub use decoder::Decoder;
pub use engine::{Engine, Functions, Limits};
pub use guesser::Guesses;
pub use options::GenerateOptions;
pub use stream::{Interrupt, Request, Stream};
