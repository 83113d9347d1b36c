//! Builds a graph one verified node at a time.

use std::collections::HashMap;

use hotshoe_tensor::{DType, Result, Tensor, ensure};

use crate::{
    Dim, Graph, KvLayer, Node, Op, RecurrentId, RecurrentLayer, Source, StateId, Symbol, Value, ValueId, ValueType,
    WeightName, verify,
};

/// A graph under construction. A node that does not fit is refused where it is added.
#[derive(Debug, Default)]
pub struct Builder {
    pub(crate) graph: Graph,
    scope: String,
    weights: HashMap<String, ValueId>,
}

impl Builder {
    /// An empty graph whose weights are found in `scope`.
    pub fn new(scope: &str) -> Self {
        Self { scope: scope.to_owned(), ..Self::default() }
    }

    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// A new dimension that each call sizes.
    pub fn symbol(&mut self, name: &str) -> Dim {
        self.graph.symbols.push(name.to_owned());
        Dim::Symbolic(Symbol(self.graph.symbols.len() - 1))
    }

    /// Declares the next argument.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &[Dim]) -> ValueId {
        let source = Source::Input { name: name.to_owned(), ordinal: self.graph.inputs.len() };
        let id = self.define(ValueType { dtype, shape: shape.to_vec() }, source);
        self.graph.inputs.push(id);
        id
    }

    /// Declares a float32 weight. Asking for a key again gives the same value, which is how weights are tied.
    pub fn weight(&mut self, key: &str, shape: &[usize]) -> Result<ValueId> {
        self.typed_weight(key, DType::F32, shape)
    }

    /// [`weight`](Self::weight), for any dtype.
    pub fn typed_weight(&mut self, key: &str, dtype: DType, shape: &[usize]) -> Result<ValueId> {
        let ty = ValueType::fixed(dtype, shape);
        if let Some(&id) = self.weights.get(key) {
            let earlier = &self.graph.value(id).ty;
            let describe = |ty| self.graph.describe(ty);
            ensure!(
                *earlier == ty,
                InvalidArgument,
                "`{key}` is declared both as {} and as {}",
                describe(earlier),
                describe(&ty)
            );
            return Ok(id);
        }
        let id = self.define(ty, Source::Weight(WeightName { scope: self.scope.clone(), key: key.to_owned() }));
        self.weights.insert(key.to_owned(), id);
        Ok(id)
    }

    /// Stores a float32 vector in the graph.
    pub fn constant(&mut self, values: Vec<f32>) -> Result<ValueId> {
        let shape = [values.len()];
        self.tensor(Tensor::from_vec(values, &shape)?)
    }

    /// Stores a tensor in the graph.
    pub fn tensor(&mut self, tensor: Tensor) -> Result<ValueId> {
        Ok(self.define(ValueType::fixed(tensor.dtype(), tensor.shape()), Source::Constant(tensor.dense()?)))
    }

    /// Declares one more layer of the KV cache.
    pub fn kv_layer(&mut self, layer: KvLayer) -> StateId {
        self.graph.kv_layers.push(layer);
        StateId(self.graph.kv_layers.len() - 1)
    }

    /// Declares one more recurrent layer.
    pub fn recurrent_layer(&mut self, layer: RecurrentLayer) -> RecurrentId {
        self.graph.recurrent_layers.push(layer);
        RecurrentId(self.graph.recurrent_layers.len() - 1)
    }

    /// Appends an op with one result.
    pub fn push(&mut self, op: Op) -> Result<ValueId> {
        self.push_many(op).map(|[result]| result)
    }

    /// Appends an op with `N` results.
    pub fn push_many<const N: usize>(&mut self, op: Op) -> Result<[ValueId; N]> {
        let types = self.result_types(&op)?;
        ensure!(types.len() == N, InvalidArgument, "{} has {} results, not {N}", op.name(), types.len());
        let results = self.append(op, types);
        Ok(std::array::from_fn(|index| results[index]))
    }

    /// Appends an op with any number of results.
    pub fn push_all(&mut self, op: Op) -> Result<&[ValueId]> {
        let types = self.result_types(&op)?;
        Ok(self.append(op, types))
    }

    /// The types of the results that `op` would have, or why it does not fit.
    pub fn result_types(&self, op: &Op) -> Result<Vec<ValueType>> {
        verify::result_types(&self.graph, op).map_err(|error| error.within(op.name()))
    }

    /// Ends the graph with its named results. One that is not a node's own, or that comes twice, is copied.
    pub fn finish(mut self, outputs: &[(&str, ValueId)]) -> Result<Graph> {
        let mut taken = vec![false; self.graph.values.len()];
        for &(name, mut id) in outputs {
            ensure!(id.0 < taken.len(), InvalidArgument, "the result `{name}` belongs to another graph");
            if std::mem::replace(&mut taken[id.0], true) || self.graph.producer(id).is_none() {
                id = self.push(Op::Reshape { input: id, ty: self.graph.value(id).ty.clone() })?;
            }
            self.graph.outputs.push((name.to_owned(), id));
        }
        Ok(self.graph)
    }

    /// `types` are those of a verified `op`.
    pub(crate) fn append(&mut self, op: Op, types: Vec<ValueType>) -> &[ValueId] {
        let index = self.graph.nodes.len();
        let outputs = types.into_iter().map(|ty| self.define(ty, Source::Computed(index))).collect();
        self.graph.nodes.push(Node { op, outputs });
        &self.graph.nodes[index].outputs
    }

    pub(crate) fn define(&mut self, ty: ValueType, source: Source) -> ValueId {
        self.graph.values.push(Value { ty, source });
        ValueId(self.graph.values.len() - 1)
    }
}

impl Graph {
    /// The start of a copy: its arguments, weights and constants, and what takes the place of each.
    pub(crate) fn without_nodes(&self) -> (Builder, HashMap<ValueId, ValueId>) {
        let mut builder = Builder { graph: self.outline(), ..Builder::default() };
        let mut renamed = HashMap::with_capacity(self.values.len());
        for (id, value) in self.values().filter(|(_, value)| !matches!(value.source, Source::Computed(_))) {
            renamed.insert(id, builder.define(value.ty.clone(), value.source.clone()));
        }
        builder.graph.inputs = self.inputs.iter().map(|id| renamed[id]).collect();
        (builder, renamed)
    }
}
