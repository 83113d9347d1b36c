//! Where callers hand in work for a thread that lives only while there is any, and wait for it.

use std::{
    process,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    task::{self, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use hotshoe_runtime::{Context, Invocation, Policy, Promise};
use hotshoe_tensor::{Result, bail, ensure};

use crate::lock;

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

/// Blocks this thread on `poll`, unless `interrupt` fails first.
pub fn poll_until_ready<T>(mut poll: impl FnMut(&mut task::Context) -> Poll<T>, interrupt: &Interrupt) -> Result<T> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        if let Poll::Ready(value) = poll(&mut task::Context::from_waker(&waker)) {
            return Ok(value);
        }
        thread::park_timeout(POLL);
        interrupt()?;
    }
}

/// Takes orders of type `O`, each of which holds the promise of its result.
pub(crate) struct Desk<O> {
    context: Arc<Context>,
    /// What errors call the model.
    owner: &'static str,
    /// The most orders that have not ended.
    most: usize,
    inbox: Mutex<Inbox<O>>,
    /// The process in which the worker runs, or 0. It changes under `inbox`, but a forked process must not wait for that.
    working_in: AtomicU32,
}

struct Inbox<O> {
    arrivals: Vec<O>,
    /// Those, and the ones that the worker has.
    requests: usize,
}

impl<O> Desk<O> {
    pub fn new(context: Arc<Context>, owner: &'static str, most: usize) -> Self {
        let inbox = Mutex::new(Inbox { arrivals: Vec::new(), requests: 0 });
        Self { context, owner, most, inbox, working_in: AtomicU32::new(0) }
    }

    /// How many have not ended.
    pub fn requests(&self) -> usize {
        lock(&self.inbox).requests
    }

    /// Fails once the context is closed, and in a process that was forked while the worker ran.
    pub fn check_open(&self) -> Result<()> {
        let owner = self.owner;
        ensure!(self.context.check_open().is_ok(), Aborted, "the {owner} is closed");
        ensure!(
            [0, process::id()].contains(&self.working_in.load(Ordering::Relaxed)),
            Aborted,
            "the {owner} was running when this process was forked; fork while it is idle, or load it again here"
        );
        Ok(())
    }

    /// Queues an order, and starts a thread to `work` if there is none.
    pub fn start<T>(
        &self,
        order: impl FnOnce(Promise<T>) -> O,
        caller: &Caller,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<Invocation<T>> {
        self.check_open().and_then(|()| (caller.interrupt)())?;
        let Self { owner, most, .. } = *self;
        let when_full = || {
            ensure!(caller.waits_for_room, Busy, "the {owner} has {most} requests, and max_queued allows no more");
            (caller.interrupt)()
        };
        let promise = self.context.promise(&Policy::default().max_in_flight(most), &when_full);
        let promise = promise.or_else(|error| self.check_open().and(Err(error)))?;
        let (invocation, mut inbox) = (promise.invocation(), lock(&self.inbox));
        if self.working_in.swap(process::id(), Ordering::Relaxed) == 0 {
            let builder = thread::Builder::new().name("hotshoe-engine".into());
            if let Err(cause) = builder.stack_size(STACK_BYTES).spawn(work) {
                self.working_in.store(0, Ordering::Relaxed);
                bail!(Unavailable, "the {owner} cannot start its thread: {cause}");
            }
        }
        inbox.arrivals.push(order(promise));
        inbox.requests += 1;
        Ok(invocation)
    }

    /// Waits for an order's result. An interrupt cancels the order.
    pub fn wait<T: Clone>(&self, invocation: &Invocation<T>, caller: &Caller) -> Result<T> {
        while !invocation.wait_optional(Some(POLL))? {
            (caller.interrupt)().inspect_err(|_| self.cancel(std::slice::from_ref(invocation)))?;
        }
        invocation.result()
    }

    /// Aborts orders. If there are no others that takes only an op, and is waited for, so that the caller may then fork.
    pub fn cancel<T>(&self, invocations: &[Invocation<T>]) {
        invocations.iter().for_each(Invocation::abort);
        let pending =
            Vec::from_iter(invocations.iter().filter(|invocation| matches!(invocation.query_status(), Ok(false))));
        if self.check_open().is_ok() && lock(&self.inbox).requests <= pending.len() {
            pending.last().inspect(|last| drop(last.wait_optional(Some(4 * POLL))));
        }
    }

    /// Closes the context. A step holds the weights until its next op, which is waited for if it comes soon.
    pub fn close(&self) {
        self.context.close();
        let end = Instant::now() + 4 * POLL;
        while self.working_in.load(Ordering::Relaxed) == process::id() && Instant::now() < end {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// For the worker, which has just `ended` some orders. If there are none and it `is_idle`, it must now end too.
    pub fn take_arrivals(&self, ended: usize, is_idle: bool) -> Option<Vec<O>> {
        let mut inbox = lock(&self.inbox);
        inbox.requests -= ended;
        if is_idle && inbox.arrivals.is_empty() {
            self.working_in.store(0, Ordering::Relaxed);
            return None;
        }
        Some(std::mem::take(&mut inbox.arrivals))
    }
}
