//! Letting go of Python's objects from any thread, at any time.

use std::{mem::ManuallyDrop, ptr};

use pyo3::ffi;

use crate::threads;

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
        threads::attached(|_| {
            // The last view may go while an exception unwinds, and a deleter may call Python, which needs none set.
            let [mut class, mut error, mut traceback] = [ptr::null_mut(); 3];
            // SAFETY: the GIL is held.
            unsafe { ffi::PyErr_Fetch(&raw mut class, &raw mut error, &raw mut traceback) };
            drop(ManuallyDrop::into_inner(value));
            // SAFETY: the GIL is held, and these are the references that were fetched.
            unsafe { ffi::PyErr_Restore(class, error, traceback) };
        });
    }
}
