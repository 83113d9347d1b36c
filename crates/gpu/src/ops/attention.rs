//! Attention, with a KV cache and without, and the rotations that lead into it.

use hotshoe_graph::{
    Attention, Graph, KvLayer, Op, PAGE_TOKENS, PackedAttention, PagedAttention, RopePairing, StateId, Store, ValueId,
};
use hotshoe_runtime::KvCacheType;
use hotshoe_tensor::{DType, Result, bail};

use super::{Lowering, MAP_THREADS, SOFTWARE_ROUNDS};
use crate::{
    kernel::{Dispatch, Kernel, Operand, Slot},
    shaders, stores,
};

const THREADS: usize = 128;
/// Each quad of a value needs a thread.
pub(crate) const LARGEST_HEAD: usize = 4 * THREADS;
/// Up to this many tokens are taken to be of different sequences, which cannot share a workgroup.
const FEW_TOKENS: usize = 8;
/// Enough to keep the largest GPUs busy.
const WANTED_GROUPS: usize = 512;
const MOST_SPLITS: usize = 64;

/// Whether `op` rotates its `input` itself.
pub(super) fn absorbs(graph: &Graph, op: &Op, (input, producer): (ValueId, &Op)) -> bool {
    let (Op::PagedAttention(op), Op::Rope { head_dim, .. }) = (op, producer) else { return false };
    (op.query == input || op.entries.is_some_and(|[key, _]| key == input))
        && *head_dim == graph.kv_layers()[op.state.index()].head_dim
}

/// The packs of four rows whose queries fit into 8 KiB of shared memory.
fn most_packs(head_dim: usize) -> usize {
    (LARGEST_HEAD / head_dim.next_multiple_of(4)).min(4)
}

