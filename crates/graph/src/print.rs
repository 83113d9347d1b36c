//! The text form of a graph, one node to a line.

use std::fmt;

use crate::{Dim, Graph, Op, Source, ValueId, ValueType};

impl Graph {
    /// A type as in `float32[tokens, 576]`.
    pub(crate) fn describe(&self, ty: &ValueType) -> String {
        let dims = ty.shape.iter().map(|dim| match dim {
            Dim::Fixed(size) => size.to_string(),
            Dim::Symbolic(symbol) => self.symbols[symbol.0].clone(),
        });
        format!("{}[{}]", ty.dtype, list(dims))
    }

    /// An argument's name, `@key` for a weight, and `%number` otherwise.
    pub(crate) fn label(&self, id: ValueId) -> String {
        match &self.value(id).source {
            Source::Input { name, .. } => name.clone(),
            Source::Weight(name) => format!("@{}", name.key),
            Source::Constant(_) | Source::Computed => format!("%{}", id.0),
        }
    }

    fn declare(&self, ids: &[ValueId]) -> String {
        list(ids.iter().map(|&id| format!("{}: {}", self.label(id), self.describe(&self.value(id).ty))))
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "graph({})", self.declare(&self.inputs))?;
        for node in &self.nodes {
            let arguments = list(node.op.inputs().into_iter().map(|id| self.label(id)).chain(attributes(&node.op)));
            writeln!(f, "  {} = {}({arguments})", self.declare(&node.outputs), node.op.name())?;
        }
        writeln!(f, "  return {}", list(self.outputs.iter().map(|(name, id)| format!("{name}={}", self.label(*id)))))
    }
}

fn attributes(op: &Op) -> Option<String> {
    match op {
        Op::Embedding { .. } | Op::GatherRows { .. } | Op::MatMul { .. } => None,
        Op::RmsNorm { epsilon, .. } => Some(format!("epsilon={epsilon:e}")),
        Op::GatedMatMul { activation, .. } => Some(format!("activation={activation:?}")),
        Op::RopeTable { amplitude, .. } => Some(format!("amplitude={amplitude}")),
        Op::Rope { head_dim, pairing, .. } => Some(format!("head_dim={head_dim}, pairing={pairing:?}")),
        Op::PagedAttention(op) => Some(format!("state={}, scale={}, window={:?}", op.state.0, op.scale, op.window)),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
