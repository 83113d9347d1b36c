//! The loop that runs an engine's jobs together, on a thread that lives only while there are any.

use std::{iter::repeat_n, sync::Arc};

use hotshoe_graph::Extra;
use hotshoe_runtime::{Promise, catch_panic};
use hotshoe_tensor::{Error, FreshStorage, Result};

use crate::{
    Engine,
    jobs::{Gives, Job, Rows},
    lane::Lane,
    lock,
    page_tree::common_length,
    runner::Batch,
    scheduler::Slice,
    speculation,
};

/// A job with the promise of its result, whatever the type of that.
pub(crate) trait Order: Send {
    fn job(&mut self) -> &mut dyn Job;
    /// Fails once the caller has aborted it.
    fn check(&self) -> Result<()>;
    fn end(self: Box<Self>, failure: Option<Error>);
}

impl<T: Send + Sync> Order for (Box<dyn Gives<T>>, Promise<T>) {
    fn job(&mut self) -> &mut dyn Job {
        &mut *self.0
    }

    fn check(&self) -> Result<()> {
        self.1.check()
    }

    fn end(self: Box<Self>, failure: Option<Error>) {
        let (job, promise) = *self;
        promise.end(failure.map_or_else(|| catch_panic(|| job.give()), Err));
    }
}

struct Entry {
    order: Box<dyn Order>,
    failure: Option<Error>,
}

/// A slice, with the entry and the lane of that entry's job that it belongs to.
struct Part {
    entry: usize,
    lane: usize,
    slice: Slice,
}

struct Worker {
    engine: Arc<Engine>,
    /// In order of arrival.
    entries: Vec<Entry>,
    batch: Batch,
    /// Mapped, so that it goes back to the system. An allocator would keep a copy for each thread that has worked.
    logits: Option<FreshStorage>,
    chosen: Vec<i32>,
}

/// Runs steps until the engine has no job left.
pub(crate) fn work(engine: Arc<Engine>) {
    let mut worker = Worker { engine, entries: Vec::new(), batch: Batch::default(), logits: None, chosen: Vec::new() };
    loop {
        let ended = worker.retire();
        let arrivals = worker.engine.desk.take_arrivals(ended.len(), worker.entries.is_empty());
        let tell = || ended.into_iter().for_each(|entry| entry.order.end(entry.failure));
        let Some(arrivals) = arrivals else {
            // A caller that has its result may fork or drop the model at once, so this thread lets go of it first.
            drop(worker);
            return tell();
        };
        tell();
        worker.entries.extend(arrivals.into_iter().map(|order| Entry { order, failure: None }));
        if let Err(bug) = catch_panic(|| worker.step()) {
            worker.fail_all(&bug);
        }
    }
}

impl Worker {
    /// Takes back the pages that are not needed now, and takes out the entries that have ended.
    fn retire(&mut self) -> Vec<Entry> {
        let (open, mut scheduler) = (self.engine.check_open(), lock(&self.engine.scheduler));
        let mut has_ended = |entry: &mut Entry| {
            // Where closing ended a step, the user closed a generator and knows nothing of its context.
            entry.failure = open.clone().and_then(|()| entry.order.check()).err().or(entry.failure.take());
            let (has_failed, lanes) = (entry.failure.is_some(), entry.order.job().lanes());
            lanes.iter_mut().filter(|lane| has_failed || !lane.is_active()).for_each(|lane| scheduler.vacate(lane));
            has_failed || !lanes.iter().any(Lane::is_active)
        };
        self.entries.extract_if(.., |entry| has_ended(entry)).collect()
    }

    /// After a panic, no page can be trusted.
    fn fail_all(&mut self, bug: &Error) {
        lock(&self.engine.scheduler).reset();
        for entry in &mut self.entries {
            entry
                .order
                .job()
                .lanes()
                .iter_mut()
                .for_each(|lane| (lane.held, lane.source_held, lane.trail) = Default::default());
            entry.failure = Some(bug.clone());
        }
    }

    fn step(&mut self) -> Result<()> {
        let (parts, copies) = self.plan();
        if parts.is_empty() {
            return Ok(());
        }
        if let Err(error) = self.engine.runner.copy_pages(&copies) {
            self.fail(&parts, &error);
        } else if let Err(error) = self.run(&parts) {
            // Each goes again alone, so that only those at fault fail.
            for part in parts.chunks(1) {
                let again = if parts.len() > 1 { self.run(part) } else { Err(error.clone()) };
                again.unwrap_or_else(|error| self.fail(part, &error));
            }
        }
        for entry in self.entries.iter_mut().filter(|entry| entry.failure.is_none()) {
            entry.failure = catch_panic(|| entry.order.job().after_step()).err();
        }
        Ok(())
    }

    /// The parts of the next step, and for each pool the pages that must be copied before it.
    fn plan(&mut self) -> (Vec<Part>, [Vec<[u32; 2]>; 2]) {
        let (mut owners, mut lanes) = (Vec::new(), Vec::new());
        for (entry, Entry { order, .. }) in self.entries.iter_mut().enumerate() {
            for (index, lane) in order.job().lanes().iter_mut().enumerate().filter(|(_, lane)| lane.is_active()) {
                owners.push((entry, index));
                lanes.push(lane);
            }
        }
        if let Some(guesses) = &self.engine.guesses {
            guesses.fill(&mut lanes, self.engine.limits);
        }
        let mut scheduler = lock(&self.engine.scheduler);
        let part = |slice: Slice| Part { entry: owners[slice.lane].0, lane: owners[slice.lane].1, slice };
        let parts: Vec<_> = scheduler.plan(&mut lanes).into_iter().map(part).collect();
        scheduler.stats.running = parts.chunk_by(|one, next| one.entry == next.entry).count();
        (parts, [scheduler.pages.take_copies(), scheduler.trails.take_copies()])
    }

