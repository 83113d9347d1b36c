//! Finds a KV page by its parent and its tokens, in time that hardly grows with the number of its siblings.

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Parent {
    /// Sequences whose equal tokens have other keys and values, as under another adapter, have a tree of their own.
    Root(u64),
    Page(u32),
}

/// Each page's parent, tokens and id. In this order, the page most like some tokens is next to where they would go.
#[derive(Debug, Default)]
pub(crate) struct PageTree(BTreeSet<(Parent, Vec<u32>, u32)>);

impl PageTree {
    pub fn insert(&mut self, parent: Parent, tokens: &[u32], page: u32) {
        self.0.insert((parent, tokens.into(), page));
    }

    pub fn remove(&mut self, parent: Parent, tokens: &[u32], page: u32) {
        self.0.remove(&(parent, tokens.into(), page));
    }

    /// The child that starts with the most of `tokens`, after that number, which is not 0.
    ///
    /// One that holds nothing further wins a tie, since it may be appended to without a copy.
    pub fn closest(&self, parent: Parent, tokens: &[u32]) -> Option<(usize, u32)> {
        let place = &(parent, tokens.into(), 0);
        let neighbours = self.0.range(..place).next_back().into_iter().chain(self.0.range(place..).next());
        let lengths = neighbours.filter(|child| child.0 == parent).map(|child| common_length(&child.1, tokens));
        let length = lengths.max().filter(|&length| length > 0)?;
        Some((length, self.0.range((parent, tokens[..length].into(), 0)..).next()?.2))
    }

    /// Removes the children of `parent`, and gives them.
    pub fn take_children(&mut self, parent: Parent) -> Vec<u32> {
        let from_first = self.0.range((parent, Vec::new(), 0)..);
        let children = Vec::from_iter(from_first.take_while(|child| child.0 == parent).cloned());
        children.iter().filter_map(|child| self.0.take(child)).map(|child| child.2).collect()
    }
}

/// How many tokens two sequences start with in common.
pub(crate) fn common_length(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn the_closest_child_is_the_one_that_a_scan_finds(
            pages in vec((0..3u32, vec(0..3u32, 1..5)), 0..40),
            wanted in vec(0..3u32, 1..5),
        ) {
            let mut tree = PageTree::default();
            pages.iter().zip(0..).for_each(|((parent, tokens), id)| tree.insert(Parent::Page(*parent), tokens, id));
            let children = Vec::from_iter((0..pages.len() as u32).filter(|&id| pages[id as usize].0 == 1));
            let rank = |id: u32| {
                let tokens = &pages[id as usize].1;
                (common_length(tokens, &wanted), wanted.starts_with(tokens))
            };
            let best = children.iter().copied().map(rank).max().filter(|best| best.0 > 0);
            let found = tree.closest(Parent::Page(1), &wanted);
            prop_assert_eq!(found.map(|(_, id)| rank(id)), best);
            prop_assert!(found.is_none_or(|(length, id)| length == rank(id).0 && children.contains(&id)));

            let mut taken = tree.take_children(Parent::Page(1));
            taken.sort();
            prop_assert_eq!((tree.0.len() + taken.len(), taken), (pages.len(), children));
        }
    }
}
