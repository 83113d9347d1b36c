//! Finds the memory of each value during one call.

use std::ops::Range;

use hotshoe_graph::{Graph, Node, Source, ValueId};
use hotshoe_runtime::{Place, Plan};
use hotshoe_tensor::{Element, Result, TensorView, TensorViewMut, bail, error};

use crate::{
    forms::{Form, Packed},
    memory::Shared,
    parameters::Parameters,
    pool::Team,
};

/// The arguments, weights, arena and results of one call.
pub(crate) struct Frame<'a> {
    graph: &'a Graph,
    plan: &'a Plan,
    parameters: &'a Parameters,
    inputs: &'a [TensorView<'a>],
    arena: Shared<'a, u8>,
    outputs: Vec<Shared<'a, u8>>,
}

/// The values that one node may read.
pub(crate) struct Operands<'a> {
    frame: &'a Frame<'a>,
    node: &'a Node,
    /// Those that its kernel wants packed, but that are no weights.
    packed_now: Vec<(ValueId, Packed)>,
}

impl<'a> Frame<'a> {
    /// `inputs` and `outputs` are those that `plan` was made for.
    pub fn new(
        (graph, plan, parameters): (&'a Graph, &'a Plan, &'a Parameters),
        arena: &'a mut [u8],
        inputs: &'a [TensorView<'a>],
        outputs: &'a mut [TensorViewMut],
    ) -> Self {
        let outputs = outputs.iter_mut().map(|output| Shared::new(output.bytes_mut())).collect();
        Self { graph, plan, parameters, inputs, arena: Shared::new(arena), outputs }
    }

    /// Lends out what `node` reads, and room for its results; unless it is a reshape in place, with nothing to do.
    pub fn open<'b>(&'b mut self, node: &'b Node) -> Option<(Operands<'b>, Vec<&'b mut [u8]>)> {
        let frame = &*self;
        if frame.plan.is_in_place(node) {
            return None;
        }
        let results = node.outputs.iter().filter_map(|&id| frame.memory(id).ok()).map(|(memory, range)| {
            // SAFETY: the plan keeps a node's results apart from each other and from all values that it reads, the
            // graph's results are distinct buffers, and `self` stays borrowed so that no other node is open.
            unsafe { memory.part_mut(range) }
        });
        Some((Operands { frame, node, packed_now: Vec::new() }, results.collect()))
    }

    /// Where a value is written, or else the argument, weight or constant whose bytes it is.
    fn memory(&self, id: ValueId) -> Result<(&Shared<'a, u8>, Range<usize>), ValueId> {
        match self.plan.place(id) {
            Place::Arena(range) => Ok((&self.arena, range.clone())),
            Place::Result(ordinal) => Ok((&self.outputs[*ordinal], 0..self.outputs[*ordinal].len())),
            Place::Given(given) => Err(*given),
        }
    }
}

impl Operands<'_> {
    /// Packs an input for this run of the node.
    pub fn pack(&mut self, id: ValueId, form: Form, team: Team) -> Result<()> {
        Packed::of(self.view(id)?, form, team).map(|packed| self.packed_now.push((id, packed)))
    }

    /// An input in the form that [`Form::wanted_by`] names.
    pub fn packed(&self, id: ValueId, form: Form) -> Result<&Packed> {
        let now = self.packed_now.iter().find(|(other, packed)| (*other, packed.packing.form) == (id, form));
        let packed = now.map(|(_, packed)| packed).or_else(|| self.frame.parameters.get(id, form));
        packed.ok_or_else(|| error!(Internal, "{id:?} is not there as {form:?}"))
    }

    /// The shape of an input or a result.
    pub fn shape(&self, id: ValueId) -> &[usize] {
        match self.frame.graph.value(id).source {
            Source::Input { ordinal, .. } => self.frame.inputs[ordinal].shape(),
            _ => self.frame.plan.shape(id),
        }
    }

    /// The shape of each result.
    pub fn result_shapes(&self) -> impl Iterator<Item = &[usize]> {
        self.node.outputs.iter().map(|&id| self.shape(id))
    }

    /// A dense input, which is aligned.
    pub fn view(&self, id: ValueId) -> Result<TensorView<'_>> {
        TensorView::from_bytes(self.frame.graph.value(id).ty.dtype, self.shape(id), self.bytes(id)?)
    }

    pub fn slice<T: Element>(&self, id: ValueId) -> Result<&[T]> {
        self.view(id)?.as_slice()
    }

    /// Rows of floats, and their width.
    pub fn matrix(&self, id: ValueId) -> Result<(&[f32], usize)> {
        Ok((self.slice(id)?, self.frame.graph.width(id)))
    }

    fn bytes(&self, id: ValueId) -> Result<&[u8]> {
        debug_assert!(self.node.op.inputs().contains(&id));
        match self.frame.memory(id) {
            // SAFETY: only the node's results are being written, and the plan keeps them apart from what it reads.
            Ok((memory, range)) => Ok(unsafe { memory.part(range) }),
            Err(given) => match &self.frame.graph.value(given).source {
                Source::Input { ordinal, .. } => Ok(self.frame.inputs[*ordinal].bytes()),
                Source::Constant(tensor) => tensor.bytes(),
                Source::Weight(_) => Ok(self.packed(given, Form::Dense)?.storage.bytes()),
                Source::Computed(_) => bail!(Internal, "{given:?} has no place"),
            },
        }
    }
}
