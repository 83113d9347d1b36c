//! Read-only file mappings.

use std::{fs::File, io};

use hotshoe_tensor::Backing;
use memmap2::Mmap;

pub(crate) struct Mapping(Mmap);

impl Mapping {
    pub(crate) fn new(file: &File) -> io::Result<Self> {
        // SAFETY: sound unless the file is rewritten or truncated while it is mapped. No program can rule that out,
        // so the documentation states it and `mmap: false` avoids it.
        unsafe { Mmap::map(file) }.map(Self)
    }
}

impl Backing for Mapping {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[cfg(unix)]
    fn release(&self, range: std::ops::Range<usize>) {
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
