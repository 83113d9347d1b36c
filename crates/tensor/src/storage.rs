//! Shared bytes: memory of our own, or a range of a mapped file or another owner's buffer.

use std::{fmt, ops::Range, ptr::NonNull, sync::Arc};

use crate::{Element, Result, ensure, error};

/// Read-only bytes that something else owns, such as a file mapping.
pub trait Backing: Send + Sync + 'static {
    /// All the bytes.
    fn bytes(&self) -> &[u8];

    /// A hint that `range` of [`bytes`](Self::bytes) will not be read again soon. The contents must stay the same.
    fn release(&self, _range: Range<usize>) {}
}

/// What keeps a storage's bytes alive.
#[derive(Clone)]
enum Owner {
    Heap { _vector: Arc<dyn Send + Sync> },
    Foreign(Arc<dyn Backing>),
}

/// A range of bytes that lives as long as any of its clones.
#[derive(Clone)]
pub struct Storage {
    owner: Owner,
    /// The owner's first byte.
    base: NonNull<u8>,
    range: Range<usize>,
}

// SAFETY: `base` points into memory held by `owner`, which is `Send + Sync`, and safe code can only read through it.
unsafe impl Send for Storage {}
// SAFETY: as for `Send`.
unsafe impl Sync for Storage {}

impl Storage {
    /// Takes over a vector's memory without copying it.
    pub fn from_vec<T: Element>(mut values: Vec<T>) -> Self {
        let range = 0..size_of_val(values.as_slice());
        // Taken from a unique borrow, so that `as_mut_ptr` may be written through.
        let base = NonNull::from(values.as_mut_slice()).cast();
        Self { owner: Owner::Heap { _vector: Arc::new(values) }, base, range }
    }

    /// Allocates `len` zero bytes, aligned for any element, and lets `fill` write them.
    pub fn filled(len: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let mut words = zeroed_vec::<u64>(len.div_ceil(size_of::<u64>()))?;
        fill(&mut bytemuck::cast_slice_mut(&mut words)[..len])?;
        Self::from_vec(words).slice(0..len)
    }

    /// Borrows the bytes of `backing`, and keeps it alive.
    pub fn from_backing(backing: impl Backing) -> Self {
        let backing: Arc<dyn Backing> = Arc::new(backing);
        let bytes = backing.bytes();
        let (base, range) = (NonNull::from(bytes).cast(), 0..bytes.len());
        Self { owner: Owner::Foreign(backing), base, range }
    }

    /// A part of these bytes, with the same owner.
    pub fn slice(&self, range: Range<usize>) -> Result<Self> {
        let len = self.len();
        ensure!(range.start <= range.end && range.end <= len, InvalidArgument, "{range:?} is not within {len} bytes");
        let start = self.range.start;
        Ok(Self { owner: self.owner.clone(), base: self.base, range: start + range.start..start + range.end })
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The contents.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `range` lies within the initialized bytes at `base`. The owner outlives this borrow and is never
        // lent mutably, so the bytes neither move nor change.
        unsafe { std::slice::from_raw_parts(self.as_mut_ptr(), self.len()) }
    }

    /// Whether the bytes belong to a [`Backing`] and so must never be written.
    pub fn is_readonly(&self) -> bool {
        matches!(self.owner, Owner::Foreign(_))
    }

    /// The address of the first byte. Unless the storage is read-only, foreign code may write through it while no
    /// slice of the storage is in use.
    pub fn as_mut_ptr(&self) -> *mut u8 {
        self.base.as_ptr().wrapping_add(self.range.start)
    }

    /// A hint that these bytes will not be read again soon. They stay readable.
    pub fn release_pages(&self) {
        if let Owner::Foreign(backing) = &self.owner {
            backing.release(self.range.clone());
        }
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").field("len", &self.len()).field("readonly", &self.is_readonly()).finish()
    }
}

/// `vec![0; len]`, except that a lack of memory is an error rather than an abort.
pub(crate) fn zeroed_vec<T: Element>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len)
        .map_err(|()| error!(OutOfMemory, "cannot allocate {} bytes", len.saturating_mul(size_of::<T>())))
}
