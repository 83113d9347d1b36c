//! The state that sliding and recurrent layers have at the end of a sequence. Integers only.
//!
//! Full attention keeps every position, so the tree of pages can resume anywhere. A sliding layer keeps only its window,
//! and a recurrent one only its latest state. Together these are a *trail*, and such a model can resume only where a
//! trail was kept: where a sequence ended, and at *landmarks* that it passed, where others are likely to part from it.

use std::{collections::VecDeque, mem, ops::Range};

use hotshoe_graph::{Extra, PAGE_TOKENS, StateRun, Step};

use crate::{Limits, page_tree::common_length};

/// Each attach compares its tokens with those of all.
const MOST_KEPT: usize = 256;

/// It must be given back to its [`Trails`].
#[derive(Debug, Default)]
pub(crate) struct Trail {
    root: u64,
    /// All that it has been through.
    tokens: Vec<u32>,
    /// Its window pages, from this one of the sequence on.
    first_page: usize,
    pages: Vec<u32>,
    /// Absent before the first token.
    slot: Option<u32>,
    /// The slots that the coming step fills, each with the count of tokens that it will then have seen.
    targets: Vec<(usize, u32)>,
    /// The counts of tokens at which a copy is to be kept.
    pub landmarks: Vec<usize>,
}

/// Ids with a count of their holders.
#[derive(Debug, Default)]
struct Counted {
    capacity: usize,
    holders: Vec<usize>,
    free: Vec<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct Trails {
    limits: Limits,
    pages: Counted,
    slots: Counted,
    /// Least recently used first.
    kept: VecDeque<Trail>,
    /// The slots of the coming step that no sequence needs: those of landmarks and guesses.
    extra_slots: usize,
    /// Each `[from, to]` of window pages that must be copied, in order, before the step runs.
    copies: Vec<[u32; 2]>,
}

impl Trails {
    pub fn new(limits: Limits) -> Self {
        let [pages, slots] = [limits.trails.window_pages, limits.trails.slots]
            .map(|capacity| Counted { capacity, ..Counted::default() });
        Self { limits, pages, slots, ..Self::default() }
    }

    /// Whether the model has none, and so can resume anywhere.
    pub fn are_needless(&self) -> bool {
        self.limits.window.is_none() && !self.limits.is_recurrent()
    }

    /// A trail through the longest start of `tokens` that a kept or a `pinned` one can give, and the length of that.
    pub fn attach<'a>(&mut self, root: u64, tokens: &[u32], pinned: impl Iterator<Item = &'a Trail>) -> (Trail, usize) {
        if self.are_needless() {
            return (Trail::default(), tokens.len());
        }
        let reach = |trail: &Trail| if trail.root == root { self.reach(trail, tokens) } else { 0 };
        let (length, place) = self.kept.iter().map(reach).zip(0..).max().unwrap_or_default();
        let better = pinned.map(|trail| (reach(trail), trail)).filter(|pin| pin.0 > length).max_by_key(|pin| pin.0);
        if let Some((length, pinned)) = better {
            return (self.copy_of(pinned, length, pinned.slot), length);
        }
        let Some(kept) = (length > 0).then(|| self.kept.remove(place)).flatten() else {
            return (Trail { root, ..Trail::default() }, 0);
        };
        let trail = self.copy_of(&kept, length, kept.slot);
        self.kept.push_back(kept);
        (trail, length)
    }

    /// Takes a trail back, and keeps it for reuse until the next [`trim`](Self::trim) at least.
    pub fn keep(&mut self, mut trail: Trail) {
        mem::take(&mut trail.targets).into_iter().for_each(|(_, slot)| self.slots.let_go(slot));
        if trail.tokens.is_empty() {
            return self.discard(trail);
        }
        let is_outdone = |kept: &Trail| {
            let is_covered =
                trail.first_page <= kept.first_page && (kept.slot.is_none() || kept.tokens.len() == trail.tokens.len());
            kept.root == trail.root && is_covered && trail.tokens.starts_with(&kept.tokens)
        };
        while let Some(outdone) = self.kept.iter().position(is_outdone).and_then(|place| self.kept.remove(place)) {
            self.discard(outdone);
        }
        self.kept.push_back(trail);
    }

