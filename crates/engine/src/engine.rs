//! Runs sequences through a compiled model, a chunk at a time.

use std::sync::{Arc, Mutex};

use hotshoe_graph::{Draws, PAGE_TOKENS, Step};
use hotshoe_runtime::{Checkpoint, Context, Control, Function};
use hotshoe_tensor::{DType, Result, Storage, Tensor, TensorViewMut, bail, ensure, error};

use crate::{
    pages::{PageTable, SequenceId},
    turns::{Turns, lock},
};

/// The sizes that an [`Engine`] works within.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The width of the logits.
    pub vocabulary: usize,
    /// The most tokens in one sequence.
    pub context: usize,
    /// The most tokens in one step.
    pub prefill_chunk: usize,
    /// The tokens that the KV cache holds for all sequences together; at least `context`.
    pub cache_tokens: usize,
}

impl Limits {
    /// How many pages the KV cache has.
    pub fn pages(&self) -> usize {
        // Positions and page ids reach the graph as int32.
        self.cache_tokens.min(i32::MAX as usize).div_ceil(PAGE_TOKENS)
    }
}

/// One language model with its KV cache, shared by any number of requests.
pub struct Engine {
    limits: Limits,
    context: Arc<Context>,
    functions: Functions,
    /// Apart from the runner and never locked across a step, so that a request can end without waiting for a turn.
    pages: Mutex<PageTable>,
    /// The arguments of the step whose turn it is.
    runner: Turns<Step>,
}

/// Those of a [`Decoder`](crate::Decoder) that an [`Engine`] calls, and that nothing else may.
pub struct Functions {
    /// `step`.
    pub step: Function,
    /// `sample`, if tokens are to be chosen on the device.
    pub sample: Option<Function>,
    /// `main`, if [`Engine::logits`] are to stay on the device.
    pub resident: Option<Function>,
}

/// What a run of a sequence gives.
pub(crate) enum Outcome<'a> {
    /// The rows of its last few tokens.
    Logits(&'a mut [f32]),
    /// What [`Sample`](hotshoe_graph::Sample) makes of those rows, which must fit one step.
    Tokens(&'a Draws, &'a mut [i32]),
}

impl Engine {
    /// `functions` are those of a module in `context`.
    pub fn new(context: Arc<Context>, functions: Functions, limits: Limits) -> Arc<Self> {
        let (runner, pages) =
            (Turns::new("generator", Step::default()), Mutex::new(PageTable::new(limits.pages() as u32)));
        Arc::new(Self { limits, context, functions, pages, runner })
    }

    /// The logits after each of `tokens`, as float32 `[tokens, vocabulary]`. The reusable prefix is left as it is.
    pub fn logits(self: &Arc<Self>, tokens: &[u32], checkpoint: Checkpoint) -> Result<Tensor> {
        self.check_open()?;
        self.check_tokens("token_ids", tokens)?;
        let (count, context) = (tokens.len(), self.limits.context);
        ensure!(count <= context, InvalidArgument, "token_ids has {count} tokens, but the context holds {context}");
        if let Some(main) = &self.functions.resident {
            let ids = Tensor::from_vec(tokens.iter().map(|&id| id as i32).collect(), &[count])?;
            return Ok(self.context.call_resident(main, &[ids], checkpoint)?.swap_remove(0));
        }
        let shape = [count, self.limits.vocabulary];
        let storage = Storage::filled(DType::F32.byte_len(&shape)?, |bytes| {
            Sequence::open(self, false).run(tokens, Outcome::Logits(bytemuck::cast_slice_mut(bytes)), checkpoint)
        })?;
        Tensor::from_storage(DType::F32, &shape, storage)
    }

    /// Aborts what is running and frees the weights and the KV cache. Every later call fails.
    pub fn close(&self) {
        self.runner.close();
        self.context.close();
    }

    /// Fails once the engine is closed.
    pub fn check_open(&self) -> Result<()> {
        self.runner.check_open()
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits
    }

    pub(crate) fn samples_on_device(&self) -> bool {
        self.functions.sample.is_some()
    }

    pub(crate) fn check_tokens(&self, name: &str, tokens: &[u32]) -> Result<()> {
        ensure!(!tokens.is_empty(), InvalidArgument, "{name} is empty, but must have at least 1 token");
        let vocabulary = self.limits.vocabulary;
        if let Some((index, id)) = tokens.iter().enumerate().find(|&(_, &id)| id as usize >= vocabulary) {
            bail!(InvalidArgument, "{name} has token id {id} at index {index}, but ids must be below {vocabulary}");
        }
        Ok(())
    }
}

