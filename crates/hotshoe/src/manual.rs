//! The pages under `docs/` that have Rust examples, as doctests.
//!
//! An example that opens a model or a file is marked `no_run`, so it is only compiled here. `tests/test_docs.py` runs
//! each one in a folder that has what it names, and fails if a page is missing below.

#[doc = include_str!("../../../docs/adapters.md")]
mod adapters {}

#[doc = include_str!("../../../docs/encoders.md")]
mod encoders {}

#[doc = include_str!("../../../docs/generation.md")]
mod generation {}

#[doc = include_str!("../../../docs/modules.md")]
mod modules {}

#[doc = include_str!("../../../docs/parameters.md")]
mod parameters {}

#[cfg(feature = "audio")]
#[doc = include_str!("../../../docs/speech.md")]
mod speech {}

#[doc = include_str!("../../../docs/structured-output.md")]
mod structured_output {}

#[doc = include_str!("../../../docs/tensors.md")]
mod tensors {}
