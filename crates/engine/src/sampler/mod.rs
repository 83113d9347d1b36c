//! Chooses the next token from a row of logits.

mod filters;
mod penalties;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use hotshoe_graph::{Draw, Draws, Sample};
use hotshoe_kernels::{Isa, sampling};
use hotshoe_tensor::{Result, bail, ensure, error};
use rand::{
    Rng, SeedableRng,
    rngs::{SysRng, Xoshiro256PlusPlus},
};

use self::{filters::Filters, penalties::Penalties};
use crate::{Conventions, GenerateOptions, Matcher, Request, Rules, TokenLogprobs};

pub(crate) const NONE_LEFT: &str =
    "logit_bias, no_repeat_ngram_size, min_tokens and any constraint leave no token to choose; relax one of them";

/// The sampling state of one request. Its buffers are reused from token to token.
#[derive(Clone)]
pub(crate) struct Sampler {
    isa: Isa,
    /// Ids from here up pad the model's vocabulary and have no text.
    candidates: usize,
    penalties: Penalties,
    filters: Option<Filters>,
    /// A named generator, drawn from once per token, so that a seed means the same in every release.
    random: Xoshiro256PlusPlus,
    top_logprobs: Option<usize>,
    /// Follows the tokens that [`sample`](Self::sample) chooses, and bans those that would break a constraint.
    pub matcher: Option<Matcher>,
    rules: Option<Arc<dyn Rules>>,
    conventions: Conventions,
    prompt_tokens: usize,
    max_tokens: usize,
    /// The copy of the logits that is worked on when the originals are needed for log-probabilities.
    scratch: Vec<f32>,
}

/// A token that could come next.
pub(crate) struct Continuation {
    pub token: u32,
    /// Its log-probability, with the penalties applied to that.
    pub score: f32,
    pub logprobs: Option<TokenLogprobs>,
}

impl Sampler {
    /// A sampler among ids `0..candidates`, for options that have been validated.
    pub fn new(options: &GenerateOptions, candidates: usize, prompt_tokens: usize, end_tokens: &[u32]) -> Result<Self> {
        let top = options.logprobs.unwrap_or(0);
        ensure!(top <= candidates, InvalidArgument, "logprobs is {top}, but the vocabulary has {candidates} tokens");
        let isa = Isa::select()?;
        let filters = Filters::new(isa, options);
        let random = match options.seed {
            // From the system each time: forked processes would share the state of a generator kept in memory.
            None if filters.is_some() => Xoshiro256PlusPlus::try_from_rng(&mut SysRng)
                .map_err(|cause| error!(Unavailable, "the system gave no random seed ({cause}); pass seed"))?,
            seed => Xoshiro256PlusPlus::seed_from_u64(seed.unwrap_or(0)),
        };
        let penalties = Penalties::new(options, prompt_tokens, end_tokens);
        Ok(Self {
            isa,
            candidates,
            penalties,
            filters,
            random,
            top_logprobs: options.logprobs,
            matcher: None,
            rules: None,
            conventions: Conventions::default(),
            prompt_tokens,
            max_tokens: usize::MAX,
            scratch: Vec::new(),
        })
    }

    /// Has it keep the rules and conventions of a request, whose reply may have `max_tokens`.
    pub fn keeping(self, request: &Request, max_tokens: usize) -> Self {
        Self { rules: request.rules.clone(), conventions: request.conventions.clone(), max_tokens, ..self }
    }

    /// The token that follows `tokens`, which are the prompt and the reply so far. `logits` may be overwritten.
    pub fn sample(&mut self, tokens: &[u32], logits: &mut [f32]) -> Result<(u32, Option<TokenLogprobs>)> {
        check_finite(self.isa, logits)?;
        self.rules.iter().for_each(|rules| rules.apply(&tokens[self.prompt_tokens..], logits));
        let Some(top) = self.top_logprobs else {
            return Ok((self.choose(tokens, &mut logits[..self.candidates])?, None));
        };
        let mut copy = std::mem::take(&mut self.scratch);
        logits[..self.candidates].clone_into(&mut copy);
        let token = self.choose(tokens, &mut copy)?;
        self.scratch = copy;
        Ok((token, Some(self.logprobs(logits, token, top))))
    }

