//! Dissolves the sequences that exporters use for `split`, `unbind` and `stack`, so that every value is a tensor.
//!
//! A node that reads a sequence takes over the inputs of the node that made it, which is then left unused.

use std::collections::HashMap;

use hotshoe_tensor::{Result, bail, error};

use crate::model::{Attribute, Block, Node};

const MAKERS: [&str; 2] = ["SequenceConstruct", "SplitToSequence"];
const READERS: [&str; 3] = ["SequenceAt", "SequenceLength", "ConcatFromSequence"];
const LIMIT: &str = "sequence types are not supported, except from SequenceConstruct or SplitToSequence straight to \
    SequenceAt, SequenceLength or ConcatFromSequence in the same graph";

/// Gives each reader the inputs and attributes that `operators::sequences` describes. `spend` accounts for their bytes.
pub(super) fn dissolve(nodes: &mut [Node], mut spend: impl FnMut(usize) -> Result<()>) -> Result<()> {
    let makers = nodes.iter().enumerate().filter(|(_, node)| MAKERS.contains(&node.operator.name));
    let makers: HashMap<_, _> = makers.filter_map(|(index, node)| Some((node.writes().next()?, index))).collect();
    for index in 0..nodes.len() {
        let reader = &nodes[index];
        if !READERS.contains(&reader.operator.name) {
            continue;
        }
        let maker = reader.inputs.first().and_then(|&name| makers.get(&name?)).filter(|_| reader.inputs.len() <= 2);
        let maker = &nodes[*maker.ok_or_else(|| error!(Unsupported, "{}: {LIMIT}", reader.label))?];
        spend(size_of_val(&*maker.inputs) + size_of_val(&*maker.attributes))?;

        let is_split = maker.operator.name == "SplitToSequence";
        let mut inputs = [&[None, reader.inputs.get(1).copied().flatten(), None], &maker.inputs[..]].concat();
        if is_split && inputs.len() > 4 {
            inputs[2] = inputs.remove(4);
        }
        let mut attributes = vec![("is_split".to_owned(), Attribute::Int(is_split.into()))];
        for (name, value) in &maker.attributes {
            let ("axis" | "keepdims", &Attribute::Int(value)) = (name.as_str(), value) else {
                bail!(Unsupported, "{}: the attribute `{name}` is not supported", maker.label);
            };
            attributes.push((format!("split_{name}"), Attribute::Int(value)));
        }
        nodes[index].inputs = inputs;
        nodes[index].attributes.extend(attributes);
    }
    Ok(())
}

/// Refuses a sequence that something still needs.
pub(super) fn check_dissolved(block: &Block) -> Result<()> {
    match block.nodes.iter().find(|node| MAKERS.contains(&node.operator.name)) {
        Some(maker) => bail!(Unsupported, "{}: {LIMIT}", maker.label),
        None => Ok(()),
    }
}
