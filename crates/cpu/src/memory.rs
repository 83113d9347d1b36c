//! Large allocations, and buffers that several threads write at once.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut, Range},
};

use hotshoe_tensor::{Result, error};
use memmap2::MmapMut;

/// Zeroed, page-aligned memory that is committed as it is touched and returned to the system when dropped.
pub(crate) struct Region(MmapMut);

impl Region {
    /// Running out of memory is an error that names `purpose`, not an abort.
    pub fn new(bytes: usize, purpose: &str) -> Result<Self> {
        let map = MmapMut::map_anon(bytes)
            .map_err(|cause| error!(OutOfMemory, "cannot allocate {} MiB for {purpose}: {cause}", bytes >> 20))?;
        // Huge pages spare a streaming read most of its TLB misses. Without them it is only slower.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self(map))
    }
}

impl Deref for Region {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Region {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// A mutable slice whose users promise to keep to separate parts of it.
pub(crate) struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it hands out `&T` and `&mut T` on other threads, which the bounds allow, and only through unsafe methods.
unsafe impl<T: Send + Sync> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// # Safety
    /// Nothing may write `range` while the result lives.
    pub unsafe fn part(&self, range: Range<usize>) -> &[T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range lies within the borrowed slice, and the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.start.add(range.start), range.len()) }
    }

    /// # Safety
    /// Nothing else may read or write `range` while the result lives.
    #[allow(clippy::mut_from_ref, reason = "exclusiveness is the caller's promise")]
    pub unsafe fn part_mut(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range lies within the borrowed slice, and the caller rules out any other access.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
