//! Products between computed float matrices: plain ones, and attention.

use std::ops::Range;

use hotshoe_graph::{Attention, Epilogue, View};
use hotshoe_kernels::{
    Scratch,
    dense_attention::{PackedHead, Scoring, TILE_QUERIES},
    matmul::{Layout, Matrix, PANEL_ROWS, Strided},
};
use hotshoe_tensor::{DType, Result};

use super::{
    LIGHT_GRAIN, Machine, THREAD_SCRATCH,
    epilogue::Destination,
    matmul::Factor,
    patches::{GRAIN, Patch, Product},
};
use crate::{frame::Operands, memory::Shared, pool::Team};

/// With fewer matrices or heads than this for each thread, threads share each of them.
const ITEMS_PER_THREAD: usize = 4;

/// A view as a stack of matrices.
struct Stack<'a> {
    data: &'a [f32],
    view: &'a View,
}

impl<'a> Stack<'a> {
    fn new(operands: &'a Operands, view: &'a View) -> Result<Self> {
        Ok(Self { data: operands.slice(view.input)?, view })
    }

    /// The view must not be empty.
    fn matrix(&self, index: usize) -> Strided<'a> {
        let (View { shape, strides, .. }, rank) = (self.view, self.view.shape.len());
        let (shape, strides) = ([shape[rank - 2], shape[rank - 1]], [strides[rank - 2], strides[rank - 1]]);
        Strided { data: self.data, offset: self.view.source(index * shape[0] * shape[1]), shape, strides }
    }
}

pub(super) fn matmul(
    machine: &Machine,
    [left, right]: [&View; 2],
    operands: &Operands,
    out: &mut [f32],
    staging: &mut Scratch,
) -> Result<()> {
    if left.is_empty() {
        out.fill(0.0);
        return Ok(());
    }
    let (left, right, layout) = (Stack::new(operands, left)?, Stack::new(operands, right)?, Layout::of(DType::F32)?);
    let ([tokens, columns], rows) = (left.matrix(0).shape, right.matrix(0).shape[1]);
    let (count, cost) = (out.len() / (tokens * rows), out.len().saturating_mul(columns));
    let (destination, panel_bytes) =
        (Destination::new(operands, &Epilogue::default(), out, rows)?, layout.panel_bytes(columns));

    let multiply = |index: usize, team: Team, packed: &mut Scratch, staging: &mut Scratch| {
        let (left, right) = (left.matrix(index), right.matrix(index).transposed());
        let bytes = packed.take(rows.div_ceil(PANEL_ROWS) * panel_bytes);
        team.limited(rows * columns, LIGHT_GRAIN).run_chunks(bytes, panel_bytes, |first, panels| {
            right.rows(first * PANEL_ROWS..rows).pack(machine.isa, panels);
        });
        let factor = Factor::new(machine, (Matrix { layout, columns, bytes }, rows));
        let prepare = |_, tokens: Range<usize>, out: &mut [u32]| left.rows(tokens).prepare(machine.isa, out);
        let work = |patch: &Patch| {
            THREAD_SCRATCH.with_borrow_mut(|[sums, scratch, _]| {
                let sums = factor.multiply(machine.isa, patch, 0, sums, scratch);
                let place =
                    [index * tokens + patch.tokens.start..index * tokens + patch.tokens.end, patch.columns(rows)];
                // SAFETY: patches do not overlap, and each matrix has rows of its own.
                unsafe { destination.write(machine.isa, place, (sums, patch.width()), None) };
            });
        };
        Product { tokens, columns, sides: &[factor.side(0)], patched: 1, prepare: &prepare, work: &work }
            .run(team, staging);
    };
    let team = machine.team.limited(cost, GRAIN);
    if count < ITEMS_PER_THREAD * team.threads() {
        let packed = &mut Scratch::default();
        (0..count).for_each(|index| multiply(index, team, packed, staging));
    } else {
        team.run(count, |indices| {
            let [packed, staging] = &mut <[Scratch; 2]>::default();
            indices.for_each(|index| multiply(index, team.alone(), packed, staging));
        });
    }
    Ok(())
}

/// An item of work is one KV head, or one share of the tiles of queries that read it.
pub(super) fn attention(machine: &Machine, op: &Attention, operands: &Operands, out: &mut [f32]) -> Result<()> {
    let [query, key, value] = [&op.query, &op.key, &op.value].map(|view| Stack::new(operands, view));
    let (query, key, value) = (query?, key?, value?);
    let mask = op.mask.as_ref().map(|view| Stack::new(operands, view)).transpose()?;
    let ([batch, heads, queries], [kv_heads, keys, dim]) =
        ([0, 1, 2].map(|axis| op.query.shape[axis]), [1, 2, 3].map(|axis| op.value.shape[axis]));
    let (group, head_tiles) = (heads / kv_heads, queries.div_ceil(TILE_QUERIES));
    let (team, tiles) = (machine.team.limited(out.len().saturating_mul(keys), GRAIN), group * head_tiles);
    let shares =
        if team.threads() == 1 { 1 } else { (ITEMS_PER_THREAD * team.threads()).div_ceil(batch * kv_heads).min(tiles) };
    let out = Shared::new(out);

    team.run(batch * kv_heads * shares, |items| {
        THREAD_SCRATCH.with_borrow_mut(|[packed, results, scratch]| {
            for (kv_head, share) in items.map(|item| (item / shares, item % shares)) {
                let packed = PackedHead::new(machine.isa, key.matrix(kv_head), value.matrix(kv_head), packed);
                for tile in tiles * share / shares..tiles * (share + 1) / shares {
                    // Heads are counted over the whole batch.
                    let (head, first) = (kv_head * group + tile / head_tiles, tile % head_tiles * TILE_QUERIES);
                    let rows = first..queries.min(first + TILE_QUERIES);
                    let mask = mask.as_ref().map(|mask| mask.matrix(head).rows(rows.clone()));
                    let (scoring, results) = (
                        Scoring { scale: op.scale, mask, hides: Attention::HIDES, zero_nan: op.zero_nan },
                        results.take(rows.len() * dim),
                    );
                    packed.attend(machine.isa, query.matrix(head).rows(rows.clone()), scoring, results, scratch);
                    for (row, result) in rows.zip(results.chunks_exact(dim)) {
                        let start = ((head / heads * queries + row) * heads + head % heads) * dim;
                        // SAFETY: each query of each head is in one tile, and each tile in one item.
                        unsafe { out.part_mut(start..start + dim) }.copy_from_slice(result);
                    }
                }
            }
        });
    });
    Ok(())
}
