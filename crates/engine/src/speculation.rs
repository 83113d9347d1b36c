//! Guesses at the next tokens, which one step of the model then checks all at once.

use std::sync::Arc;

use hotshoe_runtime::Invocation;
use hotshoe_tensor::Result;

use crate::{Caller, Completion, Engine, GenerateOptions, Limits, Request, lane::Lane};

/// Beyond this many tokens a step is bound by arithmetic, and guesses are no longer nearly free.
const CHEAP_STEP: usize = 16;
/// The tokens that must repeat for a lookup to trust what followed them.
const MATCHED: usize = 3;
/// A reply's first [`Lane::stride`].
pub(crate) const FIRST_STRIDE: usize = 2;

/// Where guesses come from.
#[derive(Clone)]
pub enum Guesses {
    /// What followed the latest tokens when they last appeared.
    Lookup,
    /// The likeliest tokens of a smaller model with the same vocabulary.
    Draft(Arc<Engine>),
}

impl Guesses {
    /// Gives guesses to the lanes that are decoding and speculate, out of the room that all `lanes` leave in a cheap step.
    pub(crate) fn fill(&self, lanes: &mut [&mut Lane], limits: Limits) {
        let seats = lanes.len().min(limits.max_sequences);
        let share = (CHEAP_STEP.min(limits.prefill_chunk) / seats.max(1)).saturating_sub(1);
        let mut drafts = Vec::new();
        for lane in lanes[..seats].iter_mut().filter(|lane| lane.stride > 0 && lane.is_running && lane.is_decoding()) {
            lane.guesses.clear();
            match (self, lane.stride.min(share).min(lane.limit - lane.tokens.len() - 1)) {
                (_, 0) => {}
                (Self::Lookup, count) => lane.guesses = look_up(&lane.tokens, count),
                (Self::Draft(engine), count) => drafts.push((draft(engine, &lane.tokens, count), lane)),
            }
        }
        // A draft model that fails, say for its shorter context, has only made no guess.
        for (draft, lane) in drafts {
            let tokens = draft.and_then(|draft| draft.result()).map_or(Vec::new(), |reply| reply.token_ids);
            lane.guesses.extend(tokens.into_iter().take_while(|&id| (id as usize) < limits.vocabulary));
        }
    }
}

/// Clears a lane's guesses, of which the first few were `right`. Its stride doubles while all are, or falls to those.
pub(crate) fn learn(lane: &mut Lane, right: usize) {
    if !lane.guesses.is_empty() {
        lane.stride = if right == lane.guesses.len() { 2 * lane.stride + 1 } else { right.max(1) }.min(CHEAP_STEP - 1);
    }
    lane.guesses.clear();
}

fn look_up(tokens: &[u32], count: usize) -> Vec<u32> {
    let latest = &tokens[tokens.len().saturating_sub(MATCHED)..];
    let found = tokens[..tokens.len() - 1].windows(MATCHED).rposition(|earlier| earlier == latest);
    // Where what followed runs up to the present, it is a pattern that repeats.
    found.map_or(Vec::new(), |start| tokens[start + MATCHED..].iter().copied().cycle().take(count).collect())
}

/// The draft model's own prefix reuse keeps its state from one guess to the next.
fn draft(engine: &Arc<Engine>, tokens: &[u32], count: usize) -> Result<Invocation<Completion>> {
    let options = &GenerateOptions::default().max_tokens(count);
    engine.check(Request::new(tokens.to_vec(), options))?.submit(&Caller::default())
}
