//! The caller's handle on work that runs in the background.

use std::{
    fmt,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{self, Poll},
    time::Duration,
};

use hotshoe_tensor::{Result, ensure, error};

use crate::{
    Checkpoint, Policy,
    queue::Queue,
    task::{Task, Work},
};

/// Work in the background that gives a `T`. Clones are the same invocation, and dropping them leaves it running.
///
/// It is a [`Future`] that any executor can await. In a forked process, one that had not ended has failed.
pub struct Invocation<T> {
    task: Arc<Task>,
    /// Set before the task ends well.
    value: Arc<OnceLock<T>>,
}

/// An invocation that another one is to wait for, whatever it gives.
#[derive(Clone)]
pub struct Dependency(Arc<Task>);

impl Dependency {
    /// On `invocation`, which may be another context's.
    pub fn on<T>(invocation: &Invocation<T>) -> Self {
        Self(invocation.task.clone())
    }
}

/// The side of an invocation that is held by whoever does its work, where no worker of the context does.
pub struct Promise<T>(Invocation<T>);

impl<T> Promise<T> {
    pub(crate) fn new(queue: &Arc<Queue>, policy: &Policy, interrupt: Checkpoint) -> Result<Self> {
        let task = queue.admit(policy, interrupt, |number| Task::new(queue.clone(), number, None))?;
        Ok(Self(Invocation { task, value: Arc::default() }))
    }

    /// The caller's side.
    pub fn invocation(&self) -> Invocation<T> {
        self.0.clone()
    }

    /// Fails once the invocation is aborted. It is then to be [ended](Self::end) with that error.
    pub fn check(&self) -> Result<()> {
        self.0.check()
    }

    /// Tells those who wait, and runs their callbacks on this thread.
    pub fn end(self, outcome: Result<T>) {
        self.0.task.end(outcome.map(|value| drop(self.0.value.set(value))));
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        if self.0.task.outcome().is_none() {
            self.0.task.end(Err(error!(Internal, "a bug in Hotshoe: an invocation's work was dropped")));
        }
    }
}

impl<T: Send + Sync + 'static> Invocation<T> {
    pub(crate) fn start(
        queue: &Arc<Queue>,
        policy: &Policy,
        dependencies: &[Dependency],
        interrupt: Checkpoint,
        work: impl FnOnce(Checkpoint) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let value = Arc::new(OnceLock::new());
        let slot = value.clone();
        let work: Work = Box::new(move |checkpoint| work(checkpoint).map(|value| drop(slot.set(value))));
        let task = queue.admit(policy, interrupt, |number| Task::new(queue.clone(), number, Some(work)))?;
        task.start_after(dependencies.iter().map(|dependency| &dependency.0));
        Ok(Self { task, value })
    }
}

impl<T> Invocation<T> {
    /// Fails once it is aborted.
    pub(crate) fn check(&self) -> Result<()> {
        self.task.check()
    }

    /// True once it has ended well, false until it ends, and its error once it has failed. Never waits.
    pub fn query_status(&self) -> Result<bool> {
        self.task.outcome().transpose().map(|ended| ended.is_some())
    }

    /// Waits for it to end, and fails if it did. `TimedOut` ends the wait, not the work.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        let seconds = timeout.unwrap_or_default().as_secs_f64();
        ensure!(self.wait_optional(timeout)?, TimedOut, "the invocation has not ended after {seconds} seconds");
        Ok(())
    }

    /// Like [`wait`](Self::wait), but gives false when the time runs out.
    pub fn wait_optional(&self, timeout: Option<Duration>) -> Result<bool> {
        self.task.wait(timeout).transpose().map(|ended| ended.is_some())
    }

    /// Makes it fail with `Aborted`: now if it has not started, and otherwise before its next op. Does not wait, and
    /// does nothing to one that has ended.
    pub fn abort(&self) {
        self.task.abort(error!(Aborted, "the invocation was aborted"));
    }

    /// The same invocation with `()` as its value, so that those of different types can be kept together.
    #[doc(hidden)]
    pub fn without_result(&self) -> Invocation<()> {
        Invocation { task: self.task.clone(), value: Arc::new(OnceLock::from(())) }
    }

    /// Calls `callback` once it has ended, well or not: on the thread that ends it, or here if it already has.
    ///
    /// The callback holds up one of the context's workers, so it should not wait for anything.
    pub fn on_done(&self, callback: impl FnOnce() + Send + 'static) {
        self.task.on_done(callback);
    }
}

impl<T: Clone> Invocation<T> {
    /// Waits for it to end and gives its value, as often as it is asked.
    pub fn result(&self) -> Result<T> {
        self.wait(None)?;
        self.value.get().cloned().ok_or_else(|| error!(Internal, "the invocation ended without a value"))
    }
}

impl<T: Clone> Future for Invocation<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<T>> {
        self.task.poll(context.waker()).map_or(Poll::Pending, |_| Poll::Ready(self.result()))
    }
}

impl<T> Clone for Invocation<T> {
    fn clone(&self) -> Self {
        Self { task: self.task.clone(), value: self.value.clone() }
    }
}

impl<T> fmt::Debug for Invocation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.query_status() {
            Ok(true) => f.write_str("Invocation(done)"),
            Ok(false) => f.write_str("Invocation(pending)"),
            Err(error) => write!(f, "Invocation(failed: {error})"),
        }
    }
}
