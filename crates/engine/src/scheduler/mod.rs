//! Decides which tokens the next step runs. Integers and lists only.
//!
//! Lanes are served in order of arrival. Each that is decoding gets its token in every step, and prompts share what is
//! left. When pages run out, the latest arrival gives its up and computes them again later, so the earliest always ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    sync::{Arc, Weak},
};

use hotshoe_graph::PAGE_TOKENS;

use crate::{
    Limits, Source,
    lane::{Lane, root},
    page_tree::common_length,
    pages::{Held, Pages},
    trails::{Trail, Trails},
};

/// Beside decoding lanes, which wait for the step, prompts get this share of `prefill_chunk`.
const MIXED_SHARE: usize = 4;
/// The most rows of logits that one lane gets from a step, since each is as wide as the vocabulary.
const MOST_ROWS: usize = 128;
/// A chat template often renders a turn's opening otherwise once it is past, so the next turn parts from the prompt
/// within this many tokens of its end.
const OPENING_TOKENS: usize = 16;

/// What a generator is doing, and has done since it was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The requests that have a sequence in the current step.
    pub running: usize,
    /// The other requests that have not ended.
    pub waiting: usize,
    /// The KV pages that requests and sessions hold.
    pub used_pages: usize,
    /// The pages that hold only prefixes for reuse, and can be taken back.
    pub cached_pages: usize,
    /// The most pages there can be.
    pub total_pages: usize,
    /// The steps of the model.
    pub steps: u64,
    /// The tokens that those steps ran, guesses included.
    pub step_tokens: u64,
    /// How often a sequence gave up its pages to an earlier one.
    pub preemptions: u64,
}

/// One lane's part of a step.
#[derive(Clone, Debug)]
pub(crate) struct Slice {
    /// Its place among the lanes that were planned for.
    pub lane: usize,
    /// Those of its tokens, and then of its guesses, that run.
    pub positions: Range<usize>,
    /// How many of the last of those give logits.
    pub rows: usize,
}

pub(crate) struct Scheduler {
    limits: Limits,
    pub pages: Pages,
    pub trails: Trails,
    /// What sessions keep, oldest first. They give way before any lane does.
    pins: BTreeMap<u64, (Held, Trail)>,
    pinned: u64,
    /// The audio that has pages, by its roots. Nobody can ask for those once it is dropped.
    audio: BTreeMap<[u64; 2], Weak<Source>>,
    pub stats: Stats,
}

impl Scheduler {
    pub fn new(limits: Limits) -> Self {
        let (pages, stats) =
            (Pages::new(limits.pages(), limits.spare_pages), Stats { total_pages: limits.pages(), ..Stats::default() });
        Self {
            limits,
            pages,
            trails: Trails::new(limits),
            pins: BTreeMap::new(),
            pinned: 0,
            audio: BTreeMap::new(),
            stats,
        }
    }

