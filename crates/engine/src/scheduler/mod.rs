//! Decides which tokens the next step runs. Integers and lists only.
//!
//! Lanes are served in order of arrival. Each that is decoding gets its token in every step, and prompts share what is
//! left. When pages run out, the latest arrival gives its up and computes them again later, so the earliest always ends.

use std::{collections::BTreeMap, ops::Range};

use hotshoe_graph::PAGE_TOKENS;

use crate::{
    Limits,
    lane::Lane,
    pages::{Held, Pages, common_length},
};

/// Beside decoding lanes, which wait for the step, prompts get this share of `prefill_chunk`.
const MIXED_SHARE: usize = 4;
/// The most rows of logits that one lane gets from a step, since each is as wide as the vocabulary.
const MOST_ROWS: usize = 128;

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
    /// What sessions keep, oldest first. They give way before any lane does.
    pins: BTreeMap<u64, Held>,
    pinned: u64,
    pub stats: Stats,
}

impl Scheduler {
    pub fn new(limits: Limits) -> Self {
        let (pages, stats) = (Pages::new(limits.pages(), limits.spare_pages), Stats::default());
        Self { limits, pages, pins: BTreeMap::new(), pinned: 0, stats: Stats { total_pages: limits.pages(), ..stats } }
    }

    /// Reserves the pages of the next step. `lanes` are all that are active, in order of arrival. The first has a slice.
    pub fn plan(&mut self, lanes: &mut [&mut Lane]) -> Vec<Slice> {
        let seats = lanes.len().min(self.limits.max_sequences);
        for lane in lanes[..seats].iter_mut().filter(|lane| !lane.is_running) {
            self.pages.release(&mut lane.held);
            lane.held = self.pages.attach(lane.adapter_key(), &lane.tokens[..lane.next_row]);
            lane.guesses.clear();
        }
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
                budget -= if lane.is_decoding() { 0 } else { end - start };
                lane.is_running = true;
                lane.reused.get_or_insert(start);
                slices.push(Slice { lane: index, positions: start..end, rows: end.saturating_sub(lane.next_row) });
            }
        }
        self.stats.steps += u64::from(!slices.is_empty());
        self.stats.step_tokens += slices.iter().map(|slice| slice.positions.len() as u64).sum::<u64>();
        slices
    }

    /// Takes back the pages of a lane that is resting, has ended or is preempted.
    pub fn vacate(&mut self, lane: &mut Lane) {
        self.pages.release(&mut lane.held);
        lane.guesses.clear();
        lane.is_running = false;
    }

    /// Keeps what is stored of `tokens` until it is unpinned, or until a lane has no other pages to take.
    pub fn pin(&mut self, adapter: u64, tokens: &[u32]) -> u64 {
        self.pinned += 1;
        self.pins.insert(self.pinned, self.pages.attach(adapter, tokens));
        self.pinned
    }

    pub fn unpin(&mut self, pin: u64) {
        self.pins.remove(&pin).iter_mut().for_each(|held| self.pages.release(held));
    }

    /// Forgets every page. Pins that are still about then name nothing.
    pub fn reset(&mut self) {
        *self = Self { pinned: self.pinned, ..Self::new(self.limits) };
    }

    /// The tokens of a step that are left for the lanes that are not decoding. It is at least 1 if there are any.
    fn prompt_budget(&self, lanes: &[&mut Lane]) -> usize {
        let decoded: usize = lanes.iter().filter(|lane| lane.is_decoding()).map(|lane| 1 + lane.guesses.len()).sum();
        let chunk = self.limits.prefill_chunk;
        if decoded == 0 { chunk } else { (chunk - decoded).min(chunk.div_ceil(MIXED_SHARE)) }
    }

    /// Whether `lane` can have pages for `tokens` with some to `spare`, once pins and then `victims` have given way.
    fn make_room(&mut self, lane: &Lane, tokens: usize, spare: usize, victims: &mut [&mut Lane]) -> bool {
        let mut victims = victims.iter_mut().rev().filter(|victim| !victim.held.pages.is_empty());
        while self.pages.needed(&lane.held, tokens) + spare > self.pages.available() {
            if let Some(&oldest) = self.pins.keys().next() {
                self.unpin(oldest);
            } else if let Some(victim) = victims.next() {
                self.stats.preemptions += u64::from(victim.is_running);
                self.vacate(victim);
            } else {
                return false;
            }
        }
        true
    }
}

/// Whether waiting a step would let `lane` reuse a page that an earlier one is storing in this step.
fn is_being_computed(lane: &Lane, earlier: &[&mut Lane], slices: &[Slice]) -> bool {
    let worthwhile = lane.held.stored + PAGE_TOKENS;
    slices.iter().filter(|slice| slice.positions.start < worthwhile).any(|slice| {
        let other = &earlier[slice.lane];
        other.adapter_key() == lane.adapter_key()
            && common_length(&other.tokens, &lane.tokens[..lane.next_row]) >= worthwhile
    })
}

#[cfg(test)]
mod tests;
