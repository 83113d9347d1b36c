//! Turns graphs into blocks: numbers their values, stores their constants and inlines the functions that they call.

use std::collections::{HashMap, HashSet};

use hotshoe_tensor::{Result, Tensor, bail, ensure, error};
use prost::Message;

use super::{
    catalog::{self, Catalog, Meaning},
    order,
    proto::{self, kind},
    scope::{Frame, Scope},
    sequences,
    tensors::Tensors,
    types::{self, Packed},
};
use crate::model::{Attribute, Block, Name, Node, Value};

/// How deeply graphs and calls may nest.
const DEPTH_LIMIT: usize = 48;
/// About how many bytes a node, a value or an attribute takes once it is loaded, apart from its text and lists.
const ITEM_BYTES: usize = 128;

pub(super) struct Loader<'p> {
    pub values: Vec<Value>,
    catalog: Catalog<'p>,
    pub tensors: Tensors<'p>,
    labels: HashSet<String>,
    /// The stored values that were widened to bytes, with the name of their type in the file.
    widened: HashMap<Name, &'static str>,
    node_count: usize,
    /// The bytes that may still be loaded. A few lines of functions that call each other could fill any memory.
    budget: usize,
}

impl<'p> Loader<'p> {
    pub fn new(catalog: Catalog<'p>, tensors: Tensors<'p>, file_len: usize) -> Self {
        let budget = file_len.saturating_mul(32).saturating_add(128 << 20);
        Self {
            values: vec![],
            catalog,
            tensors,
            labels: HashSet::new(),
            widened: HashMap::new(),
            node_count: 0,
            budget,
        }
    }

    /// The block of `graph`, and its initializers. An input that has an initializer is one of those, and no input.
    pub fn block(&mut self, graph: &'p proto::Graph, mut scope: Scope<'_, 'p>) -> Result<(Block, Vec<Name>)> {
        // A dimension takes two bytes in the file, and many more as an axis.
        self.spend(graph.inputs.iter().chain(&graph.outputs).map(|info| 16 * info.encoded_len()).sum())?;
        let mut initializers = Vec::new();
        let dense = graph.initializers.iter().map(|message| (message, None));
        for (message, sparse) in dense.chain(graph.sparse_initializers.iter().map(|it| (&it.values, Some(it)))) {
            let name = self.define(&message.name, &mut scope)?;
            let stored = self.store(name, message, sparse);
            stored.map_err(|error| error.within(format_args!("the initializer `{}`", message.name)))?;
            initializers.push(name);
        }
        let arguments: Vec<_> = graph.inputs.iter().filter(|input| !scope.names.contains_key(&*input.name)).collect();
        let inputs =
            arguments.iter().map(|input| types::spec(input).and_then(|_| self.define(&input.name, &mut scope)));
        let inputs = inputs.collect::<Result<_>>()?;
        let specs = graph.outputs.iter().map(types::spec).collect::<Result<_>>()?;

        let mut nodes = Vec::new();
        self.nodes(&graph.nodes, &mut scope, &mut nodes)?;
        let outputs = graph.outputs.iter().map(|output| scope.output(&output.name));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        sequences::dissolve(&mut nodes, |bytes| self.spend(bytes))?;
        let block = Block::new(inputs, order::sorted(nodes, &outputs)?, outputs, specs);
        sequences::check_dissolved(&block).map(|()| (block, initializers))
    }

    /// Widening keeps the numbers but not their type's range, so refuses every use that could tell the difference.
    pub fn check_widened(&self, block: &Block) -> Result<()> {
        let check = |name: &Name| match self.widened.get(name) {
            Some(kind) => Err(error!(
                Unsupported,
                "`{}` is {kind}, which is supported only as an input of DequantizeLinear or Cast",
                self.values[name.0].label
            )),
            None => Ok(()),
        };
        for node in &block.nodes {
            if !matches!(
                node.operator.name,
                "DequantizeLinear" | "com.microsoft.DequantizeLinear" | "com.microsoft.GatherBlockQuantized" | "Cast"
            ) {
                node.inputs.iter().flatten().try_for_each(check).map_err(|error| error.within(&node.label))?;
            }
            node.blocks().try_for_each(|block| self.check_widened(block))?;
        }
        block.outputs.iter().try_for_each(check)
    }

