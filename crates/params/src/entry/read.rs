//! Getting at a parameter's bytes.

use std::io::{self, Write};

use hotshoe_tensor::{DType, Error, Memory, Result, Storage, Tensor, bail, ensure, error};

use super::{Contents, Entry, Layout};
use crate::Access;

/// How much [`Entry::write_to`] hands on at a time.
const PIECE_BYTES: usize = 4 << 20;

impl Entry {
    /// The parameter as a tensor; bare bytes are a vector of uint8.
    ///
    /// It is a view, except of a splat or a computed entry. It is read-only unless what is written to it reaches the
    /// parameter, and its file if it has one.
    pub fn tensor(&self) -> Result<Tensor> {
        self.check_span(0, 0, Access::READ)?;
        let (dtype, shape) = match &self.layout {
            Layout::Bare => (DType::U8, &[self.length][..]),
            Layout::Typed(dtype, shape) => (*dtype, &shape[..]),
            Layout::Opaque(opaque) => bail!(Unsupported, "it has type {}, which is not supported", opaque.name),
        };
        let bytes = match &self.contents {
            Contents::Memory(bytes) | Contents::Mapped(bytes, _) => bytes.clone(),
            Contents::Preloaded(bytes, _) => bytes.clone().into_readonly(),
            Contents::File(place, mapping) => {
                // Mapped each time, to notice a file that has shrunk; but all tensors share the first mapping.
                let fresh = place.file.map(place.offset..place.offset + self.length, self.access.writable)?;
                mapping.get_or_init(|| fresh).clone()
            }
            Contents::Splat(_) => Storage::filled(self.length, |out| self.read_at(0, out))?,
            Contents::Strided(tensor) => return readonly(tensor),
            Contents::Computed(make) => {
                let made = make()?;
                ensure!(made.dtype() == dtype && made.shape() == shape, Internal, "{made:?} was made for {self:?}");
                return readonly(&made);
            }
        };
        Tensor::from_storage(dtype, shape, if self.access.writable { bytes } else { bytes.into_readonly() })
    }

    /// Writes the row-major, little-endian bytes in pieces of a few megabytes, releasing mapped pages as it goes.
    ///
    /// An [`Error`] that `out` wraps in its own is passed on as it is.
    pub fn write_to(&self, out: &mut dyn Write) -> Result<()> {
        self.check_span(0, 0, Access::READ)?;
        let (entry, mut staged) = (self.resolved()?, Vec::new());
        for start in (0..self.length).step_by(PIECE_BYTES) {
            let end = self.length.min(start + PIECE_BYTES);
            if let Some(bytes) = entry.memory() {
                let piece = bytes.slice(start..end)?;
                out.write_all(piece.bytes()).map_err(write_error)?;
                piece.release_pages();
            } else {
                staged.resize(end - start, 0);
                entry.read_at(start, &mut staged)?;
                out.write_all(&staged).map_err(write_error)?;
            }
        }
        if let Contents::Strided(tensor) = &entry.contents {
            tensor.release_pages();
        }
        Ok(())
    }

    /// Whether reading any part costs as much as reading all.
    pub(crate) fn is_computed(&self) -> bool {
        matches!(self.contents, Contents::Computed(_))
    }

    /// The same bytes, computed now if they must be, for a series of reads.
    pub(crate) fn resolved(&self) -> Result<Self> {
        if self.is_computed() { self.tensor().map(Self::from_tensor) } else { Ok(self.clone()) }
    }

    /// Fills `out` from a span that [`check_span`](Self::check_span) has passed.
    pub(crate) fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        match &self.contents {
            Contents::Memory(bytes) | Contents::Mapped(bytes, _) | Contents::Preloaded(bytes, _) => {
                // Sliced first, so that no reference covers bytes that another thread may be writing.
                out.copy_from_slice(bytes.slice(offset..offset + out.len())?.bytes());
            }
            Contents::File(place, _) => place.file.read_at(place.offset + offset, out)?,
            Contents::Splat(pattern) => repeat(pattern, offset, out),
            Contents::Strided(tensor) => read_strided(tensor, offset, out)?,
            Contents::Computed(_) => self.resolved()?.read_at(offset, out)?,
        }
        Ok(())
    }

    /// The row-major bytes that its tensors view, if there can be any yet.
    pub(crate) fn viewed(&self) -> Option<&Storage> {
        if let Contents::File(_, mapping) = &self.contents { mapping.get() } else { self.memory() }
    }

    /// The row-major bytes, if they are in this process's memory.
    pub(super) fn memory(&self) -> Option<&Storage> {
        match &self.contents {
            Contents::Memory(bytes) | Contents::Mapped(bytes, _) | Contents::Preloaded(bytes, _) => Some(bytes),
            _ => None,
        }
    }
}

fn readonly(tensor: &Tensor) -> Result<Tensor> {
    let (Memory::Host(bytes), offset) = tensor.memory() else { return Ok(tensor.clone()) };
    let memory = Memory::Host(bytes.clone().into_readonly());
    Tensor::strided(tensor.dtype(), tensor.shape(), tensor.strides(), memory, offset)
}

/// Fills `out` with what lies at `offset` in an endless repetition of `pattern`.
fn repeat(pattern: &[u8], offset: usize, out: &mut [u8]) {
    let mut filled = pattern.len().min(out.len());
    for (index, byte) in out[..filled].iter_mut().enumerate() {
        *byte = pattern[(offset + index) % pattern.len()];
    }
    while filled < out.len() {
        let more = filled.min(out.len() - filled);
        out.copy_within(..more, filled);
        filled += more;
    }
}

/// Like `Tensor::read_bytes`, but either end may fall inside an element.
fn read_strided(tensor: &Tensor, offset: usize, out: &mut [u8]) -> Result<()> {
    let size = tensor.dtype().block_bytes();
    let (start, end) = (offset - offset % size, (offset + out.len()).next_multiple_of(size));
    if end - start == out.len() {
        return tensor.read_bytes(start, out);
    }
    let whole = Storage::filled(end - start, |whole| tensor.read_bytes(start, whole))?;
    out.copy_from_slice(&whole.bytes()[offset - start..][..out.len()]);
    Ok(())
}

fn write_error(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| error!(Io, "cannot write: {error}"))
}
