//! Beam search, by the rules of `transformers`.

use hotshoe_tensor::{Result, ensure};

use super::{Generates, Gives, Job, Reply, Rows};
use crate::{
    Completion, Matcher, Request, Stopping, TokenLogprobs,
    lane::Lane,
    sampler::{Continuation, NONE_LEFT, Sampler},
    stream::Outlet,
};

pub(crate) struct Beams {
    /// One for each beam that could be open. Those past `open` rest.
    lanes: Vec<Lane>,
    open: Vec<Hypothesis>,
    /// The best that have ended, best first, and no more of them than there are lanes.
    ended: Vec<Hypothesis>,
    /// What this round has found so far, with the beam that each continues and the score that it would have.
    found: Vec<(f32, usize, Continuation)>,
    sampler: Sampler,
    prompt: Vec<u32>,
    end_tokens: Vec<u32>,
    max_tokens: usize,
    length_penalty: f32,
    stopping: Stopping,
    /// One for each candidate that is wanted. They are written when the search has ended.
    replies: Vec<Reply>,
    outlet: Outlet,
}

#[derive(Clone, Default)]
struct Hypothesis {
    tokens: Vec<u32>,
    logprobs: Vec<TokenLogprobs>,
    matcher: Option<Matcher>,
    /// The sum of its log-probabilities after penalties; once it has ended, divided by the power of its length.
    score: f32,
}

impl Hypothesis {
    /// Whether a constraint lets nothing follow it.
    fn is_complete(&self) -> bool {
        self.matcher.as_ref().is_some_and(Matcher::is_finished)
    }
}

impl Beams {
    /// For a checked request, among ids `0..candidates`, for replies of 1 to `max_tokens`.
    pub fn new(request: &Request, candidates: usize, max_tokens: usize) -> Result<Self> {
        let Request { prompt, options, end_tokens, .. } = request;
        let mut lanes = Vec::from_iter((0..options.beam_size.unwrap_or(1)).map(|_| request.lane(Vec::new())));
        lanes[0].restart(prompt.clone());
        Ok(Self {
            lanes,
            open: vec![Hypothesis { matcher: request.matcher.clone(), ..Hypothesis::default() }],
            ended: Vec::new(),
            found: Vec::new(),
            sampler: Sampler::new(options, candidates, prompt.len(), end_tokens)?.keeping(request, max_tokens),
            prompt: prompt.clone(),
            end_tokens: end_tokens.to_vec(),
            max_tokens,
            length_penalty: options.length_penalty.unwrap_or(1.0),
            stopping: request.conventions.stopping,
            replies: (0..options.n.unwrap_or(1)).map(|_| Reply::new(request, max_tokens)).collect(),
            outlet: Outlet::default(),
        })
    }

    /// Makes the best of what was found the open beams. One that ends counts only if it would have been among them.
    fn advance(&mut self) -> Result<()> {
        let (size, length) = (self.lanes.len(), self.open[0].tokens.len() + 1);
        let (earlier, divisor) = (std::mem::take(&mut self.open), (length as f32).powf(self.length_penalty));
        self.found.sort_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(&other.1)));
        for (rank, (score, beam, next)) in self.found.drain(..).enumerate() {
            if rank >= size && self.open.len() == size {
                break;
            }
            let mut longer = Hypothesis { score, ..earlier[beam].clone() };
            longer.tokens.push(next.token);
            longer.logprobs.extend(next.logprobs);
            longer.matcher.as_mut().map_or(Ok(()), |matcher| matcher.advance(next.token))?;
            if length < self.max_tokens && !self.end_tokens.contains(&next.token) && !longer.is_complete() {
                self.open.push(longer);
            } else if rank < size {
                self.ended.push(Hypothesis { score: score / divisor, ..longer });
            }
        }
        self.ended.sort_by(|one, other| other.score.total_cmp(&one.score));
        self.ended.truncate(size);
        let worst = self.ended.get(size - 1).map_or(f32::NEG_INFINITY, |worst| worst.score);
        let hope = |best: &Hypothesis| match self.stopping {
            Stopping::Early if self.ended.len() == size => f32::NEG_INFINITY,
            Stopping::Certain if self.length_penalty > 0.0 => {
                best.score / (self.max_tokens as f32).powf(self.length_penalty)
            }
            _ => best.score / divisor,
        };
        if self.open.first().is_some_and(|best| hope(best) <= worst) {
            self.open.clear();
        }
        Ok(())
    }
}

impl Job for Beams {
    fn lanes(&mut self) -> &mut [Lane] {
        &mut self.lanes
    }

    fn read(&mut self, beam: usize, rows: Rows) -> Result<()> {
        // Enough to fill every beam from this one, even if each end token is among them.
        let (count, lane) = (self.lanes.len() + self.end_tokens.len(), &mut self.lanes[beam]);
        for logits in rows.logits()? {
            let found =
                self.sampler.continuations(&lane.tokens, self.open[beam].matcher.as_ref(), logits, count)?.into_iter();
            self.found.extend(found.map(|next| (self.open[beam].score + next.score, beam, next)));
        }
        lane.rest();
        Ok(())
    }

    fn after_step(&mut self) -> Result<()> {
        if !self.lanes.iter().any(Lane::is_active) {
            self.advance()?;
            for (lane, beam) in self.lanes.iter_mut().zip(&self.open) {
                lane.restart([&self.prompt[..], &beam.tokens].concat());
            }
        }
        Ok(())
    }
}

impl Gives<Completion> for Beams {
    fn give(mut self: Box<Self>) -> Result<Completion> {
        ensure!(self.ended.len() >= self.replies.len(), InvalidArgument, "{NONE_LEFT}");
        for (index, (reply, best)) in self.replies.iter_mut().zip(&self.ended).enumerate() {
            for (place, &token) in best.tokens.iter().enumerate() {
                let is_complete = place + 1 == best.tokens.len() && best.is_complete();
                self.outlet.send(reply.push(index, Some(token), best.logprobs.get(place).cloned(), is_complete)?);
                if reply.has_ended() {
                    break;
                }
            }
        }
        let scores = self.ended.iter().map(|best| Some(best.score));
        Ok(Reply::gather(self.replies.into_iter().zip(scores), self.lanes[0].reused.unwrap_or(0)))
    }
}

impl Generates for Beams {
    fn stream_to(&mut self, outlet: Outlet) {
        self.outlet = outlet;
    }
}
