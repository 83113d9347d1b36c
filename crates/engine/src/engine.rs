//! Runs sequences through a compiled model, a chunk at a time.

use std::sync::{Arc, Mutex};

use hotshoe_graph::{PAGE_TOKENS, Step};
use hotshoe_runtime::{Checkpoint, Context, Control, Function};
use hotshoe_tensor::{DType, Result, Storage, Tensor, TensorViewMut, bail, ensure};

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
    /// Apart from the runner and never locked across a step, so that a request can end without waiting for a turn.
    pages: Mutex<PageTable>,
    runner: Turns<Runner>,
}

struct Runner {
    function: Function,
    step: Step,
}

impl Engine {
    /// `function` is the `step` of a [`Decoder`](crate::Decoder) in `context`, which nothing else may call.
    pub fn new(context: Arc<Context>, function: Function, limits: Limits) -> Arc<Self> {
        let runner = Turns::new("generator", Runner { function, step: Step::default() });
        Arc::new(Self { limits, context, pages: Mutex::new(PageTable::new(limits.pages() as u32)), runner })
    }

    /// The logits after each of `tokens`, as float32 `[tokens, vocabulary]`. The reusable prefix is left as it is.
    pub fn logits(self: &Arc<Self>, tokens: &[u32], checkpoint: Checkpoint) -> Result<Tensor> {
        self.check_open()?;
        self.check_tokens("token_ids", tokens)?;
        let (count, context) = (tokens.len(), self.limits.context);
        ensure!(count <= context, InvalidArgument, "token_ids has {count} tokens, but the context holds {context}");
        let shape = [count, self.limits.vocabulary];
        let storage = Storage::filled(DType::F32.byte_len(&shape)?, |bytes| {
            Sequence::open(self, false).run(tokens, bytemuck::cast_slice_mut(bytes), checkpoint)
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

    /// Runs whichever of `tokens` are not stored, and fills `logits` with the rows of the last few.
    ///
    /// `tokens` is the whole sequence. It must extend the last call's by at least the rows asked for.
    /// All steps share one turn, so a request always gains a token before another can take its pages.
    pub fn run(&mut self, tokens: &[u32], mut logits: &mut [f32], checkpoint: Checkpoint) -> Result<()> {
        let engine = &*self.engine;
        let Limits { vocabulary, prefill_chunk, .. } = engine.limits;
        let first_wanted = tokens.len() - logits.len() / vocabulary;
        engine.check_open().and_then(|()| checkpoint())?;
        engine.runner.take(checkpoint, |runner| {
            if self.shares_prefix && self.cached_tokens.is_none() {
                self.cached_tokens = Some(lock(&engine.pages).inherit(self.id, &tokens[..first_wanted]));
            }
            let mut position = lock(&engine.pages).stored(self.id);
            for chunk in tokens[position..].chunks(prefill_chunk) {
                let wanted = first_wanted.saturating_sub(position).min(chunk.len())..chunk.len();
                let rows = logits.split_off_mut(..wanted.len() * vocabulary).expect("the rows add up to `logits`");
                runner.step.clear();
                let mut pages = lock(&engine.pages);
                runner.step.push_sequence(chunk, position, pages.reserve(self.id, position + chunk.len())?, wanted);
                drop(pages);
                runner.run_step(engine, rows, checkpoint)?;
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

impl Runner {
    fn run_step(&self, engine: &Engine, logits: &mut [f32], checkpoint: Checkpoint) -> Result<()> {
        let shape = [self.step.logit_rows(), engine.limits.vocabulary];
        let (results, control) = (&mut [TensorViewMut::new(logits, &shape)?], Control { checkpoint, profiles: None });
        let ran = self.step.with_inputs(|inputs| engine.context.call_into(&self.function, inputs, results, &control));
        // Where closing ended the step, the user closed a generator and knows nothing of its context.
        ran.or_else(|error| engine.check_open().and(Err(error)))
    }
}
