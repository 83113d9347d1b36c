//! Calls back into Python from a thread of its own, so that a thread that runs a model never waits for the GIL.

use std::{
    process,
    sync::{Arc, Mutex, PoisonError, mpsc},
    task::Wake,
    thread,
};

use hotshoe::{Error, ErrorKind};
use pyo3::prelude::*;

use crate::{error::Raise, threads};

type Line = mpsc::Sender<Arc<Callback>>;

/// With the process that has its thread. It is locked only under the GIL, so never at a fork.
static LINE: Mutex<Option<(u32, Line)>> = Mutex::new(None);

/// A Python function of no arguments, which is called soon after each time that it is woken.
pub struct Callback {
    function: Py<PyAny>,
    line: Line,
}

impl Callback {
    pub fn new(py: Python, function: Py<PyAny>) -> PyResult<Arc<Self>> {
        Ok(Arc::new(Self { function, line: line().or_raise(py)? }))
    }

    pub fn call(&self, py: Python) {
        if let Err(error) = self.function.call0(py) {
            error.write_unraisable(py, Some(self.function.bind(py)));
        }
    }
}

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        drop(self.line.send(self.clone()));
    }
}

fn line() -> hotshoe::Result<Line> {
    let mut line = LINE.lock().unwrap_or_else(PoisonError::into_inner);
    std::mem::forget(line.take_if(|(owner, _)| *owner != process::id()));
    if let Some((_, line)) = &*line {
        return Ok(line.clone());
    }
    let (sender, woken) = mpsc::channel::<Arc<Callback>>();
    let work = move || {
        for first in &woken {
            threads::attached(|py| [first].into_iter().chain(woken.try_iter()).for_each(|callback| callback.call(py)));
        }
    };
    let no_thread = |cause| Error::new(ErrorKind::Unavailable, format!("cannot start a thread to wait with: {cause}"));
    thread::Builder::new().name("hotshoe-notify".into()).spawn(work).map_err(no_thread)?;
    Ok(line.insert((process::id(), sender)).1.clone())
}
