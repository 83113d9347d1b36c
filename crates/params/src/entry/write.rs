//! Changing a parameter's bytes.

use std::sync::Arc;

use hotshoe_tensor::{Result, Storage, bail, ensure};

use super::{Contents, Entry};

impl Entry {
    /// Writes `bytes` to a span that [`check_span`](Self::check_span) has passed.
    ///
    /// # Safety
    /// Nothing else may be using the span's bytes, and `bytes` must not be among them.
    pub(crate) unsafe fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let copy_to = |memory: &Storage| {
            let target = memory.slice(offset..offset + bytes.len())?;
            ensure!(!target.is_readonly(), PermissionDenied, "its memory is not writable");
            // SAFETY: `target` is writable and as long as `bytes`, and the caller vouches that it is ours alone.
            unsafe { target.as_mut_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            Ok(())
        };
        match &self.contents {
            Contents::Memory(memory) => copy_to(memory),
            Contents::Mapped(_, place) | Contents::File(place, _) => place.file.write_at(place.offset + offset, bytes),
            Contents::Preloaded(memory, place) => {
                place.file.write_at(place.offset + offset, bytes)?;
                copy_to(memory)
            }
            _ => bail!(PermissionDenied, "it is not writable"),
        }
    }

    /// Where writes to the first byte land: in which open file, or 0 for memory, and at what position in it.
    pub(crate) fn destination(&self) -> (usize, usize) {
        match &self.contents {
            Contents::Mapped(_, place) | Contents::Preloaded(_, place) | Contents::File(place, _) => {
                (Arc::as_ptr(&place.file).addr(), place.offset)
            }
            _ => (0, self.memory().map_or(0, |memory| memory.as_mut_ptr().addr())),
        }
    }
}
