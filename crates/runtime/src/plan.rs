//! Lays a graph's intermediate values out in one arena, reusing the space of those that are dead.

use std::ops::Range;

use hotshoe_graph::{Bindings, Dim, Graph, ValueId};
use hotshoe_tensor::{Result, error};

/// Values start on cache lines, so that vector accesses never straddle two.
const ALIGNMENT: usize = 64;
/// The shapes that a [`PlanCache`] remembers.
const CACHED_PLANS: usize = 16;

/// Where each intermediate value lives during a call of one shape.
///
/// A node's results never overlap its inputs, each other, or a value that a later node reads. The graph's own results
/// are not in the arena: they are written where the caller says.
#[derive(Debug)]
pub struct Plan {
    ranges: Vec<Option<Range<usize>>>,
    arena_bytes: usize,
}

impl Plan {
    /// Walks the nodes in order and puts each result into the lowest gap that fits it.
    pub fn new(graph: &Graph, bindings: &Bindings) -> Result<Self> {
        let too_large = || error!(OutOfMemory, "the intermediate values do not fit in an address space");
        let last_reader = last_readers(graph);
        let mut plan = Self { ranges: vec![None; graph.values().len()], arena_bytes: 0 };
        // Sorted by address.
        let mut live: Vec<(ValueId, Range<usize>)> = Vec::new();
        for (index, node) in graph.nodes().iter().enumerate() {
            for &id in node.outputs.iter().filter(|id| graph.outputs().iter().all(|(_, result)| result != *id)) {
                let ty = &graph.value(id).ty;
                let bytes = ty.dtype.byte_len(&bindings.shape(ty))?;
                let (mut start, mut place) = (0, 0);
                while let Some((_, taken)) = live.get(place).filter(|(_, taken)| taken.start - start < bytes) {
                    start = taken.end;
                    place += 1;
                }
                let end = start.checked_add(bytes).and_then(|end| end.checked_next_multiple_of(ALIGNMENT));
                let end = end.ok_or_else(too_large)?;
                live.insert(place, (id, start..end));
                plan.ranges[id.index()] = Some(start..start + bytes);
                plan.arena_bytes = plan.arena_bytes.max(end);
            }
            live.retain(|(id, _)| last_reader[id.index()] > index);
        }
        Ok(plan)
    }

    /// The bytes of the arena that hold `id`, if it is an intermediate value.
    pub fn range(&self, id: ValueId) -> Option<Range<usize>> {
        self.ranges[id.index()].clone()
    }

    /// The size of the arena.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }
}

/// For each value, the index of the last node that reads it.
fn last_readers(graph: &Graph) -> Vec<usize> {
    let mut last = vec![0; graph.values().len()];
    for (index, node) in graph.nodes().iter().enumerate() {
        node.op.inputs().into_iter().for_each(|id| last[id.index()] = index);
    }
    last
}

/// The plans of one graph for the shapes that it met most recently.
#[derive(Debug)]
pub struct PlanCache {
    /// The symbols that size a computed value. Others, such as the page table's length, change no plan.
    dims: Vec<Dim>,
    /// Least recently used first.
    plans: Vec<(Bindings, Plan)>,
}

impl PlanCache {
    /// An empty cache for `graph`.
    pub fn new(graph: &Graph) -> Self {
        let mut dims = Vec::new();
        for dim in graph.nodes().iter().flat_map(|node| &node.outputs).flat_map(|&id| &graph.value(id).ty.shape) {
            if matches!(dim, Dim::Symbolic(_)) && !dims.contains(dim) {
                dims.push(*dim);
            }
        }
        Self { dims, plans: Vec::new() }
    }

    /// The plan for this call, made now if it is not remembered.
    pub fn get(&mut self, graph: &Graph, bindings: &Bindings) -> Result<&Plan> {
        let same_shape = |other: &Bindings| self.dims.iter().all(|&dim| other.size(dim) == bindings.size(dim));
        let entry = match self.plans.iter().position(|(other, _)| same_shape(other)) {
            Some(place) => self.plans.remove(place),
            None => (bindings.clone(), Plan::new(graph, bindings)?),
        };
        if self.plans.len() == CACHED_PLANS {
            self.plans.remove(0);
        }
        self.plans.push(entry);
        Ok(&self.plans[self.plans.len() - 1].1)
    }
}
