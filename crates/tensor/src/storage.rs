//! Shared bytes: memory of our own, or a range of a mapped file or another owner's buffer.

use std::{fmt, ops::Range, ptr::NonNull, sync::Arc};

use memmap2::MmapMut;

use crate::{Element, Result, ensure, error};

/// Our own allocations start on a cache line, which some array libraries need to share them without a copy.
const ALIGNMENT: usize = 64;
/// From this size on an allocation is mapped, so that it can have huge pages, which are far quicker to touch first.
const MAP_FROM: usize = 4 << 20;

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
    Keeper { _keeper: Arc<dyn Send + Sync> },
    Backing(Arc<dyn Backing>),
}

/// A range of bytes that lives as long as any of its clones.
#[derive(Clone)]
pub struct Storage {
    owner: Owner,
    /// The owner's first byte.
    base: NonNull<u8>,
    range: Range<usize>,
    readonly: bool,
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
        Self { owner: Owner::Keeper { _keeper: Arc::new(values) }, base, range, readonly: false }
    }

    /// Allocates `len` zero bytes, aligned to 64, and lets `fill` write them.
    pub fn filled(len: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let mut fresh = FreshStorage::new(len)?;
        fill(fresh.bytes_mut())?;
        Ok(fresh.share())
    }

    /// Borrows `len` bytes at `start`, and drops `keeper` with the last clone, on whichever thread that is.
    ///
    /// # Safety
    /// Unless `len` is 0, the bytes must stay readable, and writable if not `readonly`, for as long as `keeper` lives.
    /// Nothing may change them while a slice of the storage is in use.
    pub unsafe fn from_raw(start: *mut u8, len: usize, readonly: bool, keeper: impl Send + Sync + 'static) -> Self {
        let base = NonNull::new(start).unwrap_or(NonNull::<u64>::dangling().cast());
        Self { owner: Owner::Keeper { _keeper: Arc::new(keeper) }, base, range: 0..len, readonly }
    }

    /// Borrows the bytes of `backing`, and keeps it alive.
    pub fn from_backing(backing: impl Backing) -> Self {
        let backing: Arc<dyn Backing> = Arc::new(backing);
        let bytes = backing.bytes();
        let (base, range) = (NonNull::from(bytes).cast(), 0..bytes.len());
        Self { owner: Owner::Backing(backing), base, range, readonly: true }
    }

    /// A part of these bytes, with the same owner.
    pub fn slice(&self, range: Range<usize>) -> Result<Self> {
        let len = self.len();
        ensure!(range.start <= range.end && range.end <= len, InvalidArgument, "{range:?} is not within {len} bytes");
        let start = self.range.start;
        Ok(Self { range: start + range.start..start + range.end, ..self.clone() })
    }

    /// The same bytes, marked as never to be written through the result.
    #[must_use]
    pub fn into_readonly(self) -> Self {
        Self { readonly: true, ..self }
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

    /// Whether the bytes must never be written, as those of a [`Backing`].
    pub fn is_readonly(&self) -> bool {
        self.readonly
    }

    /// Whether no one at all changes the bytes. Others that are read-only here may be written by their owner.
    pub fn is_immutable(&self) -> bool {
        matches!(self.owner, Owner::Backing(_))
    }

    /// The address of the first byte. Unless the storage is read-only, foreign code may write through it while no
    /// slice of the storage is in use.
    pub fn as_mut_ptr(&self) -> *mut u8 {
        self.base.as_ptr().wrapping_add(self.range.start)
    }

    /// A hint that these bytes will not be read again soon. They stay readable.
    pub fn release_pages(&self) {
        if let Owner::Backing(backing) = &self.owner {
            backing.release(self.range.clone());
        }
    }
}

/// Zero bytes, aligned to 64, that can be written because nothing shares them yet.
pub struct FreshStorage(Storage);

impl FreshStorage {
    /// Running out of memory is an error, not an abort.
    pub fn new(len: usize) -> Result<Self> {
        if len < MAP_FROM {
            let bytes = zeroed_vec::<u8>(len + ALIGNMENT)?;
            let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
            return Ok(Self(Storage { range: start..start + len, ..Storage::from_vec(bytes) }));
        }
        let mut map = MmapMut::map_anon(len).map_err(|_| error!(OutOfMemory, "cannot allocate {len} bytes"))?;
        #[cfg(target_os = "linux")]
        drop(map.advise(memmap2::Advice::HugePage));
        // SAFETY: a mapping stays where it is until it is dropped, and nothing else has access to this one.
        Ok(Self(unsafe { Storage::from_raw(map.as_mut_ptr(), len, false, map) }))
    }

    /// The contents.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialized and writable, and the storage has no clone until `share` gives it away.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len()) }
    }

    /// Ends the writing.
    pub fn share(self) -> Storage {
        self.0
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
