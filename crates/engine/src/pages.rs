//! Which KV pages hold which sequence's tokens. Integers only: the keys and values are in the program's state.

use std::ops::Range;

use hotshoe_graph::PAGE_TOKENS;
use hotshoe_tensor::{Result, error};

/// Names a live sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SequenceId(u64);

#[derive(Debug, Default)]
struct Sequence {
    /// The tokens whose keys and values are known to be in `pages`. A step that failed has added none.
    stored: Vec<u32>,
    pages: Vec<u32>,
}

/// Hands out page ids, used ones before untouched ones, since a page takes memory from its first use.
#[derive(Debug)]
struct Pool {
    freed: Vec<u32>,
    untouched: Range<u32>,
}

impl Pool {
    fn allocate(&mut self) -> Option<u32> {
        self.freed.pop().or_else(|| self.untouched.next())
    }

    /// Shortens `sequence` to its first `tokens` and takes back the pages that it no longer needs.
    fn shrink(&mut self, sequence: &mut Sequence, tokens: usize) {
        sequence.stored.truncate(tokens);
        self.freed.extend(sequence.pages.drain(tokens.div_ceil(PAGE_TOKENS)..).rev());
    }
}

/// The pages of every live sequence, and of the last one to finish.
#[derive(Debug)]
pub(crate) struct PageTable {
    pool: Pool,
    /// The one that ran longest ago comes first.
    live: Vec<(SequenceId, Sequence)>,
    /// Kept in case the next prompt starts the same way.
    previous: Sequence,
    opened: u64,
}

impl PageTable {
    /// A table over page ids `0..pages`.
    pub fn new(pages: u32) -> Self {
        let pool = Pool { freed: Vec::new(), untouched: 0..pages };
        Self { pool, live: Vec::new(), previous: Sequence::default(), opened: 0 }
    }

    /// Starts a sequence with nothing stored.
    pub fn open(&mut self) -> SequenceId {
        self.opened += 1;
        self.live.push((SequenceId(self.opened), Sequence::default()));
        SequenceId(self.opened)
    }

    /// Gives a new sequence as much of `prefix` as the previous one stored, and frees the rest. Returns that length.
    pub fn inherit(&mut self, id: SequenceId, prefix: &[u32]) -> usize {
        let mut previous = std::mem::take(&mut self.previous);
        let shared = previous.stored.iter().zip(prefix).take_while(|(stored, token)| stored == token).count();
        self.pool.shrink(&mut previous, shared);
        let index = self.index(id);
        debug_assert!(self.live[index].1.pages.is_empty());
        self.live[index].1 = previous;
        shared
    }

    /// How many of a sequence's tokens need not be run again.
    pub fn stored(&self, id: SequenceId) -> usize {
        self.live[self.index(id)].1.stored.len()
    }

    /// The pages for a sequence's first `tokens`. When the pool is empty they are taken from the previous sequence,
    /// then from those that ran longest ago, which will compute their tokens again.
    pub fn reserve(&mut self, id: SequenceId, tokens: usize) -> Result<&[u32]> {
        let index = self.index(id);
        self.live[index..].rotate_left(1);
        let ((_, sequence), others) = self.live.split_last_mut().expect("the sequence is live");
        let mut victims = [&mut self.previous].into_iter().chain(others.iter_mut().map(|(_, other)| other));
        let needed = tokens.div_ceil(PAGE_TOKENS);
        while sequence.pages.len() < needed {
            if let Some(page) = self.pool.allocate() {
                sequence.pages.push(page);
            } else {
                let victim =
                    victims.next().ok_or_else(|| error!(OutOfMemory, "the KV cache cannot hold {tokens} tokens"))?;
                self.pool.shrink(victim, 0);
            }
        }
        Ok(&sequence.pages[..needed])
    }

