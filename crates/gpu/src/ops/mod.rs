//! Turns the nodes of a graph into kernels, for one shape of call.

mod attention;
mod elementwise;
mod experts;
mod low_rank;
mod movement;
mod products;
mod recurrent;
mod rows;
mod strided;

use std::collections::BTreeMap;

use hotshoe_graph::{Bindings, Graph, Node, Op, RecurrentLayer, Source, ValueId};
use hotshoe_runtime::{KvCacheType, Place, Plan, PlanRules};
use hotshoe_tensor::{DType, Result, bail, error};

pub(crate) use self::{attention::LARGEST_HEAD, products::THREAD_CHOICES};
use crate::{
    adapters::Abilities,
    kernel::{Dispatch, Kernel, Operand, Slot},
    placement::Placement,
    shaders,
    stores::Layout,
    weights::Catalog,
};

/// For kernels whose threads do not work together.
const MAP_THREADS: usize = 128;
/// A software adapter's threads stay below this many rounds of any one loop: see [`Abilities::is_software`].
const SOFTWARE_ROUNDS: usize = 8192;

/// What a program knows before it has weights or a state.
pub(crate) struct Blueprint {
    pub graph: std::sync::Arc<Graph>,
    pub placement: Placement,
    pub catalog: Catalog,
    pub abilities: Abilities,
    pub specializes: bool,
    pub kv_precision: KvCacheType,
}

/// What differs between the calls of a program.
#[derive(Clone, Copy)]
pub(crate) struct Shape<'a> {
    /// In which the length of a list, such as the page table, is the room that it is given.
    pub bindings: &'a Bindings,
    pub layouts: &'a [Layout],
    /// The threads for each tuning key that has been settled.
    pub tuning: &'a BTreeMap<String, usize>,
}

/// All kernels of one call.
pub(crate) struct Lowered {
    pub plan: Plan,
    /// Each with its node, in order.
    pub dispatches: Vec<(usize, Dispatch)>,
    pub scratch_bytes: usize,
}

/// The making of one node's kernels.
struct Lowering<'a> {
    blueprint: &'a Blueprint,
    graph: &'a Graph,
    shape: Shape<'a>,
    plan: &'a Plan,
    /// By node, whether the one that reads its result does its work.
    absorbed: &'a [bool],
    dispatches: Vec<Dispatch>,
    scratch_bytes: usize,
}

/// Whether the device can run `node`.
pub(crate) fn has_kernel(graph: &Graph, node: &Node, abilities: Abilities) -> bool {
    let (dtype, matrices) = (|id: &ValueId| graph.value(*id).ty.dtype, node.op.matrices());
    let is_argument = |id: &ValueId| matches!(graph.value(*id).source, Source::Input { .. });
    let has_banks = |id: &ValueId| matrices.contains(id) && matches!(graph.value(*id).source, Source::Weight(_));
    let fits = |id: &ValueId| {
        let len = graph.value(*id).ty.fixed_len().unwrap_or(0);
        has_banks(id) || len.saturating_mul(dtype(id).block_bytes()) <= abilities.binding_bytes
    };
    let is_short = |rounds: usize| !abilities.is_software || rounds <= SOFTWARE_ROUNDS;
    let is_alias =
        matches!(node.op, Op::Reshape { .. }) && graph.outputs().iter().all(|(_, id)| *id != node.outputs[0]);
    if !is_alias && !node.op.inputs().iter().chain(&node.outputs).all(fits) {
        return false;
    }
    match &node.op {
        // The host checks these indices, and sizes the stores by them.
        Op::Embedding { ids: rows, .. } | Op::GatherRows { rows, .. } => is_argument(rows),
        Op::PagedAttention(op) => {
            [op.positions, op.page_starts, op.page_table].iter().all(is_argument)
                && graph.kv_layers()[op.state.index()].head_dim <= LARGEST_HEAD
        }
        Op::Store(op) => [op.positions, op.page_starts, op.page_table].iter().all(is_argument),
        Op::PackedAttention(op) => is_argument(&op.spans) && op.head_dim <= LARGEST_HEAD,
        Op::CausalConv(op) => {
            is_argument(&op.states) && is_short(graph.value(op.taps).ty.shape[0].fixed().unwrap_or(0))
        }
        Op::DeltaRule(op) => {
            let layer = graph.recurrent_layers()[op.state.index()];
            is_argument(&op.states) && matches!(layer, RecurrentLayer::Matrices { key_dim: ..=LARGEST_HEAD, .. })
        }
        Op::RoutedGate { input, experts, .. } | Op::RoutedMatMul { input, experts, .. } => {
            let is_routed = graph.producer(experts.chosen).is_some_and(
                |producer| matches!(producer.op, Op::Route(route) if graph.width(route.logits) <= experts.count),
            );
            (is_routed || is_argument(&experts.chosen))
                && experts.count <= experts::MOST_EXPERTS
                && is_short(graph.width(matrices[0]) / 8)
                && is_short(graph.width(*input) / 64)
        }
        Op::Route(op) => graph.width(op.logits) <= experts::MOST_EXPERTS,
        Op::Attention(op) => op.key.shape[3].max(op.value.shape[3]) <= LARGEST_HEAD && is_short(op.key.shape[2]),
        Op::Gate { .. } | Op::RopeTable { .. } | Op::Rope { .. } | Op::Reshape { .. } => true,
        Op::RmsNorm { input, .. } | Op::LayerNorm { input, .. } | Op::Softmax { input } => {
            is_short(graph.width(*input) / 128)
        }
        Op::Sample(op) => graph.width(op.logits) <= rows::LARGEST_VOCABULARY && is_short(graph.width(op.logits) / 64),
        Op::MatMul { input, .. } | Op::GatedMatMul { input, .. } => is_short(graph.width(*input) / 8),
        Op::LowRank(op) => {
            op.updates.iter().flat_map(|update| [update.down, update.up]).all(|id| is_short(graph.width(id) / 8))
        }
        Op::Conv(op) => op.windows.len() <= strided::MOST_AXES && is_short(graph.width(op.weight)),
        Op::BatchMatMul { left, right } => {
            dtype(&left.input) == DType::F32
                && products::batch_axes(left, right).is_some()
                && is_short(left.shape[left.shape.len() - 1])
        }
        Op::Reduce { .. } | Op::Pool { .. } => {
            rows::Fold::of(graph, &node.op).is_some_and(|fold| is_short(fold.rounds()))
        }
        Op::Unary { .. } | Op::Binary { .. } | Op::Select { .. } | Op::Cast { .. } => {
            elementwise::Formula::of(graph, node).is_some()
        }
        Op::Copy(_) | Op::Concat { .. } | Op::Gather { .. } => movement::has_kernel(graph, node, is_short),
        Op::IntegerMatMul(_)
        | Op::DynamicQuantize { .. }
        | Op::Scatter { .. }
        | Op::Cumulative { .. }
        | Op::TopK { .. } => false,
    }
}

