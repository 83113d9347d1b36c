//! Attention among whole sequences, on the kernels of paged attention.
//!
//! An item of work is one KV head of one sequence, or a share of its query rows. It lays that head's keys and values out
//! as strips in its own core's cache, and runs its rows over them.

use std::ops::Range;

use hotshoe_graph::PackedAttention;
use hotshoe_kernels::{
    Scratch,
    attention::{Bias, Head, Precision, Query, SEGMENT, STRIP, Scoring, Segment},
    matmul::Strided,
};
use hotshoe_tensor::Result;

use super::{
    Machine, THREAD_SCRATCH,
    attention::{GRAIN, JOB_ROWS},
};
use crate::{frame::Operands, memory::Shared};

/// No item has much more than this share of one thread's work, so that threads end together.
const ITEMS_PER_THREAD: usize = 3;

/// Row `r` is token `r / group`, at head `r % group` of those that share the KV head.
struct Item {
    span: [i32; 2],
    kv_head: usize,
    rows: Range<usize>,
}

struct Attention<'a> {
    machine: &'a Machine<'a>,
    op: &'a PackedAttention,
    head: Head,
    queries: &'a [f32],
    entries: [&'a [f32]; 2],
    /// With the length of each head's row.
    bias: Option<(&'a [f32], usize)>,
    kv_heads: usize,
    /// The query heads of one KV head.
    group: usize,
    out: Shared<'a, f32>,
}

pub(super) fn run(machine: &Machine, op: &PackedAttention, operands: &Operands, out: &mut [f32]) -> Result<()> {
    let ((queries, width), (keys, kv_width)) = (operands.matrix(op.query)?, operands.matrix(op.entries[0])?);
    let (spans, kv_heads, group) =
        (operands.slice::<i32>(op.spans)?.as_chunks().0, kv_width / op.head_dim, width / kv_width);
    op.check_spans(spans, keys.len() / kv_width)?;

    let scores = |span: &[i32; 2]| (span[1] - span[0]) as usize;
    let all_scores = spans.iter().map(scores).sum::<usize>().saturating_mul(kv_heads * group);
    let team = machine.team.limited(all_scores.saturating_mul(op.head_dim), GRAIN);
    let most_scores =
        if team.threads() > 1 { all_scores.div_ceil(ITEMS_PER_THREAD * team.threads()) } else { all_scores };
    let (mut items, mut first) = (Vec::new(), 0);
    for sequence in spans.chunk_by(PartialEq::eq) {
        let (span, rows) = (sequence[0], first..first + sequence.len() * group);
        let share = rows.len().div_ceil((rows.len() * scores(&span)).div_ceil(most_scores)).next_multiple_of(JOB_ROWS);
        for kv_head in 0..kv_heads {
            items.extend(rows.clone().step_by(share).map(|row| Item {
                span,
                kv_head,
                rows: row..rows.end.min(row + share),
            }));
        }
        first = rows.end;
    }

    let (entries, bias) = ([keys, operands.slice(op.entries[1])?], op.bias.map(|id| operands.matrix(id)).transpose()?);
    let (head, out) = (Head { dim: op.head_dim, precision: Precision::F32 }, Shared::new(out));
    let attention = Attention { machine, op, head, queries, entries, bias, kv_heads, group, out };
    team.run(items.len(), |indices| {
        THREAD_SCRATCH
            .with_borrow_mut(|scratch| items[indices].iter().for_each(|item| attention.complete(item, scratch)));
    });
    Ok(())
}

impl Attention<'_> {
    fn complete(&self, item: &Item, [packed, sums, scratch]: &mut [Scratch; 3]) {
        let (Self { head, machine: Machine { isa, .. }, .. }, [start, end]) =
            (self, item.span.map(|edge| edge as usize));
        let [keys, values] = self.entries.map(|data| Strided {
            data,
            offset: (start * self.kv_heads + item.kv_head) * head.dim,
            shape: [end - start, head.dim],
            strides: [(self.kv_heads * head.dim) as isize, 1],
        });
        let (first, last) = (self.place(item, item.rows.start), self.place(item, item.rows.end - 1));
        let width = self.kv_heads * self.group * head.dim;
        let shape = [(last.start - first.start) / width + 1, head.dim];
        let first_heads = Strided { data: self.queries, offset: first.start, shape, strides: [width as isize, 1] };
        [keys, values, first_heads].iter().for_each(|rows| rows.prefetch(*isa));
        let strips = Head::pack(*isa, keys, values, packed);
        let mut queries: [Query; JOB_ROWS] = std::array::from_fn(|_| Query::default());
        for rows in item.rows.clone().step_by(JOB_ROWS).map(|row| row..item.rows.end.min(row + JOB_ROWS)) {
            let length = rows.len() * head.partial_len();
            let (totals, partials) = sums.take::<f32>(2 * length).split_at_mut(length);
            let seen = self.visible(item, rows.start).start..self.visible(item, rows.end - 1).end;
            for (index, first) in (seen.start / SEGMENT * SEGMENT..seen.end).step_by(SEGMENT).enumerate() {
                queries.iter_mut().zip(rows.clone()).for_each(|(query, row)| *query = self.query(item, row, first));
                let (scoring, segment) = (Scoring { scale: self.op.scale, cap: None }, self.segment(strips, first));
                let target = if index == 0 { &mut *totals } else { &mut *partials };
                head.attend(*isa, &queries[..rows.len()], scoring, &segment, target, scratch);
                if index > 0 {
                    head.merge(*isa, partials, totals);
                }
            }
            for (row, total) in rows.zip(totals.chunks_exact(head.partial_len())) {
                // SAFETY: each head of each token is a row of one item, and each item is completed once.
                head.finish(total, unsafe { self.out.part_mut(self.place(item, row)) });
            }
        }
    }

    /// The segment that starts at position `first`.
    fn segment<'s>(&self, [keys, values]: [&'s [u8]; 2], first: usize) -> Segment<'s> {
        let (mut segment, bytes) = (Segment::default(), self.head.strip_bytes());
        for (slots, all) in [(&mut segment.keys, keys), (&mut segment.values, values)] {
            slots.iter_mut().zip(all[first / STRIP * bytes..].chunks(bytes)).for_each(|(slot, strip)| *slot = strip);
        }
        segment.upcoming = keys.get((first + SEGMENT) / STRIP * bytes..).unwrap_or(keys);
        segment
    }

    /// A row, as the segment that starts at position `first` meets it.
    fn query(&self, item: &Item, row: usize, first: usize) -> Query<'_> {
        let (Range { start, end }, head) = (self.visible(item, row), item.kv_head * self.group + row % self.group);
        let within = |position: usize| position.clamp(first, first + SEGMENT) - first;
        let (token, first_key) = (row / self.group, item.span[0] as usize + first);
        let bias = self.bias.map(|(all, len)| Bias::around(&all[head * len..][..len], token, first_key));
        Query { values: &self.queries[self.place(item, row)], visible: within(start)..within(end), bias }
    }

    /// The positions of its sequence that a row sees.
    fn visible(&self, item: &Item, row: usize) -> Range<usize> {
        let Range { start, end } = self.op.visible(row / self.group, item.span);
        start - item.span[0] as usize..end - item.span[0] as usize
    }

    /// Where a row lies among the queries, and among the results.
    fn place(&self, item: &Item, row: usize) -> Range<usize> {
        let start = ((row / self.group * self.kv_heads + item.kv_head) * self.group + row % self.group) * self.head.dim;
        start..start + self.head.dim
    }
}