impl Lowering<'_> {
    pub(super) fn rope_table(
        &mut self,
        positions: ValueId,
        (frequencies, other): (ValueId, Option<[ValueId; 2]>),
        amplitude: f32,
        result: ValueId,
    ) -> Result<()> {
        let mut kernel = self.kernel(MAP_THREADS);
        kernel.read("positions", self.operand(positions)?).read("frequencies", self.operand(frequencies)?);
        if let Some([switches, other]) = other {
            kernel.read("switches", self.operand(switches)?);
            kernel
                .read("other", self.operand(other)?)
                .add("fn is_other(token: u32) -> bool { return switches_at(token).x != 0; }");
        } else {
            kernel.read_or_zero("other", None).add("fn is_other(token: u32) -> bool { return false; }");
        }
        kernel.given("pairs", self.len(frequencies)).float("amplitude", amplitude);
        self.map(kernel.add(shaders::WIDE).add(shaders::WAVES).add(shaders::ROPE_TABLE), self.len(result), result)
    }

    pub(super) fn rope(&mut self, op: &Op, result: ValueId) -> Result<()> {
        let &Op::Rope { input, head_dim, .. } = op else { bail!(Internal, "no rope") };
        let mut kernel = self.kernel(MAP_THREADS);
        self.read_rotated(&mut kernel, "input", input, Some(op))?;
        kernel
            .integer("HEAD_DIM", head_dim)
            .size("columns", self.graph.width(input))
            .add("fn item(i: u32) -> f32 { return input_rotated(i / p.columns, i - i % HEAD_DIM, i % HEAD_DIM); }");
        self.map(&mut kernel, self.len(result), result)
    }

    pub(super) fn store(&mut self, op: &Store) -> Result<()> {
        let ([key, value], lists) = (op.entries, [op.positions, op.page_starts, op.page_table]);
        let quads = self.graph.kv_layers()[op.state.index()].head_dim.div_ceil(4);
        for (bank, (first_head, heads)) in self.shape.layouts[op.state.index()].banks().enumerate() {
            let mut store = self.paged_kernel((op.state, lists), (bank, first_head, heads))?;
            self.read_rotated(&mut store, "key", key, self.absorbed(key))?;
            self.read_rotated(&mut store, "value", value, None)?;
            let groups = (self.len(op.positions) * heads * quads).div_ceil(THREADS);
            self.dispatches.push(store.add(shaders::STORE).finish(groups));
        }
        Ok(())
    }

    pub(super) fn paged_attention(&mut self, op: &PagedAttention, result: ValueId) -> Result<()> {
        op.store().map_or(Ok(()), |op| self.store(&op))?;
        let (layout, tokens) = (self.shape.layouts[op.state.index()], self.len(op.positions));
        let KvLayer { kv_heads, head_dim, .. } = self.graph.kv_layers()[op.state.index()];
        let (group, quads) = (self.graph.width(op.query) / (kv_heads * head_dim), head_dim.div_ceil(4));
        let packs =
            if tokens <= FEW_TOKENS { group.div_ceil(4).min(most_packs(head_dim)) } else { most_packs(head_dim) };
        let tile_heads = group.min(4 * packs);
        let tile_tokens = if tokens <= FEW_TOKENS { 1 } else { 4 * packs / tile_heads };
        let tiles = tokens.div_ceil(tile_tokens) * group.div_ceil(tile_heads);
        let partial_bytes = tokens * kv_heads * group * (quads + 1) * 16;
        let splits = self.splits(op, tiles * kv_heads, partial_bytes);

        for (bank, (first_head, heads)) in layout.banks().enumerate() {
            let lists = [op.positions, op.page_starts, op.page_table];
            let mut attend = self.paged_kernel((op.state, lists), (bank, first_head, heads))?;
            self.read_bias(&mut attend, op.bias)?;
            self.read_rotated(&mut attend, "query", op.query, self.absorbed(op.query))?;
            attend.write("result", self.operand(result)?).bind("partials", Slot::Scratch, "vec4f");
            attend
                .integer("VALUE_DIM", head_dim)
                .integer("PACKS", packs)
                .size("group", group)
                .size("tile_heads", tile_heads);
            attend.given("tile_tokens", tile_tokens).given("splits", splits).float("scale", op.scale);
            attend.given("window", op.window.unwrap_or(usize::MAX).min(1 << 31));
            attend.constant("HAS_SINKS", op.sinks.is_some()).read_or_zero("sinks", self.optional(op.sinks)?);
            match op.cap {
                Some(cap) => attend.float("cap", cap).add(shaders::FUNCTIONS).add(shaders::SCORES_CAPPED),
                None => attend.add("fn limited(scores: vec4f) -> vec4f { return scores; }"),
            };
            let dispatch = attend.reductions().add(shaders::FLASH).add(shaders::PAGED).finish(tiles * heads * splits);
            self.dispatches.push(Dispatch { is_heavy: tokens > FEW_TOKENS, ..dispatch });
        }
        if splits == 1 {
            return Ok(());
        }
        self.use_scratch(splits * partial_bytes);
        let mut merge = self.kernel(MAP_THREADS);
        merge.read("partials", Operand { slot: Slot::Scratch, dtype: DType::F32, stored: DType::F32 });
        self.map(
            merge.integer("HEAD_DIM", head_dim).given("splits", splits).add(shaders::MERGE),
            self.len(result),
            result,
        )
    }

    /// Among how many workgroups each tile's positions are split, where few tiles would leave most of the GPU idle.
    fn splits(&self, op: &PagedAttention, tiles: usize, partial_bytes: usize) -> usize {
        let abilities = self.blueprint.abilities;
        let longest = (self.len(op.page_table) * PAGE_TOKENS).min(op.window.unwrap_or(usize::MAX));
        let worthwhile = (WANTED_GROUPS / tiles).min(longest / (2 * THREADS)).min(MOST_SPLITS);
        let needed = if abilities.is_software { longest.div_ceil(SOFTWARE_ROUNDS) } else { 1 };
        worthwhile.min(abilities.binding_bytes / partial_bytes).max(needed).max(1)
    }

    /// A kernel over one bank of the cache, given with its first head and how many it has.
    fn paged_kernel(
        &self,
        (state, lists): (StateId, [ValueId; 3]),
        (bank, first_head, heads): (usize, usize, usize),
    ) -> Result<Kernel> {
        let (mut kernel, place, precision) = (self.kernel(THREADS), state.index(), self.blueprint.kv_precision);
        let KvLayer { kv_heads, head_dim, .. } = self.graph.kv_layers()[place];
        for (name, id) in ["positions", "page_starts", "page_table"].into_iter().zip(lists) {
            kernel.read(name, self.operand(id)?);
        }
        kernel.bind("cache", Slot::Store(place, bank), "Unit").add(shaders::PAGES).add(match precision {
            KvCacheType::Float32 => shaders::KV_FLOAT32,
            KvCacheType::Q8_0 => shaders::KV_Q8_0,
            _ => shaders::KV_FLOAT16,
        });
        kernel
            .integer("HEAD_DIM", head_dim)
            .integer("UNITS", stores::units(head_dim, precision))
            .integer("PAGE_TOKENS", PAGE_TOKENS);
        kernel.size("kv_heads", kv_heads).given("first_head", first_head).given("bank_heads", heads);
        kernel.given("pages", self.shape.layouts[place].entries).given("tokens", self.len(lists[0]));
        Ok(kernel)
    }

    /// Gives `name_rotated`, which reads `id`, or else the input of `rope` and rotates it.
    fn read_rotated(&self, kernel: &mut Kernel, name: &str, id: ValueId, rope: Option<&Op>) -> Result<()> {
        let (input, table, pairing) = match rope {
            Some(&Op::Rope { input, table, pairing, .. }) => (input, Some(table), pairing),
            _ => (id, None, RopePairing::Halves),
        };
        kernel
            .read(name, self.operand(input)?)
            .read_or_zero(&format!("{name}_table"), self.optional(table)?)
            .size(format_args!("{name}_pairs"), table.map_or(0, |table| self.graph.width(table) / 2))
            .constant(format_args!("{name}_ADJACENT"), pairing == RopePairing::Adjacent)
            .add_for(name, shaders::ACCESS_ROTATED);
        Ok(())
    }

    /// Gives `distance_bias`, which is zero without a table.
    fn read_bias(&self, kernel: &mut Kernel, table: Option<ValueId>) -> Result<()> {
        kernel.read_or_zero("biases", self.optional(table)?).add(shaders::DISTANCE_BIAS);
        kernel.size("radius", table.map_or(0, |table| self.graph.width(table) / 2));
        Ok(())
    }

    pub(super) fn packed_attention(&mut self, op: &PackedAttention, result: ValueId) -> Result<()> {
        let ([key, value], head_dim, tokens) = (op.entries, op.head_dim, self.len(op.spans) / 2);
        let [heads, kv_heads] = [op.query, key].map(|id| self.graph.width(id) / head_dim);
        let (mut kernel, packs) = (self.kernel(THREADS), most_packs(head_dim));
        for (name, id) in [("query", op.query), ("key", key), ("value", value)] {
            kernel.read(name, self.operand(id)?).add_for(name, shaders::ACCESS_HEADS);
        }
        self.read_bias(&mut kernel, op.bias)?;
        kernel.read("spans", self.operand(op.spans)?).write("result", self.operand(result)?);
        kernel.integer("HEAD_DIM", head_dim).integer("VALUE_DIM", head_dim).integer("PACKS", packs);
        kernel.size("heads", heads).size("kv_heads", kv_heads).given("tokens", tokens).float("scale", op.scale);
        for (name, reach) in ["before", "after"].into_iter().zip(op.reach) {
            kernel.given(name, reach.unwrap_or(usize::MAX).min(i32::MAX as usize));
        }
        let dispatch =
            kernel.reductions().add(shaders::FLASH).add(shaders::PACKED).finish(heads * tokens.div_ceil(4 * packs));
        self.dispatches.push(Dispatch { is_heavy: true, ..dispatch });
        Ok(())
    }

    pub(super) fn dense_attention(&mut self, op: &Attention, result: ValueId) -> Result<()> {
        let ([batch, heads, queries, head_dim], value) =
            ([0, 1, 2, 3].map(|axis| op.query.shape[axis]), &op.value.shape);
        let (mut kernel, packs) = (self.kernel(THREADS), most_packs(head_dim));
        for (name, view) in [("query", &op.query), ("key", &op.key), ("value", &op.value)] {
            kernel.read(name, self.operand(view.input)?).view(name, view);
        }
        kernel.read_or_zero("mask", self.optional(op.mask.as_ref().map(|mask| mask.input))?);
        kernel.view("mask", op.mask.as_ref().unwrap_or(&op.query)).write("result", self.operand(result)?);
        kernel.integer("HEAD_DIM", head_dim).integer("VALUE_DIM", value[3]).integer("PACKS", packs);
        kernel.given("zero_nan", op.zero_nan.into()).float("scale", op.scale).float("hides", Attention::HIDES);
        kernel.given("heads", heads).given("group", heads / value[1]).given("queries", queries).given("keys", value[2]);
        let dispatch = kernel
            .reductions()
            .add(shaders::FLASH)
            .add(shaders::DENSE)
            .finish(batch * heads * queries.div_ceil(4 * packs));
        self.dispatches.push(Dispatch { is_heavy: true, ..dispatch });
        Ok(())
    }
}
