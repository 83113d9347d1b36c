//! The public provider.

use std::fmt;

use crate::{BufferUsage, Result, Span, Tensor};

/// Serves an index's parameters under a scope. Clones share one bound on parallel I/O.
///
/// Offsets and lengths count bytes. Every span is checked before any byte moves, and where spans overlap at their
/// destination the later one wins.
///
/// ```
/// use hotshoe::{ParameterIndex, Span};
///
/// let index = ParameterIndex::new();
/// index.add_splat("w", b"abc", 300, None)?;
/// let mut bytes = [0; 4];
/// index.create_provider("model", None)?.gather(&[Span::new("w", 1, 0, 2), Span::new("w", 3, 2, 2)], &mut bytes)?;
/// assert_eq!(&bytes, b"bcab");
/// # Ok::<(), hotshoe::Error>(())
/// ```
#[derive(Clone)]
pub struct ParameterProvider(pub(crate) hotshoe_params::Provider);

impl ParameterProvider {
    /// The name by which a graph asks for these parameters.
    pub fn scope(&self) -> &str {
        self.0.scope()
    }

    /// The most reads and writes that run at once, whichever threads ask for them.
    pub fn max_concurrent_operations(&self) -> usize {
        self.0.max_concurrent_operations()
    }

    /// The parameters' names in order.
    pub fn keys(&self) -> Vec<String> {
        self.0.keys()
    }

    /// The parameter as [`ParameterIndex::tensor`](crate::ParameterIndex::tensor) gives it.
    pub fn load(&self, key: &str) -> Result<Tensor> {
        self.0.load(key).map(Tensor::new)
    }

    /// Fills `target` from the parameter, starting `offset` bytes into that.
    pub fn read(&self, key: &str, target: &mut [u8], offset: usize) -> Result<()> {
        self.gather(&[Span::new(key, offset, 0, target.len())], target)
    }

    /// Copies each span from its parameter to `target`.
    pub fn gather(&self, spans: &[Span], target: &mut [u8]) -> Result<()> {
        self.0.gather(spans, target, &|| Ok(()))
    }

    /// Copies `source` to `offset` in the parameter, and so to its file if it has one.
    ///
    /// # Safety
    /// As for [`scatter`](Self::scatter).
    pub unsafe fn write(&self, key: &str, source: &[u8], offset: usize) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.scatter(source, &[Span::new(key, offset, 0, source.len())]) }
    }

    /// Copies each span from `source` to its parameter, and so to its file if it has one.
    ///
    /// # Safety
    /// Tensors view the parameters, so nothing else may be using the bytes written: no slice of such a tensor, `source`
    /// included, and no read, write or save on another thread.
    pub unsafe fn scatter(&self, source: &[u8], spans: &[Span]) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.scatter(source, spans, &|| Ok(())) }
    }

    /// [`gather`](Self::gather) into a contiguous, writable CPU tensor, which may share memory with the parameters.
    ///
    /// `interrupt` is called now and then on this thread, and its error ends the work.
    ///
    /// # Safety
    /// Nothing else may be using the memory of `target`, and it must not be the memory behind a column-major,
    /// big-endian or compressed parameter that is read.
    #[doc(hidden)]
    pub unsafe fn gather_into(
        &self,
        spans: &[Span],
        target: &Tensor,
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.gather_into(spans, target.used_for(BufferUsage::TRANSFER)?, interrupt) }
    }

    /// [`scatter`](Self::scatter) from a contiguous CPU tensor, which may share memory with the parameters.
    ///
    /// `interrupt` is called now and then on this thread, and its error ends the work.
    ///
    /// # Safety
    /// Nothing else may be using the bytes written.
    #[doc(hidden)]
    pub unsafe fn scatter_from(
        &self,
        source: &Tensor,
        spans: &[Span],
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.scatter_from(source.used_for(BufferUsage::TRANSFER)?, spans, interrupt) }
    }
}

impl fmt::Debug for ParameterProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ParameterProvider").field("scope", &self.scope()).finish_non_exhaustive()
    }
}
