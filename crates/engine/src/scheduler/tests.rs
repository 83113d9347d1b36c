//! The scheduler against a KV cache that holds, in each slot, a hash of all tokens up to it.

use std::hash::{DefaultHasher, Hash, Hasher};

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

const CONTEXT: usize = 4 * PAGE_TOKENS;

struct Simulation {
    scheduler: Scheduler,
    slots: Vec<u64>,
    lanes: Vec<Lane>,
}

fn digest(adapter: u64, tokens: &[u32]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (adapter, tokens).hash(&mut hasher);
    hasher.finish()
}

/// Prompts of one `branch` share all of the shorter one, and others share 40 tokens.
fn prompt(tokens: usize, branch: u32) -> Vec<u32> {
    (0..tokens as u32).map(|index| if index < 40 { index } else { index + 1000 * branch }).collect()
}

impl Simulation {
    fn new(pages: usize, spare_pages: usize, prefill_chunk: usize, seats: usize) -> Self {
        let (max_sequences, cache_tokens) = (seats.min(prefill_chunk), pages * PAGE_TOKENS);
        let limits = Limits {
            vocabulary: 1,
            context: CONTEXT,
            prefill_chunk,
            max_sequences,
            max_queued: 0,
            cache_tokens,
            spare_pages,
        };
        Self { scheduler: Scheduler::new(limits), slots: vec![0; cache_tokens], lanes: Vec::new() }
    }

    fn arrive(&mut self, tokens: Vec<u32>, reply: usize, adapter: u64) {
        let adapter = (adapter > 0).then(|| crate::Adapter::for_tests(adapter));
        self.lanes.push(Lane { limit: (tokens.len() + reply).min(CONTEXT), ..Lane::new(tokens, adapter) });
    }

    /// Runs a step, checks what each of its lanes would attend to, and gives each one's count of tokens.
    fn step(&mut self) -> Vec<usize> {
        let slices = self.scheduler.plan(&mut Vec::from_iter(&mut self.lanes));
        for [from, to] in self.scheduler.pages.take_copies().into_iter().map(|copy| copy.map(|page| page as usize)) {
            self.slots.copy_within(from * PAGE_TOKENS..(from + 1) * PAGE_TOKENS, to * PAGE_TOKENS);
        }
        let slot = |lane: &Lane, place: usize| {
            lane.held.pages[place / PAGE_TOKENS] as usize * PAGE_TOKENS + place % PAGE_TOKENS
        };
        let mut counts = vec![0; self.lanes.len()];
        for Slice { lane: index, positions, .. } in &slices {
            let lane = &self.lanes[*index];
            counts[*index] = positions.len();
            for place in positions.clone() {
                self.slots[slot(lane, place)] = digest(lane.adapter_key(), &lane.tokens[..=place]);
            }
        }
        for Slice { lane, positions, .. } in &slices {
            let lane = &self.lanes[*lane];
            for place in 0..positions.end {
                assert_eq!(self.slots[slot(lane, place)], digest(lane.adapter_key(), &lane.tokens[..=place]));
            }
        }
        for Slice { lane, positions, rows } in slices {
            let lane = &mut self.lanes[lane];
            let adapter = lane.adapter_key();
            self.scheduler.pages.commit(&mut lane.held, adapter, &lane.tokens[..positions.end]);
            if rows > 0 {
                lane.push((digest(lane.limit as u64 % 2, &lane.tokens) % 3) as u32);
            }
        }
        for mut ended in self.lanes.extract_if(.., |lane| lane.tokens.len() >= lane.limit) {
            self.scheduler.vacate(&mut ended);
        }
        counts
    }

    /// Runs one request alone, and tells how much of it was reused.
    fn reuse(&mut self, tokens: Vec<u32>, adapter: u64) -> usize {
        let length = tokens.len();
        self.arrive(tokens, 1, adapter);
        length - std::iter::from_fn(|| (!self.lanes.is_empty()).then(|| self.step()[0])).sum::<usize>()
    }
}

#[test]
fn decoding_goes_on_while_a_prompt_is_read_in_small_chunks() {
    let mut simulation = Simulation::new(16, 16, 32, 8);
    simulation.arrive(vec![7; 40], 50, 0);
    assert_eq!([simulation.step(), simulation.step()], [[32], [8]]);
    simulation.arrive(vec![8; 20], 50, 0);
    simulation.arrive(vec![9; 5], 50, 0);
    assert_eq!([(); 5].map(|()| simulation.step()), [[1, 8, 0], [1, 8, 0], [1, 4, 4], [1, 1, 1], [1, 1, 1]]);
}

#[test]
fn a_prefix_that_arrives_twice_is_computed_once() {
    let mut simulation = Simulation::new(16, 16, 512, 8);
    [prompt(50, 1), prompt(50, 2), vec![9; 50]].into_iter().for_each(|tokens| simulation.arrive(tokens, 9, 0));
    assert_eq!([simulation.step(), simulation.step()], [[50, 0, 50], [1, 10, 1]]);
}

