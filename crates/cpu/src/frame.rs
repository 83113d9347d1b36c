//! Finds the memory of each value during one call.

use bytemuck::{cast_slice, cast_slice_mut};
use hotshoe_graph::{Graph, Node, Source, ValueId};
use hotshoe_runtime::Plan;
use hotshoe_tensor::{Result, TensorView, TensorViewMut, bail};

use crate::memory::Shared;

/// The arguments, arena and results of one call.
pub(crate) struct Frame<'a> {
    graph: &'a Graph,
    plan: &'a Plan,
    inputs: &'a [TensorView<'a>],
    arena: Shared<'a, u8>,
    outputs: Vec<Shared<'a, u8>>,
}

/// The values that one node may read.
pub(crate) struct Operands<'a> {
    frame: &'a Frame<'a>,
    node: &'a Node,
}

impl<'a> Frame<'a> {
    /// `inputs` and `outputs` are those that `plan` was made for.
    pub fn new(
        graph: &'a Graph,
        plan: &'a Plan,
        arena: &'a mut [u8],
        inputs: &'a [TensorView<'a>],
        outputs: &'a mut [TensorViewMut],
    ) -> Self {
        let outputs = outputs.iter_mut().map(|output| Shared::new(output.bytes_mut())).collect();
        Self { graph, plan, inputs, arena: Shared::new(arena), outputs }
    }

    /// Lends out what `node` reads, and room for its results.
    pub fn open<'b>(&'b mut self, node: &'b Node) -> (Operands<'b>, Vec<&'b mut [f32]>) {
        let frame = &*self;
        let results = node.outputs.iter().map(|&id| {
            let (memory, range) = frame.place(id);
            // SAFETY: the plan keeps a node's results apart from each other and from all values that it reads, the
            // graph's results are distinct buffers, and `self` stays borrowed so that no other node is open.
            cast_slice_mut(unsafe { memory.part_mut(range) })
        });
        (Operands { frame, node }, results.collect())
    }

    fn place(&self, id: ValueId) -> (&Shared<'a, u8>, std::ops::Range<usize>) {
        if let Some(range) = self.plan.range(id) {
            return (&self.arena, range);
        }
        let Some(ordinal) = self.graph.outputs().iter().position(|(_, result)| *result == id) else {
            unreachable!("{id:?} is not computed")
        };
        (&self.outputs[ordinal], 0..self.outputs[ordinal].len())
    }
}

impl Operands<'_> {
    /// A matrix of activations that the node reads, and its width.
    pub fn matrix(&self, id: ValueId) -> Result<(&[f32], usize)> {
        let graph = self.frame.graph;
        debug_assert!(self.node.op.inputs().contains(&id));
        if let Source::Input { ordinal, .. } = graph.value(id).source {
            return Ok((self.frame.inputs[ordinal].as_slice()?, graph.width(id)));
        }
        let (memory, range) = self.frame.place(id);
        // SAFETY: only the node's results are being written, and the plan keeps them apart from what it reads.
        Ok((cast_slice(unsafe { memory.part(range) }), graph.width(id)))
    }

    pub fn indices(&self, id: ValueId) -> Result<&[i32]> {
        match self.frame.graph.value(id).source {
            Source::Input { ordinal, .. } => self.frame.inputs[ordinal].as_slice(),
            _ => bail!(Internal, "no op computes indices"),
        }
    }
}
