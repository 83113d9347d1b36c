//! Paged attention, in two phases: store the new keys and values, then attend.
//!
//! A job is some query rows of one sequence that share a KV head. With jobs enough for all threads, each walks its
//! segments in turn. Decoding has few jobs, so their segments are spread over the threads and merged afterwards.

use std::ops::Range;

use hotshoe_graph::{PAGE_TOKENS, PagedAttention, StateId, Store};
use hotshoe_kernels::{
    Scratch,
    attention::{Bias, Query, SEGMENT, STRIP, Scoring, Segment},
};
use hotshoe_tensor::{Result, bail};

use super::{LIGHT_GRAIN, Machine, THREAD_SCRATCH};
use crate::{
    frame::Operands,
    kv::{KvCache, Layer},
    memory::Shared,
};

/// The most query rows of a job, which share each segment while it is in the cache.
pub(super) const JOB_ROWS: usize = 48;
/// With fewer jobs than this for each thread, threads would end too far apart.
const JOBS_PER_THREAD: usize = 8;
/// The multiplications that attention must have for each thread, to be worth handing to it.
pub(super) const GRAIN: usize = 4 << 10;

/// Neighbouring tokens with the same pages: at consecutive positions, or at one, as beams see their source.
struct Run<'a> {
    tokens: Range<usize>,
    /// Of the first token.
    position: usize,
    /// From one token's position to the next: 1 or 0.
    stride: usize,
    /// The sequence's pages, through the last token.
    pages: &'a [i32],
}

/// Row `r` of a run is its token `r / group`, at head `r % group` of those that share the KV head.
struct Job<'a> {
    run: &'a Run<'a>,
    kv_head: usize,
    rows: Range<usize>,
}

pub(super) fn run(
    machine: &Machine,
    op: &PagedAttention,
    operands: &Operands,
    caches: &mut [KvCache; 2],
    out: &mut [f32],
    staging: &mut Scratch,
) -> Result<()> {
    op.store().map_or(Ok(()), |op| store(machine, &op, operands, caches))?;
    let (layer, cache) = open(machine, op.state, caches)?;
    let lists = [operands.slice(op.positions)?, operands.slice(op.page_starts)?, operands.slice(op.page_table)?];
    let runs = runs(lists, &[0, 1])?;
    runs.iter().try_for_each(|run| cache.commit(&run.pages[first_seen(op, run.position) / PAGE_TOKENS..]))?;

    let bias = op.bias.map(|id| operands.matrix(id)).transpose()?;
    let ((queries, width), sinks) = (operands.matrix(op.query)?, op.sinks.map(|id| operands.slice(id)).transpose()?);
    let group = width / (layer.kv_heads * layer.head.dim);
    let mut jobs = Vec::new();
    for run in &runs {
        let rows = run.tokens.len() * group;
        for kv_head in 0..layer.kv_heads {
            jobs.extend((0..rows).step_by(JOB_ROWS).map(|row| Job {
                run,
                kv_head,
                rows: row..rows.min(row + JOB_ROWS),
            }));
        }
    }
    Attention { machine, op, layer, cache, queries, sinks, bias, group, out: Shared::new(out) }.run(&jobs, staging);
    Ok(())
}

/// The earliest position that a token at `position` sees.
fn first_seen(op: &PagedAttention, position: usize) -> usize {
    op.window.map_or(0, |window| (position + 1).saturating_sub(window))
}

fn open<'a>(machine: &Machine, state: StateId, caches: &'a mut [KvCache; 2]) -> Result<(Layer, &'a mut KvCache)> {
    let declared = machine.graph.kv_layers()[state.index()];
    let cache = &mut caches[declared.pool as usize];
    Ok((cache.layer(state.index(), declared)?, cache))
}

