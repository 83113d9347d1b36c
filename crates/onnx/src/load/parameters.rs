//! Tells a model's weights, which a provider may replace, from the constants that hold its structure together.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use hotshoe_runtime::ParameterSpec;

use crate::model::{Block, Name, Node, Value};

/// No shape or list of axes has more elements.
const LARGEST_STRUCTURAL: usize = 64;
/// Nor do the floats that a shape is computed from, as opposed to the weights of a network that predicts one.
const LARGEST_FACTOR: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// An operator takes it as a shape, an axis, an index or a scale.
    Structure,
    /// One of those is computed from it.
    Source,
}

/// Those of `initializers` that `main` reads as data.
pub(super) fn list(main: &Block, initializers: &[Name], values: &[Value]) -> Vec<ParameterSpec> {
    let mut uses = HashMap::new();
    mark(main, &mut uses);
    let read: HashSet<_> = main.captures.iter().collect();
    let parameter = |name: &Name| {
        let Value { label, stored } = &values[name.0];
        let (dtype, shape) = stored.as_ref().map(|tensor| (tensor.dtype(), tensor.shape().to_vec()))?;
        let is_weight = uses.get(name).is_none_or(|&kind| {
            let largest = if kind == Use::Source && dtype.is_float() { LARGEST_FACTOR } else { LARGEST_STRUCTURAL };
            shape.iter().product::<usize>() > largest
        });
        is_weight.then(|| ParameterSpec::new(label, dtype, shape))
    };
    initializers.iter().filter(|name| read.contains(name)).filter_map(parameter).collect()
}

/// Walks backwards, so that a node's outputs are marked before its inputs.
fn mark(block: &Block, uses: &mut HashMap<Name, Use>) {
    let mark_sources = |names: &[Name], uses: &mut HashMap<_, _>| {
        names.iter().for_each(|&name| _ = uses.entry(name).or_insert(Use::Source));
    };
    for node in block.nodes.iter().rev() {
        let mut is_source = node.writes().any(|name| uses.contains_key(&name));
        for inner in node.blocks() {
            let conditions = usize::from(node.operator.name == "Loop").min(inner.outputs.len());
            mark_sources(if is_source { &inner.outputs } else { &inner.outputs[..conditions] }, uses);
            mark(inner, uses);
            is_source |= inner.inputs.iter().skip(2 * conditions).any(|name| uses.contains_key(name));
        }
        if is_source && !matches!(node.operator.name, "Shape" | "Size") {
            mark_sources(&Vec::from_iter(node.inputs.iter().flatten().copied()), uses);
        }
        let structural = structural_inputs(node).filter_map(|index| *node.inputs.get(index)?);
        uses.extend(structural.map(|name| (name, Use::Structure)));
    }
}

fn structural_inputs(node: &Node) -> Range<usize> {
    match node.operator.name {
        "ConstantOfShape" | "Range" | "If" | "MelWeightMatrix" => 0..5,
        "BlackmanWindow" | "HammingWindow" | "HannWindow" => 0..1,
        "Loop" => 0..2,
        "SequenceAt" | "SequenceLength" | "ConcatFromSequence" => 1..3,
        "Reshape" | "Expand" | "Tile" | "Slice" | "Squeeze" | "Unsqueeze" | "Split" | "Pad" | "Resize" | "Upsample" => {
            1..5
        }
        "Dropout" | "Col2Im" | "DFT" | "STFT" | "AffineGrid" | "CenterCropPad" | "ReverseSequence" => 1..4,
        "TopK" | "OneHot" | "Trilu" | "Compress" | "CumSum" | "CumProd" | "LogCumSumExp" => 1..2,
        "NonMaxSuppression" | "MaxUnpool" | "RoiAlign" => 2..3,
        "RNN" | "GRU" | "LSTM" => 4..5,
        name if ["Reduce", "Gather", "Scatter"].iter().any(|family| name.starts_with(family)) => 1..2,
        _ => 0..0,
    }
}
