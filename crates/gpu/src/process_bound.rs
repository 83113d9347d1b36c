//! Keeps a forked process away from the driver.

use std::{
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
    process,
};

/// Holds what uses a device. A forked process leaks it, since the driver's threads are not there to free it.
pub(crate) struct ProcessBound<T> {
    value: ManuallyDrop<T>,
    process: u32,
}

impl<T> ProcessBound<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), process: process::id() }
    }
}

impl<T> Deref for ProcessBound<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for ProcessBound<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.process == process::id() {
            // SAFETY: nothing uses the value after this, the only place that drops it.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}
