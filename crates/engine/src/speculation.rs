//! Guesses at the next tokens, which one step of the model then checks all at once.

use std::sync::Arc;

use hotshoe_runtime::Invocation;
use hotshoe_tensor::Result;

use crate::{Caller, Completion, Engine, GenerateOptions, Limits, Request, lane::Lane};

/// Beyond this many tokens a step is bound by arithmetic, and guesses are no longer nearly free.
const CHEAP_STEP: usize = 16;
/// The fewest tokens that must repeat for a lookup to trust what followed them.
const LEAST_MATCHED: usize = 2;
/// A reply's first [`Lane::stride`]. It and its doublings make steps of whole tiles: 4, 8 and 16 tokens.
pub(crate) const FIRST_STRIDE: usize = 3;

/// Where guesses come from.
#[derive(Clone)]
pub enum Guesses {
    /// What followed the longest earlier occurrence of the latest tokens.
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

/// It guesses no more tokens than have matched, since a short match is soon wrong.
fn look_up(tokens: &[u32], count: usize) -> Vec<u32> {
    let matched = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
        pairs.take(CHEAP_STEP).take_while(|(earlier, latest)| earlier == latest).count()
    };
    let best = (1..tokens.len()).map(|end| (matched(end), end)).max();
    let Some((length @ LEAST_MATCHED.., end)) = best else { return Vec::new() };
    // Where what followed runs up to the present, it is a pattern that repeats.
    tokens[end..].iter().copied().cycle().take(count.min(length)).collect()
}

/// The draft model's own prefix reuse keeps its state from one guess to the next.
fn draft(engine: &Arc<Engine>, tokens: &[u32], count: usize) -> Result<Invocation<Completion>> {
    let options = &GenerateOptions::default().max_tokens(count);
    engine.check(Request::new(tokens.to_vec(), options))?.submit(&Caller::default())
}

#[cfg(test)]
mod tests {
    use super::look_up;

    #[test]
    fn a_lookup_prefers_the_longest_match_and_then_the_latest() {
        assert_eq!(look_up(&[1, 2, 3, 7, 8, 9, 0, 2, 3, 5, 6, 1, 2, 3], 9), [7, 8, 9]);
        assert_eq!(look_up(&[1, 2, 3, 7, 8, 9, 0, 2, 3, 5, 6, 4, 2, 3], 9), [5, 6]);
        assert_eq!(look_up(&[1, 2, 3, 7, 8, 9, 1, 2, 3], 1), [7]);
        assert!(look_up(&[1, 2, 3, 4, 2], 9).is_empty());
    }
}
