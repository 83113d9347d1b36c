//! Replies that are chosen a token at a time, each in a lane of its own.

use hotshoe_graph::Draws;
use hotshoe_tensor::Result;

use super::{Generates, Gives, Job, Reply, Rows};
use crate::{
    Completion, Matcher, Request, TokenLogprobs, lane::Lane, sampler::Sampler, speculation::FIRST_STRIDE,
    stream::Outlet,
};

pub(crate) struct Sampling {
    lanes: Vec<Lane>,
    /// One for each lane.
    writers: Vec<(Sampler, Reply)>,
    outlet: Outlet,
}

impl Sampling {
    /// For a checked request, among ids `0..candidates`, for replies of at most `max_tokens`.
    pub fn new(request: &Request, candidates: usize, max_tokens: usize) -> Result<Self> {
        let (mut options, prompt) = (request.options.clone(), &request.prompt);
        let mut job = Self { lanes: Vec::new(), writers: Vec::new(), outlet: Outlet::default() };
        for _ in 0..options.n.unwrap_or(1) {
            let mut sampler =
                Sampler::new(&options, candidates, prompt.len(), request.end_tokens)?.keeping(request, max_tokens);
            sampler.matcher.clone_from(&request.matcher);
            job.writers.push((sampler, Reply::new(request, max_tokens)));
            let lane = request.lane(prompt.clone());
            job.lanes.push(Lane { stride: FIRST_STRIDE, limit: prompt.len() + max_tokens, ..lane });
            options.seed = options.seed.map(|seed| seed.wrapping_add(1));
        }
        job.lanes.iter_mut().filter(|_| max_tokens == 0).for_each(Lane::rest);
        Ok(job)
    }

    /// Writes the token that is chosen from one row. Tells whether it was guessed, so that the next row is right too.
    fn write(&mut self, index: usize, row: usize, (token, logprobs): (u32, Option<TokenLogprobs>)) -> Result<bool> {
        let (lane, (sampler, reply)) = (&mut self.lanes[index], &mut self.writers[index]);
        lane.push(token);
        let is_complete = sampler.matcher.as_ref().is_some_and(Matcher::is_finished);
        self.outlet.send(reply.push(index, Some(token), logprobs, is_complete)?);
        if reply.has_ended() {
            lane.rest();
        }
        Ok(lane.is_active() && lane.guesses.get(row) == Some(&token))
    }
}

impl Job for Sampling {
    fn lanes(&mut self) -> &mut [Lane] {
        &mut self.lanes
    }

    fn push_draws(&mut self, index: usize, draws: &mut Draws) -> bool {
        let (lane, (sampler, _)) = (&self.lanes[index], &mut self.writers[index]);
        if !sampler.needs_logits() {
            sampler.push_draws(&lane.tokens, &lane.guesses, draws);
        }
        !sampler.needs_logits()
    }

    fn read(&mut self, index: usize, mut rows: Rows) -> Result<()> {
        for row in 0.. {
            let sampler = &mut self.writers[index].0;
            let choice = match &mut rows {
                Rows::Logits(logits) => sampler.sample(&self.lanes[index].tokens, logits.next().unwrap_or_default())?,
                Rows::Chosen(chosen) => (sampler.accept(chosen[row])?, None),
            };
            if !self.write(index, row, choice)? {
                break;
            }
        }
        Ok(())
    }
}

impl Gives<Completion> for Sampling {
    fn give(mut self: Box<Self>) -> Result<Completion> {
        for (index, (_, reply)) in self.writers.iter_mut().enumerate().filter(|(_, (_, reply))| !reply.has_ended()) {
            self.outlet.send(reply.push(index, None, None, false)?);
        }
        let cached_tokens = self.lanes[0].reused.unwrap_or(0);
        Ok(Reply::gather(self.writers.into_iter().map(|(_, reply)| (reply, None)), cached_tokens))
    }
}

impl Generates for Sampling {
    fn stream_to(&mut self, outlet: Outlet) {
        self.outlet = outlet;
    }
}
