//! One parameter: where its bytes come from, what they hold, and what may be done to them.

mod read;
#[allow(unsafe_code)]
mod write;

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use hotshoe_tensor::{DType, Result, Storage, Tensor, ensure};

use crate::{
    Access, FileHandle,
    handle::{OpenFile, Source},
};

const MAX_PATTERN_BYTES: usize = 16;

/// An element type that has no [`DType`]. Its parameters are listed and copied, but cannot be tensors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpaqueType {
    /// What the file's format calls it.
    pub name: String,
    /// Its code, if it comes from a GGUF file.
    pub gguf_id: Option<u32>,
    /// The parameter's row-major shape.
    pub shape: Vec<usize>,
}

/// One parameter. It starts out readable and not writable, and its clones share its bytes.
#[derive(Clone)]
pub struct Entry {
    contents: Contents,
    length: usize,
    layout: Layout,
    metadata: Option<Arc<[u8]>>,
    access: Access,
}

#[derive(Clone)]
enum Contents {
    /// Row-major bytes that are the parameter itself.
    Memory(Storage),
    /// A mapping of a writable file. Writes go to the file, which reports a full disk where the mapping would crash.
    Mapped(Storage, FilePlace),
    /// A copy of part of a writable file. Writes go to both.
    Preloaded(Storage, FilePlace),
    /// Left in the file until it is wanted, and mapped when the first tensor is.
    File(FilePlace, Arc<OnceLock<Storage>>),
    Strided(Tensor),
    Splat(Arc<[u8]>),
    Computed(Arc<dyn Fn() -> Result<Tensor> + Send + Sync>),
}

#[derive(Clone)]
struct FilePlace {
    file: Arc<OpenFile>,
    offset: usize,
}

#[derive(Clone)]
enum Layout {
    Bare,
    Typed(DType, Arc<[usize]>),
    Opaque(Arc<OpaqueType>),
}

impl Entry {
    /// A CPU tensor with any strides.
    pub fn from_tensor(tensor: Tensor) -> Self {
        let (length, layout) = (tensor.byte_len(), Layout::Typed(tensor.dtype(), tensor.shape().into()));
        Self::new(tensor.storage().map_or(Contents::Strided(tensor), Contents::Memory), length, layout)
    }

    /// A contiguous CPU tensor, whose memory must allow `access`.
    pub fn from_buffer(buffer: &Tensor, access: Access) -> Result<Self> {
        Access::new(true, !buffer.storage()?.is_readonly()).check(access, "the buffer")?;
        Ok(Self { access, ..Self::from_tensor(buffer.clone()) })
    }

    /// Bare bytes.
    pub fn from_bytes(bytes: Storage) -> Self {
        Self::new(Contents::Memory(bytes.clone()), bytes.len(), Layout::Bare)
    }

    /// Bare bytes within a file, with the handle's access.
    pub fn from_file_handle(handle: &FileHandle, length: usize, offset: usize) -> Result<Self> {
        let (name, size) = (handle.name().display(), handle.length()?);
        ensure!(
            offset.checked_add(length).is_some_and(|end| end <= size),
            InvalidArgument,
            "{name}: {length} bytes at offset {offset} run past its end, at {size}"
        );
        let contents = match &handle.source {
            Source::Memory(memory) => Contents::Memory(memory.slice(offset..offset + length)?),
            Source::File(file) => Contents::File(FilePlace { file: file.clone(), offset }, Arc::default()),
        };
        Ok(Self { access: handle.access(), ..Self::new(contents, length, Layout::Bare) })
    }

    /// Elements of a type that has no [`DType`].
    pub fn opaque(bytes: Storage, opaque: OpaqueType) -> Self {
        Self { layout: Layout::Opaque(opaque.into()), ..Self::from_bytes(bytes) }
    }

    /// Bare bytes that repeat `pattern` a whole number of times, and take no storage.
    pub fn splat(pattern: &[u8], total_length: usize) -> Result<Self> {
        let len = pattern.len();
        ensure!(
            (1..=MAX_PATTERN_BYTES).contains(&len),
            InvalidArgument,
            "the splat's pattern has {len} bytes, but must have 1 to {MAX_PATTERN_BYTES}"
        );
        ensure!(
            total_length.is_multiple_of(len) && isize::try_from(total_length).is_ok(),
            InvalidArgument,
            "the splat's length is {total_length}, but must be a multiple of its pattern's, {len}, and below 2**63"
        );
        Ok(Self::new(Contents::Splat(pattern.into()), total_length, Layout::Bare))
    }