    /// Records that a step stored a sequence's next `tokens`.
    pub fn commit(&mut self, id: SequenceId, tokens: &[u32]) {
        let index = self.index(id);
        self.live[index].1.stored.extend_from_slice(tokens);
    }

    /// Forgets all that a sequence has stored after its first `tokens`.
    pub fn rewind(&mut self, id: SequenceId, tokens: usize) {
        let index = self.index(id);
        let sequence = &mut self.live[index].1;
        self.pool.shrink(sequence, tokens.min(sequence.stored.len()));
    }

    /// Ends a sequence. With `keep`, what it stored replaces the previous one's; a sequence that never ran leaves that.
    pub fn close(&mut self, id: SequenceId, keep: bool) {
        let (_, mut sequence) = self.live.remove(self.index(id));
        if keep && !sequence.stored.is_empty() {
            std::mem::swap(&mut sequence, &mut self.previous);
        }
        self.pool.shrink(&mut sequence, 0);
    }

    fn index(&self, id: SequenceId) -> usize {
        self.live.iter().rposition(|&(live, _)| live == id).expect("a sequence is not used after it is closed")
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn store(table: &mut PageTable, id: SequenceId, tokens: usize) -> Vec<u32> {
        let pages = table.reserve(id, table.stored(id) + tokens).unwrap().to_vec();
        table.commit(id, &vec![7; tokens]);
        pages
    }

    #[test]
    fn used_pages_are_handed_out_before_untouched_ones() {
        let mut table = PageTable::new(100);
        let first = table.open();
        assert_eq!(store(&mut table, first, 2 * PAGE_TOKENS + 1), [0, 1, 2]);
        table.close(first, true);
        let second = table.open();
        assert_eq!(table.inherit(second, &[7, 7, 8]), 2);
        assert_eq!(store(&mut table, second, 3 * PAGE_TOKENS), [0, 1, 2, 3]);
    }

    #[test]
    fn an_empty_pool_takes_from_the_previous_sequence_then_from_the_longest_idle() {
        let mut table = PageTable::new(4);
        let [finished, recent, idle, growing] = [(); 4].map(|()| table.open());
        for id in [finished, idle, recent, growing] {
            store(&mut table, id, PAGE_TOKENS);
        }
        table.close(finished, true);
        store(&mut table, growing, PAGE_TOKENS);
        assert_eq!([table.stored(idle), table.stored(recent)], [PAGE_TOKENS; 2]);
        store(&mut table, growing, 1);
        assert_eq!([table.stored(idle), table.stored(recent)], [0, PAGE_TOKENS]);
        assert!(table.reserve(growing, 4 * PAGE_TOKENS + 1).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn every_page_has_exactly_one_owner(actions in prop::collection::vec((0..5, 0..8usize, 1..80usize), 0..100)) {
            const PAGES: u32 = 6;
            let mut table = PageTable::new(PAGES);
            let mut ids = Vec::new();
            for (action, pick, tokens) in actions {
                let pick = pick % ids.len().max(1);
                match action {
                    _ if action == 0 || ids.is_empty() => {
                        ids.push(table.open());
                        table.inherit(ids[ids.len() - 1], &vec![7; tokens]);
                    }
                    1 => table.close(ids.swap_remove(pick), tokens % 2 == 0),
                    _ => {
                        let room = PAGES as usize * PAGE_TOKENS - table.stored(ids[pick]);
                        store(&mut table, ids[pick], tokens.min(room));
                    }
                }
                let mut pages: Vec<u32> = table.pool.untouched.clone().chain(table.pool.freed.clone()).collect();
                for sequence in table.live.iter().map(|(_, sequence)| sequence).chain([&table.previous]) {
                    prop_assert_eq!(sequence.pages.len(), sequence.stored.len().div_ceil(PAGE_TOKENS));
                    pages.extend(&sequence.pages);
                }
                pages.sort_unstable();
                prop_assert_eq!(pages, Vec::from_iter(0..PAGES));
            }
        }
    }
}
