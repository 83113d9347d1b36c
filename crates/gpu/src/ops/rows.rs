//! Ops in which a workgroup reduces a row.

use hotshoe_graph::{Binary, Graph, Op, Sample, ValueId, Window};
use hotshoe_tensor::{DType, Result, error};

use super::{Lowering, MAP_THREADS};
use crate::{
    kernel::{Kernel, Slot},
    shaders,
};

/// The sampler searches ids as two digits of 11 bits.
pub(super) const LARGEST_VOCABULARY: usize = 1 << 22;
const FOLD_THREADS: usize = 256;

/// Whether `op` is a sum that takes over the RMS norm of its right side.
pub(super) fn absorbs(graph: &Graph, op: &Op, (input, producer): (ValueId, &Op)) -> bool {
    let (&Op::Binary { function: Binary::Add, left, right }, Op::RmsNorm { .. }) = (op, producer) else { return false };
    input == right && graph.value(left).ty == graph.value(right).ty
}

/// A sum, a maximum or a minimum of float32, over a window along the middle one of three axes.
pub(super) struct Fold {
    sign: i32,
    length: usize,
    inner: usize,
    window: Window,
}

impl Fold {
    pub fn of(graph: &Graph, op: &Op) -> Option<Self> {
        let (function, input, axes, window) = match op {
            Op::Reduce { function, input, axes } => (function, input, axes.clone(), None),
            Op::Pool { function, input, axis, window } => (function, input, *axis..axis + 1, Some(*window)),
            _ => return None,
        };
        let sign = [Binary::Min, Binary::Add, Binary::Max].iter().position(|other| other == function)? as i32 - 1;
        let ty = Some(&graph.value(*input).ty).filter(|ty| ty.dtype == DType::F32)?;
        let size = |dims: &[hotshoe_graph::Dim]| dims.iter().map(|dim| dim.fixed()).product::<Option<usize>>();
        let (length, inner) = (size(&ty.shape[axes.clone()])?, size(&ty.shape[axes.end..])?);
        let window = window.unwrap_or(Window { size: length, stride: 1, dilation: 1, padding: 0, places: 1 });
        // Positions are worked out in 32 bits.
        let reach = window.places * window.stride + window.size * window.dilation;
        (reach >> 31 == 0).then_some(Self { sign, length, inner, window })
    }

    /// Whether a whole workgroup takes each result. Otherwise neighbouring threads read neighbouring elements.
    fn is_together(&self) -> bool {
        self.window.size >= if self.inner == 1 { 64 } else { 1024 }
    }

    /// Of a thread's loop.
    pub fn rounds(&self) -> usize {
        self.window.size / if self.is_together() { FOLD_THREADS } else { 1 }
    }
}

impl Lowering<'_> {
    /// A kernel for rows of `columns`, which gives each thread a few of them.
    fn row_kernel(&self, input: ValueId, columns: usize, result: ValueId) -> Result<Kernel> {
        let mut kernel = self.kernel(if columns <= 512 { 32 } else { 256 });
        kernel.read("input", self.operand(input)?).write("result", self.operand(result)?).reductions();
        Ok(kernel)
    }

    pub(super) fn norm(
        &mut self,
        shader: &str,
        (input, scale, bias): (ValueId, ValueId, Option<ValueId>),
        epsilon: f32,
        result: ValueId,
    ) -> Result<()> {
        let columns = self.len(scale);
        let mut kernel = self.row_kernel(input, columns, result)?;
        kernel.read("scale", self.operand(scale)?).read_or_zero("bias", self.optional(bias)?);
        kernel.size("columns", columns).float("epsilon", epsilon).add(shader);
        self.dispatches.push(kernel.finish(self.len(result) / columns));
        Ok(())
    }

    pub(super) fn softmax(&mut self, input: ValueId, result: ValueId) -> Result<()> {
        let columns = self.graph.width(input);
        let mut kernel = self.row_kernel(input, columns, result)?;
        kernel.given("columns", columns).add(shaders::FUNCTIONS).add(shaders::SOFTMAX);
        self.dispatches.push(kernel.finish(self.len(result) / columns));
        Ok(())
    }

    pub(super) fn fold(&mut self, op: &Op, input: ValueId, result: ValueId) -> Result<()> {
        let fold = Fold::of(self.graph, op).ok_or_else(|| error!(Internal, "no fold"))?;
        let (count, Window { size, stride, dilation, padding, places }) = (self.len(result), fold.window);
        let mut kernel = self.kernel(if fold.is_together() { FOLD_THREADS } else { MAP_THREADS });
        kernel.read("input", self.operand(input)?).write("result", self.operand(result)?).reductions();
        kernel.constant("SIGN", fold.sign).constant("TOGETHER", fold.is_together()).add(shaders::FOLD);
        kernel.given("count", count).given("length", fold.length).given("inner", fold.inner).given("taps", size);
        kernel.given("stride", stride).given("dilation", dilation).given("padding", padding).given("places", places);
        self.dispatches.push(kernel.finish(if fold.is_together() { count } else { count.div_ceil(MAP_THREADS) }));
        Ok(())
    }

    pub(super) fn sample(&mut self, op: &Sample, result: ValueId) -> Result<()> {
        let (rows, vocabulary, abilities) = (self.len(result), self.graph.width(op.logits), self.blueprint.abilities);
        // One workgroup reads the whole row, so it needs many loads in flight.
        let mut kernel = self.kernel(abilities.threads);
        let Sample { logits, filters, counts, changed, changes } = *op;
        for (name, id) in
            [("logits", logits), ("filters", filters), ("counts", counts), ("changed", changed), ("changes", changes)]
        {
            kernel.read(name, self.operand(id)?);
        }
        kernel.write("result", self.operand(result)?).bind("work", Slot::Scratch, "f32").size("vocabulary", vocabulary);
        kernel.constant("NONE_LEFT", format_args!("{}i", Sample::NONE_LEFT)).constant("SPOILT", Sample::SPOILT);
        self.dispatches.push(kernel.reductions().add(shaders::SAMPLE).finish(rows));
        self.use_scratch(rows * vocabulary.next_multiple_of(4) * 4);
        Ok(())
    }
}
