//! What the names in one graph or function stand for.

use std::collections::HashMap;

use hotshoe_tensor::{Result, ensure, error};

use super::proto;
use crate::model::Name;

/// A graph sees the names of the scopes around it, unless it has the same ones. A function sees only its own.
pub(super) struct Scope<'s, 'p> {
    pub frame: &'s Frame<'s, 'p>,
    pub outer: Option<&'s Self>,
    /// `None` for an input that the function's caller left out.
    pub names: HashMap<&'p str, Option<Name>>,
    /// How many graphs and calls enclose it.
    pub depth: usize,
}

/// What holds throughout the main graph, or throughout one call of a function.
pub(super) struct Frame<'s, 'p> {
    /// The versions, by domain.
    pub imports: HashMap<&'p str, i64>,
    /// Those of the call, each with the scope in which it was written. The function's defaults have none.
    pub attributes: HashMap<&'p str, (&'p proto::Attribute, Option<&'s Scope<'s, 'p>>)>,
    /// The label of the call in the main graph that led here.
    pub caller: Option<&'s str>,
}

impl<'s, 'p> Scope<'s, 'p> {
    pub fn define(&mut self, label: &'p str, name: Option<Name>) -> Result<()> {
        ensure!(self.names.insert(label, name).is_none(), Malformed, "the value `{label}` is defined twice");
        Ok(())
    }

    /// The empty name stands for an optional value that is left out.
    pub fn optional(&self, label: &str) -> Result<Option<Name>> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        let found =
            if label.is_empty() { Some(None) } else { scopes.find_map(|scope| scope.names.get(label).copied()) };
        found.ok_or_else(|| error!(Malformed, "the value `{label}` is not defined"))
    }

    pub fn all(&self, labels: &[String]) -> Result<Vec<Option<Name>>> {
        labels.iter().map(|label| self.optional(label)).collect()
    }

    pub fn output(&self, label: &str) -> Result<Name> {
        self.optional(label)?.ok_or_else(|| error!(Malformed, "the output `{label}` has no value"))
    }

    /// A node's attributes by name, each with its scope. A reference to one that the call leaves out is left out too.
    pub fn attributes(&'s self, node: &'p proto::Node) -> Vec<(&'p str, &'p proto::Attribute, &'s Self)> {
        let resolve = |attribute: &'p proto::Attribute| {
            let (value, scope) = match attribute.reference.as_str() {
                "" => (attribute, None),
                reference => *self.frame.attributes.get(reference)?,
            };
            Some((attribute.name.as_str(), value, scope.unwrap_or(self)))
        };
        node.attributes.iter().filter_map(resolve).collect()
    }
}
