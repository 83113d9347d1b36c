//! Changes to the logits of particular tokens. The work grows with the sequence, not with the vocabulary.

use std::collections::HashMap;

use crate::GenerateOptions;

const BANNED: f32 = f32::NEG_INFINITY;

/// Biases, penalties and bans, in the order that they apply.
pub(super) struct Penalties {
    bias: Vec<(u32, f32)>,
    repetition: f32,
    frequency: f32,
    presence: f32,
    ngram_size: usize,
    min_tokens: usize,
    end_tokens: Vec<u32>,
    prompt_tokens: usize,
    /// For each token of the sequence, how often it is in the reply.
    occurrences: HashMap<u32, u32>,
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
            occurrences: HashMap::new(),
            counted: 0,
        }
    }

    /// `tokens` is the prompt and the reply so far. Ids past the end of `logits` are passed over.
    pub fn apply(&mut self, tokens: &[u32], logits: &mut [f32]) {
        let mut change = |id: u32, changed: &dyn Fn(f32) -> f32| {
            if let Some(logit) = logits.get_mut(id as usize).filter(|logit| **logit != BANNED) {
                *logit = changed(*logit).min(f32::MAX);
            }
        };
        for &(id, bias) in &self.bias {
            change(id, &|logit| logit + bias);
        }
        if (self.repetition, self.frequency, self.presence) != (1.0, 0.0, 0.0) {
            self.count(tokens);
            for (&id, &count) in &self.occurrences {
                change(id, &|logit| self.penalize(logit, count));
            }
        }
        if self.ngram_size > 0 && tokens.len() >= self.ngram_size {
            let begun = &tokens[tokens.len() + 1 - self.ngram_size..];
            for ngram in tokens.windows(self.ngram_size).filter(|ngram| ngram.starts_with(begun)) {
                change(ngram[begun.len()], &|_| BANNED);
            }
        }
        if tokens.len() - self.prompt_tokens < self.min_tokens {
            self.end_tokens.iter().for_each(|&id| change(id, &|_| BANNED));
        }
    }

    fn count(&mut self, tokens: &[u32]) {
        for (position, &id) in tokens.iter().enumerate().skip(self.counted) {
            *self.occurrences.entry(id).or_default() += u32::from(position >= self.prompt_tokens);
        }
        self.counted = tokens.len();
    }

    fn penalize(&self, logit: f32, count: u32) -> f32 {
        let logit = if logit < 0.0 { logit * self.repetition } else { logit / self.repetition };
        if count == 0 { logit } else { logit - self.frequency * count as f32 - self.presence }
    }
}
