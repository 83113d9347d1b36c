//! The side of the engine that callers see: they hand in jobs, and wait for them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use hotshoe_runtime::{Context, Invocation};
use hotshoe_tensor::{Result, error};

use crate::{
    Adapter, Caller, Functions, Guesses, Limits, Stats,
    desk::Desk,
    jobs::Gives,
    lock,
    runner::Runner,
    scheduler::Scheduler,
    worker::{self, Order},
};

/// One language model with its KV cache, shared by any number of requests.
pub struct Engine {
    pub(crate) limits: Limits,
    pub(crate) runner: Runner,
    pub(crate) guesses: Option<Guesses>,
    /// Never locked across a step.
    pub(crate) scheduler: Mutex<Scheduler>,
    pub(crate) adapters: Mutex<HashMap<String, Arc<Adapter>>>,
    pub(crate) desk: Desk<Box<dyn Order>>,
}

/// Keeps the pages of a sequence from being evicted while any others can be.
pub struct Pin(Arc<Engine>, u64);

impl Engine {
    /// `functions` are those of a module in `context`.
    pub fn new(context: Arc<Context>, functions: Functions, limits: Limits, guesses: Option<Guesses>) -> Arc<Self> {
        let owner =
            if limits.source.is_some_and(|source| source.spectrogram.is_some()) { "transcriber" } else { "generator" };
        let desk = Desk::new(context.clone(), owner, limits.max_sequences.saturating_add(limits.max_queued));
        let (runner, scheduler) = (Runner { context, functions, limits }, Mutex::new(Scheduler::new(limits)));
        Arc::new(Self { limits, runner, guesses, scheduler, adapters: Mutex::default(), desk })
    }

    /// The sizes that it works within.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// What it is doing now.
    pub fn stats(&self) -> Result<Stats> {
        self.check_open()?;
        let (requests, scheduler) = (self.desk.requests(), lock(&self.scheduler));
        let (running, pages) = (scheduler.stats.running.min(requests), &scheduler.pages);
        Ok(Stats {
            running,
            waiting: requests - running,
            used_pages: pages.held(),
            cached_pages: pages.idle(),
            ..scheduler.stats
        })
    }

    /// The adapter that a request names, if it names one.
    pub fn adapter(&self, name: Option<&str>) -> Result<Option<Arc<Adapter>>> {
        let find = |name| lock(&self.adapters).get(name).cloned();
        let unknown = |name| error!(InvalidArgument, "adapter is {name:?}, but none of that name is loaded");
        name.map(|name| find(name).ok_or_else(|| unknown(name))).transpose()
    }

    /// Pins whatever is stored of `tokens`.
    pub fn pin(self: &Arc<Self>, tokens: &[u32], adapter: Option<&Adapter>) -> Result<Pin> {
        self.check_open()?;
        Ok(Pin(self.clone(), lock(&self.scheduler).pin(Adapter::key(adapter), tokens)))
    }

    /// Aborts what is running and frees the weights and the KV cache. Every later call fails.
    pub fn close(&self) {
        self.desk.close();
        if let Some(Guesses::Draft(draft)) = &self.guesses {
            draft.close();
        }
    }

    /// Fails once the engine is closed, and in a process that was forked while it ran.
    pub fn check_open(&self) -> Result<()> {
        self.desk.check_open()
    }

    /// Queues a job, and starts the worker if there is none.
    pub(crate) fn start<T: Send + Sync + 'static>(
        self: &Arc<Self>,
        job: Box<dyn Gives<T>>,
        caller: &Caller,
    ) -> Result<Invocation<T>> {
        let engine = self.clone();
        self.desk.start(|promise| Box::new((job, promise)), caller, move || worker::work(engine))
    }

    /// Runs a job to its end.
    pub(crate) fn run<T: Clone + Send + Sync + 'static>(
        self: &Arc<Self>,
        job: impl Gives<T> + 'static,
        caller: &Caller,
    ) -> Result<T> {
        self.desk.wait(&self.start(Box::new(job), caller)?, caller)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.0.check_open().is_ok() {
            lock(&self.0.scheduler).unpin(self.1);
        }
    }
}