#[test]
fn the_least_recently_used_prefix_goes_first_from_its_end_and_a_pinned_one_last() {
    let mut simulation = Simulation::new(6, 6, 512, 8);
    let [first, second, third, fourth] = [1, 2, 3, 4].map(|token| vec![token; 2 * PAGE_TOKENS]);
    for tokens in [&first, &second, &third] {
        assert_eq!(simulation.reuse(tokens.clone(), 0), 0);
    }
    let pin = simulation.scheduler.pin(0, &first);
    simulation.reuse(fourth[..PAGE_TOKENS].to_vec(), 0);
    let stored = |simulation: &mut Simulation, tokens: &[u32]| {
        let mut held = simulation.scheduler.pages.attach(0, tokens);
        let stored = held.stored;
        simulation.scheduler.pages.release(&mut held);
        stored / PAGE_TOKENS
    };
    assert_eq!([&first, &second, &third].map(|tokens| stored(&mut simulation, tokens)), [2, 1, 2]);
    simulation.reuse(vec![5; CONTEXT - 1], 0);
    assert_eq!([&first, &second, &third].map(|tokens| stored(&mut simulation, tokens)), [2, 0, 0]);
    simulation.scheduler.unpin(pin);
    assert_eq!(simulation.scheduler.pages.held(), 0);
}

#[test]
fn the_cache_does_not_grow_for_more_prefixes_than_it_may_spare() {
    let mut simulation = Simulation::new(100, 4, 512, 8);
    (0..20).for_each(|token| _ = simulation.reuse(vec![token; 2 * PAGE_TOKENS], 0));
    assert_eq!(simulation.scheduler.pages.idle(), 6);
}

#[test]
fn adapters_share_nothing() {
    let mut simulation = Simulation::new(16, 16, 512, 8);
    assert_eq!([0, 1, 2, 1, 0].map(|adapter| simulation.reuse(prompt(50, 0), adapter)), [0, 0, 0, 49, 49]);
}

#[derive(Clone, Debug)]
enum Event {
    Arrive { tokens: usize, branch: u32, reply: usize, adapter: u64 },
    Fork(usize),
    Cancel(usize),
    Pin(usize),
    Step,
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let arrive = (1..CONTEXT, 0..3u32, 1..40usize, 0..2u64);
    let arrive = arrive.prop_map(|(tokens, branch, reply, adapter)| Event::Arrive { tokens, branch, reply, adapter });
    let pick = |event: fn(usize) -> Event| (0..8usize).prop_map(event);
    vec(
        prop_oneof![3 => arrive, 1 => pick(Event::Fork), 1 => pick(Event::Cancel), 1 => pick(Event::Pin), 14 => Just(Event::Step)],
        120,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::with_cases(200) })]

    #[test]
    fn no_page_leaks_or_misleads_and_nothing_starves(
        (pages, spare, chunk, seats) in (4..12usize, 0..12usize, 1..70usize, 1..7usize),
        events in events(),
    ) {
        let (mut simulation, mut pins) = (Simulation::new(pages, spare, chunk, seats), Vec::new());
        let mut events = events.into_iter();
        while let Some(event) = events.next().or_else(|| (!simulation.lanes.is_empty()).then_some(Event::Step)) {
            let Simulation { scheduler, lanes, .. } = &mut simulation;
            match (event, lanes.len()) {
                (Event::Arrive { tokens, branch, reply, adapter }, _) => simulation.arrive(prompt(tokens, branch), reply, adapter),
                (_, 0) => {}
                (Event::Fork(pick), count) => {
                    let (tokens, adapter) = (lanes[pick % count].tokens.clone(), lanes[pick % count].adapter_key());
                    simulation.arrive(tokens, 1 + pick, adapter);
                }
                (Event::Cancel(pick), count) => scheduler.vacate(&mut lanes.remove(pick % count)),
                (Event::Pin(pick), count) => pins.push(scheduler.pin(0, &lanes[pick % count].tokens)),
                (Event::Step, _) => {
                    let seated = lanes.iter().take(seats.min(chunk));
                    let decoding = Vec::from_iter(seated.map(|lane| lane.is_running && lane.is_decoding()));
                    let first_stored = lanes[0].is_running.then_some(lanes[0].held.stored);
                    let is_roomy = scheduler.pages.available() >= 5 * lanes.len();
                    let (count, counts) = (lanes.len(), simulation.step());
                    // The earliest lane gains in every step and never loses, so each in turn comes to its end.
                    prop_assert!(counts[0] > 0 && counts.iter().sum::<usize>() <= chunk);
                    if let Some(stored) = first_stored.filter(|_| simulation.lanes.len() == count) {
                        prop_assert_eq!(simulation.lanes[0].held.stored, stored + counts[0]);
                    }
                    prop_assert!(!is_roomy || decoding.iter().zip(&counts).all(|(&decodes, &count)| !decodes || count == 1));
                }
            }
        }
        pins.into_iter().for_each(|pin| simulation.scheduler.unpin(pin));
        prop_assert_eq!(simulation.scheduler.pages.held(), 0);
        prop_assert_eq!(simulation.reuse(vec![9999; CONTEXT - 1], 0), 0);
    }
}