    /// Reserves the pages of the next step. `lanes` are all that are active, in order of arrival. The first has a slice.
    pub fn plan(&mut self, lanes: &mut [&mut Lane]) -> Vec<Slice> {
        let seats = lanes.len().min(self.limits.max_sequences);
        let dropped = self.audio.extract_if(.., |_, source| source.strong_count() == 0);
        dropped.flat_map(|(roots, _)| roots).for_each(|root| self.pages.forget(root));
        self.seat(lanes, seats);
        let mut budget = self.prompt_budget(&lanes[..seats]);
        let (mut slices, mut may_start) = (Vec::new(), true);
        for index in 0..seats {
            let (earlier, [lane, later @ ..]) = lanes.split_at_mut(index) else { break };
            let (start, length) = (lane.held.stored, lane.tokens.len());
            if !lane.is_decoding() && !lane.is_running && !slices.is_empty() {
                if budget == 0 || !may_start || is_being_computed(lane, earlier, &slices) {
                    continue;
                }
                // Started with less than room for its prompt and a page for each other, it would soon be preempted.
                may_start = self.make_room(lane, length, slices.len(), &mut []);
                if !may_start {
                    continue;
                }
            }
            let before_long = self.limits.long_after.and_then(|most| most.checked_sub(length)).unwrap_or(usize::MAX);
            lane.guesses.truncate(before_long.min(self.trails.extra_slots()));
            if self.pages.needed(&lane.held, length + lane.guesses.len()) > self.pages.available() {
                lane.guesses.clear();
            }
            let end = match lane.is_decoding() {
                true => length + lane.guesses.len(),
                false => length.min(start + budget).min(lane.next_row + MOST_ROWS),
            };
            let preemptions = self.stats.preemptions;
            let has_room = end > start && self.make_room(lane, end, 0, later);
            may_start &= self.stats.preemptions == preemptions && (has_room || end == start);
            if has_room {
                self.pages.reserve(&mut lane.held, end);
                while !self.trails.reserve(&mut lane.trail, start..end, lane.guesses.len()) {
                    assert!(self.unpin_oldest(), "the trails have less room than their sequences need");
                }
                budget -= if lane.is_decoding() { 0 } else { end - start };
                budget = budget.saturating_sub(self.reserve_source(lane));
                lane.is_running = true;
                lane.reused.get_or_insert(
                    lane.source.as_ref().map_or(start, |source| source.length.min(lane.source_held.stored)),
                );
                slices.push(Slice { lane: index, positions: start..end, rows: end.saturating_sub(lane.next_row) });
            }
        }
        self.stats.steps += u64::from(!slices.is_empty());
        self.stats.step_tokens += slices.iter().map(|slice| slice.positions.len() as u64).sum::<u64>();
        slices
    }

    /// Records that a step has stored a lane's first `tokens`.
    pub fn commit(&mut self, lane: &mut Lane, tokens: usize) {
        let root = lane.root();
        self.pages.commit(&mut lane.held, root, &lane.tokens[..tokens]);
        self.trails.commit(&mut lane.trail, &lane.tokens[..tokens]);
    }

    /// Records that the encoder has stored a lane's source.
    pub fn commit_source(&mut self, lane: &mut Lane) {
        lane.source
            .iter()
            .for_each(|source| self.pages.commit(&mut lane.source_held, source.roots()[0], &source.marks));
    }

    /// Takes back the pages of a lane that is resting, has ended or is preempted.
    pub fn vacate(&mut self, lane: &mut Lane) {
        self.pages.release(&mut lane.held);
        self.pages.release(&mut lane.source_held);
        self.trails.keep(mem::take(&mut lane.trail));
        lane.guesses.clear();
        lane.is_running = false;
    }

    /// Keeps what is stored of `tokens` until it is unpinned, or until a lane has no other pages to take.
    pub fn pin(&mut self, adapter: u64, tokens: &[u32]) -> u64 {
        let (held, trail, _) = self.attach(root(adapter, self.limits.is_long(tokens.len())), tokens);
        self.pinned += 1;
        self.pins.insert(self.pinned, (held, trail));
        self.pinned
    }

    pub fn unpin(&mut self, pin: u64) {
        if let Some((mut held, trail)) = self.pins.remove(&pin) {
            self.pages.release(&mut held);
            self.trails.keep(trail);
        }
    }

    /// Forgets every page. Pins that are still about then name nothing.
    pub fn reset(&mut self) {
        *self = Self { pinned: self.pinned, ..Self::new(self.limits) };
    }

    /// Finds what is stored for each of the first `seats` lanes that is not running.
    fn seat(&mut self, lanes: &mut [&mut Lane], seats: usize) {
        // All let go before any attaches, since a beam may go on from the trail of another.
        for (place, lane) in lanes.iter_mut().enumerate() {
            let is_long = self.limits.is_long(lane.tokens.len());
            if !lane.is_running || lane.is_long != is_long || place >= seats && !self.trails.are_needless() {
                self.vacate(lane);
                lane.is_long = is_long;
            }
        }
        for lane in lanes[..seats].iter_mut().filter(|lane| !lane.is_running) {
            let matched;
            (lane.held, lane.trail, matched) = self.attach(lane.root(), &lane.tokens[..lane.next_row]);
            lane.source_held = lane.source.as_deref().map(|source| self.attach_source(source)).unwrap_or_default();
            // Where it parts from an earlier sequence, where the next turn may part from it, and where its replies do.
            let landmarks =
                [(matched, PAGE_TOKENS), (lane.next_row.saturating_sub(OPENING_TOKENS), 1), (lane.next_row, 1)];
            let worthwhile = landmarks.into_iter().filter(|&(length, gain)| length >= lane.held.stored + gain);
            lane.trail.landmarks = BTreeSet::from_iter(worthwhile.map(|(length, _)| length)).into_iter().collect();
        }
        self.trails.trim();
    }

