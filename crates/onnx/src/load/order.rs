//! Puts a block's nodes in an order in which they can run.

use std::collections::{BTreeSet, HashMap};

use hotshoe_tensor::{Result, bail};

use crate::model::{Name, Node};

/// The nodes that `outputs` depend on, each after those that it reads, and otherwise in the order of the file.
pub(super) fn sorted(nodes: Vec<Node>, outputs: &[Name]) -> Result<Vec<Node>> {
    let writers: HashMap<_, _> =
        nodes.iter().enumerate().flat_map(|(index, node)| node.writes().map(move |name| (name, index))).collect();
    let writers_of = |names: &[Name]| Vec::from_iter(names.iter().filter_map(|name| writers.get(name).copied()));

    // For each node that is needed, how many of its reads are still to be written.
    let (mut waits, mut readers) = (vec![None; nodes.len()], vec![Vec::new(); nodes.len()]);
    let mut pending = writers_of(outputs);
    while let Some(index) = pending.pop() {
        if waits[index].is_none() {
            let sources = writers_of(&nodes[index].reads());
            waits[index] = Some(sources.len());
            sources.iter().for_each(|&source| readers[source].push(index));
            pending.extend(sources);
        }
    }

    let mut ready: BTreeSet<_> = (0..nodes.len()).filter(|&index| waits[index] == Some(0)).collect();
    let (mut nodes, mut sorted) = (Vec::from_iter(nodes.into_iter().map(Some)), Vec::new());
    while let Some(index) = ready.pop_first() {
        sorted.extend(nodes[index].take());
        for &reader in &readers[index] {
            waits[reader] = waits[reader].map(|count| count - 1);
            ready.extend((waits[reader] == Some(0)).then_some(reader));
        }
    }
    match nodes.iter().zip(waits).find_map(|(node, waits)| waits.and(node.as_ref())) {
        Some(node) => bail!(Malformed, "{}: its inputs depend on a cycle of nodes", node.label),
        None => Ok(sorted),
    }
}
