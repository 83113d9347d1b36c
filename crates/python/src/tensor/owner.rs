//! Letting go of Python's objects from any thread, at any time.

use std::mem::ManuallyDrop;

use pyo3::prelude::*;

/// Drops its value with the GIL held. Once the interpreter is shutting down, it may leave the value alone instead.
///
/// So the last view of a borrowed array must not be dropped by a thread that the GIL's holder is waiting for.
pub struct Owner<T>(Option<T>);

impl<T> Owner<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        let value = ManuallyDrop::new(self.0.take());
        Python::try_attach(|_| drop(ManuallyDrop::into_inner(value)));
    }
}