    /// Appends to `nodes`. Every output is defined first, since a file need not list its nodes in order.
    fn nodes(&mut self, messages: &'p [proto::Node], scope: &mut Scope<'_, 'p>, nodes: &mut Vec<Node>) -> Result<()> {
        ensure!(
            scope.depth <= DEPTH_LIMIT,
            Unsupported,
            "graphs and function calls nest more than {DEPTH_LIMIT} deep; a function may not call itself"
        );
        for label in messages.iter().flat_map(|node| &node.outputs).filter(|label| !label.is_empty()) {
            self.define(label, scope)?;
        }
        for message in messages {
            let operator = catalog::full_name(message);
            let label = match message.outputs.iter().find(|output| !output.is_empty()) {
                Some(output) if message.name.is_empty() => format!("the node that gives `{output}` ({operator})"),
                _ => format!("node `{}` ({operator})", message.name),
            };
            // Only the outermost call and the innermost node are named, so that errors stay short.
            let is_inner_call =
                scope.frame.caller.is_some() && matches!(self.catalog.meaning(message)?, Meaning::Function(_));
            let result = self.node(message, &label, scope, nodes);
            result.map_err(|error| if is_inner_call { error } else { error.within(&label) })?;
        }
        Ok(())
    }

    fn node(
        &mut self,
        message: &'p proto::Node,
        label: &str,
        scope: &Scope<'_, 'p>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let label = scope.frame.caller.map_or_else(|| label.to_owned(), |caller| format!("{caller}: {label}"));
        let names = message.inputs.iter().chain(&message.outputs).map(|name| name.len() + size_of::<Option<Name>>());
        self.spend(label.len() + names.sum::<usize>() + message.attributes.len() * ITEM_BYTES)?;
        let (inputs, outputs) = (scope.all(&message.inputs)?, scope.all(&message.outputs)?);
        let operator = match self.catalog.meaning(message)? {
            Meaning::Operator(operator) => operator,
            Meaning::Function(function) => return self.inline(function, message, &label, scope, nodes),
            Meaning::Constant => {
                let (&[(_, attribute, _)], [], &[Some(name)]) =
                    (&scope.attributes(message)[..], &inputs[..], &outputs[..])
                else {
                    bail!(Malformed, "a constant must have one attribute, no input and one output");
                };
                return self.constant(name, attribute);
            }
        };
        let opset = catalog::opset(message, &scope.frame.imports)?;
        let mut attributes = Vec::new();
        for (name, attribute, written_in) in scope.attributes(message) {
            self.spend(name.len())?;
            let value = self.attribute(attribute, written_in, scope.depth + 1);
            attributes
                .push((name.to_owned(), value.map_err(|error| error.within(format_args!("attribute `{name}`")))?));
        }
        nodes.push(Node { id: self.next_id(), label, operator, opset, inputs, outputs, attributes });
        Ok(())
    }

    fn inline(
        &mut self,
        function: &'p proto::Function,
        call: &'p proto::Node,
        label: &str,
        outer: &Scope<'_, 'p>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        for (what, given, most) in
            [("inputs", &call.inputs, &function.inputs), ("outputs", &call.outputs, &function.outputs)]
        {
            let (given, most) = (given.len(), most.len());
            ensure!(given <= most, Malformed, "it has {given} {what}, but the function has {most}");
        }
        let items = function.inputs.len() + function.defaults.len() + function.opsets.len() + outer.frame.imports.len();
        let names = function.inputs.iter().chain(&function.outputs).chain(function.defaults.iter().map(|it| &it.name));
        self.spend(items * ITEM_BYTES + function.overload.len() + names.map(String::len).sum::<usize>())?;
        let defaults = function.defaults.iter().map(|default| (default.name.as_str(), (default, None)));
        let given = outer.attributes(call).into_iter().map(|(name, value, scope)| (name, (value, Some(scope))));
        let frame = Frame {
            imports: outer.frame.imports.clone().into_iter().chain(catalog::imports(&function.opsets)).collect(),
            attributes: defaults.chain(given).collect(),
            caller: outer.frame.caller.or(Some(label)),
        };
        let mut scope = Scope { frame: &frame, outer: None, names: HashMap::new(), depth: outer.depth + 1 };
        let mut arguments = outer.all(&call.inputs)?.into_iter();
        function.inputs.iter().try_for_each(|input| scope.define(input, arguments.next().flatten()))?;
        self.nodes(&function.nodes, &mut scope, nodes)?;

        for (result, output) in function.outputs.iter().zip(outer.all(&call.outputs)?).filter(|(_, it)| it.is_some()) {
            self.spend(label.len())?;
            nodes.push(Node {
                id: self.next_id(),
                label: label.to_owned(),
                operator: self.catalog.operator("", "Identity")?,
                opset: 7,
                inputs: vec![Some(scope.output(result)?)],
                outputs: vec![output],
                attributes: Vec::new(),
            });
        }
        Ok(())
    }

