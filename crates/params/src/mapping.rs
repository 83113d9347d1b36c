//! File mappings.
//!
//! They are sound unless the file is rewritten or truncated while it is mapped. No program can rule that out, so the
//! documentation states it, and loading without `mmap` avoids it.

use std::{fs::File, io, ops::Range};

use hotshoe_tensor::{Backing, Storage};
use memmap2::{Mmap, MmapOptions};

/// Maps `range`, which must lie within the file. What is written to a `writable` mapping reaches the file.
pub(crate) fn map(file: &File, range: Range<usize>, writable: bool) -> io::Result<Storage> {
    let mut options = MmapOptions::new();
    options.offset(range.start as u64).len(range.len());
    if range.is_empty() {
        Ok(Storage::from_vec(Vec::<u64>::new()))
    } else if writable {
        let mapping = options.map_raw(file)?;
        // SAFETY: a mapping stays readable and writable until it is dropped. For changes, see above.
        Ok(unsafe { Storage::from_raw(mapping.as_mut_ptr(), mapping.len(), false, mapping) })
    } else {
        // SAFETY: see above.
        Ok(Storage::from_backing(ReadOnly(unsafe { options.map(file) }?)))
    }
}

struct ReadOnly(Mmap);

impl Backing for ReadOnly {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[cfg(unix)]
    fn release(&self, range: Range<usize>) {
        if let Some(bytes @ [_, ..]) = self.0.get(range.clone()) {
            // SAFETY: the range is inside a shared read-only mapping of a file, so a dropped page is read again with
            // the same contents. That also holds for neighbours on its first and last page.
            let advice =
                unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, bytes.len()) };
            // Refused for locked pages, which then simply stay.
            drop(advice);
        }
    }
}
