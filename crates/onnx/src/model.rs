//! A checked ONNX model, with its functions inlined and every value given a number of its own.

use std::{collections::HashMap, sync::Arc};

use hotshoe_runtime::{
    Definition, FunctionSpec, Linked, Linking, ModelFacts, Origin, ParameterSpec, Settings, TensorSpec,
};
use hotshoe_tensor::{Result, Tensor};

use crate::{operators::Operator, run::Session};

/// An open ONNX file. Its one function is `main`.
#[derive(Clone)]
pub struct OnnxModel(pub(crate) Arc<Model>);

pub(crate) struct Model {
    pub main: Block,
    pub function: FunctionSpec,
    /// Each of these has the label of a stored value as its key.
    pub parameters: Vec<ParameterSpec>,
    /// By [`Name`].
    pub values: Vec<Value>,
    pub origin: Origin,
}

/// Counts the values of the whole model, those of nested blocks too. Each is defined in one place, before it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Name(pub usize);

pub(crate) struct Value {
    /// What the file calls it, with a number added if that is taken.
    pub label: String,
    /// The contents of an initializer or a `Constant` node, which need not be aligned.
    pub stored: Option<Tensor>,
}

/// The main graph, a branch or the body of a loop. It may read the values of the blocks around it.
pub(crate) struct Block {
    pub inputs: Vec<Name>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Name>,
    /// What the file declares of each output.
    pub output_specs: Vec<Option<TensorSpec>>,
    /// By node, the block's own values that nothing after it reads.
    pub dying: Vec<Vec<Name>>,
    /// The values of other blocks that it reads.
    pub captures: Vec<Name>,
}

pub(crate) struct Node {
    /// Differs from that of every other node of the model.
    pub id: usize,
    /// Names it in errors.
    pub label: String,
    pub operator: &'static Operator,
    /// The version of the operator's domain that the model imports.
    pub opset: u32,
    /// `None` where an optional one is left out. So too for the outputs.
    pub inputs: Vec<Option<Name>>,
    pub outputs: Vec<Option<Name>>,
    pub attributes: Vec<(String, Attribute)>,
}

pub(crate) enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Tensor(Tensor),
    Block(Block),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
}

impl Block {
    pub fn new(inputs: Vec<Name>, nodes: Vec<Node>, outputs: Vec<Name>, output_specs: Vec<Option<TensorSpec>>) -> Self {
        let (mut last_uses, mut captures): (HashMap<_, _>, _) =
            (inputs.iter().map(|&name| (name, 0)).collect(), Vec::new());
        for index in 0..=nodes.len() {
            for name in nodes.get(index).map_or_else(|| outputs.clone(), Node::reads) {
                match last_uses.get_mut(&name) {
                    Some(last) => *last = index,
                    None => captures.push(name),
                }
            }
            last_uses.extend(nodes.get(index).into_iter().flat_map(Node::writes).map(|name| (name, index)));
        }
        let mut dying = vec![Vec::new(); nodes.len() + 1];
        last_uses.into_iter().for_each(|(name, last)| dying[last].push(name));
        captures.sort_unstable();
        captures.dedup();
        Self { inputs, nodes, outputs, output_specs, dying, captures }
    }
}

impl Node {
    pub fn writes(&self) -> impl Iterator<Item = Name> {
        self.outputs.iter().flatten().copied()
    }

    /// Its inputs, and what its blocks read from outside.
    pub fn reads(&self) -> Vec<Name> {
        self.inputs.iter().flatten().chain(self.blocks().flat_map(|block| &block.captures)).copied().collect()
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.attributes
            .iter()
            .filter_map(|(_, value)| if let Attribute::Block(block) = value { Some(block) } else { None })
    }
}

impl Definition for OnnxModel {
    fn functions(&self) -> &[FunctionSpec] {
        std::slice::from_ref(&self.0.function)
    }

    fn parameters(&self) -> &[ParameterSpec] {
        &self.0.parameters
    }

    fn facts(&self, settings: &Settings) -> Result<ModelFacts> {
        Ok(ModelFacts {
            origin: Some(self.0.origin.clone()),
            ..ModelFacts::of(self.functions(), self.parameters(), settings)?
        })
    }

    fn link(&self, linking: Linking) -> Result<Box<dyn Linked>> {
        Ok(Box::new(Session::link(self.0.clone(), linking)?))
    }
}