    fn attribute(&mut self, message: &'p proto::Attribute, scope: &Scope<'_, 'p>, depth: usize) -> Result<Attribute> {
        let texts = message.texts.iter().map(|text| text.len() + size_of::<String>()).sum::<usize>();
        self.spend(message.text.len() + texts + size_of_val(&*message.ints) + size_of_val(&*message.floats))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(match (message.kind, &message.tensor, &message.graph) {
            (kind::FLOAT, ..) => Attribute::Float(message.float),
            (kind::INT, ..) => Attribute::Int(message.int),
            (kind::TEXT, ..) => Attribute::Text(text(&message.text)),
            (kind::FLOATS, ..) => Attribute::Floats(message.floats.clone()),
            (kind::INTS, ..) => Attribute::Ints(message.ints.clone()),
            (kind::TEXTS, ..) => Attribute::Texts(message.texts.iter().map(|bytes| text(bytes)).collect()),
            (kind::TENSOR, Some(tensor), _) => {
                // Refuses the types that would be widened.
                types::element_type(tensor.data_type.into())?;
                let tensor = self.tensors.dense(tensor)?;
                self.spend(tensor.byte_len())?;
                Attribute::Tensor(tensor.dense()?)
            }
            (kind::GRAPH, _, Some(graph)) => {
                let scope = Scope { frame: scope.frame, outer: Some(scope), names: HashMap::new(), depth };
                Attribute::Block(self.block(graph, scope)?.0)
            }
            (0 | kind::TENSOR | kind::GRAPH, ..) => bail!(Malformed, "it has no value"),
            (other, ..) => bail!(Unsupported, "attributes of type number {other} are not supported"),
        })
    }

    /// Stores the value of a `Constant` node.
    fn constant(&mut self, name: Name, message: &'p proto::Attribute) -> Result<()> {
        self.spend(size_of_val(&*message.ints) + size_of_val(&*message.floats))?;
        self.values[name.0].stored = Some(match (message.kind, &message.tensor, &message.sparse_tensor) {
            (kind::TENSOR, Some(tensor), _) => return self.store(name, tensor, None),
            (kind::SPARSE_TENSOR, _, Some(sparse)) => return self.store(name, &sparse.values, Some(sparse)),
            (kind::FLOAT, ..) => Tensor::from_vec(vec![message.float], &[])?,
            (kind::INT, ..) => Tensor::from_vec(vec![message.int], &[])?,
            (kind::FLOATS, ..) => Tensor::from_vec(message.floats.clone(), &[message.floats.len()])?,
            (kind::INTS, ..) => Tensor::from_vec(message.ints.clone(), &[message.ints.len()])?,
            (kind::TEXT | kind::TEXTS, ..) => bail!(Unsupported, "the element type string is not supported"),
            _ => bail!(Malformed, "the attribute `{}` holds no tensor or number", message.name),
        });
        Ok(())
    }

    /// Gives `name` the contents of `message`, or of the sparse tensor whose values that holds.
    fn store(&mut self, name: Name, message: &'p proto::Tensor, sparse: Option<&'p proto::SparseTensor>) -> Result<()> {
        self.values[name.0].stored = Some(match sparse {
            Some(sparse) => self.tensors.sparse(sparse)?,
            None => self.tensors.dense(message)?,
        });
        self.widened.extend(Packed::of(message.data_type).map(|packed| (name, packed.name)));
        Ok(())
    }

    /// Numbers a new value. The first to have a label keeps it as it is, and those are the main graph's.
    fn define(&mut self, label: &'p str, scope: &mut Scope<'_, 'p>) -> Result<Name> {
        self.spend(2 * label.len())?;
        let (name, mut unique) = (Name(self.values.len()), label.to_owned());
        while !self.labels.insert(unique.clone()) {
            unique = format!("{unique}#{}", name.0);
        }
        self.values.push(Value { label: unique, stored: None });
        scope.define(label, Some(name)).map(|()| name)
    }

    fn next_id(&mut self) -> usize {
        self.node_count += 1;
        self.node_count
    }

    /// Accounts for one item that holds `bytes` besides.
    fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.budget.checked_sub(ITEM_BYTES + bytes);
        self.budget = left.ok_or_else(|| error!(Unsupported, "with its functions inlined, the model is too large"))?;
        Ok(())
    }
}
