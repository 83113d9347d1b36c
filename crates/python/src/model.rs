//! The `model` argument, and the progress of opening it.

use std::fs::File;

use hotshoe::{Model, Progress, Result, Stage};
use hotshoe_cli::ProgressDisplay;
use pyo3::{
    prelude::*,
    types::{PyBool, PyInt},
};

use crate::{
    arguments::Argument,
    error::wrong_value,
    interrupt::{self, detached},
};

/// Runs `load` on the model that the arguments name. Its progress shows on a terminal, and Ctrl-C ends it.
pub fn open<T: Send>(
    model: &Bound<PyAny>,
    revision: Option<&Bound<PyAny>>,
    load: impl FnOnce(Model, &dyn Fn(Progress) -> Result<()>) -> Result<T> + Send,
) -> PyResult<T> {
    let py = model.py();
    let mut model = name(Argument::new("model", model))?;
    if let Some(revision) = revision {
        model = model.revision(Argument::new("revision", revision).text()?);
    }
    detached(py, || with_progress(|progress| load(model, progress)))
}

/// Gives `work` a callback that looks for Ctrl-C, and draws downloads and the packing of a large model on a terminal.
pub fn with_progress<T>(work: impl FnOnce(&dyn Fn(Progress) -> Result<()>) -> T) -> T {
    const LEAST_SHOWN: u64 = 32 << 20;
    let display = ProgressDisplay::default();
    work(&|progress| {
        match progress.stage == Stage::Download || progress.total >= LEAST_SHOWN {
            true => display.show(progress),
            false => display.clear(),
        }
        interrupt::check()
    })
}

fn name(model: Argument) -> PyResult<Model> {
    if let Some(path) = model.as_path()? {
        return Ok(path.into());
    }
    open_file(model, "a hub id, a path, an open file or a descriptor").map(Model::from)
}

/// Our own handle of a descriptor or an open file. `wanted` is all that the argument may be.
pub fn open_file(argument: Argument, wanted: &str) -> PyResult<File> {
    let (py, name, value) = (argument.py(), argument.name, argument.value);
    let descriptor = if value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>() {
        Ok(value.clone())
    } else if value.hasattr("fileno")? {
        value.call_method0("fileno")
    } else {
        return Err(argument.is_not(wanted));
    };
    let not_open = |error: PyErr| wrong_value(py, format!("{name} is {value}, which is not an open file ({error})"));
    descriptor.and_then(|descriptor| duplicate(&descriptor)).map_err(not_open)
}

/// A handle of our own, so that the caller may close theirs.
#[cfg(unix)]
#[allow(unsafe_code)]
fn duplicate(descriptor: &Bound<PyAny>) -> PyResult<File> {
    let copy = descriptor.py().import("os")?.call_method1("dup", (descriptor,))?.extract()?;
    // SAFETY: `os.dup` has just opened this descriptor, and nothing else knows of it.
    Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(copy) })
}

/// A handle of our own, so that the caller may close theirs.
#[cfg(windows)]
#[allow(unsafe_code)]
fn duplicate(descriptor: &Bound<PyAny>) -> PyResult<File> {
    let handle: usize = descriptor.py().import("msvcrt")?.call_method1("get_osfhandle", (descriptor,))?.extract()?;
    // SAFETY: `get_osfhandle` has just found the handle open, and the GIL is still held.
    let handle = unsafe { std::os::windows::io::BorrowedHandle::borrow_raw(handle as _) };
    Ok(handle.try_clone_to_owned()?.into())
}