    /// Drops the least recently used of the kept trails until they are within their share.
    pub fn trim(&mut self) {
        let (room, mut pages) = (self.limits.trails, 0);
        let most = if self.limits.is_recurrent() { room.spare_slots.min(MOST_KEPT) } else { MOST_KEPT };
        let fitting = self.kept.iter().rev().take(most).take_while(|kept| {
            pages += kept.pages.len();
            pages <= room.spare_window_pages
        });
        let count = fitting.count().max(1);
        while self.kept.len() > count && self.evict() {}
    }

    /// How many more states than one for each sequence the coming step can save.
    pub fn extra_slots(&self) -> usize {
        let needed = 2 * self.limits.max_sequences + self.extra_slots;
        if self.limits.is_recurrent() { self.slots.capacity.saturating_sub(needed) } else { usize::MAX }
    }

    /// Lets the coming step run the `positions` of a sequence, the last of which are `guesses`. It fails, and changes
    /// nothing of `trail`, only while sessions hold the room.
    pub fn reserve(&mut self, trail: &mut Trail, positions: Range<usize>, guesses: usize) -> bool {
        let (Range { start, end }, mut lengths) = (positions, Vec::new());
        if self.limits.is_recurrent() {
            let passed = trail.landmarks.iter().copied().filter(|&length| start < length && length < end - guesses);
            lengths.extend((end - guesses..=end).chain(passed.take(self.extra_slots() - guesses)));
        }
        let pages = self.limits.window.map_or(0, |_| end.div_ceil(PAGE_TOKENS) - trail.first_page);
        let last = trail.pages.last().copied().filter(|_| !start.is_multiple_of(PAGE_TOKENS));
        let shared = |pages: &Counted| last.filter(|&page| pages.holders[page as usize] > 1);
        while self.slots.available() < lengths.len()
            || self.pages.available() < pages - trail.pages.len() + usize::from(shared(&self.pages).is_some())
        {
            if !self.evict() {
                return false;
            }
        }
        if let Some(source) = shared(&self.pages) {
            self.pages.let_go(source);
            trail.pages.pop();
            trail.pages.push(self.pages.allocate());
            self.copies.push([source, trail.pages[trail.pages.len() - 1]]);
        }
        trail.pages.resize_with(pages, || self.pages.allocate());
        self.extra_slots += lengths.len().saturating_sub(1);
        trail.targets.extend(lengths.into_iter().map(|length| (length, self.slots.allocate())));
        true
    }

    /// Ends the reservations of one step, and gives the copies that must come before it.
    pub fn take_copies(&mut self) -> Vec<[u32; 2]> {
        self.extra_slots = 0;
        mem::take(&mut self.copies)
    }

    /// Records that the sequence has been through all of `tokens`, and lets go of what is now behind it.
    pub fn commit(&mut self, trail: &mut Trail, tokens: &[u32]) {
        if self.are_needless() {
            return;
        }
        let (before, targets) = (trail.tokens.len(), mem::take(&mut trail.targets));
        trail.tokens.extend_from_slice(&tokens[before..]);
        let saved = |length| targets.iter().find(|target| target.0 == length).map(|target| target.1);
        for &length in trail.landmarks.iter().filter(|&&length| before < length && length <= tokens.len()) {
            if saved(length).is_some() || !self.limits.is_recurrent() {
                let landmark = self.copy_of(trail, length, saved(length));
                self.keep(landmark);
            }
        }
        let latest = saved(tokens.len());
        let unused = targets.iter().map(|target| target.1).filter(|&slot| Some(slot) != latest);
        unused.chain(mem::replace(&mut trail.slot, latest)).for_each(|slot| self.slots.let_go(slot));
        if self.limits.window.is_some() {
            let (first, end) =
                (self.limits.first_window_page(tokens.len()).max(trail.first_page), tokens.len().div_ceil(PAGE_TOKENS));
            trail.pages.drain(end - trail.first_page..).for_each(|page| self.pages.let_go(page));
            trail.pages.drain(..first - trail.first_page).for_each(|page| self.pages.let_go(page));
            trail.first_page = first;
        }
    }

