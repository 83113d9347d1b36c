//! `hs.Stream`. The methods of `async for` are in `_awaiting.py`.

use std::{
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Waker},
};

use hotshoe::{Chunk, Completion, Invocation, Result};
use pyo3::prelude::*;

use crate::{callbacks::Callback, completion::chunk, interrupt::detached};

/// An iterator over the chunks of a reply, for `for` or `async for`. The request runs whether or not it is read.
#[pyclass(module = "hotshoe", frozen)]
pub struct Stream {
    /// Waited for only without the GIL, since its holder takes the GIL to look for signals.
    stream: Mutex<Option<hotshoe::Stream>>,
    request: Invocation<Completion>,
    closed: AtomicBool,
}

type Next = Option<Result<Chunk>>;

impl Stream {
    pub fn new(stream: hotshoe::Stream) -> Self {
        Self { request: stream.invocation(), stream: Mutex::new(Some(stream)), closed: AtomicBool::new(false) }
    }

    /// What `read` gets from the stream. One that is closed, even meanwhile, has ended.
    fn read<'py>(
        &self,
        py: Python<'py>,
        read: impl FnOnce(&mut hotshoe::Stream) -> Poll<Next> + Send,
    ) -> PyResult<Poll<Option<Bound<'py, PyAny>>>> {
        let next = detached(py, || {
            let mut stream = self.stream.lock().unwrap_or_else(PoisonError::into_inner);
            let next = stream.as_mut().map(read).filter(|_| !self.closed.load(Ordering::Relaxed));
            Ok(next.unwrap_or(Poll::Ready(None))?)
        })?;
        match next {
            Poll::Ready(next) => next.map(|next| chunk(py, next)).transpose().map(Poll::Ready),
            Poll::Pending => Ok(Poll::Pending),
        }
    }
}

#[pymethods]
impl Stream {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let next = self.read(py, |stream| Poll::Ready(stream.next()))?;
        Ok(if let Poll::Ready(next) = next { next } else { None })
    }

    /// Whether there is an answer yet, and the next chunk unless it has ended. If not, `callback` is called on another
    /// thread when there is.
    fn _poll<'py>(&self, py: Python<'py>, callback: Py<PyAny>) -> PyResult<(bool, Option<Bound<'py, PyAny>>)> {
        let waker = Waker::from(Callback::new(py, callback)?);
        // Once the interpreter is exiting, no other thread may call back.
        let next = self.read(py, |stream| match crate::threads::is_exiting() {
            true => Poll::Ready(stream.next()),
            false => stream.poll_next(&mut Context::from_waker(&waker)),
        })?;
        Ok(if let Poll::Ready(next) = next { (true, next) } else { (false, None) })
    }

    /// Cancels the request, as dropping the stream does.
    fn close(&self, py: Python) {
        self.closed.store(true, Ordering::Relaxed);
        self.request.abort();
        py.detach(|| self.stream.try_lock().map(|mut stream| *stream = None).is_ok());
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(&self, py: Python, _kind: Py<PyAny>, _error: Py<PyAny>, _traceback: Py<PyAny>) {
        self.close(py);
    }
}