impl Blueprint {
    pub fn lower(&self, shape: Shape) -> Result<Lowered> {
        let (graph, placement) = (&*self.graph, &self.placement);
        let on_device = || graph.nodes().iter().enumerate().filter(|&(index, _)| !placement.is_on_host(index));
        let mut absorbed = vec![false; graph.nodes().len()];
        for (_, node) in on_device() {
            let candidates =
                node.op.inputs().into_iter().filter_map(|id| Some((id, placement.sole_producer(graph, id)?)));
            for (id, producer) in candidates {
                let earlier = &graph.nodes()[producer].op;
                absorbed[producer] |= attention::absorbs(graph, &node.op, (id, earlier))
                    || rows::absorbs(graph, &node.op, (id, earlier))
                    || products::absorbs((graph, shape.bindings), &node.op, (id, earlier));
            }
        }
        let rules = PlanRules {
            alignment: self.abilities.alignment,
            bank_bytes: self.abilities.buffer_bytes,
            dtype: &|id| placement.stored(id),
            is_absorbed: &|node| absorbed[node],
        };
        let plan = Plan::with_rules(graph, shape.bindings, &rules)?;

        let (mut dispatches, mut scratch_bytes) = (Vec::new(), 0);
        for (index, node) in on_device().filter(|&(index, node)| !absorbed[index] && !plan.is_in_place(node)) {
            let (plan, absorbed) = (&plan, &absorbed[..]);
            let mut lowering =
                Lowering { blueprint: self, graph, shape, plan, absorbed, dispatches: Vec::new(), scratch_bytes };
            if node.outputs.is_empty() || node.outputs.iter().any(|&id| lowering.len(id) > 0) {
                lowering.node(node).map_err(|error| error.within(node.op.name()))?;
            }
            scratch_bytes = lowering.scratch_bytes;
            dispatches.extend(lowering.dispatches.into_iter().map(|dispatch| (index, dispatch)));
        }
        Ok(Lowered { plan, dispatches, scratch_bytes })
    }

    /// Where a value that is read as plain elements lies.
    pub fn slot(&self, plan: &Plan, id: ValueId) -> Result<Slot> {
        Ok(match plan.place(id) {
            Place::Arena(range) => Slot::Arena(range.clone()),
            Place::Result(ordinal) => Slot::Result(*ordinal),
            Place::Given(given) => match self.graph.value(*given).source {
                Source::Input { ordinal, .. } => Slot::Argument(ordinal),
                _ => Slot::Weight(
                    self.catalog.dense(*given).ok_or_else(|| error!(Internal, "{given:?} is not on the GPU"))?,
                    0,
                ),
            },
        })
    }
}

