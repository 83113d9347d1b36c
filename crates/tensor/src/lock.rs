//! The one way in which the crates lock a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks state that is valid between any two statements, so that a panic elsewhere does not matter.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
