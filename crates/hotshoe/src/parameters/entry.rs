//! The description of one parameter, and the handles of the files that hold them.

use std::{fmt, fs::File, path::Path};

use crate::{Access, DType, Result, Tensor};

/// Describes one parameter of a [`ParameterIndex`](crate::ParameterIndex).
#[derive(Clone)]
pub struct ParameterEntry(pub(crate) hotshoe_params::Entry);

impl ParameterEntry {
    /// The size in bytes.
    pub fn length(&self) -> usize {
        self.0.length()
    }

    /// The element type; `None` for bare bytes, and for a type that is no [`DType`].
    pub fn dtype(&self) -> Option<DType> {
        self.0.dtype()
    }

    /// The name of the element type, even of one that is no [`DType`]; `None` for bare bytes.
    pub fn type_name(&self) -> Option<&str> {
        self.0.type_name()
    }

    /// The number of elements along each axis, outermost first; `None` for bare bytes.
    pub fn shape(&self) -> Option<&[usize]> {
        self.0.shape()
    }

    /// The bytes attached to describe it.
    pub fn metadata(&self) -> Option<&[u8]> {
        self.0.metadata()
    }

    /// What it repeats, if it is a readable splat.
    pub fn splat_pattern(&self) -> Option<&[u8]> {
        self.0.splat_pattern()
    }

    /// What may be done to it.
    pub fn access(&self) -> Access {
        self.0.access()
    }
}

impl fmt::Debug for ParameterEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An open file, or memory that stands for one. It stays open while a clone or a parameter needs it.
#[derive(Clone)]
pub struct FileHandle(pub(crate) hotshoe_params::FileHandle);

impl FileHandle {
    /// Stands the bytes of a contiguous CPU tensor in for a file, without copying them.
    pub fn wrap_memory(buffer: &Tensor, access: Access) -> Result<Self> {
        hotshoe_params::FileHandle::wrap_memory(super::lent(buffer)?.storage()?, access).map(Self)
    }

    /// Takes over a regular file that is open for `access`, and not for appending. Its cursor is not used.
    pub fn wrap_fd(file: impl Into<File>, access: Access) -> Result<Self> {
        hotshoe_params::FileHandle::wrap_fd(file.into(), access).map(Self)
    }

    /// Opens an existing regular file.
    pub fn open(path: impl AsRef<Path>, access: Access) -> Result<Self> {
        hotshoe_params::FileHandle::open(path.as_ref(), access).map(Self)
    }

    /// What may be done to it.
    pub fn access(&self) -> Access {
        self.0.access()
    }

    /// The present size in bytes.
    pub fn length(&self) -> Result<usize> {
        self.0.length()
    }
}

/// Its path, if that is known, and its access.
impl fmt::Display for FileHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.0.name().display(), self.access())
    }
}

impl fmt::Debug for FileHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FileHandle({self})")
    }
}
