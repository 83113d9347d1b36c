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

/// A read-only mapping of a file that will be read in full, again and again.
pub struct ResidentMapping(Mmap);

impl ResidentMapping {
    /// Maps the first `len` bytes, which the file must have, with huge pages where the system can.
    pub fn new(file: &File, len: usize) -> io::Result<Self> {
        // SAFETY: see above.
        let mapping = unsafe { MmapOptions::new().len(len).map(file) }?;
        #[cfg(target_os = "linux")]
        drop(mapping.advise(memmap2::Advice::HugePage));
        Ok(Self(mapping))
    }

    /// The bytes of `range`, with their pages brought in at once. A failure to read them is then an error, not SIGBUS.
    pub fn populate(&self, range: Range<usize>) -> io::Result<&[u8]> {
        let bytes = self.0.get(range.clone()).ok_or(io::ErrorKind::UnexpectedEof)?;
        #[cfg(target_os = "linux")]
        match self.0.advise_range(memmap2::Advice::PopulateRead, range.start, bytes.len()) {
            // Before Linux 5.14 the advice is unknown, and pages come in as they are touched.
            Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {}
            other => other?,
        }
        Ok(bytes)
    }

    /// All the bytes.
    pub fn into_storage(self) -> Storage {
        Storage::from_backing(ReadOnly(self.0))
    }
}

struct ReadOnly(Mmap);

impl Backing for ReadOnly {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[cfg(unix)]
    fn release(&self, range: Range<usize>) {
        // Touching a page can map the whole huge page around it, with neighbours that were released before.
        const HUGE_PAGE: usize = 2 << 20;
        let range = range.start - range.start % HUGE_PAGE..range.end.next_multiple_of(HUGE_PAGE).min(self.0.len());
        if let Some(bytes @ [_, ..]) = self.0.get(range.clone()) {
            // SAFETY: the range is inside a shared read-only mapping of a file, so a dropped page is read again with
            // the same contents.
            let advice =
                unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, bytes.len()) };
            // Refused for locked pages, which then simply stay.
            drop(advice);
        }
    }
}
