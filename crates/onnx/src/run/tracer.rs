//! Traces nodes into a segment, for as long as their shapes and branches are known.

use std::collections::{HashMap, HashSet};

use hotshoe_graph::{Source, ValueId, passes};
use hotshoe_runtime::Progress;
use hotshoe_tensor::{DType, Result, ensure};

use super::{
    segment::{Computed, Segment},
    values::{Guard, Held, Values},
    weights::Compiler,
};
use crate::{
    array::{Array, Trace, Traced},
    model::{Block, Model, Name, Node},
    operators::{Attributes, Kind, Operation},
};

/// The segment that starts at node `start` of `block`. It is empty if that node cannot be traced.
pub(super) fn trace(
    model: &Model,
    (block, start): (&Block, usize),
    values: &Values,
    compiler: &mut Compiler,
    progress: Progress,
) -> Result<Segment> {
    let trace = Trace::default();
    let mut tracer =
        Tracer { model, values, trace: &trace, arrays: HashMap::new(), guards: Vec::new(), arguments: Vec::new() };
    let mut end = start;
    while let Some(node) = block.nodes.get(end) {
        progress(0, 0)?;
        match tracer.node(node) {
            Err(_) if trace.is_stalled() => break,
            other => other?,
        }
        end += 1;
    }

    let dead: HashSet<_> = block.dying[start..end].iter().flatten().collect();
    let (mut settled, mut pending) = (Vec::new(), Vec::<(Name, Vec<usize>, ValueId)>::new());
    for name in block.nodes[start..end].iter().flat_map(Node::writes).filter(|name| !dead.contains(name)) {
        let array = tracer.array(name)?;
        match array.known()? {
            Some(tensor) => settled.push((name, Held::Known(tensor))),
            None => pending.push((
                name,
                array.shape().to_vec(),
                if array.varies() { array.flat()? } else { array.dense()? },
            )),
        }
    }
    let Tracer { mut guards, arguments, .. } = tracer;
    let outputs: Vec<_> = pending.iter().map(|(name, _, id)| (model.values[name.0].label.as_str(), *id)).collect();
    let Traced { graph, mut weights, pinned } = trace.finish(&outputs)?;
    for ordinal in pinned {
        guards.push((arguments[ordinal], Guard::Contents(values.get(arguments[ordinal])?.copied()?)));
    }

    // A value that is derived from weights stays a weight, so that a later segment can pack it.
    let graph = compiler.optimize(&graph, &mut weights)?;
    let (mut results, mut computed) = (Vec::new(), HashSet::new());
    for ((name, shape, _), &(_, id)) in pending.into_iter().zip(graph.outputs()) {
        let (ty, root) = (&graph.value(id).ty, graph.value(graph.root(id)));
        match &root.source {
            Source::Weight(weight) if root.ty == *ty => {
                settled.push((name, Held::Weight(weights[&weight.key].clone())))
            }
            _ => {
                results.push(Computed {
                    name,
                    dtype: ty.dtype,
                    flat_shape: ty.fixed_shape().unwrap_or_default(),
                    shape,
                });
                computed.insert(id);
            }
        }
    }
    let graph = if results.len() < graph.outputs().len() {
        passes::keep_results(&graph, |id| computed.contains(&id))?
    } else {
        graph
    };
    Ok(Segment { end, guards, arguments, results, settled, compiled: compiler.compile(graph, &weights, progress)? })
}

struct Tracer<'t> {
    model: &'t Model,
    values: &'t Values<'t>,
    trace: &'t Trace,
    arrays: HashMap<Name, Array<'t>>,
    guards: Vec<(Name, Guard)>,
    arguments: Vec<Name>,
}

impl<'t> Tracer<'t> {
    fn node(&mut self, node: &'t Node) -> Result<()> {
        let outputs = self.outputs(node).map_err(|error| error.within(&node.label))?;
        self.arrays.extend(node.outputs.iter().zip(outputs).filter_map(|(name, array)| Some(((*name)?, array))));
        Ok(())
    }

    fn outputs(&mut self, node: &'t Node) -> Result<Vec<Array<'t>>> {
        if matches!(node.operator.kind, Kind::Host(_)) {
            return self.trace.stall();
        }
        let inputs = node.inputs.iter().map(|name| name.map(|name| self.array(name)).transpose());
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        self.trace.begin_operator();
        let mut narrow = None;
        if matches!(node.operator.kind, Kind::Math(_)) {
            narrow = inputs
                .first()
                .copied()
                .flatten()
                .map(Array::dtype)
                .filter(|dtype| dtype.is_float() && dtype.block_bytes() < 4);
            inputs.iter_mut().flatten().try_for_each(|input| input.widened().map(|widened| *input = widened))?;
        }
        let operation = Operation::new(self.trace, node, inputs);
        let outputs = match node.operator.kind {
            Kind::Exact(lower) | Kind::Math(lower) => lower(&operation)?,
            _ => {
                let branch = branch(&operation, operation.input(0)?.item::<u8>()? != 0)?;
                branch.nodes.iter().try_for_each(|node| self.node(node))?;
                branch.outputs.iter().map(|&name| self.array(name)).collect::<Result<_>>()?
            }
        };
        operation.check_used(outputs.len())?;
        let rounded =
            |output: Array<'t>| output.cast(narrow.filter(|_| output.dtype() == DType::F32).unwrap_or(output.dtype()));
        outputs.into_iter().map(rounded).collect()
    }

    /// The array of a value. One from before the segment enters the graph when it is first asked for.
    fn array(&mut self, name: Name) -> Result<Array<'t>> {
        if let Some(&array) = self.arrays.get(&name) {
            return Ok(array);
        }
        let (array, guard) = match self.values.get(name)? {
            Held::Weight(weight) => (self.trace.weight(weight)?, Guard::Weight(weight.clone())),
            Held::Known(tensor) => (self.trace.constant(tensor.clone())?, Guard::Contents(tensor.clone())),
            held => {
                let array = self.trace.argument(&self.model.values[name.0].label, held.clone().into_tensor()?);
                self.arguments.push(name);
                (array, Guard::Type(array.dtype(), array.shape().to_vec()))
            }
        };
        if !self.values.is_stored(name) {
            self.guards.push((name, guard));
        }
        self.arrays.insert(name, array);
        Ok(array)
    }
}

/// The block that an `If` takes.
pub(super) fn branch<'m>(attributes: &Attributes<'m>, condition: bool) -> Result<&'m Block> {
    let [then, otherwise] = ["then_branch", "else_branch"].map(|name| attributes.require(name, Attributes::block));
    let branch = if condition { then? } else { otherwise? };
    ensure!(branch.inputs.is_empty(), Malformed, "a branch takes no inputs, but this one has {}", branch.inputs.len());
    Ok(branch)
}
