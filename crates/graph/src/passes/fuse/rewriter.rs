//! Copies a graph node by node, and lets a rule put something else in the place of each.
//!
//! A rule looks backwards from a node, in the new graph. It sees through reshapes, so it reasons about flat elements.

use hotshoe_tensor::{DType, Result};

use crate::{Binary, Builder, Dim, Graph, Op, Source, Unary, ValueId, ValueType, View, passes::prune};

/// Gives a value with the same elements as the op's one result, which is of the given shape; or none, to keep the op.
pub(super) type Rule = fn(&mut Rewriter, &Op, &[usize]) -> Result<Option<ValueId>>;

#[derive(Default)]
pub(super) struct Rewriter {
    builder: Builder,
    /// By value, how many nodes and results read it or a reshape of it.
    readers: Vec<usize>,
    /// By value, whether it depends on an argument.
    varying: Vec<bool>,
}

/// Tries `rules` in order on each node of a graph that has no symbols. What they leave unread is dropped.
pub(super) fn rewrite(graph: &Graph, rules: &[Rule]) -> Result<Graph> {
    let mut readers = vec![0; graph.values.len()];
    let working = graph.nodes.iter().filter(|node| !matches!(node.op, Op::Reshape { .. }));
    for id in working.flat_map(|node| node.op.inputs()).chain(graph.outputs.iter().map(|&(_, id)| id)) {
        readers[graph.root(id).0] += 1;
    }

    let (mut new, mut renamed) = (Rewriter::default(), Vec::<ValueId>::with_capacity(graph.values.len()));
    new.builder.graph.kv_layers.clone_from(&graph.kv_layers);
    new.builder.graph.recurrent_layers.clone_from(&graph.recurrent_layers);
    for (id, value) in graph.values() {
        match graph.producer(id) {
            Some(_) if id.0 < renamed.len() => {}
            Some(node) => {
                let mut op = node.op.clone();
                op.inputs_mut().into_iter().for_each(|input| *input = renamed[input.0]);
                let (mut replacement, shape) = (None, value.ty.fixed_shape().unwrap_or_default());
                for rule in if node.outputs.len() == 1 && !shape.contains(&0) { rules } else { &[] } {
                    replacement = replacement.map_or_else(|| rule(&mut new, &op, &shape), |found| Ok(Some(found)))?;
                }
                match replacement {
                    Some(replacement) => renamed.push(new.reshape(replacement, &shape)?),
                    None => {
                        let types = node.outputs.iter().map(|&id| graph.value(id).ty.clone()).collect();
                        renamed.extend(new.builder.append(op, types));
                    }
                }
            }
            None => renamed.push(new.builder.define(value.ty.clone(), value.source.clone())),
        }
        new.readers.resize(new.builder.graph.values.len(), 0);
        new.readers[new.builder.graph.root(renamed[id.0]).0] += readers[id.0];
    }
    new.builder.graph.inputs = graph.inputs.iter().map(|id| renamed[id.0]).collect();
    let outputs: Vec<_> = graph.outputs.iter().map(|(name, id)| (name.as_str(), renamed[id.0])).collect();
    prune(&new.builder.finish(&outputs)?)
}

impl Rewriter {
    pub fn push(&mut self, op: Op) -> Result<ValueId> {
        self.builder.push(op)
    }

    pub fn reshape(&mut self, id: ValueId, shape: &[usize]) -> Result<ValueId> {
        let ty = ValueType::fixed(self.dtype(id), shape);
        if *self.ty(id) == ty { Ok(id) } else { self.push(Op::Reshape { input: id, ty }) }
    }

    /// A float32 constant that has one value throughout.
    pub fn filled(&mut self, value: f32, shape: &[usize]) -> Result<ValueId> {
        let flat = self.builder.constant(vec![value; shape.iter().product()])?;
        self.reshape(flat, shape)
    }

    pub fn dtype(&self, id: ValueId) -> DType {
        self.ty(id).dtype
    }

    pub fn shape(&self, id: ValueId) -> Vec<usize> {
        self.ty(id).fixed_shape().unwrap_or_default()
    }

    pub fn len(&self, id: ValueId) -> usize {
        self.ty(id).fixed_len().unwrap_or(0)
    }

