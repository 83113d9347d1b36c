//! Builds a graph one verified node at a time.

use std::collections::HashMap;

use hotshoe_tensor::{DType, Result, Tensor, ensure};

use crate::{Dim, Graph, KvLayer, Node, Op, Source, StateId, Symbol, Value, ValueId, ValueType, WeightName, verify};

/// A graph under construction. A node that does not fit is refused where it is added.
#[derive(Debug, Default)]
pub struct Builder {
    graph: Graph,
    scope: String,
    weights: HashMap<String, ValueId>,
}

impl Builder {
    /// An empty graph whose weights are found in `scope`.
    pub fn new(scope: &str) -> Self {
        Self { scope: scope.to_owned(), ..Self::default() }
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

    /// Declares a weight. Asking for a key again gives the same value, which is how weights are tied.
    pub fn weight(&mut self, key: &str, shape: &[usize]) -> Result<ValueId> {
        let ty = parameter_type(shape);
        if let Some(&id) = self.weights.get(key) {
            let earlier = &self.graph.value(id).ty;
            let (was, now) = (self.graph.describe(earlier), self.graph.describe(&ty));
            ensure!(*earlier == ty, InvalidArgument, "`{key}` is declared both as {was} and as {now}");
            return Ok(id);
        }
        let id = self.define(ty, Source::Weight(WeightName { scope: self.scope.clone(), key: key.to_owned() }));
        self.weights.insert(key.to_owned(), id);
        Ok(id)
    }

    /// Stores a float32 vector in the graph.
    pub fn constant(&mut self, values: Vec<f32>) -> Result<ValueId> {
        let shape = [values.len()];
        Ok(self.define(parameter_type(&shape), Source::Constant(Tensor::from_vec(values, &shape)?)))
    }

    /// Declares one more layer of the KV cache.
    pub fn kv_layer(&mut self, layer: KvLayer) -> StateId {
        self.graph.kv_layers.push(layer);
        StateId(self.graph.kv_layers.len() - 1)
    }

    /// Appends an op with one result.
    pub fn push(&mut self, op: Op) -> Result<ValueId> {
        self.push_many(op).map(|[result]| result)
    }

    /// Appends an op with `N` results.
    pub fn push_many<const N: usize>(&mut self, op: Op) -> Result<[ValueId; N]> {
        let types = verify::result_types(&self.graph, &op).map_err(|error| error.within(op.name()))?;
        ensure!(types.len() == N, InvalidArgument, "{} has {} results, not {N}", op.name(), types.len());
        let outputs: Vec<_> = types.into_iter().map(|ty| self.define(ty, Source::Computed)).collect();
        let results = std::array::from_fn(|index| outputs[index]);
        self.graph.nodes.push(Node { op, outputs });
        Ok(results)
    }

    /// Ends the graph with its named results, which must be distinct computed values.
    pub fn finish(mut self, outputs: &[(&str, ValueId)]) -> Result<Graph> {
        for &(name, id) in outputs {
            let computed = self.graph.values.get(id.0).is_some_and(|value| matches!(value.source, Source::Computed));
            let repeated = self.graph.outputs.iter().any(|(_, earlier)| *earlier == id);
            ensure!(computed && !repeated, InvalidArgument, "the result `{name}` must be a node's own result");
            self.graph.outputs.push((name.to_owned(), id));
        }
        Ok(self.graph)
    }

    fn define(&mut self, ty: ValueType, source: Source) -> ValueId {
        self.graph.values.push(Value { ty, source });
        ValueId(self.graph.values.len() - 1)
    }
}

fn parameter_type(shape: &[usize]) -> ValueType {
    ValueType { dtype: DType::F32, shape: shape.iter().map(|&size| Dim::Fixed(size)).collect() }
}
