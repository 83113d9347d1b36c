//! Providers: an index's parameters under a scope, moved to and from buffers with a bound on parallel I/O.

mod queue;
#[allow(unsafe_code)]
mod transfer;

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use hotshoe_tensor::{Result, Tensor, ensure};

use self::queue::Queue;
use crate::{Entry, ParameterIndex, index::blame};

/// Enough to keep a fast disk busy.
const DEFAULT_CONCURRENCY: usize = 16;

/// An index that its owner may add to while providers read it. Clones are the same index.
#[derive(Clone, Debug, Default)]
pub struct SharedIndex(Arc<RwLock<ParameterIndex>>);

impl SharedIndex {
    /// Locks it for looking. Do no I/O meanwhile: clone the entries.
    pub fn read(&self) -> RwLockReadGuard<'_, ParameterIndex> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// [`ParameterIndex::tensor`], with the lock held only to find the entry.
    pub fn tensor(&self, key: &str) -> Result<Tensor> {
        let entry = self.read().entry(key)?.clone();
        entry.tensor().map_err(blame(key))
    }

    /// Locks it for adding.
    pub fn write(&self) -> RwLockWriteGuard<'_, ParameterIndex> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<ParameterIndex> for SharedIndex {
    fn from(index: ParameterIndex) -> Self {
        Self(Arc::new(RwLock::new(index)))
    }
}

/// A run of bytes in a parameter, and its place in a buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The parameter's name.
    pub key: String,
    /// Where the bytes start in the parameter.
    pub parameter_offset: usize,
    /// Where they start in the buffer.
    pub buffer_offset: usize,
    /// How many there are.
    pub length: usize,
}

impl Span {
    /// Offsets and length count bytes.
    pub fn new(key: impl Into<String>, parameter_offset: usize, buffer_offset: usize, length: usize) -> Self {
        Self { key: key.into(), parameter_offset, buffer_offset, length }
    }
}

/// Serves the parameters of an index, those added later too. Clones share one bound on parallel I/O.
#[derive(Clone, Debug)]
pub struct Provider {
    index: SharedIndex,
    scope: Arc<str>,
    queue: Arc<Queue>,
}

impl Provider {
    /// At most `max_concurrent_operations` reads and writes run at once, whichever threads ask for them.
    pub fn new(index: SharedIndex, scope: &str, max_concurrent_operations: Option<usize>) -> Result<Self> {
        let limit = max_concurrent_operations.unwrap_or(DEFAULT_CONCURRENCY);
        ensure!(limit > 0, InvalidArgument, "max_concurrent_operations is 0, but must be at least 1");
        Ok(Self { index, scope: scope.into(), queue: Queue::new(limit).into() })
    }

    /// The name by which a graph asks for these parameters.
    pub fn scope(&self) -> &str {
        &self.scope
    }

    /// The most reads and writes that run at once.
    pub fn max_concurrent_operations(&self) -> usize {
        self.queue.limit()
    }

    /// The parameters' names in order.
    pub fn keys(&self) -> Vec<String> {
        self.index.read().keys().map(String::from).collect()
    }

    /// The parameter of this name. The error names the scope.
    pub fn entry(&self, key: &str) -> Result<Entry> {
        self.index.read().entry(key).cloned().map_err(|error| match self.scope() {
            "" => error,
            scope => error.within(format_args!("scope {scope:?}")),
        })
    }

    /// The parameter as [`Entry::tensor`] gives it.
    pub fn load(&self, key: &str) -> Result<Tensor> {
        let entry = self.entry(key)?;
        let _turn = self.queue.wait_for_turn();
        entry.tensor().map_err(blame(key))
    }
}