impl Lowering<'_> {
    fn node(&mut self, node: &Node) -> Result<()> {
        if let Op::Store(op) = &node.op {
            return self.store(op);
        }
        let result = node.outputs[0];
        match &node.op {
            Op::Embedding { table, ids } => self.embedding(*table, *ids, result),
            Op::MatMul { input, projections, residual, activation } => {
                self.matmul(*input, projections, (*residual, *activation), &node.outputs)
            }
            Op::GatedMatMul { input, gate, up, activation } => self.gated(*input, [*gate, *up], *activation, result),
            Op::Gate { gate, up, activation } => self.gate([*gate, *up], *activation, result),
            Op::Route(op) => self.route(op, [result, node.outputs[1]]),
            Op::RoutedGate { input, experts, gate, up, gating } => {
                self.routed_gate((*input, experts), [*gate, *up], *gating, result)
            }
            Op::RoutedMatMul { input, experts, projection, weights, residual } => {
                self.routed_matmul((*input, experts), projection, (*weights, *residual), result)
            }
            Op::CausalConv(op) => self.causal_conv(op, result),
            Op::DeltaRule(op) => self.delta_rule(op, result),
            Op::LowRank(op) => self.low_rank(op, result),
            Op::Conv(op) => self.conv(op, result),
            Op::BatchMatMul { left, right } => self.batched(left, right, result),
            Op::PagedAttention(op) => self.paged_attention(op, result),
            Op::PackedAttention(op) => self.packed_attention(op, result),
            Op::Attention(op) => self.dense_attention(op, result),
            Op::RopeTable { positions, frequencies, amplitude, other } => {
                self.rope_table(*positions, (*frequencies, *other), *amplitude, result)
            }
            Op::Rope { .. } => self.rope(&node.op, result),
            Op::RmsNorm { input, scale, epsilon } => {
                self.norm(shaders::RMS_NORM, (*input, *scale, None), *epsilon, result)
            }
            Op::Binary { left, right, .. }
                if let Some(&Op::RmsNorm { input, scale, epsilon }) = self.absorbed(*right) =>
            {
                self.norm(shaders::RMS_NORM, (input, scale, Some(*left)), epsilon, result)
            }
            Op::LayerNorm { input, scale, bias, epsilon } => {
                self.norm(shaders::LAYER_NORM, (*input, *scale, *bias), *epsilon, result)
            }
            Op::Softmax { input } => self.softmax(*input, result),
            Op::Sample(op) => self.sample(op, result),
            Op::Reduce { input, .. } | Op::Pool { input, .. } => self.fold(&node.op, *input, result),
            Op::Unary { .. } | Op::Binary { .. } | Op::Select { .. } | Op::Cast { .. } => self.elementwise(node),
            Op::GatherRows { input, rows } => self.gather_rows(*input, *rows, result),
            Op::Reshape { input, .. } => self.reinterpret(*input, result),
            Op::Copy(view) => self.copy(view, result),
            Op::Concat { inputs, axis } => self.concat(inputs, *axis, result),
            Op::Gather { input, axis, indices } => self.gather(*input, *axis, indices, result),
            _ => bail!(Internal, "there is no kernel"),
        }
    }

    fn kernel(&self, threads: usize) -> Kernel {
        Kernel::new(self.blueprint.abilities, self.blueprint.specializes, threads)
    }

    fn operand(&self, id: ValueId) -> Result<Operand> {
        let (dtype, stored) = (self.graph.value(id).ty.dtype, self.blueprint.placement.stored(id));
        Ok(Operand { slot: self.blueprint.slot(self.plan, id)?, dtype, stored })
    }

    fn optional(&self, id: Option<ValueId>) -> Result<Option<Operand>> {
        id.map(|id| self.operand(id)).transpose()
    }

    /// The op that would compute `id`, if this node is to do that on its way.
    fn absorbed(&self, id: ValueId) -> Option<&Op> {
        let Source::Computed(node) = self.graph.value(id).source else { return None };
        self.absorbed[node].then(|| &self.graph.nodes()[node].op)
    }

    /// The number of elements.
    fn len(&self, id: ValueId) -> usize {
        self.plan.shape(id).iter().product()
    }

    fn use_scratch(&mut self, bytes: usize) {
        self.scratch_bytes = self.scratch_bytes.max(bytes);
    }

    /// Ends a kernel that has `item(index)`, to be stored at each of the first `count` places of `result`.
    fn map(&mut self, kernel: &mut Kernel, count: usize, result: ValueId) -> Result<()> {
        self.map_to(kernel.add("fn destination(index: u32) -> u32 { return index; }"), count, result)
    }

    /// [`map`](Self::map), for a kernel with its own `destination`, which elements smaller than a word cannot have.
    fn map_to(&mut self, kernel: &mut Kernel, count: usize, result: ValueId) -> Result<()> {
        let result = self.operand(result)?;
        let size = result.dtype.block_bytes();
        kernel.given("count", count).integer("RESULT_BITS", 8 * size).write("result", result);
        kernel.add(if size < 4 { shaders::MAP_PACKED } else { shaders::MAP });
        self.dispatches.push(kernel.finish(count.div_ceil(MAP_THREADS * (4 / size).max(1))));
        Ok(())
    }
}
