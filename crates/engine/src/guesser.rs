//! Speculation: guesses at the next tokens, which one step of the model then checks all at once.

use std::sync::Arc;

use hotshoe_runtime::Checkpoint;
use hotshoe_tensor::Result;

use crate::{Engine, GenerateOptions, chooser::Chooser, sampler::Sampler};

/// Beyond this many, a step is bound by arithmetic, and more guesses gain little.
const MOST_GUESSES: usize = 15;
/// The tokens that must repeat for a lookup to trust what followed them.
const MATCHED: usize = 3;

/// Where guesses come from.
#[derive(Clone)]
pub enum Guesses {
    /// What followed the latest tokens when they last appeared.
    Lookup,
    /// The likeliest tokens of a smaller model with the same vocabulary.
    Draft(Arc<Engine>),
}

/// The guessing of one request.
pub(crate) struct Guesser {
    draft: Option<(Arc<Engine>, Chooser)>,
    /// Of the next guess. It doubles while they are right, and falls to what was right when one is not.
    length: usize,
}

impl Guesser {
    /// It guesses only ids below `candidates`.
    pub fn new(guesses: &Guesses, candidates: usize) -> Result<Self> {
        let Guesses::Draft(engine) = guesses else { return Ok(Self { draft: None, length: 2 }) };
        let greedy = Sampler::new(&GenerateOptions::default(), candidates.min(engine.limits().vocabulary), 0, &[])?;
        Ok(Self { draft: Some((engine.clone(), Chooser::new(engine, greedy))), length: 2 })
    }

    /// Adds at most `room` guesses to `tokens`, which must all have been known or confirmed.
    pub fn extend(&mut self, tokens: &mut Vec<u32>, room: usize, checkpoint: Checkpoint) -> Result<()> {
        let (known, count) = (tokens.len(), self.length.min(room));
        let Some((engine, chooser)) = &mut self.draft else {
            let latest = &tokens[known.saturating_sub(MATCHED)..];
            let found = tokens[..known - 1].windows(MATCHED).rposition(|earlier| earlier == latest);
            // The copy may run into its own guesses, which continues a pattern that repeats.
            found
                .into_iter()
                .flat_map(|start| (start + MATCHED..).take(count))
                .for_each(|place| tokens.push(tokens[place]));
            return Ok(());
        };
        chooser.sequence.rewind(known - 1);
        // The draft model may have a shorter context, or fewer ids that pad its vocabulary.
        if known + count > engine.limits().context || engine.check_tokens("", tokens).is_err() {
            return Ok(());
        }
        for _ in 0..count {
            let guess = chooser.choose(tokens, 0, checkpoint)?.remove(0)?.0;
            tokens.push(guess);
        }
        Ok(())
    }

    /// Hears that the first `right` of `guessed` guesses were.
    pub fn learn(&mut self, guessed: usize, right: usize) {
        if guessed > 0 {
            self.length = if right == guessed { 2 * self.length + 1 } else { right.max(1) }.min(MOST_GUESSES);
        }
    }
}
