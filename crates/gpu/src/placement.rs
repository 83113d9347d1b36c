//! Decides where each node of a graph runs, and how each value is stored.

use std::ops::Range;

use hotshoe_graph::{Graph, LowRank, Op, Source, Unary, ValueId};
use hotshoe_tensor::{DType, Result, ensure};

use crate::{adapters::Abilities, ops};

pub(crate) struct Placement {
    /// The runs of nodes for which the device has no kernel.
    pub on_host: Vec<Range<usize>>,
    /// By value, the type of its bytes if it is computed.
    stored: Vec<DType>,
    /// By value, how often ops read it. A result counts twice more.
    readers: Vec<usize>,
}

impl Placement {
    /// With `float16`, that is how float32 values pass from one kernel to the next.
    pub fn new(graph: &Graph, abilities: Abilities, float16: bool) -> Result<Self> {
        let (mut on_host, mut readers) = (Vec::<Range<usize>>::new(), vec![0; graph.values().len()]);
        let mut exact: Vec<_> = graph.outputs().iter().map(|&(_, id)| id).collect();
        exact.iter().for_each(|id| readers[id.index()] += 2);
        let is_language_model = !graph.kv_layers().is_empty();
        for (index, node) in graph.nodes().iter().enumerate() {
            let inputs = node.op.inputs();
            inputs.iter().for_each(|id| readers[id.index()] += 1);
            let has_kernel = ops::has_kernel(graph, node, abilities);
            ensure!(
                has_kernel
                    || !matches!(node.op, Op::PagedAttention(_) | Op::Store(_) | Op::CausalConv(_) | Op::DeltaRule(_)),
                Unsupported,
                "the GPU has no kernel for {}; heads may have at most {} dimensions",
                graph.describe_node(node),
                ops::LARGEST_HEAD
            );
            match on_host.last_mut() {
                _ if has_kernel => {}
                Some(last) if last.end == index => last.end += 1,
                _ => on_host.push(index..index + 1),
            }
            match &node.op {
                Op::Reshape { input, ty } if ty.dtype != graph.value(*input).ty.dtype => exact.push(graph.root(*input)),
                _ if !has_kernel => exact.extend(inputs.iter().chain(&node.outputs).map(|&id| graph.root(id))),
                Op::RopeTable { .. } => exact.extend(&node.outputs),
                Op::Sample(op) => exact.push(graph.root(op.logits)),
                Op::Route(op) => exact.extend([graph.root(op.logits), node.outputs[1]]),
                Op::DeltaRule(op) => exact.extend([op.steps, op.strengths].map(|id| graph.root(id))),
                // They cap the logits, or carry a residual stream such as Gemma's, which outgrows float16.
                Op::Binary { .. } | Op::Unary { function: Unary::Tanh, .. } if is_language_model => {
                    exact.extend(inputs.iter().chain(&node.outputs).map(|&id| graph.root(id)));
                }
                _ => {}
            }
        }

        let narrow = |(_, value): (_, &hotshoe_graph::Value)| match (value.ty.dtype, &value.source) {
            (DType::F32, Source::Computed(_)) if float16 => DType::F16,
            (dtype, _) => dtype,
        };
        let mut stored: Vec<_> = graph.values().map(narrow).collect();
        exact.iter().for_each(|&id| stored[id.index()] = graph.value(id).ty.dtype);
        // What stays float32 is not narrowed just before its norm or its low-rank update either.
        for node in graph.nodes().iter().rev().filter(|_| is_language_model) {
            if let Op::RmsNorm { input, .. } | Op::LowRank(LowRank { base: input, .. }) = node.op
                && stored[node.outputs[0].index()] == DType::F32
            {
                stored[graph.root(input).index()] = DType::F32;
            }
        }
        for node in graph.nodes() {
            let Some(&id) = node.outputs.first() else { continue };
            match &node.op {
                Op::Reshape { input, ty } if graph.outputs().iter().all(|&(_, result)| result != id) => {
                    let is_same = ty.dtype == graph.value(*input).ty.dtype;
                    stored[id.index()] = if is_same { stored[input.index()] } else { ty.dtype };
                }
                Op::GatherRows { input, .. } if stored[input.index()] == DType::F32 => stored[id.index()] = DType::F32,
                _ => {}
            }
        }
        Ok(Self { on_host, stored, readers })
    }

    pub fn is_on_host(&self, node: usize) -> bool {
        self.on_host.iter().any(|nodes| nodes.contains(&node))
    }

    pub fn stored(&self, id: ValueId) -> DType {
        self.stored[id.index()]
    }

    /// The node on the device that computes `id`, if just one op reads that, which may then do the node's work itself.
    pub fn sole_producer(&self, graph: &Graph, id: ValueId) -> Option<usize> {
        let Source::Computed(node) = graph.value(id).source else { return None };
        (self.readers[id.index()] == 1 && !self.is_on_host(node)).then_some(node)
    }
}
