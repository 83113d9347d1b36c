//! Ops that only move elements.

use hotshoe_graph::{Graph, Node, Op, ValueId, View};
use hotshoe_tensor::{Result, error};

use super::{
    Lowering, MAP_THREADS,
    elementwise::item_type,
    strided::{MOST_AXES, Walk},
};
use crate::{
    kernel::{Kernel, Operand, Slot},
    shaders,
};

const CHECK_THREADS: usize = 256;

pub(super) fn has_kernel(graph: &Graph, node: &Node, is_short: impl Fn(usize) -> bool) -> bool {
    match &node.op {
        Op::Copy(view) => Walk::new(&view.shape, &[&view.strides]).is_some(),
        Op::Gather { indices, .. } => {
            let picks = indices.iter().map(|&id| graph.value(id).ty.fixed_len().unwrap_or(0)).sum::<usize>();
            (1..=MOST_AXES).contains(&indices.len()) && is_short(picks / CHECK_THREADS)
        }
        // Each input is a dispatch, and two of them must not share a word.
        _ => graph.value(node.outputs[0]).ty.dtype.block_bytes() >= 4,
    }
}

impl Lowering<'_> {
    /// A kernel whose item is the element of `input` at `source`, an expression of `index`.
    fn mover(&self, input: Operand, source: &str) -> Kernel {
        let (mut kernel, ty) = (self.kernel(MAP_THREADS), item_type(input.dtype));
        kernel.read("input", input).add(format!("fn item(index: u32) -> {ty} {{ return input_at({source}); }}"));
        kernel
    }

    /// A reshape that is a result of the graph.
    pub(super) fn reinterpret(&mut self, input: ValueId, result: ValueId) -> Result<()> {
        let (input, dtype) = (self.operand(input)?, self.graph.value(result).ty.dtype);
        let input = if input.dtype == dtype { input } else { Operand { dtype, stored: dtype, ..input } };
        self.map(&mut self.mover(input, "index"), self.len(result), result)
    }

    pub(super) fn copy(&mut self, view: &View, result: ValueId) -> Result<()> {
        let mut kernel = self.mover(self.operand(view.input)?, "input_place(index)");
        let walk = Walk::new(&view.shape, &[&view.strides]).ok_or_else(|| error!(Internal, "too many axes"))?;
        walk.add_to(&mut kernel, [("input", view.offset)]);
        self.map(&mut kernel, view.len(), result)
    }

    pub(super) fn concat(&mut self, inputs: &[ValueId], axis: usize, result: ValueId) -> Result<()> {
        let inner = |id| self.plan.shape(id)[axis..].iter().product::<usize>();
        let (whole, mut start) = (inner(result), 0);
        for &id in inputs {
            let (mut kernel, part) = (self.mover(self.operand(id)?, "index"), inner(id));
            kernel.given("whole", whole).given("part", part).given("start", start);
            kernel.add(
                "fn destination(index: u32) -> u32 { return index / p.part * p.whole + p.start + index % p.part; }",
            );
            self.map_to(&mut kernel, self.len(id), result)?;
            start += part;
        }
        Ok(())
    }

    pub(super) fn gather_rows(&mut self, input: ValueId, rows: ValueId, result: ValueId) -> Result<()> {
        let mut kernel =
            self.mover(self.operand(input)?, "rows_at(index / p.columns).x * p.columns + index % p.columns");
        kernel.read("rows", self.operand(rows)?).size("columns", self.graph.width(input));
        self.map(&mut kernel, self.len(result), result)
    }

    pub(super) fn gather(&mut self, input: ValueId, axis: usize, indices: &[ValueId], result: ValueId) -> Result<()> {
        let (lengths, after) = self.plan.shape(input)[axis..].split_at(indices.len());
        let (mut check, mut gather) = (self.kernel(CHECK_THREADS), self.mover(self.operand(input)?, "source(index)"));
        for kernel in [&mut check, &mut gather] {
            let mut cases = String::new();
            for (axis, &id) in indices.iter().enumerate() {
                kernel.read(&format!("indices{axis}"), self.operand(id)?);
                cases += &format!("if axis == {axis} {{ return indices{axis}_at(pick); }} ");
            }
            kernel
                .add(format!("fn index_of(pick: u32, axis: u32) -> vec2u {{ {cases}return vec2u(); }}"))
                .integer("INDICES", indices.len())
                .given("picks", self.len(indices[0]))
                .list("lengths", lengths.iter().map(|&length| length as isize));
        }
        self.dispatches
            .push(check.bind("fault", Slot::Fault, "vec4u").add(shaders::WIDE).add(shaders::CHECK_INDICES).finish(1));
        self.map(gather.given("inner", after.iter().product()).add(shaders::GATHER), self.len(result), result)
    }
}