    /// A CPU tensor that `make` gives on each demand, and that is never held.
    pub fn computed(
        dtype: DType,
        shape: &[usize],
        make: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self::new(Contents::Computed(Arc::new(make)), dtype.byte_len(shape)?, Layout::Typed(dtype, shape.into())))
    }

    /// Attaches bytes that describe the parameter.
    #[must_use]
    pub fn with_metadata(self, metadata: Vec<u8>) -> Self {
        Self { metadata: Some(metadata.into()), ..self }
    }

    /// Gives bare bytes or a splat a type and a shape, which must account for exactly its length.
    pub fn typed(self, dtype: DType, shape: &[usize]) -> Result<Self> {
        ensure!(matches!(self.layout, Layout::Bare), InvalidArgument, "the parameter has a type already");
        let (found, wanted) = (self.length, dtype.byte_len(shape)?);
        ensure!(found == wanted, InvalidArgument, "{dtype} of shape {shape:?} takes {wanted} bytes, not {found}");
        Ok(Self { layout: Layout::Typed(dtype, shape.into()), ..self })
    }

    /// The element type; `None` for bare bytes and opaque types.
    pub fn dtype(&self) -> Option<DType> {
        if let Layout::Typed(dtype, _) = self.layout { Some(dtype) } else { None }
    }

    /// The name of the element type, opaque or not; `None` for bare bytes.
    pub fn type_name(&self) -> Option<&str> {
        self.dtype().map(DType::name).or_else(|| Some(&self.opaque_type()?.name))
    }

    /// The row-major shape; `None` for bare bytes.
    pub fn shape(&self) -> Option<&[usize]> {
        match &self.layout {
            Layout::Bare => None,
            Layout::Typed(_, shape) => Some(shape),
            Layout::Opaque(opaque) => Some(&opaque.shape),
        }
    }

    /// The size in bytes.
    pub fn length(&self) -> usize {
        self.length
    }

    /// The bytes attached to describe it.
    pub fn metadata(&self) -> Option<&[u8]> {
        self.metadata.as_deref()
    }

    /// The element type, if it has no [`DType`].
    pub fn opaque_type(&self) -> Option<&OpaqueType> {
        if let Layout::Opaque(opaque) = &self.layout { Some(opaque) } else { None }
    }

    /// What a splat repeats. One that is not readable does not tell.
    pub fn splat_pattern(&self) -> Option<&[u8]> {
        match &self.contents {
            Contents::Splat(pattern) if self.access.readable => Some(pattern),
            _ => None,
        }
    }

    /// What may be done to it.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Gives `access` to an entry that was parsed from `whole`, the mapped or preloaded contents of `source`.
    ///
    /// It becomes writable only if its row-major bytes are a part of `whole`.
    pub(crate) fn grant(&mut self, access: Access, source: &Source, whole: &Storage, mapped: bool) {
        self.access = Access { writable: false, ..access };
        let (Contents::Memory(bytes), true) = (&self.contents, access.writable) else { return };
        let offset = bytes.as_mut_ptr().addr().wrapping_sub(whole.as_mut_ptr().addr());
        if offset.checked_add(bytes.len()).is_none_or(|end| end > whole.len()) {
            return;
        }
        self.access = access;
        if let Source::File(file) = source {
            let contents = if mapped { Contents::Mapped } else { Contents::Preloaded };
            self.contents = contents(bytes.clone(), FilePlace { file: file.clone(), offset });
        }
    }

    /// Fails unless `length` bytes at `offset` lie within the parameter, and it allows `wanted`.
    pub(crate) fn check_span(&self, offset: usize, length: usize, wanted: Access) -> Result<()> {
        let what = match self.contents {
            Contents::Splat(_) if wanted.writable => "it is a splat, and so",
            Contents::Strided(_) if wanted.writable => "it is not stored in row-major order, and so",
            Contents::Computed(_) if wanted.writable => "it is decoded on each read, and so",
            _ => "it",
        };
        self.access.check(wanted, what)?;
        ensure!(
            offset.checked_add(length).is_some_and(|end| end <= self.length),
            InvalidArgument,
            "{length} bytes at offset {offset} run past its end, at {}",
            self.length
        );
        Ok(())
    }

    fn new(contents: Contents, length: usize, layout: Layout) -> Self {
        Self { contents, length, layout, metadata: None, access: Access::READ }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Entry(")?;
        if let (Some(name), Some(shape)) = (self.type_name(), self.shape()) {
            write!(f, "{name}, {shape:?}, ")?;
        }
        write!(f, "{} bytes, {})", self.length, self.access)
    }
}
