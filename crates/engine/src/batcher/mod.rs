//! Runs the texts of all an encoder's callers together, end to end and with no padding.

mod bulk;

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use hotshoe_graph::Packed;
use hotshoe_runtime::{Checkpoint, CompileOptions, Context, Control, Function, Invocation, Promise, catch_panic};
use hotshoe_tensor::{Error, Result, TensorView};

use crate::{Caller, Stats, desk::Desk};

/// One text, as an encoder takes it. All of it has been checked.
pub struct Sequence {
    /// At least one.
    pub tokens: Vec<u32>,
    /// Those that do not count from 0.
    pub positions: Option<Vec<u32>>,
    /// Those that are missing are 0.
    pub types: Vec<u32>,
    /// The tokens whose states are wanted.
    pub rows: Range<usize>,
}

/// Adds to a result what it keeps of the states of one sequence's rows.
type Pool = Box<dyn Fn(&Sequence, &[f32], &mut Vec<f32>) + Send + Sync>;

/// What a caller wants of some sequences.
pub struct Reading {
    /// In the order of the results.
    pub sequences: Vec<Sequence>,
    /// Is given each in turn.
    pub pool: Pool,
    /// A function of the module that the pooled vectors then pass through.
    pub head: Option<Function>,
}

/// One encoder, shared by any number of callers.
pub struct Batcher {
    context: Arc<Context>,
    main: Function,
    /// A call of `main` has no more tokens than this, unless it has just one sequence.
    chunk: usize,
    /// How many batches of a long call may run side by side.
    bulk_threads: usize,
    desk: Desk<Order>,
    running: AtomicUsize,
    steps: AtomicU64,
    step_tokens: AtomicU64,
}

struct Order {
    reading: Reading,
    /// How many of its sequences have run.
    done: usize,
    values: Vec<f32>,
    failure: Option<Error>,
    promise: Box<dyn Kept>,
}

/// A promise with the way to make its result from the values, whatever the type of that.
trait Kept: Send + Sync {
    fn check(&self) -> Result<()>;
    fn end(self: Box<Self>, values: Result<Vec<f32>>);
}

impl<T: Send + Sync, F: FnOnce(Vec<f32>) -> Result<T> + Send + Sync> Kept for (Promise<T>, F) {
    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn end(self: Box<Self>, values: Result<Vec<f32>>) {
        let (promise, finish) = *self;
        promise.end(values.and_then(|values| catch_panic(|| finish(values))));
    }
}

impl Batcher {
    /// `main` is a function in `context` that takes a [`Packed`], and gives states of this `width`.
    pub fn new(context: Arc<Context>, (main, width): (Function, usize), options: &CompileOptions) -> Arc<Self> {
        // One request runs, and `max_queued` more may wait.
        let desk = Desk::new(context.clone(), "encoder", options.max_queued.unwrap_or(0).saturating_add(1));
        let is_on_cpu = context.backend().host().is_none();
        let bulk_threads = if is_on_cpu && width <= bulk::WIDEST { options.threads } else { 1 };
        let (chunk, (running, steps, step_tokens)) = (options.prefill_chunk.unwrap_or(1), Default::default());
        Arc::new(Self { context, main, chunk, bulk_threads, desk, running, steps, step_tokens })
    }

