//! Keeps weights arriving from memory while others are multiplied.

use std::{ops::Range, slice, sync::LazyLock};

use crate::simd::Simd;

/// The most runs of panels that decoding reads at once.
pub(super) const STREAMS: usize = 4;

/// How many runs to read at once, and how far ahead of each its bytes are asked for. Neither changes a result.
///
/// Most cores fill the path to memory only with several long streams, each advancing a few lines at a time. Zen 5 fills
/// it with one, and loses a quarter of its bandwidth to four.
static PATTERN: LazyLock<(usize, usize)> = LazyLock::new(|| {
    // Only AMD has the first, and only from Zen 5 on the second.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("sse4a") && is_x86_feature_detected!("avxvnni") {
        return (1, 4096);
    }
    (STREAMS, 768)
});

/// The next panel of each stream, with its index.
pub(super) struct Step<'a> {
    panels: [(usize, &'a [u8]); STREAMS],
    count: usize,
    lead: usize,
}

impl<'a> Step<'a> {
    /// Cuts `panels` of this `size` into streams, and walks along them together.
    pub fn all(panels: &'a [u8], size: usize) -> impl Iterator<Item = Self> {
        let (count, (streams, lead)) = (panels.len() / size, *PATTERN);
        let length = count.div_ceil(streams);
        (0..length).map(move |first| {
            let mut step = Self { panels: Default::default(), count: 0, lead };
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

    /// Asks for as many bytes, further along a stream, as are about to be read at `address`.
    #[inline(always)]
    pub fn prefetch<S: Simd>(&self, s: S, address: *const u8, bytes: usize) {
        for line in 0..bytes.div_ceil(64) {
            s.prefetch(address.wrapping_add(self.lead + 64 * line));
        }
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
