//! Keeps weights arriving from memory while others are multiplied.

use std::{ops::Range, slice};

use crate::simd::Simd;

/// The runs of panels that decoding reads at once. A core's prefetchers fill the path to memory only with several
/// long streams, each advancing a few lines at a time.
pub(super) const STREAMS: usize = 4;

/// The next panel of each stream, with its index.
pub(super) struct Step<'a> {
    panels: [(usize, &'a [u8]); STREAMS],
    count: usize,
}

impl<'a> Step<'a> {
    /// Cuts `panels` of this `size` into streams, and walks along them together.
    pub fn all(panels: &'a [u8], size: usize) -> impl Iterator<Item = Self> {
        let count = panels.len() / size;
        let length = count.div_ceil(STREAMS);
        (0..length).map(move |first| {
            let mut step = Self { panels: Default::default(), count: 0 };
            for index in (first..count).step_by(length) {
                step.panels[step.count] = (index, &panels[index * size..][..size]);
                step.count += 1;
            }
            step
        })
    }

    #[inline(always)]
    pub fn iter(&self) -> slice::Iter<'_, (usize, &'a [u8])> {
        self.panels[..self.count].iter()
    }
}

/// Asks for as many bytes, further along a stream, as are about to be read at `address`.
#[inline(always)]
pub(super) fn prefetch_stream<S: Simd>(s: S, address: *const u8, bytes: usize) {
    // Processors with AVX-512 have more loads in flight, and need a longer lead to fill them.
    let lead = if S::ROOMY { 2048 } else { 768 };
    for line in 0..bytes.div_ceil(64) {
        s.prefetch(address.wrapping_add(lead + 64 * line));
    }
}

/// Weights that are fetched a share at a time while others are being multiplied.
pub(super) struct Upcoming {
    next: *const u8,
    lines: usize,
}

impl Upcoming {
    /// What a prefill reads after the bytes `piece` of `panel`, among `panels` of this `size`: the same piece of the
    /// next panel, else the next piece of the first, else whatever follows these panels.
    pub fn after(panels: &[u8], size: usize, panel: usize, piece: Range<usize>, shares: usize) -> Self {
        let start = match panel + 1 < panels.len() / size {
            true => (panel + 1) * size + piece.start,
            false if piece.end + piece.len() / 2 < size => piece.end,
            false => panels.len(),
        };
        Self { next: panels.as_ptr().wrapping_add(start), lines: piece.len().div_ceil(64 * shares) }
    }

    #[inline(always)]
    pub fn prefetch_share<S: Simd>(&mut self, s: S) {
        for _ in 0..self.lines {
            s.prefetch(self.next);
            self.next = self.next.wrapping_add(64);
        }
    }
}