    /// The best `count` tokens to follow `tokens`, best first, leaving out those that are banned. Overwrites `logits`.
    pub fn continuations(
        &mut self,
        tokens: &[u32],
        matcher: Option<&Matcher>,
        logits: &mut [f32],
        count: usize,
    ) -> Result<Vec<Continuation>> {
        check_finite(self.isa, logits)?;
        let (isa, reply) = (self.isa, &tokens[self.prompt_tokens..]);
        // What is reported has the bits that sampling and scoring give.
        let reported = self.top_logprobs.map(|count| {
            let logprob = log_softmax(isa, &mut logits.to_vec());
            let all = Vec::from_iter(logits[..self.candidates].iter().map(|&logit| logprob(logit)));
            let top = self.likeliest(&all, count);
            (all, top)
        });
        normalize(isa, logits, &mut self.scratch);
        let scores = &mut logits[..self.candidates];
        let best = if let Some(token) = self.conventions.forced(reply, self.max_tokens) {
            vec![(token, 0.0)]
        } else {
            self.rules.iter().for_each(|rules| rules.apply(reply, scores));
            matcher.iter().for_each(|matcher| matcher.mask(scores));
            // Each beam has a history of its own, so nothing that is counted can be kept.
            self.penalties.clone().apply(tokens, scores);
            self.conventions.ban(tokens, scores);
            if self.conventions.renormalizes && sampling::max(isa, scores) > f32::NEG_INFINITY {
                normalize(isa, scores, &mut self.scratch);
            }
            self.likeliest(scores, count.min(self.candidates))
        };
        let continuation = |(token_id, score): (u32, f32)| {
            let entry = |(all, top): &(Vec<f32>, Vec<_>)| TokenLogprobs {
                token_id,
                logprob: all[token_id as usize],
                top: top.clone(),
            };
            Continuation { token: token_id, score, logprobs: reported.as_ref().map(entry) }
        };
        Ok(best.into_iter().filter(|&(_, score)| score > f32::NEG_INFINITY).map(continuation).collect())
    }

    /// Whether a device cannot choose for it.
    pub fn needs_logits(&self) -> bool {
        self.top_logprobs.is_some()
            || self.matcher.is_some()
            || self.rules.is_some()
            || self.conventions.change_choices()
    }

    /// Adds the rows that have a device do [`sample`](Self::sample)'s work after `tokens` and after each of `guesses`.
    /// The random numbers are those to come, and [`accept`](Self::accept) uses them up.
    pub fn push_draws(&mut self, tokens: &[u32], guesses: &[u32], draws: &mut Draws) {
        let random = self.random.clone();
        self.push_draw(tokens, draws);
        if !guesses.is_empty() {
            let (mut ahead, all) = (self.clone(), [tokens, guesses].concat());
            (tokens.len() + 1..=all.len()).for_each(|end| ahead.push_draw(&all[..end], draws));
        }
        self.random = random;
    }

    fn push_draw(&mut self, tokens: &[u32], draws: &mut Draws) {
        let greedy =
            Draw { temperature: 0.0, top_p: 1.0, min_p: 0.0, fraction: 0.0, candidates: self.candidates, top_k: 0 };
        let draw = match &self.filters {
            Some(Filters { temperature, top_k, top_p, min_p, .. }) => {
                let fraction = fraction(&mut self.random) as f32;
                Draw { temperature: *temperature, top_p: *top_p, min_p: *min_p, top_k: *top_k, fraction, ..greedy }
            }
            None => greedy,
        };
        draws.push(draw, self.penalties.changes(tokens));
    }

