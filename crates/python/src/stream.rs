//! `hs.Stream`. The methods of `async for` are in `_awaiting.py`.

use std::{
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Waker},
};

use hotshoe::{Chunk, Result, Segment, Segments};
use pyo3::{prelude::*, types::PyType};

use crate::{
    callbacks::Callback,
    completion::{chunk, completion},
    interrupt::detached,
    modules::Invocation,
    transcript::{segment, transcript},
};

/// An iterator over the chunks of a reply or the segments of a transcript, for `for` or `async for`. The request runs
/// whether or not it is read.
#[pyclass(module = "hotshoe", frozen)]
pub struct Stream {
    /// Waited for only without the GIL, since its holder takes the GIL to look for signals.
    stream: Mutex<Option<Source>>,
    /// The request, whose result is the whole completion or transcript.
    #[pyo3(get)]
    invocation: Py<Invocation>,
    closed: AtomicBool,
}

pub enum Source {
    Reply(hotshoe::Stream),
    Speech(Segments),
}

enum Item {
    Chunk(Box<Chunk>),
    Segment(Segment),
}

type Next = Option<Result<Item>>;

impl Source {
    /// Without a context to wake, it waits.
    fn next(&mut self, context: Option<&mut Context>) -> Poll<Next> {
        match self {
            Self::Reply(chunks) => (context.map(|context| chunks.poll_next(context)))
                .unwrap_or_else(|| Poll::Ready(chunks.next()))
                .map_ok(|chunk| Item::Chunk(chunk.into())),
            Self::Speech(segments) => (context.map(|context| segments.poll_next(context)))
                .unwrap_or_else(|| Poll::Ready(segments.next()))
                .map_ok(Item::Segment),
        }
    }
}

impl Stream {
    pub fn new(py: Python, source: Source) -> PyResult<Self> {
        let invocation = match &source {
            Source::Reply(chunks) => Invocation::of_request(chunks.invocation(), "a generator", completion),
            Source::Speech(segments) => Invocation::of_request(segments.invocation(), "a transcriber", transcript),
        };
        Ok(Self {
            invocation: Py::new(py, invocation)?,
            stream: Mutex::new(Some(source)),
            closed: AtomicBool::new(false),
        })
    }

    /// What `read` gets from the stream. One that is closed, even meanwhile, has ended.
    fn read<'py>(
        &self,
        py: Python<'py>,
        read: impl FnOnce(&mut Source) -> Poll<Next> + Send,
    ) -> PyResult<Poll<Option<Bound<'py, PyAny>>>> {
        let next = detached(py, || {
            let mut stream = self.stream.lock().unwrap_or_else(PoisonError::into_inner);
            let next = stream.as_mut().map(read).filter(|_| !self.closed.load(Ordering::Relaxed));
            Ok(next.unwrap_or(Poll::Ready(None))?)
        })?;
        match next {
            Poll::Ready(Some(Item::Chunk(next))) => Ok(Poll::Ready(Some(chunk(py, *next)?))),
            Poll::Ready(Some(Item::Segment(next))) => Ok(Poll::Ready(Some(segment(py, next)?))),
            Poll::Ready(None) => Ok(Poll::Ready(None)),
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
        let next = self.read(py, |stream| stream.next(None))?;
        Ok(if let Poll::Ready(next) = next { next } else { None })
    }

    /// Whether there is an answer yet, and the next item unless it has ended. If not, `callback` is called on another
    /// thread when there is.
    fn _poll<'py>(&self, py: Python<'py>, callback: Py<PyAny>) -> PyResult<(bool, Option<Bound<'py, PyAny>>)> {
        let waker = Waker::from(Callback::new(py, callback)?);
        // Once the interpreter is exiting, no other thread may call back.
        let next = self.read(py, |stream| match crate::threads::is_exiting() {
            true => stream.next(None),
            false => stream.next(Some(&mut Context::from_waker(&waker))),
        })?;
        Ok(if let Poll::Ready(next) = next { (true, next) } else { (false, None) })
    }

    /// Cancels the request, as dropping the stream does.
    fn close(&self, py: Python) {
        self.closed.store(true, Ordering::Relaxed);
        self.invocation.get().inner.abort();
        py.detach(|| self.stream.try_lock().map(|mut stream| *stream = None).is_ok());
    }

    /// Lets an annotation say what it gives, as in `Stream[Segment]`.
    #[classmethod]
    #[pyo3(signature = (item, /))]
    fn __class_getitem__<'py>(class: &Bound<'py, PyType>, item: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        crate::generic_alias(class, item)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(&self, py: Python, _kind: Py<PyAny>, _error: Py<PyAny>, _traceback: Py<PyAny>) {
        self.close(py);
    }
}
