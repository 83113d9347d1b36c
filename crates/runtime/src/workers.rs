//! Threads for background work that mostly waits for other invocations.

use std::sync::{Arc, Mutex, OnceLock};

use hotshoe_tensor::Result;

use crate::{Checkpoint, Invocation, Policy, lock, queue::Queue};

/// A [`Checkpoint`] that can be kept.
pub type OwnedCheckpoint = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// Runs work that calls a context many times. In that context's own queue, it would take the room that its calls need.
pub struct Workers {
    threads: usize,
    policy: Policy,
    queue: Mutex<Option<Arc<Queue>>>,
}

impl Workers {
    /// At most `threads` of them, which start on demand and end when they are idle.
    pub fn new(threads: usize, policy: Policy) -> Self {
        Self { threads, policy, queue: Mutex::default() }
    }

    /// Waits until the policy allows one more, unless `interrupt` fails, and queues `work`. What `work` is given fails
    /// once the invocation is aborted.
    pub fn submit<T: Send + Sync + 'static>(
        &self,
        interrupt: Checkpoint,
        work: impl FnOnce(OwnedCheckpoint) -> Result<T> + Send + 'static,
    ) -> Result<Invocation<T>> {
        let itself = Arc::new(OnceLock::<Invocation<()>>::new());
        let seen = itself.clone();
        let checkpoint = Arc::new(move || seen.get().map_or(Ok(()), Invocation::check));
        let invocation = Invocation::start(&self.queue(), &self.policy, &[], interrupt, |_| work(checkpoint))?;
        itself.get_or_init(|| invocation.without_result());
        Ok(invocation)
    }

    fn queue(&self) -> Arc<Queue> {
        let mut queue = lock(&self.queue);
        // The tasks of another process's queue can neither end nor be dropped safely here.
        std::mem::forget(queue.take_if(|queue| queue.is_inherited()));
        queue.get_or_insert_with(|| Queue::with_workers(self.threads)).clone()
    }
}
