//! The part of a phase that is dealt to one thread.

use std::ops::Range;

/// The unclaimed items of one thread, and what a claim must know of their phase, in one word that is read at once.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Share(pub u64);

impl Share {
    pub const MAX_ITEMS: usize = (1 << 24) - 1;
    const GREEDY: u64 = 1 << 63;

    /// The owner of a `greedy` share takes nearly all of it at once.
    pub fn new(items: Range<usize>, threads: usize, greedy: bool) -> Self {
        let flag = if greedy { Self::GREEDY } else { 0 };
        Self(items.start as u64 | (items.end as u64) << 24 | (threads as u64) << 48 | flag)
    }

    pub fn items(self) -> Range<usize> {
        self.0 as usize & Self::MAX_ITEMS..(self.0 >> 24) as usize & Self::MAX_ITEMS
    }

    /// The size of the phase's team.
    pub fn threads(self) -> usize {
        ((self.0 & !Self::GREEDY) >> 48) as usize
    }

    /// Some items and what is left, unless there are none. The owner takes from the front, and a thief from the back.
    ///
    /// A claim is a fraction of what is left, so that claims are few at first and small at the end.
    pub fn claim(self, by_owner: bool) -> Option<(Range<usize>, Self)> {
        let (Range { start, end }, greedy) = (self.items(), self.0 & Self::GREEDY != 0);
        let count = match (greedy, by_owner) {
            (true, true) => end - start - (end - start) / 8,
            (true, false) => (end - start).div_ceil(2),
            (false, _) => (end - start).div_ceil(4),
        };
        let (claimed, left) = match by_owner {
            true => (start..start + count, start + count..end),
            false => (end - count..end, start..end - count),
        };
        (count > 0).then(|| (claimed, Self::new(left, self.threads(), greedy)))
    }
}
