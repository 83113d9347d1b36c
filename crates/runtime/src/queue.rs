//! A context's invocations in flight, and the threads that run them.

use std::{
    collections::{BTreeMap, VecDeque},
    process,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use hotshoe_tensor::{Result, ensure, error};

use crate::{Checkpoint, default_threads, lock, task::Task};

/// How often a caller that is held back asks its checkpoint whether to give up.
const POLL: Duration = Duration::from_millis(20);
/// How long a worker waits for more work before it ends. Starting one costs more than a small model's call.
const LINGER: Duration = Duration::from_millis(200);
/// What a main thread has, so that a model that runs in a blocking call runs in an invocation too.
const STACK_BYTES: usize = 8 << 20;

/// How a context takes on invocations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Policy {
    /// While the context has this many invocations that have not ended, `invoke` waits. By default it never does.
    pub max_in_flight: Option<usize>,
}

impl Policy {
    /// Sets [`max_in_flight`](field@Self::max_in_flight).
    #[must_use]
    pub fn max_in_flight(mut self, max_in_flight: usize) -> Self {
        self.max_in_flight = Some(max_in_flight);
        self
    }

    /// Refuses a policy under which nothing could run.
    pub fn validate(&self) -> Result<()> {
        ensure!(self.max_in_flight != Some(0), InvalidArgument, "max_in_flight is 0, but must be at least 1");
        Ok(())
    }
}

pub(crate) struct Queue {
    process: u32,
    /// At least 2, so that one long invocation does not hold up all others.
    max_workers: usize,
    state: Mutex<State>,
    has_work: Condvar,
    has_room: Condvar,
}

#[derive(Default)]
struct State {
    /// Every task that has not ended, by its number.
    in_flight: BTreeMap<u64, Arc<Task>>,
    admitted: u64,
    /// The tasks whose dependencies have ended.
    ready: VecDeque<Arc<Task>>,
    workers: usize,
    idle_workers: usize,
    closed: bool,
}

impl Queue {
    pub fn new() -> Arc<Self> {
        Self::with_workers(default_threads())
    }

    pub fn with_workers(most: usize) -> Arc<Self> {
        let (state, has_work, has_room) = Default::default();
        Arc::new(Self { process: process::id(), max_workers: most.max(2), state, has_work, has_room })
    }

    /// Whether it came through a fork, which its threads did not. Its locks may then be taken for ever.
    pub fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    /// Waits until `policy` allows one more task, and counts as in flight the one that `make` gives for a number.
    pub fn admit(&self, policy: &Policy, interrupt: Checkpoint, make: impl FnOnce(u64) -> Task) -> Result<Arc<Task>> {
        let is_full =
            |state: &mut State| !state.closed && policy.max_in_flight.is_some_and(|most| state.in_flight.len() >= most);
        loop {
            let mut state = lock(&self.state);
            ensure!(!state.closed, Aborted, "the context is closed");
            if !is_full(&mut state) {
                state.admitted += 1;
                let (number, task) = (state.admitted, Arc::new(make(state.admitted)));
                state.in_flight.insert(number, task.clone());
                return Ok(task);
            }
            drop(state);
            interrupt()?;
            drop(self.has_room.wait_timeout_while(lock(&self.state), POLL, is_full));
        }
    }

    /// Hands a task to a worker, starting one if none is free.
    pub fn schedule(self: &Arc<Self>, task: Arc<Task>) {
        let mut state = lock(&self.state);
        state.ready.push_back(task);
        if state.ready.len() <= state.idle_workers || state.workers == self.max_workers {
            drop(state);
            return self.has_work.notify_one();
        }
        state.workers += 1;
        drop(state);
        let (queue, builder) = (self.clone(), thread::Builder::new().name("hotshoe-invoke".into()));
        if builder.stack_size(STACK_BYTES).spawn(move || queue.work(LINGER)).is_err() {
            // Late is better than never: with no thread to be had, this one does the work.
            self.work(Duration::ZERO);
        }
    }

    /// Stops counting a task as in flight.
    pub fn retire(&self, number: u64) {
        let task = lock(&self.state).in_flight.remove(&number);
        self.has_room.notify_all();
        drop(task);
    }

    /// Aborts every task, and admits no more.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        let tasks: Vec<_> = state.in_flight.values().cloned().collect();
        drop(state);
        self.has_room.notify_all();
        tasks.iter().for_each(|task| task.abort(error!(Aborted, "the context is closed")));
    }

    fn work(&self, linger: Duration) {
        loop {
            let mut state = lock(&self.state);
            state.idle_workers += 1;
            let waited = self.has_work.wait_timeout_while(state, linger, |state| state.ready.is_empty());
            let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            state.idle_workers -= 1;
            let Some(task) = state.ready.pop_front() else {
                state.workers -= 1;
                return;
            };
            drop(state);
            task.run();
        }
    }
}
