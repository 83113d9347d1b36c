//! A variant of a language model's graph in which each token may have a low-rank adapter.

use std::collections::HashMap;

use hotshoe_tensor::{DType, Result, Tensor, bail, error};

use crate::{Builder, Dim, Graph, LowRank, Op, Projection, Unary, Update, ValueId};

/// A use of a weight. A tied model's one table has both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    /// Rows of this table are looked up.
    Lookup(ValueId),
    /// An input is multiplied by this matrix.
    Product(ValueId),
}

/// What an adapter adds at one site: `scale * up · down`.
#[derive(Clone, Debug)]
pub struct Change {
    /// The key of a weight `[rank, inputs]`, or for a lookup `[rows, rank]`.
    pub down: String,
    /// The key of a weight `[outputs, rank]`.
    pub up: String,
    /// The size of the axis that the two share.
    pub rank: usize,
    /// Multiplies their product.
    pub scale: f32,
}

/// Copies a graph, and adds the adapters' ops on the way.
struct Adapting<'a> {
    graph: &'a Graph,
    adapters: &'a [&'a HashMap<Site, Change>],
    builder: Builder,
    /// By value of `graph`, the one that takes its place.
    renamed: HashMap<ValueId, ValueId>,
    /// The argument that gives the slots for each axis of rows.
    slots: Vec<(Dim, ValueId)>,
}

impl Graph {
    /// This graph of a [`Step`](crate::Step), with two more int32 arguments: `slots`, for each token, and `logit_slots`,
    /// for each of `logit_rows`. A slot is a place in `adapters`, and any other value means none.
    ///
    /// Every product of the model is computed as before and for all tokens at once, and the changes are added to its
    /// finished result. So a token's bits do not depend on what the other adapters change.
    pub fn with_adapters(&self, adapters: &[&HashMap<Site, Change>]) -> Result<Self> {
        let (mut builder, renamed) = self.without_nodes();
        let mut slots = Vec::new();
        for (name, like) in [("slots", "tokens"), ("logit_slots", "logit_rows")] {
            let Some((_, like)) = self.inputs().find(|&(other, _)| other == like) else {
                bail!(InvalidArgument, "the graph has no argument `{like}`")
            };
            let rows = self.value(like).ty.shape[0];
            slots.push((rows, builder.input(name, DType::I32, &[rows])));
        }

        let mut adapting = Adapting { graph: self, adapters, builder, renamed, slots };
        for node in &self.nodes {
            let results = adapting.node(&node.op)?;
            adapting.renamed.extend(node.outputs.iter().copied().zip(results));
        }
        let outputs: Vec<_> = self.outputs.iter().map(|(name, id)| (name.as_str(), adapting.renamed[id])).collect();
        adapting.builder.finish(&outputs)
    }
}

impl<'a> Adapting<'a> {
    /// Gives the values that take the place of the results of `op`, which is one of the original graph.
    fn node(&mut self, op: &Op) -> Result<Vec<ValueId>> {
        let is_changed = |projection: &Projection| self.changes(Site::Product(projection.weight)).next().is_some();
        match *op {
            Op::Embedding { table, ids } => {
                let rows = self.copy(op.clone())?[0];
                Ok(vec![self.lookup(table, ids, rows)?])
            }
            Op::MatMul { input, ref projections, residual, activation: Some(activation) }
                if projections.iter().any(is_changed) =>
            {
                let sums =
                    self.node(&Op::MatMul { input, projections: projections.clone(), residual, activation: None })?;
                let function = Unary::Activate(activation);
                sums.into_iter().map(|input| self.builder.push(Op::Unary { function, input })).collect()
            }
            Op::MatMul { input, ref projections, .. } => {
                let products = self.copy(op.clone())?.into_iter().zip(projections);
                products.map(|(base, projection)| self.product(projection.weight, input, base)).collect()
            }
            Op::GatedMatMul { input, gate, up, activation } if is_changed(&gate) || is_changed(&up) => {
                let both =
                    self.node(&Op::MatMul { input, projections: vec![gate, up], residual: None, activation: None })?;
                Ok(vec![self.builder.push(Op::Gate { gate: both[0], up: both[1], activation })?])
            }
            _ => self.copy(op.clone()),
        }
    }

    fn copy(&mut self, mut op: Op) -> Result<Vec<ValueId>> {
        op.inputs_mut().into_iter().for_each(|input| *input = self.renamed[&*input]);
        Ok(self.builder.push_all(op)?.to_vec())
    }

    /// `base`, which is the product of the original `input` and `weight`, with the changes to that weight.
    fn product(&mut self, weight: ValueId, input: ValueId, base: ValueId) -> Result<ValueId> {
        let (inputs, mut updates) = (self.graph.width(input), Vec::new());
        for (slot, change) in self.changes(Site::Product(weight)) {
            let down = self.builder.weight(&change.down, &[change.rank, inputs])?;
            updates.push(self.update(slot, change, down, base)?);
        }
        if updates.is_empty() { Ok(base) } else { self.add(self.renamed[&input], base, updates) }
    }

    /// `base`, which is the original `table`'s rows at `ids`, with the changes to that table.
    fn lookup(&mut self, table: ValueId, ids: ValueId, mut base: ValueId) -> Result<ValueId> {
        let rows = self.graph.value(table).ty.shape[0].fixed().unwrap_or(0);
        for (slot, change) in self.changes(Site::Lookup(table)) {
            let (rank, ids) = (change.rank, self.renamed[&ids]);
            let table = self.builder.weight(&change.down, &[rows, rank])?;
            let narrow = self.builder.push(Op::Embedding { table, ids })?;
            // The rows are narrow already.
            let identity = (0..rank * rank).map(|index| f32::from(index % (rank + 1) == 0)).collect();
            let down = self.builder.tensor(Tensor::from_vec(identity, &[rank, rank])?)?;
            let update = self.update(slot, change, down, base)?;
            base = self.add(narrow, base, vec![update])?;
        }
        Ok(base)
    }

    fn changes(&self, site: Site) -> impl Iterator<Item = (i32, &'a Change)> + use<'a> {
        (0..).zip(self.adapters).filter_map(move |(slot, changes)| Some((slot, changes.get(&site)?)))
    }

    fn update(&mut self, slot: i32, change: &Change, down: ValueId, base: ValueId) -> Result<Update> {
        let up = self.builder.weight(&change.up, &[self.builder.graph.width(base), change.rank])?;
        Ok(Update { slot, down, up, scale: change.scale })
    }

    fn add(&mut self, input: ValueId, base: ValueId, updates: Vec<Update>) -> Result<ValueId> {
        let rows = self.builder.graph.value(base).ty.shape[0];
        let slots = self.slots.iter().find_map(|&(axis, slots)| (axis == rows).then_some(slots));
        let slots = slots.ok_or_else(|| error!(Unsupported, "an adapter cannot change rows that are not tokens"))?;
        self.builder.push(Op::LowRank(LowRank { input, base, slots, updates }))
    }
}
