//! A model whose logits are a hash of the tokens that it finds in the KV cache, so that any wrong page shows.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use hotshoe_engine::{Caller, Checked, Decoder, Engine, Functions, GenerateOptions, Guesses, Limits, Request, Stream};
use hotshoe_graph::{Capacity, PAGE_TOKENS, Pool};
use hotshoe_runtime::{
    Call, Context, Definition, FunctionSpec, Linked, Linking, Module, ParameterSpec, Policy, Program, ReferenceBackend,
    Settings, State,
};
use hotshoe_tensor::{Result, ensure};

pub const VOCABULARY: usize = 11;
pub const CONTEXT: usize = 4 * PAGE_TOKENS;
/// A step that has this many of the last token in a row fails.
pub const FATAL_RUN: usize = 9;
const GARBAGE: u32 = u32::MAX;

/// The right logits after `tokens`.
pub fn logits_after(tokens: &[u32]) -> [f32; VOCABULARY] {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let seed = hasher.hash_one(tokens);
    std::array::from_fn(|id| (hasher.hash_one((seed, id)) >> 44) as f32 / 1e5)
}

/// The right greedy reply.
pub fn reply_to(prompt: &[u32], count: usize) -> Vec<u32> {
    let mut tokens = prompt.to_vec();
    for _ in 0..count {
        let logits = logits_after(&tokens);
        tokens.push((0..VOCABULARY).rev().max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as u32);
    }
    tokens.split_off(prompt.len())
}

#[derive(Default)]
pub struct FakeProgram {
    /// The tokens and the logit rows of each step that finished.
    steps: Mutex<Vec<(usize, usize)>>,
    started: AtomicUsize,
    /// The step that waits midway, counting from 1.
    paused_at: AtomicUsize,
}

struct Slots {
    pages: usize,
    tokens: HashMap<usize, u32>,
}

impl State for Slots {
    fn copy_pages(&mut self, _: Pool, copies: &[[usize; 2]]) -> Result<()> {
        for (&[from, to], offset) in copies.iter().flat_map(|copy| (0..PAGE_TOKENS).map(move |offset| (copy, offset))) {
            let token = self.tokens.get(&(from * PAGE_TOKENS + offset)).copied();
            self.tokens.insert(to * PAGE_TOKENS + offset, token.unwrap_or(GARBAGE));
        }
        Ok(())
    }
}

impl Program for FakeProgram {
    fn new_state(&self, Capacity { pages, .. }: Capacity) -> Box<dyn State> {
        Box::new(Slots { pages, tokens: HashMap::new() })
    }

    fn run(&self, call: Call) -> Result<()> {
        let [tokens, positions, page_starts, page_table, rows] =
            std::array::from_fn(|index| call.inputs[index].as_slice::<i32>().unwrap());
        let cache: &mut Slots = call.state.downcast()?;
        assert!(page_table.iter().all(|&page| (page as usize) < cache.pages));
        let slot = |row: usize, position: usize| {
            let page = page_table[page_starts[row] as usize + position / PAGE_TOKENS];
            page as usize * PAGE_TOKENS + position % PAGE_TOKENS
        };
        let written = (0..tokens.len()).map(|row| slot(row, positions[row] as usize));
        cache.tokens.extend(written.clone().map(|slot| (slot, GARBAGE)));
        let number = self.started.fetch_add(1, SeqCst) + 1;
        while (call.checkpoint)().map(|()| self.paused_at.load(SeqCst) == number)? {
            thread::yield_now();
        }
        let is_fatal = tokens.windows(FATAL_RUN).any(|run| run.iter().all(|&token| token as usize == VOCABULARY - 1));
        ensure!(!is_fatal, OutOfMemory, "a fatal step");
        cache.tokens.extend(written.zip(tokens.iter().map(|&token| token as u32)));

        assert_eq!(call.outputs[0].shape(), [rows.len(), VOCABULARY]);
        for (&row, logits) in rows.iter().zip(call.outputs[0].as_mut_slice()?.chunks_mut(VOCABULARY)) {
            let seen = (0..=positions[row as usize] as usize).map(|position| slot(row as usize, position));
            logits.copy_from_slice(&logits_after(&Vec::from_iter(seen.map(|slot| cache.tokens[&slot]))));
        }
        self.steps.lock().unwrap().push((tokens.len(), rows.len()));
        Ok(())
    }
}

