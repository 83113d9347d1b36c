//! The side of the engine that callers see: they hand in jobs, and wait for them.

use std::{
    collections::HashMap,
    process,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::Duration,
};

use hotshoe_runtime::{Context, Invocation, Policy};
use hotshoe_tensor::{Result, bail, ensure, error};

use crate::{
    Adapter, Functions, Guesses, Limits, Stats,
    jobs::Gives,
    lock,
    runner::Runner,
    scheduler::Scheduler,
    worker::{self, Order},
};

/// How often a caller that waits asks its interrupt whether to give up.
pub(crate) const POLL: Duration = Duration::from_millis(50);
/// What a main thread has, which a GPU's shader compiler may need.
const STACK_BYTES: usize = 8 << 20;

/// Asked on the calling thread while it waits. An error cancels the request.
pub type Interrupt = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// How a caller waits.
#[derive(Clone)]
pub struct Caller {
    /// Lets it give up.
    pub interrupt: Interrupt,
    /// Whether it waits for room in a full queue, or fails with `Busy`.
    pub waits_for_room: bool,
}

impl Default for Caller {
    fn default() -> Self {
        Self { interrupt: Arc::new(|| Ok(())), waits_for_room: true }
    }
}

/// One language model with its KV cache, shared by any number of requests.
pub struct Engine {
    pub(crate) limits: Limits,
    pub(crate) runner: Runner,
    pub(crate) guesses: Option<Guesses>,
    /// Never locked across a step.
    pub(crate) scheduler: Mutex<Scheduler>,
    pub(crate) adapters: Mutex<HashMap<String, Arc<Adapter>>>,
    inbox: Mutex<Inbox>,
    /// The process in which the worker runs, or 0. It changes under `inbox`, but a forked process must not wait for that.
    working_in: AtomicU32,
}

#[derive(Default)]
struct Inbox {
    arrivals: Vec<Box<dyn Order>>,
    /// Those, and the ones that the worker has.
    requests: usize,
}

/// Keeps the pages of a sequence from being evicted while any others can be.
pub struct Pin(Arc<Engine>, u64);

impl Engine {
    /// `functions` are those of a module in `context`.
    pub fn new(context: Arc<Context>, functions: Functions, limits: Limits, guesses: Option<Guesses>) -> Arc<Self> {
        let runner = Runner { context, functions, vocabulary: limits.vocabulary };
        let (scheduler, (adapters, inbox, working_in)) = (Mutex::new(Scheduler::new(limits)), Default::default());
        Arc::new(Self { limits, runner, guesses, scheduler, adapters, inbox, working_in })
    }

    /// The sizes that it works within.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// What it is doing now.
    pub fn stats(&self) -> Result<Stats> {
        self.check_open()?;
        let (requests, scheduler) = (lock(&self.inbox).requests, lock(&self.scheduler));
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
        self.runner.context.close();
        if let Some(Guesses::Draft(draft)) = &self.guesses {
            draft.close();
        }
    }

    /// Fails once the engine is closed, and in a process that was forked while it ran.
    pub fn check_open(&self) -> Result<()> {
        ensure!(self.runner.context.check_open().is_ok(), Aborted, "the generator is closed");
        ensure!(
            [0, process::id()].contains(&self.working_in.load(Ordering::Relaxed)),
            Aborted,
            "the generator was running when this process was forked; fork while it is idle, or load it again here"
        );
        Ok(())
    }

    /// Queues a job, and starts the worker if there is none.
    pub(crate) fn start<T: Send + Sync + 'static>(
        self: &Arc<Self>,
        job: Box<dyn Gives<T>>,
        caller: &Caller,
    ) -> Result<Invocation<T>> {
        self.check_open().and_then(|()| (caller.interrupt)())?;
        let most = self.limits.max_sequences.saturating_add(self.limits.max_queued);
        let when_full = || {
            ensure!(caller.waits_for_room, Busy, "the generator has {most} requests, and max_queued allows no more");
            (caller.interrupt)()
        };
        let promise = self.runner.context.promise(&Policy::default().max_in_flight(most), &when_full);
        let promise = promise.or_else(|error| self.check_open().and(Err(error)))?;
        let (invocation, mut inbox) = (promise.invocation(), lock(&self.inbox));
        if self.working_in.swap(process::id(), Ordering::Relaxed) == 0 {
            let (engine, builder) = (self.clone(), thread::Builder::new().name("hotshoe-engine".into()));
            if let Err(cause) = builder.stack_size(STACK_BYTES).spawn(move || worker::work(engine)) {
                self.working_in.store(0, Ordering::Relaxed);
                bail!(Unavailable, "the generator cannot start its thread: {cause}");
            }
        }
        inbox.arrivals.push(Box::new((job, promise)));
        inbox.requests += 1;
        Ok(invocation)
    }

    /// Waits for a job's result. An interrupt cancels the job.
    pub(crate) fn wait<T: Clone>(&self, invocation: &Invocation<T>, caller: &Caller) -> Result<T> {
        while !invocation.wait_optional(Some(POLL))? {
            (caller.interrupt)().inspect_err(|_| self.cancel(std::slice::from_ref(invocation)))?;
        }
        invocation.result()
    }

    /// Aborts jobs. If there are no others that takes only an op, and is waited for, so that the caller may then fork.
    pub(crate) fn cancel<T>(&self, invocations: &[Invocation<T>]) {
        invocations.iter().for_each(Invocation::abort);
        let pending =
            Vec::from_iter(invocations.iter().filter(|invocation| matches!(invocation.query_status(), Ok(false))));
        if self.check_open().is_ok() && lock(&self.inbox).requests <= pending.len() {
            pending.last().inspect(|last| drop(last.wait_optional(Some(4 * POLL))));
        }
    }

    /// For the worker, which has just `ended` some jobs. If there are none and it `is_idle`, it must now end too.
    pub(crate) fn take_arrivals(&self, ended: usize, is_idle: bool) -> Option<Vec<Box<dyn Order>>> {
        let mut inbox = lock(&self.inbox);
        inbox.requests -= ended;
        if is_idle && inbox.arrivals.is_empty() {
            self.working_in.store(0, Ordering::Relaxed);
            return None;
        }
        Some(std::mem::take(&mut inbox.arrivals))
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.0.check_open().is_ok() {
            lock(&self.0.scheduler).unpin(self.1);
        }
    }
}
