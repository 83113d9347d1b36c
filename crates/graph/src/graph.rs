//! A finished graph.

use hotshoe_tensor::{DType, Result, Tensor, TensorView, TensorViewMut, ensure};

use crate::{Bindings, Dim, KvLayer, Op, RecurrentLayer, Symbol, ValueType};

/// Names a value of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub(crate) usize);

impl ValueId {
    /// Counts from 0 in the order of [`Graph::values`], for tables with a slot per value.
    pub fn index(self) -> usize {
        self.0
    }
}

/// Where a weight's bytes are to be found.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WeightName {
    /// The set of parameters that holds it.
    pub scope: String,
    /// Its key there.
    pub key: String,
}

/// Where a value comes from.
#[derive(Clone, Debug)]
pub enum Source {
    /// An argument of the call.
    Input {
        /// Its name in signatures and errors.
        name: String,
        /// Its place among the arguments.
        ordinal: usize,
    },
    /// A parameter, supplied when the graph is compiled.
    Weight(WeightName),
    /// Data that the graph holds itself.
    Constant(Tensor),
    /// A result of the node at this place in [`Graph::nodes`].
    Computed(usize),
}

/// A tensor that flows through the graph.
#[derive(Clone, Debug)]
pub struct Value {
    /// Its element type and shape.
    pub ty: ValueType,
    /// Where it comes from.
    pub source: Source,
}

/// An op and the values that it defines.
#[derive(Clone, Debug)]
pub struct Node {
    /// What is computed, and from what.
    pub op: Op,
    /// The results.
    pub outputs: Vec<ValueId>,
}

/// A verified computation. Only a [`Builder`](crate::Builder) makes one.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) symbols: Vec<String>,
    pub(crate) values: Vec<Value>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) outputs: Vec<(String, ValueId)>,
    pub(crate) kv_layers: Vec<KvLayer>,
    pub(crate) recurrent_layers: Vec<RecurrentLayer>,
}

impl Graph {
    /// One value.
    pub fn value(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }

    /// Every value.
    pub fn values(&self) -> impl ExactSizeIterator<Item = (ValueId, &Value)> {
        self.values.iter().enumerate().map(|(index, value)| (ValueId(index), value))
    }

    /// The nodes, in execution order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The node that computes a value, if one does.
    pub fn producer(&self, id: ValueId) -> Option<&Node> {
        if let Source::Computed(index) = self.value(id).source { Some(&self.nodes[index]) } else { None }
    }

    /// The value whose bytes this one is: itself, unless it is a reshape.
    pub fn root(&self, mut id: ValueId) -> ValueId {
        while let Some(Op::Reshape { input, .. }) = self.producer(id).map(|node| &node.op) {
            id = *input;
        }
        id
    }

    /// Lengthens `varying`, which tells for each value whether it depends on an argument, to cover all values.
    pub fn extend_varying(&self, varying: &mut Vec<bool>) {
        for value in &self.values[varying.len()..] {
            let varies = match value.source {
                Source::Input { .. } => true,
                Source::Computed(index) => self.nodes[index].op.inputs().iter().any(|input| varying[input.0]),
                Source::Weight(_) | Source::Constant(_) => false,
            };
            varying.push(varies);
        }
    }

    /// For each value, the place of the last node that reads it; past all nodes for the graph's results.
    pub fn last_readers(&self) -> Vec<usize> {
        let mut last = vec![0; self.values.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            node.op.inputs().into_iter().for_each(|id| last[id.0] = index);
        }
        self.outputs.iter().for_each(|(_, id)| last[id.0] = usize::MAX);
        last
    }

