//! Records array code as a graph, and evaluates at once whatever is small and known.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use hotshoe_graph::{Builder, Graph, Op, Source, ValueId, ValueType, View, reference::Operands};
use hotshoe_runtime::Weight;
use hotshoe_tensor::{DType, Result, Storage, Tensor, TensorView, bail, convert, ensure};
use typed_arena::Arena;

use super::{Array, Layout};

/// The largest result that is folded. Beyond it the back end is quicker, and the graph stays small.
const FOLD_LIMIT: usize = 512;

/// The most elements of a [table](Trace::table), which is made while tracing and kept with the graph.
const TABLE_LIMIT: usize = 1 << 27;

/// One segment's graph under construction.
#[derive(Default)]
pub(crate) struct Trace {
    builder: RefCell<Builder>,
    layouts: Arena<Layout>,
    /// The dense copy that was made of each view.
    copies: RefCell<HashMap<View, ValueId>>,
    /// What each argument holds in the call that is being traced.
    samples: RefCell<Vec<Tensor>>,
    weights: RefCell<HashMap<String, Arc<Weight>>>,
    /// The ordinals of the arguments whose contents the graph was made for.
    pinned: RefCell<BTreeSet<usize>>,
    /// By value, as far as it has been asked, whether it depends on an argument.
    varying: RefCell<Vec<bool>>,
    /// The results of casts that the model itself asks for.
    asked_casts: RefCell<HashSet<ValueId>>,
    /// How many nodes there were when the present operator began.
    operator_start: Cell<usize>,
    stalled: Cell<bool>,
}

/// A finished trace.
pub(crate) struct Traced {
    pub graph: Graph,
    pub weights: HashMap<String, Arc<Weight>>,
    pub pinned: BTreeSet<usize>,
}

