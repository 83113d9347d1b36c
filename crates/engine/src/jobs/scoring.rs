//! Jobs over tokens that are all given: their logits, their log-probabilities, or only their keys and values.

use std::sync::Arc;

use hotshoe_kernels::Isa;
use hotshoe_tensor::{Result, Tensor, error};

use super::{Gives, Job, Rows};
use crate::{Adapter, Caller, Conditions, Engine, Source, lane::Lane, sampler};

/// Keeps every row of one lane.
struct Logits {
    lane: [Lane; 1],
    values: Vec<f32>,
    shape: [usize; 2],
}

/// Keeps the log-probability of each lane's `targets`, which follow its wanted rows.
struct Scores {
    isa: Isa,
    lanes: Vec<Lane>,
    targets: Vec<Vec<u32>>,
    scores: Vec<Vec<f32>>,
}

impl Engine {
    /// The logits after each of `tokens`, as float32 `[tokens, vocabulary]`.
    pub fn logits(self: &Arc<Self>, tokens: &[u32], adapter: Option<Arc<Adapter>>, caller: &Caller) -> Result<Tensor> {
        self.check_open()?;
        self.limits.check_source(None)?;
        self.limits.check_tokens("token_ids", tokens)?;
        self.limits.check_length("token_ids", tokens.len())?;
        if adapter.is_none()
            && let Some(logits) = self.runner.resident_logits(tokens, &*caller.interrupt)?
        {
            return Ok(logits);
        }
        let (mut values, count) = (Vec::new(), tokens.len() * self.limits.vocabulary);
        let too_many = |_| error!(OutOfMemory, "there is no memory for the logits of {} tokens", tokens.len());
        values.try_reserve_exact(count).map_err(too_many)?;
        let lane = [Lane { next_row: 0, ..Lane::new(tokens.to_vec(), Conditions { source: None, adapter }) }];
        self.run(Logits { lane, values, shape: [0; 2] }, caller)
    }

    /// The logits of an encoder-decoder after all of `tokens`.
    pub fn last_logits(self: &Arc<Self>, source: &Arc<Source>, tokens: &[u32], caller: &Caller) -> Result<Vec<f32>> {
        self.limits.check_source(Some(source))?;
        self.limits.check_tokens("the prompt", tokens)?;
        self.limits.check_length("the prompt", tokens.len())?;
        let lane = [Lane::new(tokens.to_vec(), Conditions { source: Some(source.clone()), adapter: None })];
        self.run(Logits { lane, values: Vec::new(), shape: [0; 2] }, caller)?.to_f32_vec()
    }

    /// The log-probability of each token of each of `continuations`, after `prompt`.
    pub fn score(
        self: &Arc<Self>,
        (prompt, continuations): (&[u32], Vec<Vec<u32>>),
        conditions: Conditions,
        caller: &Caller,
    ) -> Result<Vec<Vec<f32>>> {
        self.limits.check_source(conditions.source.as_deref())?;
        self.limits.check_tokens("the prompt", prompt)?;
        let mut lanes = Vec::new();
        for (index, continuation) in continuations.iter().enumerate() {
            let (name, mut tokens) = (format!("continuations[{index}]"), [prompt, continuation].concat());
            if !continuation.is_empty() {
                self.limits.check_tokens(&name, continuation)?;
            }
            self.limits.check_length(&format!("the prompt with {name}"), tokens.len())?;
            tokens.pop();
            lanes.push(Lane { next_row: prompt.len() - 1, ..Lane::new(tokens, conditions.clone()) });
        }
        let scores = vec![Vec::new(); lanes.len()];
        let job = Scores { isa: Isa::select()?, lanes, targets: continuations, scores };
        self.run(job, caller)
    }

    /// Stores the keys and values that a reply to `tokens` can reuse, which are those of all but the last.
    pub fn prefill(self: &Arc<Self>, tokens: &[u32], adapter: Option<Arc<Adapter>>, caller: &Caller) -> Result<()> {
        self.limits.check_source(None)?;
        let lane = [Lane::new(tokens[..tokens.len().saturating_sub(1)].to_vec(), Conditions { source: None, adapter })];
        self.run(Logits { lane, values: Vec::new(), shape: [0; 2] }, caller).map(drop)
    }
}

impl Job for Logits {
    fn lanes(&mut self) -> &mut [Lane] {
        &mut self.lane
    }

    fn read(&mut self, _: usize, rows: Rows) -> Result<()> {
        for row in rows.logits()? {
            self.values.extend_from_slice(row);
            self.lane[0].next_row += 1;
            self.shape = [self.shape[0] + 1, row.len()];
        }
        Ok(())
    }
}

impl Gives<Tensor> for Logits {
    fn give(self: Box<Self>) -> Result<Tensor> {
        Tensor::from_vec(self.values, &self.shape)
    }
}

impl Job for Scores {
    fn lanes(&mut self) -> &mut [Lane] {
        &mut self.lanes
    }

    fn read(&mut self, index: usize, rows: Rows) -> Result<()> {
        let scores = &mut self.scores[index];
        for row in rows.logits()? {
            sampler::check_finite(self.isa, row)?;
            let logit = row[self.targets[index][scores.len()] as usize];
            scores.push(sampler::log_softmax(self.isa, row)(logit));
            self.lanes[index].next_row += 1;
        }
        Ok(())
    }
}

impl Gives<Vec<Vec<f32>>> for Scores {
    fn give(self: Box<Self>) -> Result<Vec<Vec<f32>>> {
        Ok(self.scores)
    }
}
