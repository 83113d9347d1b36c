//! The life of one invocation: it waits for its dependencies, runs on a worker, and tells those who wait for it.

use std::{
    sync::{Arc, Condvar, Mutex, OnceLock, PoisonError},
    task::Waker,
    time::Duration,
};

use hotshoe_tensor::{Error, Result, error};

use crate::{Checkpoint, context::catch_panic, lock, queue::Queue};

const DEPENDENCY_FAILED: &str = "a dependency failed";

pub(crate) type Work = Box<dyn FnOnce(Checkpoint) -> Result<()> + Send>;

pub(crate) struct Task {
    queue: Arc<Queue>,
    number: u64,
    /// Why it is to stop, or never to start.
    stop: OnceLock<Error>,
    /// Read without the lock, so that an invocation that ended before a fork can be read after it.
    outcome: OnceLock<Result<()>>,
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    /// Whoever takes it must end the task.
    work: Option<Work>,
    /// The dependencies that have not ended, and one more until all are counted.
    blockers: usize,
    callbacks: Vec<Box<dyn FnOnce() + Send>>,
    wakers: Vec<Waker>,
}

impl Task {
    /// Without `work`, whoever makes it must end it.
    pub fn new(queue: Arc<Queue>, number: u64, work: Option<Work>) -> Self {
        let state = Mutex::new(State { work, blockers: 1, ..State::default() });
        Self { queue, number, stop: OnceLock::new(), outcome: OnceLock::new(), state, ended: Condvar::new() }
    }

    /// Lets the task run once `dependencies` have ended.
    ///
    /// Even a task that is bound to fail goes through the queue, so a failure travels down a chain without recursion.
    pub fn start_after<'a>(self: &Arc<Self>, dependencies: impl Iterator<Item = &'a Arc<Self>>) {
        for dependency in dependencies {
            lock(&self.state).blockers += 1;
            let (task, earlier) = (self.clone(), dependency.clone());
            dependency.on_done(move || {
                if let Some(Err(error)) = earlier.outcome() {
                    let is_passed_on = error.to_string().starts_with(DEPENDENCY_FAILED);
                    task.stop.get_or_init(|| if is_passed_on { error } else { error.within(DEPENDENCY_FAILED) });
                }
                task.unblock();
            });
        }
        self.unblock();
    }

    /// Does the work on this thread, unless an abort took it first.
    pub fn run(&self) {
        let Some(work) = lock(&self.state).work.take() else { return };
        self.end(catch_panic(move || self.check().and_then(|()| work(&|| self.check()))));
    }

    /// Fails if it is to stop.
    pub fn check(&self) -> Result<()> {
        self.stop.get().map_or(Ok(()), |reason| Err(reason.clone()))
    }

    /// Ends the task now if it has not started, and otherwise at its next checkpoint.
    pub fn abort(&self, reason: Error) {
        if self.outcome().is_some() {
            return;
        }
        let reason = self.stop.get_or_init(|| reason);
        let Some(work) = lock(&self.state).work.take() else { return };
        drop(work);
        self.end(Err(reason.clone()));
    }

    /// How it ended, if it has.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.outcome.get().cloned().or_else(|| {
            let forked = || Err(error!(Aborted, "the invocation was in flight when this process was forked"));
            self.queue.is_inherited().then(forked)
        })
    }

    /// The outcome, after waiting for it for at most `timeout`.
    pub fn wait(&self, timeout: Option<Duration>) -> Option<Result<()>> {
        self.outcome().or_else(|| {
            let (state, is_pending) = (lock(&self.state), |_: &mut State| self.outcome.get().is_none());
            match timeout {
                Some(timeout) => drop(self.ended.wait_timeout_while(state, timeout, is_pending)),
                None => drop(self.ended.wait_while(state, is_pending).unwrap_or_else(PoisonError::into_inner)),
            }
            self.outcome()
        })
    }

    /// The outcome; or else `waker` is woken once there is one.
    pub fn poll(&self, waker: &Waker) -> Option<Result<()>> {
        self.outcome().or_else(|| {
            let waker = waker.clone();
            let mut state = lock(&self.state);
            if self.outcome.get().is_none() && !state.wakers.iter().any(|known| known.will_wake(&waker)) {
                state.wakers.push(waker);
            }
            self.outcome.get().cloned()
        })
    }

    /// Calls `callback` on the thread that ends the task, or here if it has ended.
    pub fn on_done(&self, callback: impl FnOnce() + Send + 'static) {
        if self.outcome().is_none() {
            let mut state = lock(&self.state);
            if self.outcome.get().is_none() {
                return state.callbacks.push(Box::new(callback));
            }
        }
        callback();
    }

    fn unblock(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        state.blockers -= 1;
        if state.blockers == 0 && state.work.is_some() {
            drop(state);
            self.queue.schedule(self.clone());
        }
    }

    /// By now the arguments are released. The outcome shows before the queue has room, so the bound always holds.
    pub fn end(&self, outcome: Result<()>) {
        self.outcome.get_or_init(|| outcome);
        self.queue.retire(self.number);
        let mut state = lock(&self.state);
        let (callbacks, wakers) = (std::mem::take(&mut state.callbacks), std::mem::take(&mut state.wakers));
        drop(state);
        self.ended.notify_all();
        let wakers = wakers.into_iter().map(|waker| Box::new(|| waker.wake()) as Box<dyn FnOnce() + Send>);
        for callback in wakers.chain(callbacks) {
            // The panic hook has reported it, and the other callbacks and this worker must go on.
            drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(callback)));
        }
    }
}
