//! What an operator sees of its node.
//!
//! An attribute or an input that it never asks for is an error afterwards. So a feature that a newer opset adds is
//! refused, never passed over.

use std::{cell::Cell, ops::Deref};

use hotshoe_tensor::{DType, Result, Tensor, bail, error};

use crate::{
    array::{Array, Trace},
    load::element_type,
    model::{Attribute, Block, Node},
};

/// A node's attributes. Each getter gives `None` for one that is absent, and fails on one of another type.
pub(crate) struct Attributes<'m> {
    node: &'m Node,
    read: Vec<Cell<bool>>,
}

macro_rules! getters {
    ($($method:ident -> $type:ty: $wanted:literal, $pattern:pat => $value:expr;)+) => {
        $(pub fn $method(&self, name: &str) -> Result<Option<$type>> {
            match self.find(name) {
                None => Ok(None),
                Some($pattern) => Ok(Some($value)),
                Some(_) => bail!(Malformed, "the attribute `{name}` must be {}", $wanted),
            }
        })+
    };
}

impl<'m> Attributes<'m> {
    pub fn new(node: &'m Node) -> Self {
        Self { node, read: vec![Cell::new(false); node.attributes.len()] }
    }

    /// The version of the operator's domain that the model imports.
    pub fn opset(&self) -> u32 {
        self.node.opset
    }

    /// How many outputs the node lists.
    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    /// Whether the node names this output.
    pub fn wants(&self, output: usize) -> bool {
        matches!(self.node.outputs.get(output), Some(Some(_)))
    }

    getters! {
        int -> i64: "an integer", Attribute::Int(value) => *value;
        flag -> bool: "an integer", Attribute::Int(value) => *value != 0;
        count -> usize: "an integer that is not negative", Attribute::Int(value @ 0..) => *value as usize;
        float -> f64: "a float", Attribute::Float(value) => f64::from(*value);
        text -> &'m str: "a string", Attribute::Text(value) => value.as_str();
        tensor -> &'m Tensor: "a tensor", Attribute::Tensor(value) => value;
        block -> &'m Block: "a graph", Attribute::Block(value) => value;
        ints -> &'m [i64]: "a list of integers", Attribute::Ints(values) => values.as_slice();
        floats -> &'m [f32]: "a list of floats", Attribute::Floats(values) => values.as_slice();
        texts -> &'m [String]: "a list of strings", Attribute::Texts(values) => values.as_slice();
    }

    /// An attribute that holds one of ONNX's numbers for element types.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.int(name)?.map(element_type).transpose()
    }

    /// The meaning of a string attribute. The first of the `choices` is its default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text(name)?.unwrap_or(choices[0].0);
        let found = choices.iter().find(|(other, _)| *other == text).map(|&(_, meaning)| meaning);
        let names = || choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
        found.ok_or_else(|| error!(Unsupported, "the attribute `{name}` is {text:?}, but must be one of {}", names()))
    }

    /// An attribute that must be there, as in `op.require("axis", Attributes::int)`.
    pub fn require<T>(&self, name: &str, get: impl Fn(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        get(self, name)?.ok_or_else(|| error!(Malformed, "the attribute `{name}` is missing"))
    }

    /// Accepts attributes that cannot change the result.
    pub fn ignore(&self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.find(name));
    }

    /// Refuses what the operator did not ask for, and outputs that it did not give.
    pub fn check_used(&self, outputs: usize) -> Result<()> {
        if let Some(((name, _), _)) = self.node.attributes.iter().zip(&self.read).find(|(_, read)| !read.get()) {
            bail!(Unsupported, "the attribute `{name}` is not supported");
        }
        match (outputs..self.output_count()).find(|&output| self.wants(output)) {
            Some(output) => bail!(Unsupported, "output {output} is not supported"),
            None => Ok(()),
        }
    }

    fn find(&self, name: &str) -> Option<&'m Attribute> {
        let place = self.node.attributes.iter().position(|(other, _)| other == name)?;
        self.read[place].set(true);
        Some(&self.node.attributes[place].1)
    }
}

/// A node that is being traced. It derefs to its [`Attributes`].
pub(crate) struct Operation<'t> {
    pub trace: &'t Trace,
    attributes: Attributes<'t>,
    /// Each with whether it has been asked for.
    inputs: Vec<(Option<Array<'t>>, Cell<bool>)>,
}

impl<'t> Operation<'t> {
    pub fn new(trace: &'t Trace, node: &'t Node, inputs: Vec<Option<Array<'t>>>) -> Self {
        let inputs = inputs.into_iter().map(|input| (input, Cell::new(false))).collect();
        Self { trace, attributes: Attributes::new(node), inputs }
    }

    pub fn optional(&self, index: usize) -> Option<Array<'t>> {
        self.inputs.get(index).and_then(|(input, read)| input.inspect(|_| read.set(true)))
    }

    pub fn input(&self, index: usize) -> Result<Array<'t>> {
        self.optional(index).ok_or_else(|| error!(Malformed, "input {index} is missing"))
    }

    /// The inputs of an operator that takes any number.
    pub fn inputs(&self) -> Result<Vec<Array<'t>>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// Integers that are the attribute `name` before opset `since`, and input `index` from then on.
    pub fn ints_or_input(&self, name: &str, since: u32, index: usize) -> Result<Option<Vec<i64>>> {
        match self.opset() < since {
            true => Ok(self.ints(name)?.map(<[i64]>::to_vec)),
            false => self.optional(index).map(Array::contents).transpose(),
        }
    }

    /// [`ints_or_input`](Self::ints_or_input), for those that must be there.
    pub fn require_ints_or_input(&self, name: &str, since: u32, index: usize) -> Result<Vec<i64>> {
        self.ints_or_input(name, since, index)?.ok_or_else(|| error!(Malformed, "`{name}` is missing"))
    }

    /// [`Attributes::check_used`], for the inputs too.
    pub fn check_used(&self, outputs: usize) -> Result<()> {
        match self.inputs.iter().position(|(input, read)| input.is_some() && !read.get()) {
            Some(index) => bail!(Unsupported, "input {index} is not supported"),
            None => self.attributes.check_used(outputs),
        }
    }
}

impl<'t> Deref for Operation<'t> {
    type Target = Attributes<'t>;

    fn deref(&self) -> &Self::Target {
        &self.attributes
    }
}
