//! Reports from a model that is being opened or converted.

use hotshoe_tensor::Result;

use crate::Model;

/// Told of progress on the calling thread. An error ends the work with that error.
pub(crate) type Report<'a> = &'a dyn Fn(Progress) -> Result<()>;

/// How far one part of opening or converting a model has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The kind of work.
    pub stage: Stage,
    /// The file being downloaded or written, or the model being loaded.
    pub name: &'a str,
    /// The bytes done so far.
    pub done: u64,
    /// The bytes in all, or 0 while that is not known.
    pub total: u64,
}

/// An interrupt for the time in which the files of `model` are read, before the size of its load is known.
pub(crate) fn while_reading(model: &Model, report: Report) -> impl Fn() -> Result<()> {
    let name = model.to_string();
    move || report(Progress { stage: Stage::Load, name: &name, done: 0, total: 0 })
}

/// A part of opening or converting a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Fetching from the hub.
    Download,
    /// Converting and packing the weights.
    Load,
    /// Writing a weight file.
    Write,
}