    /// Holds the longest start of `tokens` that has both pages and a trail. Tells too how many have pages.
    fn attach(&mut self, root: u64, tokens: &[u32]) -> (Held, Trail, usize) {
        let mut held = self.pages.attach(root, tokens);
        let matched = held.stored;
        let pinned = self.pins.values().map(|(_, trail)| trail);
        let (trail, length) = self.trails.attach(root, &tokens[..matched], pinned);
        self.pages.cut(&mut held, length);
        (held, trail, matched)
    }

    /// Holds all of a source's pages, or none: each of its positions depends on all the others.
    fn attach_source(&mut self, source: &Source) -> Held {
        let mut held = self.pages.attach(source.roots()[0], &source.marks);
        if held.stored < source.marks.len() {
            self.pages.release(&mut held);
        }
        held
    }

    /// Finds pages for a source that is yet to be stored, and gives how many positions the encoder will run.
    fn reserve_source(&mut self, lane: &mut Lane) -> usize {
        let Some(source) = lane.source_to_encode().cloned() else { return 0 };
        self.pages.reserve(&mut lane.source_held, source.length);
        self.audio.extend(source.features.is_some().then(|| (source.roots(), Arc::downgrade(&source))));
        source.length
    }

    fn unpin_oldest(&mut self) -> bool {
        self.pins.keys().next().copied().map(|oldest| self.unpin(oldest)).is_some()
    }

    /// The tokens of a step that are left for the lanes that are not decoding. It is at least 1 if there are any.
    fn prompt_budget(&self, lanes: &[&mut Lane]) -> usize {
        let decoded: usize = lanes.iter().filter(|lane| lane.is_decoding()).map(|lane| 1 + lane.guesses.len()).sum();
        let chunk = self.limits.prefill_chunk;
        if decoded == 0 { chunk } else { (chunk - decoded).min(chunk.div_ceil(MIXED_SHARE)) }
    }

    /// Whether `lane` can have pages for `tokens` with some to `spare`, once pins and then `victims` have given way.
    fn make_room(&mut self, lane: &Lane, tokens: usize, spare: usize, victims: &mut [&mut Lane]) -> bool {
        let mut victims =
            victims.iter_mut().rev().filter(|victim| victim.held.pages.len() + victim.source_held.pages.len() > 0);
        let spare = spare + lane.source_to_encode().map_or(0, |source| source.marks.len() / PAGE_TOKENS);
        while self.pages.needed(&lane.held, tokens) + spare > self.pages.available() {
            if !self.unpin_oldest() {
                let Some(victim) = victims.next() else { return false };
                self.stats.preemptions += u64::from(victim.is_running);
                self.vacate(victim);
            }
        }
        true
    }
}

/// Whether waiting a step would let `lane` reuse a page that an earlier one is storing in this step.
fn is_being_computed(lane: &Lane, earlier: &[&mut Lane], slices: &[Slice]) -> bool {
    slices.iter().any(|slice| {
        let other = &earlier[slice.lane];
        if other.source_to_encode().is_some() && other.root() == lane.root() {
            return true;
        }
        let shared =
            if other.root() == lane.root() { common_length(&other.tokens, &lane.tokens[..lane.next_row]) } else { 0 };
        slice.positions.start < shared && shared >= lane.held.stored + PAGE_TOKENS
    })
}

#[cfg(test)]
mod tests;
