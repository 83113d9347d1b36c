//! Scheduling, KV pages and sampling.
//!
//! An [`Engine`] turns each request into a *job*, which has a *lane* for each of its sequences. While there are jobs,
//! one thread goes round a loop: the scheduler picks the tokens of the next step from all lanes and finds them KV pages,
//! the model runs, and each job reads its rows of the logits. The model is a [`Decoder`], a module whose functions the
//! engine calls.
//!
//! Read `pages.rs`, `trails.rs`, `scheduler/mod.rs` and `worker.rs`, in that order. The first three deal in integers only.

#![forbid(unsafe_code)]

mod adapter;
mod completion;
mod constraint;
mod decoder;
mod engine;
mod jobs;
mod lane;
mod limits;
mod options;
mod pages;
mod request;
mod runner;
mod sampler;
mod scheduler;
mod signatures;
mod speculation;
mod stream;
mod trails;
mod turns;
mod variants;
mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use adapter::Adapter;
pub use completion::{Chunk, Completion, FinishReason, TokenLogprobs, Usage};
pub use constraint::{Constraints, Matcher, Pattern};
pub use decoder::Decoder;
pub use engine::{Caller, Engine, Interrupt, Pin};
pub use limits::Limits;
pub use options::GenerateOptions;
pub use request::{Checked, Request};
pub use runner::Functions;
pub use scheduler::Stats;
pub use speculation::Guesses;
pub use stream::Stream;
pub use variants::Variants;

/// Locks state that is valid between any two statements, so that a panic elsewhere does not matter.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
