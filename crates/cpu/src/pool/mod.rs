//! The process's one thread pool.
//!
//! A decode step is hundreds of phases of a few microseconds each, far too short to wake a sleeping thread for. So
//! workers spin briefly between phases, then yield, and sleep only when nothing has come for a while.
//!
//! A phase's items are dealt out as one contiguous share to each thread, the caller included. A thread works through
//! its share from the front and then steals from the backs of the others. The phase ends when its *items* are done, so
//! a worker that is asleep or descheduled holds nobody up.
//!
//! No cache line is written by every thread: each claims from its own seat and counts what it finished there, and only
//! the caller reads them all.

mod share;

use std::{
    any::Any,
    hint,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    process, ptr,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*, fence},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use hotshoe_tensor::{Result, lock};

use self::share::Share;
use crate::memory::Shared;

/// How long a waiting thread keeps its core to itself.
const SPIN_TIME: Duration = Duration::from_micros(50);
/// How long a worker stays awake: enough to bridge sampling, and the caller's own work between two tokens.
const AWAKE_TIME: Duration = Duration::from_millis(2);
/// The most threads of a phase. Settings allow no more.
const MAX_THREADS: usize = 1024;
/// A worker stops looking for items to steal after this many shares in a row without any. The caller looks at all.
const EMPTY_SHARES: usize = 4;

type Work<'a> = &'a (dyn Fn(Range<usize>) + Sync);

/// One model's view of the pool.
#[derive(Clone, Copy)]
pub(crate) struct Team {
    pool: &'static Pool,
    threads: usize,
    greedy: bool,
}

impl Team {
    /// At most `threads` threads, the calling one included.
    pub fn new(threads: usize) -> Self {
        Self { pool: Pool::of_this_process(), threads: threads.clamp(1, MAX_THREADS), greedy: false }
    }

    pub fn threads(self) -> usize {
        self.threads
    }

    /// The calling thread only. Such a team can be used within another's work.
    pub fn alone(self) -> Self {
        Self { threads: 1, ..self }
    }

    /// As many of the threads as can each have `grain` of `work`, in any unit.
    pub fn limited(self, work: usize, grain: usize) -> Self {
        Self { threads: self.threads.min(work / grain).max(1), ..self }
    }

    /// For work that streams memory, where long ranges gain more than an even finish does.
    pub fn streaming(self) -> Self {
        Self { greedy: true, ..self }
    }

    /// Calls `work` on ranges that cover `0..items` exactly once. It must not use the pool itself.
    pub fn run(self, items: usize, work: impl Fn(Range<usize>) + Sync) {
        // Items are bundled if there are too many for a share to count.
        let bundle = items.div_ceil(Share::MAX_ITEMS);
        match self.threads.min(items) {
            0 => {}
            1 => work(0..items),
            threads => self.pool.run(Self { threads, ..self }, items.div_ceil(bundle), &|bundles: Range<usize>| {
                work(bundles.start * bundle..items.min(bundles.end * bundle));
            }),
        }
    }

    /// Cuts `out` into chunks and calls `work` on runs of them, with the index of the first.
    pub fn run_chunks<T: Send + Sync>(self, out: &mut [T], chunk: usize, work: impl Fn(usize, &mut [T]) + Sync) {
        let (len, out) = (out.len(), Shared::new(out));
        self.run(len.div_ceil(chunk), |chunks| {
            // SAFETY: `run` gives each chunk to one call.
            work(chunks.start, unsafe { out.part_mut(chunks.start * chunk..len.min(chunks.end * chunk)) });
        });
    }