    /// The token that a device has `chosen`, or why it has none.
    pub fn accept(&mut self, chosen: i32) -> Result<u32> {
        fraction(&mut self.random);
        ensure!(chosen != Sample::NONE_LEFT, InvalidArgument, "{NONE_LEFT}");
        let id = Sample::SPOILT.wrapping_sub(chosen);
        ensure!(
            chosen >= 0,
            Malformed,
            "the model gave token {id} a logit that is not finite; its weights may be damaged"
        );
        Ok(chosen as u32)
    }

    fn choose(&mut self, tokens: &[u32], logits: &mut [f32]) -> Result<u32> {
        if let Some(token) = self.conventions.forced(&tokens[self.prompt_tokens..], self.max_tokens) {
            return Ok(token);
        }
        self.matcher.iter().for_each(|matcher| matcher.mask(logits));
        self.penalties.apply(tokens, logits);
        self.conventions.ban(tokens, logits);
        let best = sampling::max(self.isa, logits);
        ensure!(best > f32::NEG_INFINITY, InvalidArgument, "{NONE_LEFT}");
        let token = match &mut self.filters {
            None => sampling::find(self.isa, logits, best).unwrap_or(0) as u32,
            Some(filters) => filters.draw(logits, best, fraction(&mut self.random)),
        };
        self.matcher.as_mut().map_or(Ok(()), |matcher| matcher.advance(token))?;
        Ok(token)
    }

    /// Overwrites `logits`.
    fn logprobs(&mut self, logits: &mut [f32], token_id: u32, count: usize) -> TokenLogprobs {
        let (logit, mut top) = (logits[token_id as usize], self.likeliest(&logits[..self.candidates], count));
        let logprob = log_softmax(self.isa, logits);
        top.iter_mut().for_each(|(_, logit)| *logit = logprob(*logit));
        TokenLogprobs { token_id, logprob: logprob(logit), top }
    }

    /// The ids and values of the `count` largest logits, largest first and then by id.
    fn likeliest(&mut self, logits: &[f32], count: usize) -> Vec<(u32, f32)> {
        if count == 0 {
            return Vec::new();
        }
        let floor = sampling::kth_largest(self.isa, logits, count, &mut self.scratch);
        let mut ids = Vec::new();
        sampling::select(self.isa, logits, floor..=f32::INFINITY, logits.len(), &mut ids);
        ids.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
        ids[..count].iter().map(|&id| (id, logits[id as usize])).collect()
    }
}

/// Refuses logits that hold a NaN or positive infinity.
pub(crate) fn check_finite(isa: Isa, logits: &[f32]) -> Result<()> {
    if let Some(id) = sampling::find(isa, logits, f32::INFINITY) {
        bail!(Malformed, "the model gave token {id} the logit {}; its weights may be damaged", logits[id]);
    }
    Ok(())
}

/// The function from any of `logits`, which are overwritten, to its log-probability.
pub(crate) fn log_softmax(isa: Isa, logits: &mut [f32]) -> impl Fn(f32) -> f32 + use<> {
    let best = sampling::max(isa, logits);
    let log_total = sampling::weigh(isa, logits, best, 1.0).ln();
    move |logit| (f64::from(logit) - f64::from(best) - log_total) as f32
}

/// Turns `logits` into log-probabilities.
fn normalize(isa: Isa, logits: &mut [f32], scratch: &mut Vec<f32>) {
    let best = sampling::max(isa, logits);
    logits[..].clone_into(scratch);
    let log_total = sampling::weigh(isa, scratch, best, 1.0).ln() as f32;
    logits.iter_mut().for_each(|logit| *logit = *logit - best - log_total);
}

/// Uniform from 0 up to 1.
fn fraction(random: &mut Xoshiro256PlusPlus) -> f64 {
    (random.next_u64() >> 11) as f64 / (1u64 << 53) as f64
}