    /// Queues a reading. `finish` makes the result from all of its values, on the batcher's thread.
    pub fn submit<T: Send + Sync + 'static>(
        self: &Arc<Self>,
        reading: Reading,
        finish: impl FnOnce(Vec<f32>) -> Result<T> + Send + Sync + 'static,
        caller: &Caller,
    ) -> Result<Invocation<T>> {
        let order = |promise| Order {
            reading,
            done: 0,
            values: Vec::new(),
            failure: None,
            promise: Box::new((promise, finish)),
        };
        let batcher = self.clone();
        self.desk.start(order, caller, move || batcher.work())
    }

    /// Waits for a result. An interrupt cancels its work.
    pub fn wait<T: Clone>(&self, invocation: &Invocation<T>, caller: &Caller) -> Result<T> {
        self.desk.wait(invocation, caller)
    }

    /// What it is doing now. It has no pages.
    pub fn stats(&self) -> Result<Stats> {
        self.check_open()?;
        let (requests, steps, step_tokens) =
            (self.desk.requests(), self.steps.load(Relaxed), self.step_tokens.load(Relaxed));
        let running = self.running.load(Relaxed).min(requests);
        Ok(Stats { running, waiting: requests - running, steps, step_tokens, ..Stats::default() })
    }

    /// Fails once it is closed, and in a process that was forked while it ran.
    pub fn check_open(&self) -> Result<()> {
        self.desk.check_open()
    }

    /// Aborts what is running and frees the weights. Every later call fails.
    pub fn close(&self) {
        self.desk.close();
    }

    /// Runs batches until no order is left.
    fn work(self: Arc<Self>) {
        let mut orders: Vec<Order> = Vec::new();
        loop {
            let has_ended = |order: &mut Order| {
                order.failure = self.check_open().and_then(|()| order.promise.check()).err().or(order.failure.take());
                order.failure.is_some() || order.done == order.reading.sequences.len()
            };
            let ended = Vec::from_iter(orders.extract_if(.., has_ended));
            let arrivals = self.desk.take_arrivals(ended.len(), orders.is_empty());
            let tell =
                || ended.into_iter().for_each(|order| order.promise.end(order.failure.map_or(Ok(order.values), Err)));
            let Some(arrivals) = arrivals else {
                // A caller that has its result may fork or drop the model at once, so this thread lets go of it first.
                drop(self);
                return tell();
            };
            tell();
            orders.extend(arrivals);
            let counts = self.share(&orders);
            self.running.store(counts.iter().filter(|&&count| count > 0).count(), Relaxed);
            if let Err(error) = catch_panic(|| self.run(&mut orders, &counts)) {
                orders
                    .iter_mut()
                    .zip(&counts)
                    .filter(|&(_, &count)| count > 0)
                    .for_each(|(order, _)| order.failure = Some(error.clone()));
            }
            // Those that had no turn have the next.
            let served = counts.iter().take_while(|&&count| count > 0).count();
            orders.rotate_left(served);
        }
    }

    /// How many sequences of each order the next batch has. They take turns, so that a long call holds up no short one.
    fn share(&self, orders: &[Order]) -> Vec<usize> {
        let (mut counts, mut tokens) = (vec![0; orders.len()], 0);
        loop {
            let before = tokens;
            for (order, count) in orders.iter().zip(&mut counts) {
                let Some(next) = order.reading.sequences.get(order.done + *count) else { continue };
                if tokens > 0 && tokens + next.tokens.len() > self.chunk {
                    return counts;
                }
                (*count, tokens) = (*count + 1, tokens + next.tokens.len());
            }
            if tokens == before {
                return counts;
            }
        }
    }

    /// It stops between two ops if nobody wants the batch any more.
    fn run(&self, orders: &mut [Order], counts: &[usize]) -> Result<()> {
        if let [order] = orders
            && let Some(batches) = self.bulk_of(order)
        {
            return self.run_bulk(order, batches);
        }
        let served = || orders.iter().zip(counts).filter(|&(_, &count)| count > 0);
        let parts = Vec::from_iter(served().map(|(order, &count)| (&order.reading, order.next(count))));
        if parts.is_empty() {
            return Ok(());
        }
        let checkpoint: Checkpoint =
            &|| served().map(|(order, _)| order.promise.check()).reduce(Result::or).unwrap_or(Ok(()));
        let values = self.read(&parts, &Control::new(checkpoint))?;
        for ((order, &count), values) in orders.iter_mut().zip(counts).filter(|&(_, &count)| count > 0).zip(values) {
            order.advance(count, values);
        }
        Ok(())
    }

    /// Runs one batch, and gives what each reading wants of its own sequences.
    fn read(&self, parts: &[(&Reading, &[Sequence])], control: &Control) -> Result<Vec<Vec<f32>>> {
        let mut packed = Packed::default();
        for Sequence { tokens, positions, types, rows } in parts.iter().flat_map(|&(_, sequences)| sequences) {
            packed.push_sequence(tokens, positions.as_deref(), types, rows.clone());
        }
        let hidden = packed.with_inputs(|inputs| self.context.call(&self.main, inputs, control))?;
        self.steps.fetch_add(1, Relaxed);
        self.step_tokens.fetch_add(packed.tokens() as u64, Relaxed);

        let (mut states, width) = (hidden[0].view()?.as_slice::<f32>()?, hidden[0].shape()[1]);
        let values = |&(Reading { pool, head, .. }, sequences): &(&Reading, &[Sequence])| {
            let mut pooled = Vec::new();
            for sequence in sequences {
                pool(sequence, states.split_off(..sequence.rows.len() * width).unwrap_or_default(), &mut pooled);
            }
            let Some(head) = head else { return Ok(pooled) };
            let shape = [sequences.len(), pooled.len() / sequences.len()];
            self.context.call(head, &[TensorView::new(&pooled, &shape)?], control)?[0].to_f32_vec()
        };
        parts.iter().map(values).collect()
    }
}

impl Order {
    fn next(&self, count: usize) -> &[Sequence] {
        &self.reading.sequences[self.done..][..count]
    }

    /// Keeps the `values` of its next `count` sequences.
    fn advance(&mut self, count: usize, values: Vec<f32>) {
        self.values.extend(values);
        self.done += count;
    }
}