    /// The most of `tokens` after which `kept` can resume.
    fn reach(&self, kept: &Trail, tokens: &[u32]) -> usize {
        match self.limits.is_recurrent() {
            true if tokens.starts_with(&kept.tokens) => kept.tokens.len(),
            true => 0,
            false => Some(common_length(&kept.tokens, tokens))
                .filter(|&length| self.limits.first_window_page(length) >= kept.first_page)
                .unwrap_or(0),
        }
    }

    /// `trail` as it was after `length` tokens, when its state was in `slot`. The two share their pages.
    fn copy_of(&mut self, trail: &Trail, length: usize, slot: Option<u32>) -> Trail {
        let first_page = self.limits.first_window_page(length);
        let places = self
            .limits
            .window
            .map_or(0..0, |_| first_page - trail.first_page..length.div_ceil(PAGE_TOKENS) - trail.first_page);
        let pages = trail.pages[places].to_vec();
        pages.iter().for_each(|&page| self.pages.holders[page as usize] += 1);
        slot.inspect(|&slot| self.slots.holders[slot as usize] += 1);
        Trail { root: trail.root, tokens: trail.tokens[..length].to_vec(), first_page, pages, slot, ..Trail::default() }
    }

    fn evict(&mut self) -> bool {
        self.kept.pop_front().map(|oldest| self.discard(oldest)).is_some()
    }

    fn discard(&mut self, trail: Trail) {
        trail.pages.into_iter().for_each(|page| self.pages.let_go(page));
        trail.slot.into_iter().for_each(|slot| self.slots.let_go(slot));
    }

    /// The pages and slots that are held once nothing is kept for reuse.
    #[cfg(test)]
    pub fn leaked(&mut self) -> usize {
        while self.evict() {}
        [&self.pages, &self.slots].map(|ids| ids.capacity - ids.available()).iter().sum()
    }
}

impl Trail {
    /// Adds to `step` what its sequence's `positions`, which were reserved, need of it.
    pub fn push_to(&self, step: &mut Step, limits: &Limits, positions: Range<usize>) {
        if limits.window.is_some() {
            let behind = std::iter::repeat_n(-1, self.first_page);
            step.push_extra(Extra::WindowTable, behind.chain(self.pages.iter().map(|&page| page as i32)));
        }
        let mut source = self.slot.map_or(StateRun::FRESH, |slot| slot as i32);
        for position in positions.filter(|_| limits.is_recurrent()) {
            let target = self.targets.iter().find(|target| target.0 == position + 1);
            let target = target.map_or(StateRun::UNSAVED, |target| target.1 as i32);
            step.push_extra(Extra::States, [mem::replace(&mut source, StateRun::CARRIED), target]);
        }
    }
}

impl Counted {
    fn available(&self) -> usize {
        self.capacity - self.holders.len() + self.free.len()
    }

    /// One must be available.
    fn allocate(&mut self) -> u32 {
        let id = self.free.pop().unwrap_or(self.holders.len() as u32);
        self.holders.resize(self.holders.len().max(id as usize + 1), 0);
        self.holders[id as usize] = 1;
        id
    }

    fn let_go(&mut self, id: u32) {
        self.holders[id as usize] -= 1;
        self.free.extend((self.holders[id as usize] == 0).then_some(id));
    }
}
