//! Lays a graph's intermediate values out in one arena, reusing the space of those that are dead.

use std::{ops::Range, sync::Arc};

use hotshoe_graph::{Bindings, Dim, Graph, Node, Op, ValueId};
use hotshoe_tensor::{DType, Result, ensure, error};

/// Values start on cache lines, so that vector accesses never straddle two.
const ALIGNMENT: usize = 64;
/// The shapes that a [`PlanCache`] remembers.
const CACHED_PLANS: usize = 16;

/// Where a value's bytes are during a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// These bytes of the arena.
    Arena(Range<usize>),
    /// The room that the caller gives for the result with this ordinal.
    Result(usize),
    /// Those of this argument, weight or constant.
    Given(ValueId),
}

/// What a back end demands of a [`Plan`].
pub struct PlanRules<'a> {
    /// Of each value.
    pub alignment: usize,
    /// No value straddles a multiple of this, so that the arena can be several buffers of this size.
    pub bank_bytes: usize,
    /// The type that a computed value is stored in.
    pub dtype: &'a dyn Fn(ValueId) -> DType,
    /// Whether the node at this place is left to the one that reads its result, which then has no place.
    pub is_absorbed: &'a dyn Fn(usize) -> bool,
}

/// Where each value lives during a call of one shape.
///
/// A node's results never overlap its inputs, each other, or a value that a later node reads. The exception is a
/// reshape, which is not run at all and has the place of its input, unless it is a result of the graph.
#[derive(Debug)]
pub struct Plan {
    places: Vec<Place>,
    shapes: Vec<Vec<usize>>,
    arena_bytes: usize,
}

impl Plan {
    /// A plan for host memory.
    pub fn new(graph: &Graph, bindings: &Bindings) -> Result<Self> {
        let dtype = &|id| graph.value(id).ty.dtype;
        let rules = PlanRules { alignment: ALIGNMENT, bank_bytes: usize::MAX, dtype, is_absorbed: &|_| false };
        Self::with_rules(graph, bindings, &rules)
    }

    /// Walks the nodes in order and puts each result into the lowest gap that fits it.
    pub fn with_rules(graph: &Graph, bindings: &Bindings, rules: &PlanRules) -> Result<Self> {
        let too_large = || error!(OutOfMemory, "the intermediate values do not fit in an address space");
        let (places, shapes) = graph.values().map(|(id, value)| (Place::Given(id), bindings.shape(&value.ty))).unzip();
        let mut plan = Self { places, shapes, arena_bytes: 0 };
        graph
            .outputs()
            .iter()
            .enumerate()
            .for_each(|(ordinal, (_, id))| plan.places[id.index()] = Place::Result(ordinal));
        let mut last_readers = graph.last_readers();
        for (index, node) in graph.nodes().iter().enumerate().rev() {
            if matches!(node.op, Op::Reshape { .. }) || (rules.is_absorbed)(index) {
                let last = last_readers[node.outputs[0].index()];
                node.op
                    .inputs()
                    .iter()
                    .for_each(|input| last_readers[input.index()] = last.max(last_readers[input.index()]));
            }
        }

        // Sorted by address.
        let mut live: Vec<(ValueId, Range<usize>)> = Vec::new();
        for (index, node) in graph.nodes().iter().enumerate() {
            for &id in node.outputs.iter().filter(|_| !(rules.is_absorbed)(index)) {
                plan.places[id.index()] = match (&node.op, plan.place(id)) {
                    (_, Place::Result(_)) => continue,
                    (Op::Reshape { input, .. }, _) => plan.place(*input).clone(),
                    _ => {
                        let (bytes, bank) = ((rules.dtype)(id).byte_len(plan.shape(id))?, rules.bank_bytes);
                        ensure!(bytes <= bank, OutOfMemory, "a value takes {bytes} bytes, but a buffer holds {bank}");
                        let (mut start, mut place) = (0, 0);
                        while let Some((_, taken)) =
                            live.get(place).filter(|(_, taken)| taken.start < start || taken.start - start < bytes)
                        {
                            start = start.max(taken.end);
                            start = if start % bank > bank - bytes { start.next_multiple_of(bank) } else { start };
                            place += 1;
                        }
                        let end =
                            start.checked_add(bytes).and_then(|end| end.checked_next_multiple_of(rules.alignment));
                        let end = end.ok_or_else(too_large)?;
                        live.insert(place, (id, start..end));
                        plan.arena_bytes = plan.arena_bytes.max(end);
                        Place::Arena(start..start + bytes)
                    }
                };
            }
            live.retain(|(id, _)| last_readers[id.index()] > index);
        }
        Ok(plan)
    }

    /// Where a value is.
    pub fn place(&self, id: ValueId) -> &Place {
        &self.places[id.index()]
    }

    /// Whether `node` is a reshape that has the place of its input.
    pub fn is_in_place(&self, node: &Node) -> bool {
        matches!(node.op, Op::Reshape { input, .. } if self.place(input) == self.place(node.outputs[0]))
    }

    /// The shape of any value but an argument, some of whose axes may differ between calls that share a plan.
    pub fn shape(&self, id: ValueId) -> &[usize] {
        &self.shapes[id.index()]
    }

    /// The size of the arena.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }
}

/// The plans of one graph for the shapes that it met most recently.
#[derive(Debug)]
pub struct PlanCache {
    /// The symbols that can change a plan.
    dims: Vec<Dim>,
    /// Least recently used first.
    plans: Vec<(Bindings, Arc<Plan>)>,
}

impl PlanCache {
    /// An empty cache for `graph`.
    pub fn new(graph: &Graph) -> Self {
        Self { dims: graph.sizing_dims(), plans: Vec::new() }
    }

    /// The plan for this call, made now if it is not remembered.
    pub fn get(&mut self, graph: &Graph, bindings: &Bindings) -> Result<Arc<Plan>> {
        let same_shape = |other: &Bindings| self.dims.iter().all(|&dim| other.size(dim) == bindings.size(dim));
        let entry = match self.plans.iter().position(|(other, _)| same_shape(other)) {
            Some(place) => self.plans.remove(place),
            None => (bindings.clone(), Arc::new(Plan::new(graph, bindings)?)),
        };
        if self.plans.len() == CACHED_PLANS {
            self.plans.remove(0);
        }
        self.plans.push(entry);
        Ok(self.plans[self.plans.len() - 1].1.clone())
    }
}
