//! A reply's chunks on their way from the engine's thread to whoever reads them.

use std::{
    collections::VecDeque,
    fmt, future,
    iter::FusedIterator,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
};

use hotshoe_runtime::Invocation;
use hotshoe_tensor::{Result, bail};

use crate::{Caller, Chunk, Completion, Engine, Interrupt, lock, poll_until_ready};

/// Where a job sends its chunks. By default that is nowhere.
#[derive(Clone, Default)]
pub(crate) struct Outlet(Option<Arc<Mutex<Mailbox>>>);

#[derive(Default)]
struct Mailbox {
    chunks: VecDeque<Chunk>,
    /// The replies whose last chunk has not come.
    unfinished: usize,
    /// The last chunk of all, which waits for the completion.
    last: Option<Chunk>,
    reader: Option<Waker>,
}

impl Outlet {
    pub fn open(replies: usize) -> Self {
        Self(Some(Arc::new(Mutex::new(Mailbox { unfinished: replies, ..Mailbox::default() }))))
    }

    pub fn send(&self, chunk: Chunk) {
        self.change(|mailbox| {
            mailbox.unfinished -= usize::from(chunk.finish_reason.is_some());
            match mailbox.unfinished {
                0 => mailbox.last = Some(chunk),
                _ => mailbox.chunks.push_back(chunk),
            }
        });
    }

    /// Changes the mailbox, and then wakes its reader.
    fn change(&self, change: impl FnOnce(&mut Mailbox)) {
        let Some(mut mailbox) = self.0.as_deref().map(lock) else { return };
        change(&mut mailbox);
        let reader = mailbox.reader.take();
        drop(mailbox);
        reader.into_iter().for_each(Waker::wake);
    }
}

/// A reply as it is generated, a [`Chunk`] for each token. The last chunk has the whole [`Completion`].
///
/// The request runs whether or not it is read. Dropping the stream cancels it, and an error ends the stream. Read it as
/// an iterator, or with [`next_chunk`](Self::next_chunk) on any executor.
#[must_use = "dropping a stream cancels its request"]
pub struct Stream {
    engine: Arc<Engine>,
    invocation: Invocation<Completion>,
    /// It leads nowhere once the stream has ended.
    outlet: Outlet,
    interrupt: Interrupt,
}

impl Stream {
    pub(crate) fn new(
        engine: Arc<Engine>,
        invocation: Invocation<Completion>,
        outlet: Outlet,
        interrupt: Interrupt,
    ) -> Self {
        let told = outlet.clone();
        invocation.on_done(move || told.change(|_| ()));
        Self { engine, invocation, outlet, interrupt }
    }

    /// The request, through which another thread can abort it or wait for it.
    pub fn invocation(&self) -> Invocation<Completion> {
        self.invocation.clone()
    }

    /// Waits for the rest of the reply and gives all of it. Fails if the stream has already ended.
    pub fn finish(self) -> Result<Completion> {
        if self.outlet.0.is_none() {
            bail!(InvalidArgument, "the stream has already ended; its completion came with its last chunk");
        }
        self.engine.desk.wait(&self.invocation, &Caller { interrupt: self.interrupt.clone(), ..Caller::default() })
    }

    /// [`next`](Iterator::next) for asynchronous code. No chunk is lost if the future is dropped.
    pub async fn next_chunk(&mut self) -> Option<Result<Chunk>> {
        future::poll_fn(|context| self.poll_next(context)).await
    }

    /// The next chunk if it has come. If not, the waker of `context` is woken when it has.
    pub fn poll_next(&mut self, context: &mut Context) -> Poll<Option<Result<Chunk>>> {
        let Some(mailbox) = &self.outlet.0 else { return Poll::Ready(None) };
        let next = self.engine.check_open().and_then(|()| {
            let mut mailbox = lock(mailbox);
            if let Some(chunk) = mailbox.chunks.pop_front() {
                return Ok(Some(chunk));
            }
            if !self.invocation.query_status()? {
                mailbox.reader = Some(context.waker().clone());
                return Ok(None);
            }
            let completion = Some(self.invocation.result()?);
            Ok(mailbox.last.take().map(|last| Chunk { completion, ..last }))
        });
        let Some(next) = next.transpose() else { return Poll::Pending };
        if !next.as_ref().is_ok_and(|chunk| chunk.completion.is_none()) {
            self.outlet = Outlet::default();
        }
        Poll::Ready(Some(next))
    }

    fn cancel(&mut self) {
        self.outlet = Outlet::default();
        self.engine.desk.cancel(std::slice::from_ref(&self.invocation));
    }
}

impl Iterator for Stream {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        let interrupt = self.interrupt.clone();
        poll_until_ready(|context| self.poll_next(context), &interrupt).unwrap_or_else(|error| {
            self.cancel();
            Some(Err(error))
        })
    }
}

impl FusedIterator for Stream {}

impl Drop for Stream {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("ended", &self.outlet.0.is_none()).finish_non_exhaustive()
    }
}
