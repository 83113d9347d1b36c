//! Runs I/O in parallel, up to a limit that all callers share.

use std::{
    sync::{Condvar, Mutex, OnceLock},
    thread,
};

use hotshoe_tensor::{Result, lock};

/// The most threads that one call uses, however high the limit.
const MAX_THREADS: usize = 64;

/// A semaphore that serves in order of arrival, so that a long gather cannot starve a short read.
#[derive(Debug)]
pub(super) struct Queue {
    limit: usize,
    counts: Mutex<Counts>,
    turn_ended: Condvar,
}

#[derive(Debug, Default)]
struct Counts {
    arrived: u64,
    ended: u64,
}

/// Leave to do one operation, until it is dropped.
pub(super) struct Turn<'a>(&'a Queue);

impl Queue {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, counts: Mutex::default(), turn_ended: Condvar::new() }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn wait_for_turn(&self) -> Turn<'_> {
        let mut counts = lock(&self.counts);
        let ticket = counts.arrived;
        counts.arrived += 1;
        drop(self.turn_ended.wait_while(counts, |counts| ticket.saturating_sub(counts.ended) >= self.limit as u64));
        Turn(self)
    }

    /// Does each job in a turn of its own, and stops at the first error.
    ///
    /// The calling thread works too, and calls `interrupt` between its jobs, while it holds no turn.
    pub(super) fn run<J: Send>(
        &self,
        jobs: Vec<J>,
        interrupt: &dyn Fn() -> Result<()>,
        work: impl Fn(J) -> Result<()> + Sync,
    ) -> Result<()> {
        let threads = jobs.len().min(self.limit).min(MAX_THREADS);
        let (jobs, failure) = (Mutex::new(jobs.into_iter()), OnceLock::new());
        let next_job = || lock(&jobs).next().filter(|_| failure.get().is_none());
        let drain = |interrupt: &dyn Fn() -> Result<()>| {
            while let Some(job) = next_job() {
                let outcome = interrupt().and_then(|()| {
                    let _turn = self.wait_for_turn();
                    work(job)
                });
                if let Err(error) = outcome {
                    failure.get_or_init(|| error);
                }
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads {
                // If the system has no thread to give, the others do its share.
                drop(thread::Builder::new().name("hotshoe-io".into()).spawn_scoped(scope, || drain(&|| Ok(()))));
            }
            drain(interrupt);
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.counts).ended += 1;
        self.0.turn_ended.notify_all();
    }
}