/// Each has one of these `strides`.
fn runs<'a>([positions, page_starts, page_table]: [&'a [i32]; 3], strides: &[i64]) -> Result<Vec<Run<'a>>> {
    let (mut runs, mut first) = (Vec::new(), 0);
    let stride_to = |token: usize| i64::from(positions[token]) - i64::from(positions[token - 1]);
    for end in 1..=positions.len() {
        let last = positions[end - 1];
        if end < positions.len()
            && page_starts[end] == page_starts[first]
            && strides.contains(&stride_to(end))
            && stride_to(end) == stride_to(first + 1)
        {
            continue;
        }
        let pages =
            page_table.get(page_starts[first] as usize..).and_then(|pages| pages.get(..=last as usize / PAGE_TOKENS));
        let (Some(pages), Ok(position)) = (pages, usize::try_from(positions[first])) else {
            bail!(InvalidArgument, "tokens {first}..{end} have no pages for positions {}..={last}", positions[first]);
        };
        runs.push(Run { tokens: first..end, position, stride: usize::from(last != positions[first]), pages });
        first = end;
    }
    Ok(runs)
}

pub(super) fn store(machine: &Machine, op: &Store, operands: &Operands, caches: &mut [KvCache; 2]) -> Result<()> {
    let (layer, cache) = open(machine, op.state, caches)?;
    let lists = [operands.slice(op.positions)?, operands.slice(op.page_starts)?, operands.slice(op.page_table)?];
    let (runs, keys, values) =
        (runs(lists, &[1])?, operands.slice::<f32>(op.entries[0])?, operands.slice::<f32>(op.entries[1])?);
    runs.iter().try_for_each(|run| cache.commit(&run.pages[run.position / PAGE_TOKENS..]))?;
    let (slabs, dim) = (cache.shared_slabs(), layer.head.dim);
    machine.team.limited(keys.len(), LIGHT_GRAIN).run(layer.kv_heads, |kv_heads| {
        for (kv_head, run) in kv_heads.flat_map(|kv_head| runs.iter().map(move |run| (kv_head, run))) {
            let mut token = run.tokens.start;
            while token < run.tokens.end {
                let position = run.position + token - run.tokens.start;
                let end = run.tokens.end.min(token + STRIP - position % STRIP);
                let starts = (token..end).map(|token| (token * layer.kv_heads + kv_head) * dim);
                let entries = starts.map(|start| (&keys[start..][..dim], &values[start..][..dim]));
                let strip = layer.strip(kv_head, run.pages, position);
                let slab = &slabs[strip.slab];
                // SAFETY: each KV head is given to one call, and its keys and values are bytes of its own.
                let (key_strip, value_strip) = unsafe { (slab.part_mut(strip.keys), slab.part_mut(strip.values)) };
                layer.head.store(machine.isa, entries, position % STRIP, key_strip, value_strip);
                token = end;
            }
        }
    });
    Ok(())
}

struct Attention<'a> {
    machine: &'a Machine<'a>,
    op: &'a PagedAttention,
    layer: Layer,
    cache: &'a KvCache,
    queries: &'a [f32],
    sinks: Option<&'a [f32]>,
    /// With the length of each head's row.
    bias: Option<(&'a [f32], usize)>,
    /// The query heads of one KV head.
    group: usize,
    out: Shared<'a, f32>,
}