/// Lends the program to one context, and keeps no hold on it.
struct FakeDefinition(Vec<FunctionSpec>, Weak<FakeProgram>, Limits);

impl Definition for FakeDefinition {
    fn functions(&self) -> &[FunctionSpec] {
        &self.0
    }

    fn parameters(&self) -> &[ParameterSpec] {
        &[]
    }

    fn link(&self, _: Linking) -> Result<Box<dyn Linked>> {
        Ok(Box::new(Decoder::new(Arc::default(), self.1.upgrade().unwrap(), Arc::new(ReferenceBackend), self.2)))
    }
}

pub struct Fake {
    pub program: Arc<FakeProgram>,
    pub engine: Arc<Engine>,
}

/// The cache holds just one context, so that live requests compete for pages.
pub fn tight(prefill_chunk: usize) -> Limits {
    let (max_sequences, max_queued) = (prefill_chunk.min(4), 100);
    let (vocabulary, context) = (VOCABULARY, CONTEXT);
    Limits {
        vocabulary,
        context,
        prefill_chunk,
        max_sequences,
        max_queued,
        cache_tokens: CONTEXT,
        spare_pages: 100,
        ..Limits::default()
    }
}

pub fn roomy(prefill_chunk: usize) -> Limits {
    Limits { cache_tokens: 10 * CONTEXT, ..tight(prefill_chunk) }
}

impl Fake {
    pub fn new(limits: Limits) -> Self {
        Self::guessing(limits, None)
    }

    pub fn guessing(limits: Limits, guesses: Option<Guesses>) -> Self {
        let program = Arc::new(FakeProgram::default());
        let definition = FakeDefinition(Decoder::functions(VOCABULARY, &[]), Arc::downgrade(&program), limits);
        let module = Module::new(Arc::new(definition), "fake".into(), None, None).unwrap();
        let function = |name| module.functions().find(|function| function.name() == name).unwrap();
        let functions = Functions {
            step: function("step"),
            copy_pages: function("copy_pages"),
            adapted: None,
            sample: None,
            resident: None,
            encode: None,
            align: None,
        };
        let context = Context::new(Arc::new(ReferenceBackend), Settings::default(), Policy::default()).unwrap();
        context.register(&[module], &|_, _, _| Ok(())).unwrap();
        Self { engine: Engine::new(Arc::new(context), functions, limits, guesses), program }
    }

    pub fn check(&self, prompt: &[u32], options: &GenerateOptions, end_tokens: &[u32]) -> Result<Checked> {
        self.engine.check(Request { end_tokens, ..Request::new(prompt.to_vec(), options) })
    }

    pub fn request(&self, prompt: &[u32], options: &GenerateOptions, end_tokens: &[u32]) -> Result<Stream> {
        self.check(prompt, options, end_tokens)?.stream(&Caller::default())
    }

    pub fn greedy(&self, prompt: &[u32], count: usize) -> Stream {
        self.request(prompt, &GenerateOptions::default().max_tokens(count), &[]).unwrap()
    }

    /// Calls `start`, and returns while the engine is held within its step that is this many `ahead`.
    pub fn pause<T>(&self, ahead: usize, start: impl FnOnce() -> T) -> T {
        let number = self.program.started.load(SeqCst) + ahead;
        self.program.paused_at.store(number, SeqCst);
        let started = start();
        while self.program.started.load(SeqCst) < number {
            thread::yield_now();
        }
        started
    }

    pub fn resume(&self) {
        self.program.paused_at.store(0, SeqCst);
    }

    /// The tokens and the logit rows of each step since the last call.
    pub fn take_steps(&self) -> Vec<(usize, usize)> {
        std::mem::take(&mut self.program.steps.lock().unwrap())
    }
}
