//! Scheduling, KV pages and sampling.
//!
//! An [`Engine`] turns each request into a *job*, which has a *lane* for each of its sequences. While there are jobs,
//! one thread goes round a loop: the scheduler picks the tokens of the next step from all lanes and finds them KV pages,
//! the model runs, and each job reads its rows of the logits. The model is a [`Decoder`], a module whose functions the
//! engine calls.
//!
//! An encoder-decoder's lanes also have a [`Source`], which its encoder stores in the same pages, once for all of them.
//! An encoder alone has no pages to schedule, and a [`Batcher`] packs its callers' texts together.
//!
//! Read `pages.rs`, `trails.rs`, `scheduler/mod.rs` and `worker.rs`, in that order. The first three deal in integers only.

#![forbid(unsafe_code)]

mod adapter;
mod batcher;
mod compiled;
mod completion;
mod constraint;
mod conventions;
mod decoder;
mod desk;
mod engine;
mod jobs;
mod lane;
mod limits;
mod options;
mod page_tree;
mod pages;
mod request;
mod runner;
mod sampler;
mod scheduler;
mod signatures;
mod source;
mod speculation;
pub mod spread;
mod stream;
mod trails;
mod turns;
mod variants;
mod worker;

use hotshoe_tensor::lock;

pub use adapter::Adapter;
pub use batcher::{Batcher, Reading, Sequence};
pub use compiled::{Compiled, Stateless};
pub use completion::{Chunk, Completion, FinishReason, TokenLogprobs, Usage};
pub use constraint::{Constraints, Matcher, Pattern};
pub use conventions::{Conventions, Rules, Stopping};
pub use decoder::Decoder;
pub use desk::{Caller, Interrupt, poll_until_ready};
pub use engine::{Engine, Pin};
pub use limits::{Limits, SourceLimits, check_tokens};
pub use options::{GenerateOptions, Prefix};
pub use request::{Checked, Request};
pub use runner::Functions;
pub use scheduler::Stats;
pub use source::{Conditions, Source};
pub use speculation::Guesses;
pub use stream::Stream;
pub use variants::Variants;
