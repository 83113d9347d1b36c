//! A transcription's segments on their way from its thread to whoever reads them.

use std::{
    collections::VecDeque,
    fmt, future,
    iter::FusedIterator,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, Waker},
};

use hotshoe_engine::{Interrupt, poll_until_ready};

use hotshoe_tensor::lock;

use super::{AudioProgress, Segment, Transcript, job::Listener, running::cancel};
use crate::{Invocation, Result};

#[derive(Clone, Default)]
struct Mailbox(Arc<Mutex<Mail>>);

#[derive(Default)]
struct Mail {
    segments: VecDeque<Segment>,
    progress: AudioProgress,
    reader: Option<Waker>,
}

impl Mailbox {
    fn open(&self) -> MutexGuard<'_, Mail> {
        lock(&self.0)
    }

    /// Changes the mail, and then wakes its reader.
    fn change(&self, change: impl FnOnce(&mut Mail)) {
        let mut mail = self.open();
        change(&mut mail);
        let reader = mail.reader.take();
        drop(mail);
        reader.into_iter().for_each(Waker::wake);
    }
}

/// A transcript as it is made: the segments of each window come when that is done.
///
/// The transcription runs whether or not it is read. Dropping this cancels it, and an error ends it. Read it as an
/// iterator, or with [`next_segment`](Self::next_segment) on any executor.
#[must_use = "dropping the segments cancels their transcription"]
pub struct Segments {
    invocation: Invocation<Transcript>,
    mailbox: Mailbox,
    interrupt: Interrupt,
    has_ended: bool,
}

impl Segments {
    pub(super) fn new(
        start: impl FnOnce(Listener) -> Result<Invocation<Transcript>>,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let mailbox = Mailbox::default();
        let (filled, told) = (mailbox.clone(), mailbox.clone());
        let invocation = start(Box::new(move |segments, progress| {
            filled.change(|mail| {
                mail.segments.extend(segments.iter().cloned());
                mail.progress = progress;
            });
        }))?;
        invocation.on_done(move || told.change(|_| ()));
        Ok(Self { invocation, mailbox, interrupt, has_ended: false })
    }

    /// The transcription, through which another thread can abort it or wait for it.
    pub fn invocation(&self) -> Invocation<Transcript> {
        self.invocation.clone()
    }

    /// How far it has come, which may be further than what has been read. All is 0 until the duration is known.
    pub fn progress(&self) -> AudioProgress {
        self.mailbox.open().progress
    }

    /// Waits for the rest, and gives the whole transcript.
    pub fn finish(mut self) -> Result<Transcript> {
        self.try_for_each(|segment| segment.map(drop))?;
        self.invocation.result()
    }

    /// [`next`](Iterator::next) for asynchronous code. No segment is lost if the future is dropped.
    pub async fn next_segment(&mut self) -> Option<Result<Segment>> {
        future::poll_fn(|context| self.poll_next(context)).await
    }

    /// The next segment if it has come. If not, the waker of `context` is woken when it has.
    pub fn poll_next(&mut self, context: &mut Context) -> Poll<Option<Result<Segment>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let mut mail = self.mailbox.open();
        if let Some(segment) = mail.segments.pop_front() {
            return Poll::Ready(Some(Ok(segment)));
        }
        let status = self.invocation.query_status();
        if let Ok(false) = status {
            mail.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        self.has_ended = true;
        Poll::Ready(status.err().map(Err))
    }
}

impl Iterator for Segments {
    type Item = Result<Segment>;

    fn next(&mut self) -> Option<Result<Segment>> {
        let interrupt = self.interrupt.clone();
        poll_until_ready(|context| self.poll_next(context), &interrupt).unwrap_or_else(|error| {
            self.has_ended = true;
            cancel(std::slice::from_ref(&self.invocation));
            Some(Err(error))
        })
    }
}

impl FusedIterator for Segments {}

impl Drop for Segments {
    fn drop(&mut self) {
        self.invocation.abort();
    }
}

impl fmt::Debug for Segments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segments").field("ended", &self.has_ended).finish_non_exhaustive()
    }
}
