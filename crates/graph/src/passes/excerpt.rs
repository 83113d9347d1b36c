//! Cuts a run of nodes out of a graph, for another back end to run.

use std::{collections::HashMap, ops::Range};

use hotshoe_tensor::Result;

use crate::{Builder, Graph, Source, ValueId};

/// A graph of its own, and the values of the whole one that are its arguments and results.
pub struct Excerpt {
    /// It names the same weights.
    pub graph: Graph,
    /// In order.
    pub inputs: Vec<ValueId>,
    /// In order.
    pub outputs: Vec<ValueId>,
}

/// `nodes` of `graph`, which must use no state.
pub fn excerpt(graph: &Graph, nodes: Range<usize>) -> Result<Excerpt> {
    let (mut builder, mut renamed, mut inputs) = (Builder::default(), HashMap::new(), Vec::new());
    builder.graph.symbols.clone_from(&graph.symbols);
    for node in &graph.nodes()[nodes.clone()] {
        let mut op = node.op.clone();
        for id in op.inputs_mut() {
            let value = graph.value(*id);
            *id = *renamed.entry(*id).or_insert_with(|| match &value.source {
                Source::Weight(_) | Source::Constant(_) => builder.define(value.ty.clone(), value.source.clone()),
                _ => {
                    inputs.push(*id);
                    builder.input(&graph.label(*id), value.ty.dtype, &value.ty.shape)
                }
            });
        }
        renamed.extend(node.outputs.iter().copied().zip(builder.push_all(op)?.iter().copied()));
    }
    let (last_readers, defined) =
        (graph.last_readers(), graph.nodes()[nodes.clone()].iter().flat_map(|node| &node.outputs));
    let outputs: Vec<_> = defined.copied().filter(|id| last_readers[id.index()] >= nodes.end).collect();
    let results: Vec<_> = outputs.iter().map(|id| ("result", renamed[id])).collect();
    Ok(Excerpt { graph: builder.finish(&results)?, inputs, outputs })
}
