//! The matrices of a model by the names that adapters know them by.

use std::collections::HashMap;

use hotshoe_graph::{Graph, Op, Site, Source, ValueId};
use hotshoe_tensor::Result;

use crate::export::interleaved_weights;

/// A tied model's one table is both of these modules.
const EMBEDDING: &str = "embed_tokens";
const HEAD: &str = "lm_head";

/// The matrices of a graph that an adapter may change.
#[derive(Clone, Debug)]
pub struct AdapterTargets(HashMap<String, Target>);

#[derive(Clone, Debug)]
pub(super) struct Target {
    /// That of the matrix in the model's files.
    pub key: String,
    pub site: Site,
    pub inputs: usize,
    pub outputs: usize,
    /// The outputs in a head, if the model's file interleaves each head's two halves.
    pub interleaved_head: Option<usize>,
}

impl AdapterTargets {
    /// `modules` names the module of each weight.
    pub(crate) fn of(graph: &Graph, modules: &HashMap<ValueId, String>) -> Result<Self> {
        let (interleaved, mut targets) = (interleaved_weights(graph)?, HashMap::new());
        for node in graph.nodes() {
            for id in node.op.matrices() {
                let value = graph.value(id);
                let (Source::Weight(name), Some(&[rows, columns])) = (&value.source, value.ty.fixed_shape().as_deref())
                else {
                    continue;
                };
                let interleaved_head = interleaved.get(name.key.as_str()).copied();
                let (key, site) = (name.key.clone(), Site::Product(id));
                let product = Target { key, site, inputs: columns, outputs: rows, interleaved_head };
                let (module, target) = match node.op {
                    Op::Embedding { .. } => {
                        (EMBEDDING, Target { site: Site::Lookup(id), inputs: rows, outputs: columns, ..product })
                    }
                    _ if graph.outputs().iter().any(|(_, result)| node.outputs.contains(result)) => (HEAD, product),
                    _ => (within_body(&modules[&id]), product),
                };
                targets.insert(module.into(), target);
            }
        }
        Ok(Self(targets))
    }

    pub(super) fn find(&self, module: &str) -> Option<&Target> {
        self.0.get(within_body(module))
    }
}

/// A model that is saved or adapted without its head has no such prefix.
fn within_body(module: &str) -> &str {
    module.strip_prefix("model.").unwrap_or(module)
}

/// Whether this is the embedding or the head.
pub(super) fn is_table(module: &str) -> bool {
    [EMBEDDING, HEAD].contains(&within_body(module))
}
