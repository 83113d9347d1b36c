//! What each kind of request does with the model's logits.

mod beams;
mod reply;
mod sampling;
mod scoring;

use std::slice::ChunksMut;

use hotshoe_graph::Draws;
use hotshoe_tensor::{Result, bail};

pub(crate) use self::{beams::Beams, reply::Reply, sampling::Sampling};
use crate::{Completion, lane::Lane, stream::Outlet};

/// What a step gives for each position that a lane wanted.
pub(crate) enum Rows<'a> {
    /// They may be overwritten.
    Logits(ChunksMut<'a, f32>),
    /// What the device made of them.
    Chosen(&'a [i32]),
}

/// One request. It has ended when none of its lanes is active, or at its first error.
pub(crate) trait Job: Send {
    fn lanes(&mut self) -> &mut [Lane];

    /// Adds how the device is to choose from each of a lane's rows; or tells that the logits are needed.
    fn push_draws(&mut self, _lane: usize, _draws: &mut Draws) -> bool {
        false
    }

    /// Takes the rows from a lane's `next_row` on, and moves that. It may only add to the lane's tokens.
    fn read(&mut self, lane: usize, rows: Rows) -> Result<()>;

    /// Called after every step, once the pages know what it stored. Lanes may be restarted here.
    fn after_step(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A job with a result.
pub(crate) trait Gives<T>: Job {
    fn give(self: Box<Self>) -> Result<T>;
}

/// A job that writes replies.
pub(crate) trait Generates: Gives<Completion> {
    /// Has it send each chunk as it is made.
    fn stream_to(&mut self, outlet: Outlet);
}

impl<'a> Rows<'a> {
    /// For a job that never lets the device choose.
    fn logits(self) -> Result<ChunksMut<'a, f32>> {
        let Self::Logits(logits) = self else { bail!(Internal, "the device chose for a job that needs logits") };
        Ok(logits)
    }
}
