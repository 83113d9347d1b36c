//! The matrices of a model by the names that adapters know them by.

use std::collections::HashMap;

use hotshoe_graph::{Graph, Op, Site, Source, ValueId};
use hotshoe_tensor::Result;

use crate::{blocks::Vocabulary, draft::Module, export::interleaved_weights, recipe::Rows};

const HEAD: &str = "lm_head";
/// The modules with a row for each token. A tied model's one table is both an embedding and the head.
const TABLES: [&str; 3] = ["embed_tokens", "wte", HEAD];

/// The matrices of a graph that an adapter may change, by module. A joint module is several.
#[derive(Clone, Debug)]
pub struct AdapterTargets(HashMap<String, Vec<Target>>);

#[derive(Clone, Debug)]
pub(super) struct Target {
    /// That of the matrix in the model's files.
    pub key: String,
    pub site: Site,
    pub inputs: usize,
    /// Those of the whole module.
    pub outputs: usize,
    /// Those of them that are this matrix's, unless all are.
    pub rows: Option<Rows>,
    /// The outputs in a head, if the model's file interleaves each head's two halves.
    pub interleaved_head: Option<usize>,
}

impl AdapterTargets {
    /// `modules` names the module of each weight.
    pub(crate) fn of(graph: &Graph, modules: &HashMap<ValueId, Module>) -> Result<Self> {
        let (interleaved, mut targets) = (interleaved_weights(graph)?, HashMap::<_, Vec<_>>::new());
        for node in graph.nodes() {
            for id in node.op.matrices() {
                let value = graph.value(id);
                let (Source::Weight(name), Some(&[rows, columns])) = (&value.source, value.ty.fixed_shape().as_deref())
                else {
                    continue;
                };
                let interleaved_head = interleaved.get(name.key.as_str()).copied();
                let (key, site) = (name.key.clone(), Site::Product(id));
                let product = Target { key, site, inputs: columns, outputs: rows, rows: None, interleaved_head };
                let (module, target) = match (&node.op, modules.get(&id)) {
                    _ if graph.is_head(node) => (HEAD, product),
                    (_, None) => continue,
                    (Op::Embedding { .. }, Some(module)) => {
                        (&*module.path, Target { site: Site::Lookup(id), inputs: rows, outputs: columns, ..product })
                    }
                    (_, Some(Module { path, rows: part })) => {
                        let outputs = part.map_or(rows, |part| rows / part.run * part.period);
                        (&**path, Target { outputs, rows: *part, ..product })
                    }
                };
                targets.entry(Vocabulary::within_body(module).into()).or_default().push(target);
            }
        }
        Ok(Self(targets))
    }

    /// At least one.
    pub(super) fn find(&self, module: &str) -> Option<&[Target]> {
        self.0.get(Vocabulary::within_body(module)).map(Vec::as_slice)
    }
}

/// Whether this is the embedding or the head.
pub(super) fn is_table(module: &str) -> bool {
    TABLES.contains(&Vocabulary::within_body(module))
}
