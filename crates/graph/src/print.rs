//! The text form of a graph, one node to a line.

use std::fmt;

use crate::{Activation, Dim, Graph, Node, Op, Source, ValueId, ValueType, View, Window};

impl Graph {
    /// A type as in `float32[tokens, 576]`.
    pub fn describe(&self, ty: &ValueType) -> String {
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
            Source::Constant(_) | Source::Computed(_) => format!("%{}", id.0),
        }
    }

    /// A node as in `%3: float32[tokens, 2] = matmul(x, @w)`.
    pub fn describe_node(&self, node: &Node) -> String {
        let arguments = list(node.op.inputs().into_iter().map(|id| self.label(id)).chain(attributes(&node.op)));
        format!("{} = {}({arguments})", self.declare(&node.outputs), node.op.name())
    }

    fn declare(&self, ids: &[ValueId]) -> String {
        list(ids.iter().map(|&id| format!("{}: {}", self.label(id), self.describe(&self.value(id).ty))))
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "graph({})", self.declare(&self.inputs))?;
        for node in &self.nodes {
            writeln!(f, "  {}", self.describe_node(node))?;
        }
        writeln!(f, "  return {}", list(self.outputs.iter().map(|(name, id)| format!("{name}={}", self.label(*id)))))
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} by {:?} from {}", self.shape, self.strides, self.offset)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size, stride, dilation, padding, .. } = self;
        write!(f, "(size={size}, stride={stride}, dilation={dilation}, padding={padding})")
    }
}

/// What an op's inputs and result types do not already show.
fn attributes(op: &Op) -> Vec<String> {
    let activated = |activation: Option<Activation>| activation.map(|activation| format!("activation={activation:?}"));
    let sole = match op {
        Op::RmsNorm { epsilon, .. } | Op::LayerNorm { epsilon, .. } => Some(format!("epsilon={epsilon:e}")),
        Op::MatMul { activation, .. } => activated(*activation),
        Op::GatedMatMul { activation, .. } | Op::Gate { activation, .. } => activated(Some(*activation)),
        Op::LowRank(op) => {
            return op.updates.iter().map(|update| format!("(slot={}, scale={})", update.slot, update.scale)).collect();
        }
        Op::IntegerMatMul(op) => activated(op.scaled.and_then(|(_, epilogue)| epilogue.activation)),
        Op::RopeTable { amplitude, .. } => Some(format!("amplitude={amplitude}")),
        Op::Rope { head_dim, pairing, .. } => Some(format!("head_dim={head_dim}, pairing={pairing:?}")),
        Op::PagedAttention(op) => {
            let usual = format!("state={}, scale={}, window={:?}", op.state.0, op.scale, op.window);
            return [usual].into_iter().chain(op.cap.map(|cap| format!("cap={cap}"))).collect();
        }
        Op::Store(op) => Some(format!("state={}", op.state.0)),
        Op::PackedAttention(op) => Some(format!("head_dim={}, scale={}, reach={:?}", op.head_dim, op.scale, op.reach)),
        Op::Route(op) => Some(format!("normalizes={}", op.normalizes)),
        Op::RoutedGate { gating, .. } => Some(format!("{gating:?}")),
        Op::CausalConv(op) => Some(format!("state={}", op.state.0)),
        Op::DeltaRule(op) => {
            Some(format!("state={}, key_heads={}, is_tiled={}", op.state.0, op.key_heads, op.is_tiled))
        }
        Op::Attention(op) => Some(format!("scale={}", op.scale)),
        Op::Conv(op) => {
            let windows = op.windows.iter().map(Window::to_string);
            return windows.chain([format!("groups={}", op.groups)]).chain(activated(op.epilogue.activation)).collect();
        }
        Op::Unary { function, .. } => Some(format!("{function:?}")),
        Op::Binary { function, .. } | Op::Reduce { function, .. } => Some(format!("{function:?}")),
        Op::Scatter { combine, .. } => combine.map(|function| format!("{function:?}")),
        Op::Cumulative { function, axis, .. } => Some(format!("{function:?}, axis={axis}")),
        Op::Pool { function, axis, window, .. } => Some(format!("{function:?}, axis={axis}, {window}")),
        Op::Concat { axis, .. } | Op::Gather { axis, .. } => Some(format!("axis={axis}")),
        Op::TopK { largest, .. } => Some(format!("largest={largest}")),
        Op::Copy(view) => Some(view.to_string()),
        Op::BatchMatMul { left, right } => Some(format!("{left}, {right}")),
        _ => None,
    };
    sole.into_iter().collect()
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
