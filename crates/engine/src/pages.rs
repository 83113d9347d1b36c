//! Which KV pages hold which tokens. Integers only: the keys and values are in the program's state.
//!
//! The pages form a tree, in which a page's parent holds the tokens just before its own. A sequence holds a path from
//! the root. What a page has stored never changes: a sequence may only append to it, and where that would disturb
//! another's tokens it gets a copy. So prefix reuse, forks and beams are all one thing, a walk down the tree.

use std::collections::BTreeMap;

use hotshoe_graph::PAGE_TOKENS;

use crate::page_tree::{PageTree, Parent};

/// The most idle pages that are not full. Each saves little, and beams leave several behind at every step.
const SPARE_SCRAPS: usize = 128;

#[derive(Debug, Default)]
struct Page {
    /// Those whose keys and values it is known to hold. A step that failed has added none.
    tokens: Vec<u32>,
    /// Absent until something is stored.
    parent: Option<Parent>,
    holders: usize,
    /// The step in which a sequence last appended to it.
    claimed_in: u64,
    /// Its key in `idle`, while nobody holds it.
    released_at: u64,
}

/// The pages of one sequence. It must be given back with [`Pages::release`].
#[derive(Debug, Default)]
pub(crate) struct Held {
    pub pages: Vec<u32>,
    /// How many of the sequence's tokens need not be run.
    pub stored: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Pages {
    capacity: usize,
    spare: usize,
    /// Those that have ever been used. The others take no memory yet.
    pages: Vec<Page>,
    tree: PageTree,
    free: Vec<u32>,
    /// The pages of the tree that nobody holds, by when they were released: the scraps, and the full ones. A path is
    /// released from its end, so the oldest of all is a leaf.
    idle: [BTreeMap<u64, u32>; 2],
    releases: u64,
    step: u64,
    /// Each `[from, to]` that must be copied, in order, before the step runs.
    copies: Vec<[u32; 2]>,
}

impl Pages {
    /// Page ids `0..capacity`, of which it touches no more for the sake of keeping over `spare` idle ones.
    pub fn new(capacity: usize, spare: usize) -> Self {
        Self { capacity, spare, step: 1, ..Self::default() }
    }

    pub fn held(&self) -> usize {
        self.pages.len() - self.free.len() - self.idle()
    }

    pub fn idle(&self) -> usize {
        self.idle.iter().map(BTreeMap::len).sum()
    }

    /// How many more could be held.
    pub fn available(&self) -> usize {
        self.capacity - self.held()
    }

    /// Holds the longest start of `tokens` that is stored in the tree of this `root`.
    pub fn attach(&mut self, root: u64, tokens: &[u32]) -> Held {
        let (mut held, mut parent) = (Held::default(), Parent::Root(root));
        for wanted in tokens.chunks(PAGE_TOKENS) {
            let Some((length, page)) = self.tree.closest(parent, wanted) else { break };
            self.hold(page);
            held.pages.push(page);
            held.stored += length;
            parent = Parent::Page(page);
            if length < PAGE_TOKENS {
                break;
            }
        }
        held
    }

    pub fn release(&mut self, held: &mut Held) {
        self.cut(held, 0);
    }

    /// Keeps only the pages of the first `tokens`, which are stored.
    pub fn cut(&mut self, held: &mut Held, tokens: usize) {
        held.pages.drain(tokens.div_ceil(PAGE_TOKENS)..).rev().for_each(|page| self.let_go(page));
        held.stored = tokens;
    }

    /// How many of the [available](Self::available) pages [`reserve`](Self::reserve) would use up.
    pub fn needed(&self, held: &Held, tokens: usize) -> usize {
        let copy = self.page_to_copy(held).filter(|&page| self.pages[page as usize].holders > 1);
        tokens.div_ceil(PAGE_TOKENS) - held.pages.len() + usize::from(copy.is_some())
    }

    /// Lets the coming step store a sequence's tokens up to this count. What that needs must be available.
    pub fn reserve(&mut self, held: &mut Held, tokens: usize) {
        if let Some(source) = self.page_to_copy(held) {
            // Copies come before anything is stored, so the source may be given out again at once.
            self.let_go(source);
            let copy = self.allocate();
            self.copies.extend((copy != source).then_some([source, copy]));
            held.pages[held.stored / PAGE_TOKENS] = copy;
        }
        held.pages.resize_with(tokens.div_ceil(PAGE_TOKENS), || self.allocate());
        self.pages[held.pages[held.stored / PAGE_TOKENS] as usize].claimed_in = self.step;
    }