impl Trace {
    /// Declares the next argument, of the type of `sample`.
    pub fn argument(&self, name: &str, sample: Tensor) -> Array<'_> {
        let ty = ValueType::fixed(sample.dtype(), sample.shape());
        self.samples.borrow_mut().push(sample);
        let id = self.builder.borrow_mut().input(name, ty.dtype, &ty.shape);
        self.array(id)
    }

    pub fn weight(&self, weight: &Arc<Weight>) -> Result<Array<'_>> {
        self.weights.borrow_mut().insert(weight.key().to_owned(), weight.clone());
        let id = self.builder.borrow_mut().typed_weight(weight.key(), weight.dtype(), weight.shape())?;
        Ok(self.array(id))
    }

    pub fn constant(&self, tensor: Tensor) -> Result<Array<'_>> {
        let id = self.builder.borrow_mut().tensor(tensor)?;
        Ok(self.array(id))
    }

    /// The constant that [`tabulate`] makes.
    pub fn table<T: hotshoe_tensor::Element>(
        &self,
        dtype: DType,
        shape: &[usize],
        element: impl FnMut(usize) -> T,
    ) -> Result<Array<'_>> {
        self.constant(tabulate(dtype, shape, element)?)
    }

    /// A constant of rank 0.
    pub fn scalar(&self, dtype: DType, value: f64) -> Result<Array<'_>> {
        self.table(dtype, &[], |_| value)
    }

    /// An int64 vector.
    pub fn integers(&self, values: &[i64]) -> Result<Array<'_>> {
        self.table(DType::I64, &[values.len()], |index| values[index])
    }

    /// The int64 vector `0, 1, ..., count - 1`.
    pub fn iota(&self, count: usize) -> Result<Array<'_>> {
        self.table(DType::I64, &[count], |index| index as i64)
    }

    /// Appends an op with one result. Its inputs come from [`Array::dense`] and [`Array::view`].
    pub fn push(&self, op: Op) -> Result<Array<'_>> {
        self.push_many(op).map(|[result]| result)
    }

    /// Appends an op with `N` results.
    pub fn push_many<const N: usize>(&self, op: Op) -> Result<[Array<'_>; N]> {
        let mut builder = self.builder.borrow_mut();
        let ids = match fold(&builder, &op)? {
            Some(results) if results.len() == N => {
                let ids = results.into_iter().map(|tensor| builder.tensor(tensor)).collect::<Result<Vec<_>>>()?;
                std::array::from_fn(|index| ids[index])
            }
            _ => builder.push_many(op)?,
        };
        drop(builder);
        Ok(ids.map(|id| self.array(id)))
    }

    /// Marks where an operator's own nodes begin.
    pub fn begin_operator(&self) {
        self.operator_start.set(self.builder.borrow().graph().nodes().len());
    }

    /// Fails in a way that ends the segment before the present operator, which is no error of the model's.
    pub fn stall<T>(&self) -> Result<T> {
        self.stalled.set(true);
        bail!(Internal, "what was traced so far must run first")
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled.get()
    }

    pub fn finish(self, results: &[(&str, ValueId)]) -> Result<Traced> {
        let graph = self.builder.into_inner().finish(results)?;
        Ok(Traced { graph, weights: self.weights.into_inner(), pinned: self.pinned.into_inner() })
    }

    pub(super) fn array(&self, id: ValueId) -> Array<'_> {
        let builder = self.builder.borrow();
        let ty = &builder.graph().value(id).ty;
        self.viewed(ty.dtype, View::dense(id, &ty.fixed_shape().unwrap_or_default()))
    }

    pub(super) fn viewed(&self, dtype: DType, view: View) -> Array<'_> {
        Array { trace: self, layout: self.layouts.alloc(Layout { dtype, view }) }
    }

    /// Whether `view` is all of its input, in order.
    pub(super) fn is_whole(&self, view: &View) -> bool {
        let len = self.builder.borrow().graph().value(view.input).ty.fixed_len();
        len == Some(view.len()) && view.offset == 0 && view.is_contiguous()
    }

    pub(super) fn dense(&self, layout: &Layout) -> Result<ValueId> {
        let (view, ty) = (&layout.view, ValueType::fixed(layout.dtype, &layout.view.shape));
        let whole = self.is_whole(view);
        if whole && self.builder.borrow().graph().value(view.input).ty == ty {
            return Ok(view.input);
        }
        if let Some(&copy) = self.copies.borrow().get(view) {
            return Ok(copy);
        }
        let op = if whole { Op::Reshape { input: view.input, ty } } else { Op::Copy(view.clone()) };
        let copy = self.push(op)?.view().input;
        self.copies.borrow_mut().insert(view.clone(), copy);
        Ok(copy)
    }

    pub(super) fn constant_of(&self, id: ValueId) -> Option<Tensor> {
        constant(self.builder.borrow().graph(), id).cloned()
    }

    pub(super) fn producer(&self, id: ValueId) -> Option<Op> {
        self.builder.borrow().graph().producer(id).map(|node| node.op.clone())
    }

    /// The float32 value that an earlier operator rounded to `id`, only because its result had to be of that dtype.
    pub(super) fn unrounded(&self, id: ValueId) -> Option<ValueId> {
        let builder = self.builder.borrow();
        let graph = builder.graph();
        let Source::Computed(index) = graph.value(id).source else { return None };
        let Op::Cast { input, dtype: DType::F16 | DType::BF16 } = graph.nodes()[index].op else { return None };
        let in_passing = index < self.operator_start.get() && !self.asked_casts.borrow().contains(&id);
        (in_passing && graph.value(input).ty.dtype == DType::F32).then_some(input)
    }

    pub(super) fn keep_rounded(&self, id: ValueId) {
        self.asked_casts.borrow_mut().insert(id);
    }

    /// Whether a value depends on an argument.
    pub(super) fn varies(&self, id: ValueId) -> bool {
        let mut varying = self.varying.borrow_mut();
        self.builder.borrow().graph().extend_varying(&mut varying);
        varying[id.index()]
    }

    /// What a value holds in this call. The graph is then good only for calls in which the arguments that it depends
    /// on are the same. So if it takes more than the present operator's own work to get from those to it, this stalls.
    pub(super) fn contents(&self, id: ValueId) -> Result<Tensor> {
        let builder = self.builder.borrow();
        let graph = builder.graph();
        let (mut needed, mut pending, mut reaches_back) = (BTreeSet::new(), vec![id], false);
        while let Some(id) = pending.pop() {
            if let (true, &Source::Computed(index)) = (needed.insert(id), &graph.value(id).source) {
                reaches_back |= index < self.operator_start.get();
                pending.extend(graph.nodes()[index].op.inputs());
            }
        }
        if reaches_back && needed.iter().any(|&id| matches!(graph.value(id).source, Source::Input { .. })) {
            return self.stall();
        }

        let mut known: HashMap<ValueId, Tensor> = HashMap::new();
        for id in needed {
            let tensor = match &graph.value(id).source {
                Source::Constant(tensor) => tensor.clone(),
                Source::Weight(name) => self.weights.borrow()[&name.key].read()?.dense()?,
                Source::Input { ordinal, .. } => {
                    self.pinned.borrow_mut().insert(*ordinal);
                    self.samples.borrow()[*ordinal].clone()
                }
                Source::Computed(index) => {
                    let node = &graph.nodes()[*index];
                    let shapes: Vec<_> =
                        node.outputs.iter().filter_map(|&id| graph.value(id).ty.fixed_shape()).collect();
                    let find = |id| -> Result<TensorView> { known[&id].view() };
                    Operands { graph, find: &find }
                        .apply(&node.op, &shapes)?
                        .swap_remove(id.index() - node.outputs[0].index())
                }
            };
            known.insert(id, tensor);
        }
        Ok(known[&id].clone())
    }
}

