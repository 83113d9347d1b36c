//! The process's one thread pool.
//!
//! A decode step is hundreds of phases of a few microseconds each, far too short to wake a sleeping thread for. So
//! workers spin briefly between phases, then yield, and sleep only when nothing has come for a while.
//!
//! A phase's items are dealt out as one contiguous share to each thread, the caller included. A thread works through
//! its share from the front and then steals from the backs of the others. The phase ends when its *items* are done, so
//! a worker that is asleep or descheduled holds nobody up.

use std::{
    any::Any,
    hint,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    process, ptr,
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use hotshoe_tensor::Result;

use crate::memory::Shared;

/// How long a waiting thread keeps its core to itself.
const SPIN_TIME: Duration = Duration::from_micros(50);
/// How long a worker stays awake: enough to bridge sampling, and the caller's own work between two tokens.
const AWAKE_TIME: Duration = Duration::from_millis(2);
/// The most threads of a phase. Settings allow no more.
const MAX_THREADS: usize = 1024;

type Work<'a> = &'a (dyn Fn(Range<usize>) + Sync);

/// One model's view of the pool.
#[derive(Clone, Copy)]
pub(crate) struct Team {
    pool: &'static Pool,
    threads: usize,
}

impl Team {
    /// At most `threads` threads, the calling one included.
    pub fn new(threads: usize) -> Self {
        Self { pool: Pool::of_this_process(), threads: threads.clamp(1, MAX_THREADS) }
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

    /// Calls `work` on ranges that cover `0..items` exactly once. It must not use the pool itself.
    pub fn run(self, items: usize, work: impl Fn(Range<usize>) + Sync) {
        // Items are bundled if there are too many for a share to count.
        let bundle = items.div_ceil(Share::MAX_ITEMS);
        match self.threads.min(items) {
            0 => {}
            1 => work(0..items),
            threads => self.pool.run(threads, items.div_ceil(bundle), &|bundles: Range<usize>| {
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

/// The unclaimed items of one thread, and the size of their phase's team, in one word so that both are read at once.
#[derive(Clone, Copy)]
struct Share(u64);

impl Share {
    const MAX_ITEMS: usize = (1 << 24) - 1;

    fn new(items: Range<usize>, threads: usize) -> Self {
        Self(items.start as u64 | (items.end as u64) << 24 | (threads as u64) << 48)
    }

    fn items(self) -> Range<usize> {
        self.0 as usize & Self::MAX_ITEMS..(self.0 >> 24) as usize & Self::MAX_ITEMS
    }

    fn threads(self) -> usize {
        (self.0 >> 48) as usize
    }
}

/// Keeps its content off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Isolated<T>(T);

/// What the pool knows of one thread. Seat 0 is the caller's.
#[derive(Default)]
struct Seat {
    share: AtomicU64,
    asleep: AtomicBool,
}

struct Pool {
    process: u32,
    seats: Vec<Isolated<Seat>>,
    /// The workers, from seat 1 on. Holding the lock is the right to run a phase.
    workers: Isolated<Mutex<Vec<Thread>>>,
    phase: Isolated<Phase>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

#[derive(Default)]
struct Phase {
    /// Points to a [`Work`] on the caller's stack, which lives while any item is unfinished.
    work: AtomicPtr<()>,
    unfinished: AtomicUsize,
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
            let seats = (0..MAX_THREADS).map(|_| Isolated::default()).collect();
            let pool = Self {
                process,
                seats,
                workers: Isolated::default(),
                phase: Isolated::default(),
                panic: Mutex::new(None),
            };
            // Losing this race leaks one idle pool.
            let _ = CURRENT.compare_exchange(current, Box::leak(Box::new(pool)), Release, Relaxed);
        }
    }

    fn run(&'static self, threads: usize, items: usize, work: Work) {
        let mut workers = self.workers.0.lock().unwrap_or_else(PoisonError::into_inner);
        while workers.len() + 1 < threads {
            let seat = workers.len() + 1;
            match thread::Builder::new().name(format!("hotshoe-{seat}")).spawn(move || self.serve(seat)) {
                Ok(worker) => workers.push(worker.thread().clone()),
                // The share of an empty seat is stolen like any other.
                Err(_) => break,
            }
        }

        let phase = &self.phase.0;
        phase.work.store(ptr::from_ref(&work).cast_mut().cast(), Relaxed);
        phase.unfinished.store(items, Relaxed);
        for (index, Isolated(seat)) in self.seats[..threads].iter().enumerate() {
            seat.share.store(Share::new(items * index / threads..items * (index + 1) / threads, threads).0, SeqCst);
            if seat.asleep.load(SeqCst) {
                workers[index - 1].unpark();
            }
        }
        self.work_and_steal(0, threads);
        wait_until(Duration::MAX, || phase.unfinished.load(Acquire) == 0);

        let panicked = self.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        drop(workers);
        if let Some(payload) = panicked {
            panic::resume_unwind(payload);
        }
    }

    /// A worker's life. It watches only its own seat, so idle workers share no cache line.
    fn serve(&self, index: usize) {
        let seat = &self.seats[index].0;
        let mut seen = Share(0);
        loop {
            // A share that changed but is empty was stolen: phases are running, so it is worth staying awake.
            let changed = || seat.share.load(SeqCst) != seen.0 || !seen.items().is_empty();
            if !wait_until(AWAKE_TIME, changed) {
                // Either this thread sees the new share, or the caller sees the flag.
                seat.asleep.store(true, SeqCst);
                if !changed() {
                    thread::park();
                }
                seat.asleep.store(false, Relaxed);
            }
            seen = Share(seat.share.load(Relaxed));
            if !seen.items().is_empty() {
                self.work_and_steal(index, seen.threads());
                seen = Share(seat.share.load(Relaxed));
            }
        }
    }

    fn work_and_steal(&self, index: usize, threads: usize) {
        let (phase, mut finished) = (&self.phase.0, 0);
        for owner in (index..threads).chain(0..index) {
            while let Some(items) = self.claim(owner, index) {
                finished += items.len();
                // SAFETY: the claim acquired the store of `work`, and `run` cannot return while this thread holds
                // items that it has not reported below.
                let work = unsafe { *phase.work.load(Relaxed).cast::<Work>() };
                if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| work(items))) {
                    *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
                }
            }
        }
        if finished > 0 {
            phase.unfinished.fetch_sub(finished, Release);
        }
    }

    /// Takes a quarter of what is left of `owner`'s share, so that claims are few at first and small at the end.
    fn claim(&self, owner: usize, claimant: usize) -> Option<Range<usize>> {
        let mut claimed = 0..0;
        let update = |word| {
            let (Range { start, end }, threads) = (Share(word).items(), Share(word).threads());
            // A worker that lags may meet a later phase that it is no part of.
            if start == end || claimant >= threads {
                return None;
            }
            let count = (end - start).div_ceil(4);
            let left;
            (claimed, left) = match owner == claimant {
                true => (start..start + count, start + count..end),
                false => (end - count..end, start..end - count),
            };
            Some(Share::new(left, threads).0)
        };
        self.seats[owner].0.share.fetch_update(Acquire, Relaxed, update).ok().map(|_| claimed)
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
mod tests {
    use std::{collections::HashSet, sync::Barrier};

    use super::*;

    #[test]
    fn every_item_runs_once_while_callers_compete() {
        thread::scope(|scope| {
            for threads in [1, 2, 3, 8] {
                scope.spawn(move || {
                    for items in (0..300).chain([5000]) {
                        let mut counts = vec![0u8; items];
                        Team::new(threads)
                            .run_chunks(&mut counts, 3, |_, run| run.iter_mut().for_each(|count| *count += 1));
                        assert!(counts.iter().all(|&count| count == 1), "{items} items on {threads} threads");
                    }
                });
            }
        });
    }

    #[test]
    fn more_items_than_a_share_can_count_are_all_covered() {
        let (items, covered) = (3 * Share::MAX_ITEMS + 2, AtomicUsize::new(0));
        Team::new(2).run(items, |range| _ = covered.fetch_add(range.len(), Relaxed));
        assert_eq!(covered.into_inner(), items);
    }

    #[test]
    fn sleeping_workers_wake_for_a_phase() {
        for _ in 0..3 {
            let (meeting, met) = (Barrier::new(3), Mutex::new(HashSet::new()));
            Team::new(3).run(3, |_| {
                meeting.wait();
                met.lock().unwrap().insert(thread::current().id());
            });
            assert_eq!(met.into_inner().unwrap().len(), 3);
            thread::sleep(3 * AWAKE_TIME);
        }
    }

    #[test]
    fn a_team_keeps_to_its_size_in_a_larger_pool() {
        let met = Mutex::new(HashSet::new());
        for _ in 0..200 {
            Team::new(6).run(6, |_| {});
            Team::new(2).run(64, |_| _ = met.lock().unwrap().insert(thread::current().id()));
        }
        assert!(met.into_inner().unwrap().len() <= 2);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        assert!(panic::catch_unwind(|| Team::new(2).run(8, |items| assert!(!items.contains(&7)))).is_err());
        let done = AtomicUsize::new(0);
        Team::new(2).run(8, |items| _ = done.fetch_add(items.len(), Relaxed));
        assert_eq!(done.into_inner(), 8);
    }
}
