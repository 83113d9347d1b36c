//! Chooses the next token from a row of logits.

mod filters;
mod penalties;
mod scan;
#[cfg(test)]
mod tests;

use hotshoe_tensor::{Result, bail, ensure, error};
use rand::{
    Rng, SeedableRng,
    rngs::{SysRng, Xoshiro256PlusPlus},
};

use self::{filters::Filters, penalties::Penalties};
use crate::{GenerateOptions, TokenLogprobs};

/// The sampling state of one request. Its buffers are reused from token to token.
pub(crate) struct Sampler {
    /// Ids from here up pad the model's vocabulary and have no text.
    candidates: usize,
    penalties: Penalties,
    filters: Option<Filters>,
    /// A named generator, drawn from once per token, so that a seed means the same in every release.
    random: Xoshiro256PlusPlus,
    top_logprobs: Option<usize>,
    /// The copy of the logits that is worked on when the originals are needed for log-probabilities.
    scratch: Vec<f32>,
}

impl Sampler {
    /// A sampler among ids `0..candidates`, for options that have been validated.
    pub fn new(options: &GenerateOptions, candidates: usize, prompt_tokens: usize, end_tokens: &[u32]) -> Result<Self> {
        let top = options.logprobs.unwrap_or(0);
        ensure!(top <= candidates, InvalidArgument, "logprobs is {top}, but the vocabulary has {candidates} tokens");
        let filters = Filters::new(options);
        let random = match options.seed {
            // From the system each time: forked processes would share the state of a generator kept in memory.
            None if filters.is_some() => Xoshiro256PlusPlus::try_from_rng(&mut SysRng)
                .map_err(|cause| error!(Unavailable, "the system gave no random seed ({cause}); pass seed"))?,
            seed => Xoshiro256PlusPlus::seed_from_u64(seed.unwrap_or(0)),
        };
        let penalties = Penalties::new(options, prompt_tokens, end_tokens);
        Ok(Self { candidates, penalties, filters, random, top_logprobs: options.logprobs, scratch: Vec::new() })
    }

    /// The token that follows `tokens`, which are the prompt and the reply so far. `logits` may be overwritten.
    pub fn sample(&mut self, tokens: &[u32], logits: &mut [f32]) -> Result<(u32, Option<TokenLogprobs>)> {
        if let Some(id) = scan::positions(logits, |logit| logit.is_nan() | (logit == f32::INFINITY)).next() {
            bail!(Malformed, "the model gave token {id} the logit {}; its weights may be damaged", logits[id]);
        }
        let Some(top) = self.top_logprobs else {
            return Ok((self.choose(tokens, &mut logits[..self.candidates])?, None));
        };
        let mut copy = std::mem::take(&mut self.scratch);
        logits[..self.candidates].clone_into(&mut copy);
        let token = self.choose(tokens, &mut copy)?;
        self.scratch = copy;
        Ok((token, Some(self.logprobs(logits, token, top))))
    }

    fn choose(&mut self, tokens: &[u32], logits: &mut [f32]) -> Result<u32> {
        self.penalties.apply(tokens, logits);
        let best = scan::max(logits);
        ensure!(
            best > f32::NEG_INFINITY,
            InvalidArgument,
            "logit_bias, no_repeat_ngram_size and min_tokens leave no token to choose; relax one of them"
        );
        Ok(match &mut self.filters {
            None => scan::positions(logits, |logit| logit == best).next().unwrap_or(0) as u32,
            Some(filters) => filters.draw(logits, best, (self.random.next_u64() >> 11) as f64 / (1u64 << 53) as f64),
        })
    }

    fn logprobs(&mut self, logits: &[f32], token_id: u32, count: usize) -> TokenLogprobs {
        let best = scan::max(logits);
        let log_total = scan::sum(logits, |logit| scan::exp(logit - best)).ln();
        let logprob = |id: usize| (f64::from(logits[id]) - f64::from(best) - log_total) as f32;
        let mut top = Vec::new();
        if count > 0 {
            let candidates = &logits[..self.candidates];
            let floor = scan::kth_largest(candidates, count, &mut self.scratch);
            top.extend(scan::positions(candidates, |logit| logit > floor));
            top.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            top.extend(scan::positions(candidates, |logit| logit == floor).take(count - top.len()));
        }
        let top = top.into_iter().map(|id| (id as u32, logprob(id))).collect();
        TokenLogprobs { token_id, logprob: logprob(token_id as usize), top }
    }
}