impl Attention<'_> {
    fn run(&self, jobs: &[Job], staging: &mut Scratch) {
        let scores: usize = jobs.iter().map(|job| job.rows.len() * self.seen(job).len()).sum();
        let team = self.machine.team.limited(scores.saturating_mul(self.layer.head.dim), GRAIN);
        let few_jobs = team.threads() > 1 && jobs.len() < JOBS_PER_THREAD * team.threads();
        if !few_jobs || jobs.iter().all(|job| self.segments(job).len() == 1) {
            return team.run(jobs.len(), |indices| jobs[indices].iter().for_each(|job| self.complete(job, None)));
        }

        let (mut pieces, mut first_pieces) = (Vec::new(), Vec::new());
        for job in jobs {
            first_pieces.push(pieces.len());
            pieces.extend(self.segments(job).map(|segment| (job, segment)));
        }
        let stride = jobs.iter().map(|job| job.rows.len()).max().unwrap_or(1) * self.layer.head.partial_len();
        let partials: &mut [f32] = staging.take(pieces.len() * stride);
        team.run_chunks(partials, stride, |first, partials| {
            for (&(job, segment), partial) in pieces[first..].iter().zip(partials.chunks_exact_mut(stride)) {
                THREAD_SCRATCH.with_borrow_mut(|[scratch, ..]| self.attend(job, segment, partial, scratch));
            }
        });
        team.limited(partials.len(), LIGHT_GRAIN).run(jobs.len(), |indices| {
            indices.for_each(|index| {
                self.complete(&jobs[index], Some((&partials[first_pieces[index] * stride..], stride)))
            });
        });
    }

    /// Merges a job's partials in order and writes its results. They are computed here unless `ready`, with a stride.
    fn complete(&self, job: &Job, ready: Option<(&[f32], usize)>) {
        let (head, length) = (self.layer.head, job.rows.len() * self.layer.head.partial_len());
        THREAD_SCRATCH.with_borrow_mut(|[totals, partials, scratch]| {
            let totals = totals.take(length);
            head.clear(totals);
            if let Some(sinks) = self.sinks {
                for (row, total) in job.rows.clone().zip(totals.chunks_exact_mut(head.partial_len())) {
                    head.add_sink(total, sinks[job.kv_head * self.group + row % self.group]);
                }
            }
            for (index, segment) in self.segments(job).enumerate() {
                let partials = match ready {
                    Some((all, stride)) => &all[index * stride..][..length],
                    None => {
                        let partials = partials.take(length);
                        self.attend(job, segment, partials, scratch);
                        partials
                    }
                };
                head.merge(self.machine.isa, partials, totals);
            }
            for (row, total) in job.rows.clone().zip(totals.chunks_exact(head.partial_len())) {
                // SAFETY: each head of each token is a row of one job, and each job is completed once.
                head.finish(total, unsafe { self.out.part_mut(self.place(job, row)) });
            }
        });
    }

    fn attend(&self, job: &Job, segment: usize, partials: &mut [f32], scratch: &mut Scratch) {
        let (start, end) = (segment * SEGMENT, (segment + 1) * SEGMENT);
        let within = |positions: Range<usize>| {
            positions.start.clamp(start, end) - start..positions.end.clamp(start, end) - start
        };
        let (seen, mut strips) = (within(self.seen(job)), Segment::default());
        for index in seen.start / STRIP..seen.end.div_ceil(STRIP) {
            let strip = self.layer.strip(job.kv_head, job.run.pages, start + index * STRIP);
            let slab = self.cache.slab(strip.slab);
            (strips.keys[index], strips.values[index]) = (&slab[strip.keys], &slab[strip.values]);
        }
        let (kv_head, position) = match self.seen(job) {
            seen if seen.end > end => (job.kv_head, end),
            seen => ((job.kv_head + 1) % self.layer.kv_heads, seen.start),
        };
        let upcoming = self.layer.strip(kv_head, job.run.pages, position);
        strips.upcoming = &self.cache.slab(upcoming.slab)[upcoming.keys];

        let mut queries: [Query; JOB_ROWS] = std::array::from_fn(|_| Query::default());
        for (query, row) in queries.iter_mut().zip(job.rows.clone()) {
            let (visible, head) = (self.visible(job, row), job.kv_head * self.group + row % self.group);
            let bias = self.bias.map(|(all, len)| Bias::around(&all[head * len..][..len], visible.end - 1, start));
            *query = Query { values: &self.queries[self.place(job, row)], visible: within(visible), bias };
        }
        let scoring = Scoring { scale: self.op.scale, cap: self.op.cap };
        self.layer.head.attend(self.machine.isa, &queries[..job.rows.len()], scoring, &strips, partials, scratch);
    }

    /// Where a row lies among the queries, and among the results.
    fn place(&self, job: &Job, row: usize) -> Range<usize> {
        let (token, dim) = (job.run.tokens.start + row / self.group, self.layer.head.dim);
        let start = ((token * self.layer.kv_heads + job.kv_head) * self.group + row % self.group) * dim;
        start..start + dim
    }

    /// The positions that a row sees.
    fn visible(&self, job: &Job, row: usize) -> Range<usize> {
        let position = job.run.position + row / self.group * job.run.stride;
        first_seen(self.op, position)..position + 1
    }

    /// The positions that any row of a job sees.
    fn seen(&self, job: &Job) -> Range<usize> {
        self.visible(job, job.rows.start).start..self.visible(job, job.rows.end - 1).end
    }

    fn segments(&self, job: &Job) -> Range<usize> {
        let seen = self.seen(job);
        seen.start / SEGMENT..seen.end.div_ceil(SEGMENT)
    }
}