/// A tensor whose elements, in row-major order, are `element(0)`, `element(1)` and so on, cast to `dtype`.
pub(crate) fn tabulate<T: hotshoe_tensor::Element>(
    dtype: DType,
    shape: &[usize],
    mut element: impl FnMut(usize) -> T,
) -> Result<Tensor> {
    let len = DType::U8.byte_len(shape)?;
    ensure!(len <= TABLE_LIMIT, InvalidArgument, "a table of {len} elements is over the limit of {TABLE_LIMIT}");
    let mut storage = Storage::filled(T::DTYPE.byte_len(shape)?, |bytes| {
        bytemuck::cast_slice_mut(bytes).iter_mut().enumerate().for_each(|(index, place)| *place = element(index));
        Ok(())
    })?;
    if dtype != T::DTYPE {
        storage =
            Storage::filled(dtype.byte_len(shape)?, |out| convert::convert(T::DTYPE, storage.bytes(), dtype, out))?;
    }
    Tensor::from_storage(dtype, shape, storage)
}

fn constant(graph: &Graph, id: ValueId) -> Option<&Tensor> {
    if let Source::Constant(tensor) = &graph.value(id).source { Some(tensor) } else { None }
}

/// The results of `op`, if they and its inputs are small and the inputs are constants.
fn fold(builder: &Builder, op: &Op) -> Result<Option<Vec<Tensor>>> {
    let (graph, is_small) = (builder.graph(), |ty: &ValueType| ty.fixed_len().is_some_and(|len| len <= FOLD_LIMIT));
    if !op.inputs().iter().all(|&id| constant(graph, id).is_some() && is_small(&graph.value(id).ty)) {
        return Ok(None);
    }
    let types = builder.result_types(op)?;
    let shapes: Vec<_> = types.iter().filter_map(ValueType::fixed_shape).collect();
    let find = |id| constant(graph, id).map_or_else(|| bail!(Internal, "{id:?} is no constant"), Tensor::view);
    types.iter().all(is_small).then(|| Operands { graph, find: &find }.apply(op, &shapes)).transpose()
}
