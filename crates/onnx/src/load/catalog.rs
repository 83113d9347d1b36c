//! Finds what each node means: an operator of some version, or one of the model's own functions.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::RangeInclusive,
    ptr,
};

use hotshoe_tensor::{Result, bail, ensure, error};

use super::proto;
use crate::operators::Operator;

/// The versions of the standard domain that the operators are written for.
const OPSETS: RangeInclusive<i64> = 7..=29;

/// The operators that mean in opset 1 what they mean in opset 7, and so run whatever older number they carry.
const UNCHANGED_BEFORE_7: &str = "ArgMax ArgMin Conv Flatten Gather GlobalAveragePool GlobalMaxPool Identity LRN \
    LogSoftmax MatMul MaxPool Not Shape Size Slice Softmax Softplus Softsign Squeeze Transpose Unsqueeze";

pub(super) enum Meaning<'p> {
    Operator(&'static Operator),
    Function(&'p proto::Function),
    Constant,
}

pub(super) struct Catalog<'p> {
    operators: HashMap<(&'static str, &'static str), &'static Operator>,
    /// By domain, name and overload.
    functions: HashMap<[&'p str; 3], &'p proto::Function>,
}

impl<'p> Catalog<'p> {
    pub fn new(functions: &'p [proto::Function]) -> Self {
        let key = |function: &'p proto::Function| [domain(&function.domain), &function.name, &function.overload];
        let split = |name: &'static str| name.rsplit_once('.').unwrap_or(("", name));
        Self {
            operators: Operator::all().map(|operator| (split(operator.name), operator)).collect(),
            functions: functions.iter().map(|function| (key(function), function)).collect(),
        }
    }

    pub fn meaning(&self, node: &'p proto::Node) -> Result<Meaning<'p>> {
        match (domain(&node.domain), node.op_type.as_str()) {
            ("", "Constant") => Ok(Meaning::Constant),
            (domain, name) => match self.functions.get(&[domain, name, &node.overload]) {
                Some(function) => Ok(Meaning::Function(function)),
                None => self.operator(domain, name).map(Meaning::Operator),
            },
        }
    }

    pub fn operator(&self, domain: &str, name: &str) -> Result<&'static Operator> {
        self.operators.get(&(domain, name)).copied().ok_or_else(|| error!(Unsupported, "{name} is not supported"))
    }

    /// Names every unknown operator at once: in `main`, in the graphs within it and in the functions that they call.
    pub fn check_operators(&self, main: &'p proto::Graph) -> Result<()> {
        let graphs =
            |attributes: &'p [proto::Attribute]| attributes.iter().flat_map(|it| &it.graph).map(|it| &it.nodes);
        let (mut pending, mut called, mut unknown) = (vec![&main.nodes], HashSet::new(), BTreeSet::new());
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                pending.extend(graphs(&node.attributes));
                match self.meaning(node) {
                    Ok(Meaning::Function(function)) if called.insert(ptr::from_ref(function)) => {
                        pending.extend(graphs(&function.defaults).chain([&function.nodes]));
                    }
                    Ok(_) => {}
                    Err(_) => _ = unknown.insert(full_name(node)),
                }
            }
        }
        let unknown = Vec::from_iter(unknown);
        ensure!(unknown.is_empty(), Unsupported, "these operators are not supported: {}", unknown.join(", "));
        Ok(())
    }
}

/// The version of a node's domain, among those that its model or function imports.
pub(super) fn opset(node: &proto::Node, imports: &HashMap<&str, i64>) -> Result<u32> {
    let (name, (first, last)) = (domain(&node.domain), OPSETS.into_inner());
    let is_unchanged = || UNCHANGED_BEFORE_7.split(' ').any(|name| name == node.op_type);
    match (name, imports.get(name).copied()) {
        ("", Some(version)) if OPSETS.contains(&version) => Ok(version as u32),
        ("", Some(version)) if (1..first).contains(&version) && is_unchanged() => Ok(first as u32),
        ("", Some(version)) => bail!(
            Unsupported,
            "opset {version} is not supported, only {first} to {last}; convert the model with onnx.version_converter"
        ),
        ("", None) => bail!(Malformed, "the model imports no opset; if the file is truncated, download it again"),
        ("ai.onnx.ml", Some(version @ 1..=5)) | (_, Some(version @ 1)) => Ok(version as u32),
        (_, Some(version)) => bail!(Unsupported, "version {version} of the domain {name} is not supported"),
        (_, None) => bail!(Malformed, "the model does not import the domain {name}"),
    }
}

/// The versions that are imported, by domain.
pub(super) fn imports(opsets: &[proto::Opset]) -> impl Iterator<Item = (&str, i64)> {
    opsets.iter().map(|opset| (domain(&opset.domain), opset.version))
}

/// As [`Operator::name`] spells it.
pub(super) fn full_name(node: &proto::Node) -> String {
    match domain(&node.domain) {
        "" => node.op_type.clone(),
        domain => format!("{domain}.{}", node.op_type),
    }
}

/// The standard domain has two spellings.
fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}
