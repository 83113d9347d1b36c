//! Turns what is computed from weights alone into weights, so that it is computed and packed once.

use std::{collections::HashMap, fmt::Write};

use hotshoe_tensor::Result;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::prune;
use crate::{Graph, Op, Source, ValueId, WeightName};

/// A graph that needs more weights than the one that it was made from.
pub struct Hoisted {
    /// The graph.
    pub graph: Graph,
    /// The key of each new weight, and the value of the old graph that it stands for. A key digests the whole
    /// expression, so two graphs of one model give the same key exactly where they compute the same thing.
    pub derived: HashMap<String, ValueId>,
}

/// A value that depends on no argument.
#[derive(Clone, Copy)]
struct Fixed<'a> {
    digest: u128,
    /// The largest weight that it is computed from, and that weight's elements.
    origin: Option<(usize, &'a WeightName)>,
}

/// Hoists each value that depends on weights and on no argument, where it is a result or meets an argument.
///
/// What has grown much larger than its weight stays, such as a table repeated for each sequence of a batch.
pub fn hoist(graph: &Graph) -> Result<Hoisted> {
    const MOST_GROWTH: usize = 16;
    let fixed = fixed_values(graph)?;
    let (mut hoisted, mut derived) = (graph.clone(), HashMap::new());
    let mut kept: Vec<bool> =
        graph.nodes.iter().map(|node| node.outputs.first().is_none_or(|id| fixed[id.0].is_none())).collect();
    for index in (0..=graph.nodes.len()).rev() {
        let read = match graph.nodes.get(index) {
            None => graph.outputs.iter().map(|&(_, id)| id).collect(),
            Some(node) if kept[index] => node.op.inputs(),
            Some(_) => continue,
        };
        for id in read {
            let (value, Source::Computed(producer)) = (graph.value(id), &graph.value(id).source) else { continue };
            match (fixed[id.0], value.ty.fixed_len()) {
                (Some(Fixed { digest, origin: Some((size, name)) }), Some(len)) if len / MOST_GROWTH <= size => {
                    let key = format!("{}#{digest:032x}", name.key);
                    hoisted.values[id.0].source =
                        Source::Weight(WeightName { scope: name.scope.clone(), key: key.clone() });
                    derived.insert(key, id);
                }
                _ => kept[*producer] = true,
            }
        }
    }
    Ok(Hoisted { graph: prune(&hoisted)?, derived })
}

fn fixed_values(graph: &Graph) -> Result<Vec<Option<Fixed<'_>>>> {
    let (mut fixed, mut text) = (Vec::<Option<Fixed>>::with_capacity(graph.values.len()), String::new());
    for (id, value) in graph.values() {
        let (mut digest, mut origin) = (Xxh3::new(), None);
        text.clear();
        match &value.source {
            Source::Input { .. } => {}
            Source::Weight(name) => {
                origin = Some((value.ty.fixed_len().unwrap_or(0), name));
                let _ = write!(text, "{name:?}");
            }
            Source::Constant(tensor) => _ = write!(text, "{tensor:?}{:x}", xxh3_128(tensor.bytes()?)),
            Source::Computed(index) => {
                let node = &graph.nodes[*index];
                let inputs: Option<Vec<_>> = node.op.inputs().iter().map(|input| fixed[input.0]).collect();
                if let Some(inputs) = inputs.filter(|_| !matches!(node.op, Op::PagedAttention(_))) {
                    inputs.iter().for_each(|input| digest.update(&input.digest.to_le_bytes()));
                    origin = inputs.iter().filter_map(|input| input.origin).max_by_key(|&(size, _)| size);
                    let mut op = node.op.clone();
                    op.inputs_mut().into_iter().for_each(|input| *input = ValueId(0));
                    let _ = write!(text, "{op:?}{}", id.0 - node.outputs[0].0);
                }
            }
        }
        digest.update(text.as_bytes());
        fixed.push((!text.is_empty()).then(|| Fixed { digest: digest.digest128(), origin }));
    }
    Ok(fixed)
}