    /// The size of the last axis.
    pub fn width(&self, id: ValueId) -> usize {
        self.ty(id).shape.last().copied().and_then(Dim::fixed).unwrap_or(1)
    }

    /// The value that `id` is a reshape of.
    pub fn root(&self, mut id: ValueId) -> ValueId {
        while let Some(&Op::Reshape { input, .. }) = self.builder.graph.producer(id).map(|node| &node.op)
            && self.dtype(input) == self.dtype(id)
        {
            id = input;
        }
        id
    }

    pub fn same(&self, a: ValueId, b: ValueId) -> bool {
        self.root(a) == self.root(b)
    }

    /// The op whose one result a value is.
    pub fn op(&self, id: ValueId) -> Option<&Op> {
        self.builder.graph.producer(self.root(id)).filter(|node| node.outputs.len() == 1).map(|node| &node.op)
    }

    /// Whether only the node that is being rewritten reads a value.
    pub fn is_private(&self, id: ValueId) -> bool {
        self.readers.get(self.builder.graph.root(id).0).is_none_or(|&readers| readers <= 1)
    }

    /// Whether a value depends on an argument.
    pub fn varies(&mut self, id: ValueId) -> bool {
        self.builder.graph.extend_varying(&mut self.varying);
        self.varying[id.0]
    }

    /// The elements of a float32 constant.
    pub fn constant(&self, id: ValueId) -> Option<&[f32]> {
        let Source::Constant(tensor) = &self.builder.graph.value(self.root(id)).source else { return None };
        tensor.as_slice().ok()
    }

    /// What every element of a float32 constant is, if they are all the same.
    pub fn uniform(&self, id: ValueId) -> Option<f32> {
        let (first, rest) = self.constant(id)?.split_first()?;
        rest.iter().all(|other| other == first).then_some(*first)
    }

    /// The value of a float32 constant that has one element.
    pub fn scalar(&self, id: ValueId) -> Option<f32> {
        if self.len(id) == 1 { self.uniform(id) } else { None }
    }

    /// The argument, if a value is this function of one.
    pub fn unary(&self, id: ValueId, wanted: Unary) -> Option<ValueId> {
        match self.op(id)? {
            &Op::Unary { function, input } if function == wanted => Some(input),
            _ => None,
        }
    }

    /// The arguments, if a value is this function of two.
    pub fn binary(&self, id: ValueId, wanted: Binary) -> Option<[ValueId; 2]> {
        operands(self.op(id)?, wanted)
    }

    /// `(x, c)`, if `op` is `x + c` or `c + x`.
    pub fn shifted(&self, op: &Op) -> Option<(ValueId, f32)> {
        either_way(operands(op, Binary::Add)?, |x, c| Some((x, self.scalar(c)?)))
    }

    /// `(x, c)`, if `op` is `x * c`, `c * x` or `x / (1 / c)`.
    pub fn scaled(&self, op: &Op) -> Option<(ValueId, f32)> {
        match operands(op, Binary::Div) {
            Some([x, divisor]) => Some((x, self.scalar(divisor)?.recip())),
            None => either_way(operands(op, Binary::Mul)?, |x, c| Some((x, self.scalar(c)?))),
        }
    }

    /// The same elements, read from where a copy would have taken them.
    pub fn past_copies(&self, mut view: View) -> View {
        while let Some(Op::Copy(inner)) = self.op(view.input)
            && let Some(direct) = view.through(inner)
        {
            view = direct;
        }
        view
    }

    fn ty(&self, id: ValueId) -> &ValueType {
        &self.builder.graph.value(id).ty
    }
}

/// The arguments, if `op` is this function of two.
pub(super) fn operands(op: &Op, wanted: Binary) -> Option<[ValueId; 2]> {
    match *op {
        Op::Binary { function, left, right } if function == wanted => Some([left, right]),
        _ => None,
    }
}

/// Tries the arguments of a function that commutes in both orders.
pub(super) fn either_way<T>([a, b]: [ValueId; 2], mut matches: impl FnMut(ValueId, ValueId) -> Option<T>) -> Option<T> {
    matches(a, b).or_else(|| matches(b, a))
}

/// Whether a constant is `wanted`, as far as an exporter may have rounded it.
pub(super) fn is_near(found: f32, wanted: f32) -> bool {
    (found - wanted).abs() <= 4e-6 * wanted.abs()
}
