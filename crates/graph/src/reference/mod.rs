//! The plain evaluator: slow, obvious, and the oracle for every back end.
//!
//! Sums are taken in float64, and every value between ops is float32.

mod attention;
mod ops;

use std::collections::HashMap;

use hotshoe_tensor::{Result, TensorView, TensorViewMut, bail, error};

pub use attention::KvCache;

use crate::{Graph, Node, Op, Projection, Source, ValueId};

/// Runs `graph`, given the decoded values of each of its weights.
pub fn evaluate(
    graph: &Graph,
    weights: &HashMap<ValueId, Vec<f32>>,
    cache: &mut KvCache,
    inputs: &[TensorView],
    outputs: &mut [TensorViewMut],
) -> Result<()> {
    graph.bind(inputs, outputs)?;
    let mut frame = Frame { graph, weights, inputs, computed: HashMap::new() };
    for node in graph.nodes() {
        let results = frame.run(node, cache).map_err(|error| error.within(node.op.name()))?;
        frame.computed.extend(node.outputs.iter().copied().zip(results));
    }
    for ((_, id), output) in graph.outputs().iter().zip(outputs) {
        output.as_mut_slice::<f32>()?.copy_from_slice(frame.floats(*id)?);
    }
    Ok(())
}

/// The values of one evaluation.
struct Frame<'a> {
    graph: &'a Graph,
    weights: &'a HashMap<ValueId, Vec<f32>>,
    inputs: &'a [TensorView<'a>],
    computed: HashMap<ValueId, Vec<f32>>,
}

impl Frame<'_> {
    fn run(&self, node: &Node, cache: &mut KvCache) -> Result<Vec<Vec<f32>>> {
        let width = |id: &ValueId| self.graph.width(*id);
        let result = match &node.op {
            Op::Embedding { table: matrix, ids: rows } | Op::GatherRows { input: matrix, rows } => {
                ops::gather_rows(self.floats(*matrix)?, width(matrix), self.indices(*rows)?)?
            }
            Op::RmsNorm { input, scale, epsilon } => {
                ops::rms_norm(self.floats(*input)?, self.floats(*scale)?, *epsilon)
            }
            Op::MatMul { input, projections, residual: None } => {
                return projections.iter().map(|projection| self.project(*input, projection)).collect();
            }
            Op::MatMul { input, projections, residual: Some(residual) } => {
                self.project(*input, &projections[0])?.iter().zip(self.floats(*residual)?).map(|(x, r)| x + r).collect()
            }
            Op::GatedMatMul { input, gate, up, activation } => {
                let (gate, up) = (self.project(*input, gate)?, self.project(*input, up)?);
                gate.iter().zip(up).map(|(&gate, up)| ops::activate(*activation, gate) * up).collect()
            }
            Op::RopeTable { positions, frequencies, amplitude } => {
                ops::rope_table(self.indices(*positions)?, self.floats(*frequencies)?, *amplitude)
            }
            Op::Rope { input, table, head_dim, pairing } => {
                let mut result = self.floats(*input)?.to_vec();
                for (row, rotations) in result.chunks_mut(width(input)).zip(self.floats(*table)?.chunks(width(table))) {
                    row.chunks_mut(*head_dim).for_each(|head| ops::rotate(head, rotations, *pairing));
                }
                result
            }
            Op::PagedAttention(op) => attention::attend(self, op, cache)?,
        };
        Ok(vec![result])
    }

    fn project(&self, input: ValueId, projection: &Projection) -> Result<Vec<f32>> {
        let bias = projection.bias.map(|bias| self.floats(bias)).transpose()?;
        Ok(ops::project(self.floats(input)?, self.floats(projection.weight)?, bias, self.graph.width(input)))
    }

    fn floats(&self, id: ValueId) -> Result<&[f32]> {
        match &self.graph.value(id).source {
            Source::Input { ordinal, .. } => self.inputs[*ordinal].as_slice(),
            Source::Constant(tensor) => tensor.as_slice(),
            Source::Computed => Ok(&self.computed[&id]),
            Source::Weight(name) => {
                self.weights.get(&id).map(Vec::as_slice).ok_or_else(|| error!(MissingKey, "no weight `{}`", name.key))
            }
        }
    }

    fn indices(&self, id: ValueId) -> Result<&[i32]> {
        match &self.graph.value(id).source {
            Source::Input { ordinal, .. } => self.inputs[*ordinal].as_slice(),
            _ => bail!(Internal, "no op computes indices"),
        }
    }
}
