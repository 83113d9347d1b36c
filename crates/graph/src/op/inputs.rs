//! What each op reads.

use super::{Epilogue, Op, Projection};
use crate::ValueId;

impl Op {
    /// Every value that the op reads.
    pub fn inputs(&self) -> Vec<ValueId> {
        self.clone().inputs_mut().into_iter().map(|id| *id).collect()
    }

    /// [`inputs`](Self::inputs), for a pass that renames them.
    pub fn inputs_mut(&mut self) -> Vec<&mut ValueId> {
        match self {
            Op::Softmax { input }
            | Op::DynamicQuantize { input }
            | Op::Unary { input, .. }
            | Op::Cast { input, .. }
            | Op::Reshape { input, .. }
            | Op::Reduce { input, .. }
            | Op::Cumulative { input, .. }
            | Op::Pool { input, .. }
            | Op::TopK { input, .. } => vec![input],
            Op::Embedding { table: first, ids: second }
            | Op::GatherRows { input: first, rows: second }
            | Op::RmsNorm { input: first, scale: second, .. }
            | Op::Gate { gate: first, up: second, .. }
            | Op::Rope { input: first, table: second, .. }
            | Op::Binary { left: first, right: second, .. } => vec![first, second],
            Op::MatMul { input, projections, residual, .. } => {
                [input].into_iter().chain(projections.iter_mut().flat_map(Projection::inputs)).chain(residual).collect()
            }
            Op::GatedMatMul { input, gate, up, .. } => {
                [input].into_iter().chain(gate.inputs()).chain(up.inputs()).collect()
            }
            Op::LowRank(op) => {
                let factors = op.updates.iter_mut().flat_map(|update| [&mut update.down, &mut update.up]);
                [&mut op.input, &mut op.base, &mut op.slots].into_iter().chain(factors).collect()
            }
            Op::Route(op) => [&mut op.logits].into_iter().chain(&mut op.scales).collect(),
            Op::RoutedGate { input, experts, gate, up, .. } => {
                [input].into_iter().chain(experts.inputs([gate, up])).collect()
            }
            Op::RoutedMatMul { input, experts, projection, weights, residual } => {
                [input].into_iter().chain(experts.inputs([projection])).chain([weights]).chain(residual).collect()
            }
            Op::RopeTable { positions, frequencies, other, .. } => {
                [positions, frequencies].into_iter().chain(other.iter_mut().flatten()).collect()
            }
            Op::PagedAttention(op) => {
                let rows = [&mut op.query].into_iter().chain(op.entries.iter_mut().flatten());
                let lists = [&mut op.positions, &mut op.page_starts, &mut op.page_table];
                rows.chain(lists).chain(&mut op.sinks).chain(&mut op.bias).collect()
            }
            Op::Store(op) => {
                op.entries.iter_mut().chain([&mut op.positions, &mut op.page_starts, &mut op.page_table]).collect()
            }
            Op::PackedAttention(op) => {
                [&mut op.query].into_iter().chain(&mut op.entries).chain([&mut op.spans]).chain(&mut op.bias).collect()
            }
            Op::CausalConv(op) => vec![&mut op.input, &mut op.taps, &mut op.states],
            Op::DeltaRule(op) => {
                vec![
                    &mut op.input,
                    &mut op.steps,
                    &mut op.strengths,
                    &mut op.step_biases,
                    &mut op.rates,
                    &mut op.states,
                ]
            }
            Op::Attention(op) => {
                let views = [&mut op.query, &mut op.key, &mut op.value].into_iter().chain(&mut op.mask);
                views.map(|view| &mut view.input).collect()
            }
            Op::LayerNorm { input, scale, bias, .. } => [input, scale].into_iter().chain(bias).collect(),
            Op::Conv(op) => [&mut op.input, &mut op.weight].into_iter().chain(op.epilogue.inputs()).collect(),
            Op::IntegerMatMul(op) => {
                let after = op.scaled.iter_mut().flat_map(|(scale, rest)| [scale].into_iter().chain(rest.inputs()));
                let factors = [&mut op.input, &mut op.input_zero, &mut op.weight, &mut op.weight_zero];
                factors.into_iter().chain(after).collect()
            }
            Op::Sample(op) => vec![&mut op.logits, &mut op.filters, &mut op.counts, &mut op.changed, &mut op.changes],
            Op::Select { condition, then, otherwise } => vec![condition, then, otherwise],
            Op::Copy(view) => vec![&mut view.input],
            Op::Concat { inputs, .. } => inputs.iter_mut().collect(),
            Op::Gather { input, indices, .. } => [input].into_iter().chain(indices).collect(),
            Op::Scatter { input, indices, updates, .. } => {
                [input].into_iter().chain(indices).chain([updates]).collect()
            }
            Op::BatchMatMul { left, right } => vec![&mut left.input, &mut right.input],
        }
    }

    /// The inputs that are matrices of weights, which a back end packs and the `weights` setting converts.
    pub fn matrices(&self) -> Vec<ValueId> {
        match self {
            Op::Embedding { table, .. } => vec![*table],
            Op::MatMul { projections, .. } => projections.iter().map(|projection| projection.weight).collect(),
            Op::GatedMatMul { gate, up, .. } | Op::RoutedGate { gate, up, .. } => vec![gate.weight, up.weight],
            Op::RoutedMatMul { projection, .. } => vec![projection.weight],
            Op::LowRank(op) => op.updates.iter().flat_map(|update| [update.down, update.up]).collect(),
            _ => Vec::new(),
        }
    }
}

impl Projection {
    pub(super) fn inputs(&mut self) -> impl Iterator<Item = &mut ValueId> {
        [&mut self.weight].into_iter().chain(&mut self.bias)
    }
}

impl Epilogue {
    fn inputs(&mut self) -> impl Iterator<Item = &mut ValueId> {
        self.bias.iter_mut().chain(&mut self.residual)
    }
}
