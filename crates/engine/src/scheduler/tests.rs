//! The scheduler against a KV cache that holds, in each slot, a hash of all tokens up to it.

use std::hash::{DefaultHasher, Hash, Hasher};

use hotshoe_graph::{StateRun, Step};
use hotshoe_runtime::TrailRoom;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

const CONTEXT: usize = 4 * PAGE_TOKENS;

struct Simulation {
    scheduler: Scheduler,
    slots: Vec<u64>,
    /// The same for the window pages, and for the recurrent states.
    window: Vec<u64>,
    states: Vec<u64>,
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
            ..Limits::default()
        };
        let (window, states, lanes) = Default::default();
        Self { scheduler: Scheduler::new(limits), slots: vec![0; cache_tokens], window, states, lanes }
    }

    /// With the least room for trails, and some to `spare`.
    fn with_trails(self, window: Option<usize>, is_recurrent: bool, long_after: Option<usize>, spare: usize) -> Self {
        let limits = self.scheduler.limits;
        let least = TrailRoom::least(window, is_recurrent, [limits.max_sequences, CONTEXT, limits.prefill_chunk]);
        let [window_pages, slots] = [least.window_pages, least.slots].map(|count| count + spare * count.min(1));
        let trails = TrailRoom { window_pages, slots, spare_window_pages: spare, spare_slots: spare };
        let scheduler = Scheduler::new(Limits { window, trails, long_after, ..limits });
        Self { scheduler, window: vec![0; window_pages * PAGE_TOKENS], states: vec![0; slots], ..self }
    }

    /// Stores the step in the window pages and the slots, and checks what each lane would read of them.
    fn run_trails(&mut self, slices: &[Slice]) {
        let (limits, mut seen, mut states) = (self.scheduler.limits, Vec::new(), Vec::new());
        for [from, to] in self.scheduler.trails.take_copies().into_iter().map(|copy| copy.map(|page| page as usize)) {
            self.window.copy_within(from * PAGE_TOKENS..(from + 1) * PAGE_TOKENS, to * PAGE_TOKENS);
        }
        for Slice { lane, positions, .. } in slices {
            let (lane, mut step) = (&self.lanes[*lane], Step::default());
            let hash = |count: usize| digest(lane.root(), &lane.tokens[..count]);
            lane.trail.push_to(&mut step, &limits, positions.clone());
            let extras = step
                .with_inputs(|inputs| inputs[5..].iter().map(|extra| Ok(extra.as_slice::<i32>()?.to_vec())).collect());
            let extras: Vec<_> = extras.unwrap();
            if let Some(window) = limits.window {
                assert!(
                    extras[0].iter().filter(|&&page| page >= 0).count() <= (window + positions.len()) / PAGE_TOKENS + 2
                );
                for place in (positions.start + 1).saturating_sub(window)..positions.end {
                    let slot = extras[0][place / PAGE_TOKENS] as usize * PAGE_TOKENS + place % PAGE_TOKENS;
                    self.window[slot] = if positions.contains(&place) { hash(place + 1) } else { self.window[slot] };
                    seen.push((slot, hash(place + 1)));
                }
            }
            if let Some(own) = extras.last().filter(|_| limits.is_recurrent()) {
                let source = usize::try_from(own[0]).map_or(hash(0), |slot| self.states[slot]);
                assert_eq!(source, hash(positions.start));
                for (place, &[_, target]) in positions.clone().zip(own.as_chunks().0).filter(|(_, pair)| pair[1] >= 0) {
                    self.states[target as usize] = hash(place + 1);
                }
                states.extend_from_slice(own.as_chunks().0);
            }
        }
        StateRun::all(&states, limits.trails.slots).unwrap();
        assert!(seen.into_iter().all(|(slot, hash)| self.window[slot] == hash));
    }

    fn arrive(&mut self, tokens: Vec<u32>, reply: usize, adapter: u64) {
        let adapter = (adapter > 0).then(|| crate::Adapter::for_tests(adapter));
        self.lanes.push(Lane {
            limit: (tokens.len() + reply).min(CONTEXT),
            ..Lane::new(tokens, crate::Conditions { adapter, source: None })
        });
    }

    /// Runs a step, checks what each of its lanes would attend to, and gives each one's count of tokens.
    fn step(&mut self) -> Vec<usize> {
        let slices = self.scheduler.plan(&mut Vec::from_iter(&mut self.lanes));
        for [from, to] in self.scheduler.pages.take_copies().into_iter().map(|copy| copy.map(|page| page as usize)) {
            self.slots.copy_within(from * PAGE_TOKENS..(from + 1) * PAGE_TOKENS, to * PAGE_TOKENS);
        }
        self.run_trails(&slices);
        let slot = |lane: &Lane, place: usize| {
            lane.held.pages[place / PAGE_TOKENS] as usize * PAGE_TOKENS + place % PAGE_TOKENS
        };
        let mut counts = vec![0; self.lanes.len()];
        for Slice { lane: index, positions, .. } in &slices {
            let lane = &self.lanes[*index];
            counts[*index] = positions.len();
            for place in positions.clone() {
                self.slots[slot(lane, place)] = digest(lane.root(), &lane.tokens[..=place]);
            }
        }
        for Slice { lane, positions, .. } in &slices {
            let lane = &self.lanes[*lane];
            for place in 0..positions.end {
                assert_eq!(self.slots[slot(lane, place)], digest(lane.root(), &lane.tokens[..=place]));
            }
        }
        for Slice { lane, positions, rows } in slices {
            let lane = &mut self.lanes[lane];
            self.scheduler.commit(lane, positions.end);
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

#[test]
fn trails_are_kept_at_the_end_and_at_landmarks() {
    for (window, is_recurrent, reused) in [(None, true, [0, 119, 103, 0, 40]), (Some(8), false, [0, 119, 110, 0, 40])] {
        let mut simulation = Simulation::new(32, 32, 512, 2).with_trails(window, is_recurrent, None, 32);
        let next_turn = [&prompt(110, 1)[..], &[7; 9]].concat();
        let prompts = [prompt(120, 1), prompt(120, 1), next_turn, prompt(120, 2), prompt(120, 3)];
        assert_eq!(prompts.map(|tokens| simulation.reuse(tokens, 0)), reused);
    }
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
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::with_cases(400) })]

    #[test]
    fn no_page_leaks_or_misleads_and_nothing_starves(
        (pages, spare, chunk, seats) in (4..12usize, 0..12usize, 1..70usize, 1..7usize),
        (window, is_recurrent) in (proptest::option::of(1..70usize), any::<bool>()),
        long_after in proptest::option::weighted(0.2, 30..90usize),
        events in events(),
    ) {
        let mut simulation = Simulation::new(pages, spare, chunk, seats).with_trails(window, is_recurrent, long_after, spare);
        let mut pins = Vec::new();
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
                    let runs_on = |lane: &Lane| lane.is_running && lane.is_long == scheduler.limits.is_long(lane.tokens.len());
                    let seated = lanes.iter().take(seats.min(chunk));
                    let decoding = Vec::from_iter(seated.map(|lane| runs_on(lane) && lane.is_decoding()));
                    let first_stored = runs_on(&lanes[0]).then_some(lanes[0].held.stored);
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
        prop_assert_eq!([simulation.scheduler.pages.held(), simulation.scheduler.trails.leaked()], [0, 0]);
        prop_assert_eq!(simulation.reuse(vec![9999; CONTEXT - 1], 0), 0);
    }
}
