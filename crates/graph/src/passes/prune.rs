//! Keeps only what some values depend on.

use std::collections::{BTreeSet, HashMap};

use hotshoe_tensor::Result;

use crate::{Builder, Graph, Source, ValueId};

/// The graph without the nodes, weights and constants that no result needs. Its arguments stay.
pub fn prune(graph: &Graph) -> Result<Graph> {
    keep_results(graph, |_| true)
}

/// [`prune`], for a graph that is left with the results that `keep` accepts.
pub fn keep_results(graph: &Graph, keep: impl Fn(ValueId) -> bool) -> Result<Graph> {
    let outputs = graph.outputs.iter().map(|(name, id)| (name.as_str(), *id));
    extract(graph, &graph.inputs, &outputs.filter(|&(_, id)| keep(id)).collect::<Vec<_>>())
}

/// A graph without arguments whose one result is `id`, which must depend on no argument.
pub fn recipe(graph: &Graph, id: ValueId) -> Result<Graph> {
    extract(graph, &[], &[("result", id)])
}

/// Takes time in proportion to what it keeps, since one graph may be asked for many recipes.
fn extract(graph: &Graph, inputs: &[ValueId], outputs: &[(&str, ValueId)]) -> Result<Graph> {
    let (mut needed, mut pending) = (BTreeSet::new(), outputs.iter().map(|&(_, id)| id).collect::<Vec<_>>());
    while let Some(id) = pending.pop() {
        if needed.insert(id) {
            pending.extend(graph.producer(id).into_iter().flat_map(|node| node.op.inputs()));
        }
    }

    let (mut builder, mut renamed) = (Builder::default(), HashMap::with_capacity(needed.len()));
    builder.graph = graph.outline();
    // Values are numbered in the order in which they are defined, so a node comes after all that it reads.
    for id in inputs.iter().copied().chain(needed) {
        let value = graph.value(id);
        match graph.producer(id) {
            _ if renamed.contains_key(&id) => {}
            Some(node) => {
                let mut op = node.op.clone();
                op.inputs_mut().into_iter().for_each(|input| *input = renamed[&*input]);
                let types = node.outputs.iter().map(|&id| graph.value(id).ty.clone()).collect();
                renamed.extend(node.outputs.iter().copied().zip(builder.append(op, types).iter().copied()));
            }
            None => {
                let new = builder.define(value.ty.clone(), value.source.clone());
                builder.graph.inputs.extend(matches!(value.source, Source::Input { .. }).then_some(new));
                renamed.insert(id, new);
            }
        }
    }
    builder.finish(&outputs.iter().map(|(name, id)| (*name, renamed[id])).collect::<Vec<_>>())
}
