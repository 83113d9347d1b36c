//! Changes to the logits of particular tokens. The work grows with the sequence, not with the vocabulary.

use std::collections::HashMap;

use crate::GenerateOptions;

const BANNED: f32 = f32::NEG_INFINITY;

/// Biases, penalties and bans, in the order that they apply.
#[derive(Clone)]
pub(super) struct Penalties {
    bias: Vec<(u32, f32)>,
    repetition: f32,
    frequency: f32,
    presence: f32,
    ngram_size: usize,
    min_tokens: usize,
    end_tokens: Vec<u32>,
    prompt_tokens: usize,
    /// Each token that is penalized, with how often it is in the reply. A list is quicker to walk than a map.
    occurrences: Vec<(u32, u32)>,
    /// Where each token is in `occurrences`.
    places: HashMap<u32, usize>,
    /// How much of the sequence `occurrences` covers.
    counted: usize,
}

impl Penalties {
    pub fn new(options: &GenerateOptions, prompt_tokens: usize, end_tokens: &[u32]) -> Self {
        Self {
            bias: options.logit_bias.iter().map(|(&id, &bias)| (id, bias)).collect(),
            repetition: options.repetition_penalty.unwrap_or(1.0),
            frequency: options.frequency_penalty,
            presence: options.presence_penalty,
            ngram_size: options.no_repeat_ngram_size.unwrap_or(0),
            min_tokens: options.min_tokens,
            end_tokens: end_tokens.to_vec(),
            prompt_tokens,
            occurrences: Vec::new(),
            places: HashMap::new(),
            counted: 0,
        }
    }

    /// `tokens` is the prompt and the reply so far. Ids past the end of `logits` are passed over.
    pub fn apply(&mut self, tokens: &[u32], logits: &mut [f32]) {
        for &(id, bias) in &self.bias {
            change(logits, id, |logit| logit + bias);
        }
        self.count(tokens);
        for &(id, count) in &self.occurrences {
            change(logits, id, |logit| self.penalize(logit, count));
        }
        self.for_each_ban(tokens, |id| change(logits, id, |_| BANNED));
    }

    /// What [`apply`](Self::apply) does to each token that it changes, as [`Sample`](hotshoe_graph::Sample) takes it.
    pub fn changes(&mut self, tokens: &[u32]) -> Vec<(u32, [f32; 3])> {
        self.count(tokens);
        let addend = |count: u32| if count == 0 { 0.0 } else { -self.frequency * count as f32 - self.presence };
        let mut all: Vec<_> =
            self.occurrences.iter().map(|&(id, count)| (id, [0.0, self.repetition, addend(count)])).collect();
        let mut added = HashMap::new();
        let mut set = |id: u32, field: usize, value: f32| {
            let place = self.places.get(&id).copied().unwrap_or_else(|| {
                *added.entry(id).or_insert_with(|| {
                    all.push((id, [0.0, 1.0, 0.0]));
                    all.len() - 1
                })
            });
            all[place].1[field] = value;
        };
        self.bias.iter().for_each(|&(id, bias)| set(id, 0, bias));
        self.for_each_ban(tokens, |id| set(id, 2, BANNED));
        all
    }

    fn for_each_ban(&self, tokens: &[u32], mut ban: impl FnMut(u32)) {
        if self.ngram_size > 0 && tokens.len() >= self.ngram_size {
            let begun = &tokens[tokens.len() + 1 - self.ngram_size..];
            // One token rules out nearly every place, without the call that compares slices.
            let repeats = |ngram: &&[u32]| begun.first().is_none_or(|&id| id == ngram[0]) && ngram.starts_with(begun);
            tokens.windows(self.ngram_size).filter(repeats).for_each(|ngram| ban(ngram[begun.len()]));
        }
        if tokens.len() - self.prompt_tokens < self.min_tokens {
            self.end_tokens.iter().copied().for_each(ban);
        }
    }

    fn count(&mut self, tokens: &[u32]) {
        if (self.repetition, self.frequency, self.presence) == (1.0, 0.0, 0.0) {
            return;
        }
        // Only the repetition penalty looks at the prompt.
        let first = if self.repetition == 1.0 { self.counted.max(self.prompt_tokens) } else { self.counted };
        for (position, &id) in tokens.iter().enumerate().skip(first) {
            let place = *self.places.entry(id).or_insert_with(|| {
                self.occurrences.push((id, 0));
                self.occurrences.len() - 1
            });
            self.occurrences[place].1 += u32::from(position >= self.prompt_tokens);
        }
        self.counted = tokens.len();
    }

    fn penalize(&self, logit: f32, count: u32) -> f32 {
        // Both cases in one formula, since a branch on the sign would be mispredicted half of the time.
        let logit = logit.min(0.0) * self.repetition + logit.max(0.0) / self.repetition;
        if count == 0 { logit } else { logit - self.frequency * count as f32 - self.presence }
    }
}

/// A ban stays, and nothing becomes infinitely likely.
fn change(logits: &mut [f32], id: u32, changed: impl FnOnce(f32) -> f32) {
    if let Some(logit) = logits.get_mut(id as usize).filter(|logit| **logit != BANNED) {
        *logit = changed(*logit).min(f32::MAX);
    }
}