    /// Ends the reservations of one step, and gives the copies that must come before it.
    pub fn take_copies(&mut self) -> Vec<[u32; 2]> {
        self.step += 1;
        std::mem::take(&mut self.copies)
    }

    /// Records that all of `tokens` are now stored, and gives back what was reserved beyond them.
    pub fn commit(&mut self, held: &mut Held, root: u64, tokens: &[u32]) {
        held.pages.drain(tokens.len().div_ceil(PAGE_TOKENS)..).rev().for_each(|page| self.let_go(page));
        for (place, stored) in tokens.chunks(PAGE_TOKENS).enumerate().skip(held.stored / PAGE_TOKENS) {
            let parent = place.checked_sub(1).map_or(Parent::Root(root), |before| Parent::Page(held.pages[before]));
            // Two equal full pages would split the tree, and a walk could take the shorter branch.
            if stored.len() == PAGE_TOKENS
                && let Some((PAGE_TOKENS, twin)) = self.tree.closest(parent, stored)
            {
                self.hold(twin);
                self.let_go(std::mem::replace(&mut held.pages[place], twin));
                continue;
            }
            let (id, page) = (held.pages[place], &mut self.pages[held.pages[place] as usize]);
            page.parent.replace(parent).inspect(|&parent| self.tree.remove(parent, &page.tokens, id));
            stored.clone_into(&mut page.tokens);
            self.tree.insert(parent, stored, id);
        }
        held.stored = tokens.len();
    }

    /// Frees the whole tree of a `root`, of which nothing is held.
    pub fn forget(&mut self, root: u64) {
        let mut parents = vec![Parent::Root(root)];
        while let Some(parent) = parents.pop() {
            for id in self.tree.take_children(parent) {
                let page = &self.pages[id as usize];
                self.idle[page.tokens.len() / PAGE_TOKENS].remove(&page.released_at);
                self.free.push(id);
                parents.push(Parent::Page(id));
            }
        }
        // They are given out from the end, and neighbouring pages are quicker to read in turn.
        self.free.sort_unstable_by(|one, other| other.cmp(one));
    }

    /// The sequence's last page, if another has stored or will store something where its next token belongs.
    fn page_to_copy(&self, held: &Held) -> Option<u32> {
        let id = *held.pages.get(held.stored / PAGE_TOKENS)?;
        let page = &self.pages[id as usize];
        (page.tokens.len() != held.stored % PAGE_TOKENS || page.claimed_in == self.step).then_some(id)
    }

    fn hold(&mut self, id: u32) {
        let page = &mut self.pages[id as usize];
        if page.holders == 0 {
            self.idle[page.tokens.len() / PAGE_TOKENS].remove(&page.released_at);
        }
        page.holders += 1;
    }

    fn let_go(&mut self, id: u32) {
        let page = &mut self.pages[id as usize];
        page.holders -= 1;
        if page.holders == 0 && page.parent.is_none() {
            self.free.push(id);
        } else if page.holders == 0 {
            self.releases += 1;
            page.released_at = self.releases;
            self.idle[page.tokens.len() / PAGE_TOKENS].insert(self.releases, id);
        }
    }

    fn allocate(&mut self) -> u32 {
        let may_grow = self.pages.len() < self.capacity;
        let id = self.free.pop().or_else(|| self.evict(may_grow)).unwrap_or_else(|| {
            assert!(may_grow, "a page was reserved that was not available");
            self.pages.push(Page::default());
            self.pages.len() as u32 - 1
        });
        self.pages[id as usize] = Page { holders: 1, ..Page::default() };
        id
    }

    /// Takes the least recently used leaf out of the tree, unless it is better to grow.
    fn evict(&mut self, may_grow: bool) -> Option<u32> {
        let kinds =
            if may_grow && self.idle() <= self.spare { usize::from(self.idle[0].len() > SPARE_SCRAPS) } else { 2 };
        let oldest = self.idle[..kinds].iter_mut().filter_map(BTreeMap::first_entry).min_by_key(|entry| *entry.key());
        let id = oldest?.remove();
        let page = &self.pages[id as usize];
        self.tree.remove(page.parent?, &page.tokens, id);
        Some(id)
    }
}