/// A request's share of the KV cache, given back when it is dropped.
pub(crate) struct Sequence {
    engine: Arc<Engine>,
    id: SequenceId,
    shares_prefix: bool,
    /// The tokens inherited from the previous request, once the first run has settled that.
    cached_tokens: Option<usize>,
}

impl Sequence {
    /// With `shares_prefix`, the sequence starts from what the previous one stored and leaves its own for the next.
    pub fn open(engine: &Arc<Engine>, shares_prefix: bool) -> Self {
        Self { engine: engine.clone(), id: lock(&engine.pages).open(), shares_prefix, cached_tokens: None }
    }

    pub fn cached_tokens(&self) -> usize {
        self.cached_tokens.unwrap_or(0)
    }

    /// Forgets all after its first `tokens`.
    pub fn rewind(&mut self, tokens: usize) {
        lock(&self.engine.pages).rewind(self.id, tokens);
    }

    /// Runs whichever of `tokens` are not stored, and fills `outcome`.
    ///
    /// `tokens` is the whole sequence. It must extend the last call's by at least the rows asked for.
    /// All steps share one turn, so a request always gains a token before another can take its pages.
    pub fn run(&mut self, tokens: &[u32], mut outcome: Outcome, checkpoint: Checkpoint) -> Result<()> {
        let engine = &*self.engine;
        let Limits { vocabulary, prefill_chunk, .. } = engine.limits;
        let first_wanted = tokens.len()
            - match &outcome {
                Outcome::Logits(logits) => logits.len() / vocabulary,
                Outcome::Tokens(_, chosen) => chosen.len(),
            };
        engine.check_open().and_then(|()| checkpoint())?;
        engine.runner.take(checkpoint, |step| {
            if self.shares_prefix && self.cached_tokens.is_none() {
                self.cached_tokens = Some(lock(&engine.pages).inherit(self.id, &tokens[..first_wanted]));
            }
            let mut position = lock(&engine.pages).stored(self.id);
            while position < tokens.len() {
                let end = tokens.len().min(position + prefill_chunk);
                let splits_draws = matches!(outcome, Outcome::Tokens(..)) && end < tokens.len();
                let chunk = &tokens[position..if splits_draws { end.min(first_wanted) } else { end }];
                let wanted = first_wanted.saturating_sub(position).min(chunk.len())..chunk.len();
                step.clear();
                let mut pages = lock(&engine.pages);
                step.push_sequence(chunk, position, pages.reserve(self.id, position + chunk.len())?, wanted);
                drop(pages);
                engine.run_step(step, &mut outcome, checkpoint)?;
                lock(&engine.pages).commit(self.id, chunk);
                position += chunk.len();
            }
            Ok(())
        })
    }
}

impl Drop for Sequence {
    fn drop(&mut self) {
        lock(&self.engine.pages).close(self.id, self.shares_prefix);
    }
}

impl Engine {
    /// Fills the next part of `outcome`.
    fn run_step(&self, step: &Step, outcome: &mut Outcome, checkpoint: Checkpoint) -> Result<()> {
        let (shape, control) = ([step.logit_rows(), self.limits.vocabulary], Control { checkpoint, profiles: None });
        let ran = step.with_inputs(|inputs| {
            let logits = match outcome {
                Outcome::Logits(rest) => rest.split_off_mut(..shape[0] * shape[1]).unwrap_or_default(),
                Outcome::Tokens(..) if shape[0] == 0 => &mut [],
                Outcome::Tokens(draws, chosen) => {
                    let sample =
                        self.functions.sample.as_ref().ok_or_else(|| error!(Internal, "there is no sampler"))?;
                    let results = &mut [TensorViewMut::new(chosen, &shape[..1])?];
                    return draws
                        .with_inputs(inputs, |inputs| self.context.call_into(sample, inputs, results, &control));
                }
            };
            self.context.call_into(&self.functions.step, inputs, &mut [TensorViewMut::new(logits, &shape)?], &control)
        });
        // Where closing ended the step, the user closed a generator and knows nothing of its context.
        ran.or_else(|error| self.check_open().and(Err(error)))
    }
}