    /// Runs `parts` as one step and hands out its rows. It stops between two ops if nobody wants them any more.
    fn run(&mut self, parts: &[Part]) -> Result<()> {
        self.encode(parts)?;
        let is_on_device = self.fill_batch(parts);
        let Self { engine, entries, batch, logits, chosen } = self;
        let checkpoint = &|| check_wanted(entries, parts);
        let (rows, vocabulary) = (batch.step.logit_rows(), engine.limits.vocabulary);
        let logits = room(logits, if is_on_device { 0 } else { rows * vocabulary })?;
        if is_on_device {
            chosen.resize(rows, 0);
            engine.runner.choose(batch, chosen, checkpoint)?;
        } else {
            engine.runner.logits(batch, logits, checkpoint)?;
        }

        let mut next = 0;
        for Part { entry, lane, slice } in parts {
            let (Entry { order, failure }, first) = (&mut entries[*entry], next);
            next += slice.rows;
            let (job, known) = (order.job(), slice.positions.end);
            let known = known.min(job.lanes()[*lane].tokens.len());
            if slice.rows > 0 && failure.is_none() {
                let rows = match is_on_device {
                    true => Rows::Chosen(&chosen[first..next]),
                    false => Rows::Logits(logits[first * vocabulary..next * vocabulary].chunks_mut(vocabulary)),
                };
                *failure = catch_panic(|| job.read(*lane, rows)).err();
            }
            let lane = &mut job.lanes()[*lane];
            let right = common_length(&lane.guesses, &lane.tokens[known..]);
            lock(&engine.scheduler).commit(lane, known + right);
            speculation::learn(lane, right);
        }
        Ok(())
    }

    /// Has the encoder store the sources that `parts` lack.
    fn encode(&mut self, parts: &[Part]) -> Result<()> {
        let (mut sources, mut owners) = (Vec::new(), Vec::new());
        for &Part { entry, lane: index, .. } in parts {
            let lane = &self.entries[entry].order.job().lanes()[index];
            if let Some(source) = lane.source_to_encode() {
                sources.push((source.clone(), lane.source_held.pages.clone()));
                owners.push((entry, index));
            }
        }
        self.engine.runner.encode(&sources, &|| check_wanted(&self.entries, parts))?;
        for (entry, index) in owners {
            lock(&self.engine.scheduler).commit_source(&mut self.entries[entry].order.job().lanes()[index]);
        }
        Ok(())
    }

    /// Tells whether the device can choose every token, so that no logits need leave it.
    fn fill_batch(&mut self, parts: &[Part]) -> bool {
        let (batch, mut count) = (&mut self.batch, 0);
        batch.step.clear();
        batch.adapters.clear();
        batch.draws.clear();
        for Part { entry, lane, slice } in parts {
            let (lane, positions) = (&self.entries[*entry].order.job().lanes()[*lane], slice.positions.clone());
            let tokens = [&lane.tokens[positions.start..positions.end - lane.guesses.len()], &lane.guesses].concat();
            batch.step.push_sequence(
                &tokens,
                positions.start,
                &lane.held.pages,
                tokens.len() - slice.rows..tokens.len(),
            );
            lane.source.iter().for_each(|source| batch.step.push_source(&lane.source_held.pages, source.length));
            lane.trail.push_to(&mut batch.step, &self.engine.limits, positions);
            if self.engine.limits.long_after.is_some() {
                batch.step.push_extra(Extra::IsLong, repeat_n(lane.is_long.into(), tokens.len()));
            }
            batch.adapters.extend(lane.adapter.clone().map(|adapter| (count..count + tokens.len(), adapter)));
            count += tokens.len();
        }
        let mut with_rows = parts.iter().filter(|part| part.slice.rows > 0);
        batch.step.logit_rows() > 0
            && self.engine.runner.can_choose(batch)
            && with_rows.all(|part| self.entries[part.entry].order.job().push_draws(part.lane, &mut batch.draws))
    }

    fn fail(&mut self, parts: &[Part], error: &Error) {
        parts.iter().for_each(|part| self.entries[part.entry].failure = Some(error.clone()));
    }
}

/// Fails once all of `parts` have been aborted.
fn check_wanted(entries: &[Entry], parts: &[Part]) -> Result<()> {
    parts.iter().map(|part| entries[part.entry].order.check()).reduce(Result::or).unwrap_or(Ok(()))
}

/// `count` floats of `memory`, which is replaced if it is too small.
fn room(memory: &mut Option<FreshStorage>, count: usize) -> Result<&mut [f32]> {
    let bytes = count * size_of::<f32>();
    memory.take_if(|memory| memory.bytes_mut().len() < bytes);
    let memory = match memory {
        Some(memory) => memory,
        None => memory.insert(FreshStorage::new(bytes.next_power_of_two())?),
    };
    Ok(bytemuck::cast_slice_mut(&mut memory.bytes_mut()[..bytes]))
}