    /// The arguments of a call, with their names.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, ValueId)> {
        self.inputs.iter().filter_map(|&id| match &self.value(id).source {
            Source::Input { name, .. } => Some((name.as_str(), id)),
            _ => None,
        })
    }

    /// The name of a symbolic dimension.
    pub fn symbol_name(&self, symbol: Symbol) -> &str {
        &self.symbols[symbol.0]
    }

    /// The results of a call, with their names.
    pub fn outputs(&self) -> &[(String, ValueId)] {
        &self.outputs
    }

    /// The layers of the KV cache that a caller must own.
    pub fn kv_layers(&self) -> &[KvLayer] {
        &self.kv_layers
    }

    /// The layers whose recurrent state a caller must own.
    pub fn recurrent_layers(&self) -> &[RecurrentLayer] {
        &self.recurrent_layers
    }

    /// A graph with these symbols and this state, and nothing else yet.
    pub(crate) fn outline(&self) -> Self {
        let (kv_layers, recurrent_layers) = (self.kv_layers.clone(), self.recurrent_layers.clone());
        Self { symbols: self.symbols.clone(), kv_layers, recurrent_layers, ..Self::default() }
    }

    /// Whether `node` makes a result of the graph. In a language model, a cap on the logits may come between.
    pub fn is_head(&self, node: &Node) -> bool {
        self.outputs.iter().any(|&(_, mut id)| {
            while let Some(&Op::Unary { input, .. } | &Op::Binary { left: input, .. }) =
                self.producer(id).map(|node| &node.op).filter(|_| !self.kv_layers.is_empty())
            {
                id = input;
            }
            node.outputs.contains(&id)
        })
    }

    /// The weights that the graph needs.
    pub fn weights(&self) -> impl Iterator<Item = (ValueId, &WeightName)> {
        self.values().filter_map(|(id, value)| match &value.source {
            Source::Weight(name) => Some((id, name)),
            _ => None,
        })
    }

    /// The size of a value's last axis, which ops require to be fixed; 0 if it is not.
    pub fn width(&self, id: ValueId) -> usize {
        match self.value(id).ty.shape.last() {
            Some(Dim::Fixed(width)) => *width,
            _ => 0,
        }
    }

    /// Checks a call's arguments and preallocated results against the signature, and reads the symbols off them.
    pub fn bind(&self, inputs: &[TensorView], outputs: &[TensorViewMut]) -> Result<Bindings> {
        let (given, wanted) = ((inputs.len(), outputs.len()), (self.inputs.len(), self.outputs.len()));
        ensure!(given == wanted, InvalidArgument, "got {given:?} arguments and results, but wanted {wanted:?}");
        let mut sizes = vec![None; self.symbols.len()];
        for ((name, id), input) in self.inputs().zip(inputs) {
            self.unify(name, id, input.dtype(), input.shape(), &mut sizes)?;
        }
        for ((name, id), output) in self.outputs.iter().zip(outputs) {
            self.unify(name, *id, output.dtype(), output.shape(), &mut sizes)?;
        }
        Ok(Bindings(sizes.into_iter().map(Option::unwrap_or_default).collect()))
    }

    /// [`bind`](Self::bind), for a call that is to make its own results.
    pub fn bind_arguments<'a>(&self, inputs: impl ExactSizeIterator<Item = (DType, &'a [usize])>) -> Result<Bindings> {
        let (given, wanted) = (inputs.len(), self.inputs.len());
        ensure!(given == wanted, InvalidArgument, "got {given} arguments, but wanted {wanted}");
        let mut sizes = vec![None; self.symbols.len()];
        for ((name, id), (dtype, shape)) in self.inputs().zip(inputs) {
            self.unify(name, id, dtype, shape, &mut sizes)?;
        }
        Ok(Bindings(sizes.into_iter().map(Option::unwrap_or_default).collect()))
    }

    /// A call in which every symbol has this size.
    pub fn bind_all(&self, size: usize) -> Bindings {
        Bindings(vec![size; self.symbols.len()])
    }

    /// The symbols that size what is computed or stored. The others are only the lengths of *lists*, such as the page table.
    pub fn sizing_dims(&self) -> Vec<Dim> {
        let mut dims = Vec::new();
        let made = self.nodes.iter().flat_map(|node| match &node.op {
            Op::Store(op) => &op.entries[..],
            _ => &node.outputs,
        });
        for dim in made.flat_map(|&id| &self.value(id).ty.shape) {
            if matches!(dim, Dim::Symbolic(_)) && !dims.contains(dim) {
                dims.push(*dim);
            }
        }
        dims
    }

    /// `bindings` with the length of each [list](Self::sizing_dims) changed by `widen`.
    pub fn widen_lists(&self, bindings: &Bindings, widen: impl Fn(usize) -> usize) -> Bindings {
        let (sizing, sizes) = (self.sizing_dims(), bindings.0.iter().enumerate());
        let is_list = |index| !sizing.contains(&Dim::Symbolic(Symbol(index)));
        Bindings(sizes.map(|(index, &size)| if is_list(index) { widen(size) } else { size }).collect())
    }

    /// Matches one tensor to its declared type. The first use of a symbol fixes its size.
    fn unify(&self, name: &str, id: ValueId, dtype: DType, shape: &[usize], sizes: &mut [Option<usize>]) -> Result<()> {
        let ty = &self.value(id).ty;
        let fits = dtype == ty.dtype
            && shape.len() == ty.shape.len()
            && shape.iter().zip(&ty.shape).all(|(&size, dim)| match dim {
                Dim::Fixed(wanted) => size == *wanted,
                Dim::Symbolic(symbol) => size == *sizes[symbol.0].get_or_insert(size),
            });
        ensure!(fits, InvalidArgument, "`{name}` is {dtype}{shape:?}, but must be {}", self.describe(ty));
        Ok(())
    }
}