    /// [`run_chunks`](Self::run_chunks) for work that can fail. One of the failures is returned.
    pub fn try_run_chunks<T: Send + Sync>(
        self,
        out: &mut [T],
        chunk: usize,
        work: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let failure = OnceLock::new();
        self.run_chunks(out, chunk, |first, run| {
            if let Err(error) = work(first, run) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// Keeps its content off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Isolated<T>(T);

/// What the pool knows of one thread. Seat 0 is the caller's.
#[derive(Default)]
struct Seat {
    share: Isolated<AtomicU64>,
    /// The items that this thread has finished in all phases. The caller spins on it, so it lies apart.
    finished: Isolated<AtomicUsize>,
    asleep: Isolated<AtomicBool>,
}

struct Pool {
    process: u32,
    seats: Vec<Seat>,
    /// The workers, from seat 1 on. Holding the lock is the right to run a phase.
    workers: Isolated<Mutex<Vec<Thread>>>,
    /// Points to a [`Work`] on the caller's stack, which lives while any item is unfinished.
    work: Isolated<AtomicPtr<()>>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Pool {
    /// A forked child has none of its parent's threads, and perhaps a lock that one of them held, so it starts afresh.
    fn of_this_process() -> &'static Self {
        static CURRENT: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());
        let process = process::id();
        loop {
            let current = CURRENT.load(Acquire);
            // SAFETY: only leaked pools are stored.
            if let Some(pool) = unsafe { current.as_ref() }.filter(|pool| pool.process == process) {
                return pool;
            }
            let seats = (0..MAX_THREADS).map(|_| Seat::default()).collect();
            let pool = Self {
                process,
                seats,
                workers: Isolated::default(),
                work: Isolated::default(),
                panic: Mutex::new(None),
            };
            // Losing this race leaks one idle pool.
            let _ = CURRENT.compare_exchange(current, Box::leak(Box::new(pool)), Release, Relaxed);
        }
    }

    fn run(&'static self, Team { threads, greedy, .. }: Team, items: usize, work: Work) {
        let mut workers = lock(&self.workers.0);
        while workers.len() + 1 < threads {
            let seat = workers.len() + 1;
            match thread::Builder::new().name(format!("hotshoe-{seat}")).spawn(move || self.serve(seat)) {
                Ok(worker) => workers.push(worker.thread().clone()),
                // The share of an empty seat is stolen like any other.
                Err(_) => break,
            }
        }

        let seats = &self.seats[..threads];
        let finished = || seats.iter().fold(0usize, |sum, seat| sum.wrapping_add(seat.finished.0.load(Acquire)));
        let goal = finished().wrapping_add(items);
        self.work.0.store(ptr::from_ref(&work).cast_mut().cast(), Relaxed);
        for (index, seat) in seats.iter().enumerate() {
            let share = Share::new(items * index / threads..items * (index + 1) / threads, threads, greedy);
            seat.share.0.store(share.0, Release);
        }
        // One fence for all shares lets their stores overlap.
        fence(SeqCst);
        for (seat, worker) in seats[1..].iter().zip(&*workers) {
            if seat.asleep.0.load(Relaxed) {
                worker.unpark();
            }
        }
        self.work_and_steal(0, threads, threads);
        wait_until(Duration::MAX, || finished() == goal);

        let panicked = lock(&self.panic).take();
        drop(workers);
        if let Some(payload) = panicked {
            panic::resume_unwind(payload);
        }
    }

    /// A worker's life. It watches only its own seat, so idle workers share no cache line.
    fn serve(&self, index: usize) {
        let Seat { share: Isolated(share), asleep: Isolated(asleep), .. } = &self.seats[index];
        let mut seen = Share::default();
        loop {
            // A share that changed but is empty was stolen: phases are running, so it is worth staying awake.
            let changed = || share.load(Relaxed) != seen.0 || !seen.items().is_empty();
            if !wait_until(AWAKE_TIME, changed) {
                // Either this thread sees the new share, or the caller sees the flag.
                asleep.store(true, Relaxed);
                fence(SeqCst);
                if !changed() {
                    thread::park();
                }
                asleep.store(false, Relaxed);
            }
            seen = Share(share.load(Relaxed));
            if !seen.items().is_empty() {
                self.work_and_steal(index, seen.threads(), EMPTY_SHARES);
                seen = Share(share.load(Relaxed));
            }
        }
    }

    /// Empties one share after another from its own on, until `patience` of them in a row were empty already.
    fn work_and_steal(&self, index: usize, threads: usize, patience: usize) {
        let (finished, mut in_vain) = (&self.seats[index].finished.0, 0);
        for owner in (index..threads).chain(0..index) {
            let mut count = 0;
            while let Some(items) = self.claim(owner, index) {
                count += items.len();
                // SAFETY: the claim acquired the store of `work`, and `run` cannot return while this thread holds
                // items that it has not reported below.
                let work = unsafe { *self.work.0.load(Relaxed).cast::<Work>() };
                if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| work(items))) {
                    *lock(&self.panic) = Some(payload);
                }
            }
            if count > 0 {
                finished.store(finished.load(Relaxed).wrapping_add(count), Release);
            }
            in_vain = if count > 0 { 0 } else { in_vain + 1 };
            if in_vain == patience {
                break;
            }
        }
    }

    fn claim(&self, owner: usize, claimant: usize) -> Option<Range<usize>> {
        let mut claimed = 0..0;
        let update = |word| {
            // A worker that lags may meet a later phase that it is no part of.
            let left;
            (claimed, left) = Share(word).claim(owner == claimant).filter(|_| claimant < Share(word).threads())?;
            Some(left.0)
        };
        self.seats[owner].share.0.fetch_update(Acquire, Relaxed, update).ok().map(|_| claimed)
    }
}

/// Spins and then yields until `condition` holds, or gives false after `limit`.
fn wait_until(limit: Duration, condition: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        // Short waits never read the clock.
        for _ in 0..64 {
            if condition() {
                return true;
            }
            hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > limit => return false,
            waited if waited > SPIN_TIME => thread::yield_now(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
