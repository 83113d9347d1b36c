//! Runs a sequence and chooses what follows it, on the host or on the device.

use std::sync::Arc;

use hotshoe_graph::Draws;
use hotshoe_runtime::Checkpoint;
use hotshoe_tensor::Result;

use crate::{
    Engine, TokenLogprobs,
    engine::{Outcome, Sequence},
    sampler::Sampler,
};

/// A token, with its log-probabilities if they are wanted.
pub(crate) type Choice = (u32, Option<TokenLogprobs>);

pub(crate) struct Chooser {
    pub sequence: Sequence,
    sampler: Sampler,
    vocabulary: usize,
    /// The rows of the latest run, unless the device chooses. It does not where log-probabilities are wanted.
    logits: Option<Vec<f32>>,
    draws: Draws,
}

impl Chooser {
    pub fn new(engine: &Arc<Engine>, sampler: Sampler) -> Self {
        let logits = (!engine.samples_on_device() || sampler.gives_logprobs()).then(Vec::new);
        let (sequence, vocabulary) = (Sequence::open(engine, true), engine.limits().vocabulary);
        Self { sequence, sampler, vocabulary, logits, draws: Draws::default() }
    }

    /// Chooses the token after all but the last `guessed` of `tokens`, and the next one too for as long as each is the
    /// guess. They are what would be chosen one by one, and an error is the last of them.
    pub fn choose(&mut self, tokens: &[u32], guessed: usize, checkpoint: Checkpoint) -> Result<Vec<Result<Choice>>> {
        let (known, mut chosen) = (tokens.len() - guessed, Vec::new());
        if let Some(logits) = &mut self.logits {
            logits.resize((guessed + 1) * self.vocabulary, 0.0);
            self.sequence.run(tokens, Outcome::Logits(logits), checkpoint)?;
        } else {
            // The later rows are drawn for as if the guesses were right, by a copy that is then dropped.
            self.draws.clear();
            self.sampler.push_draw(&tokens[..known], &mut self.draws);
            if let Some(mut ahead) = (guessed > 0).then(|| self.sampler.clone()) {
                (known + 1..=tokens.len()).for_each(|end| ahead.push_draw(&tokens[..end], &mut self.draws));
            }
            chosen.resize(guessed + 1, 0);
            self.sequence.run(tokens, Outcome::Tokens(&self.draws, &mut chosen), checkpoint)?;
        }

        let mut choices = Vec::new();
        for (row, end) in (known..=tokens.len()).enumerate() {
            choices.push(match &mut self.logits {
                Some(logits) => {
                    self.sampler.sample(&tokens[..end], &mut logits[row * self.vocabulary..][..self.vocabulary])
                }
                None => {
                    if row > 0 {
                        self.sampler.push_draw(&tokens[..end], &mut self.draws);
                    }
                    Sampler::accept(chosen[row]).map(|token| (token, None))
                }
            });
            if !matches!(&choices[row], Ok((token, _)) if tokens.get(end) == Some(token)) {
                self.sequence.rewind(end);
                break;
            }
        }
        Ok(choices)
    }
}
