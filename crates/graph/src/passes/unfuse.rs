//! Takes apart the products that a built-in model writes fused.

use hotshoe_tensor::Result;

use crate::{Binary, Builder, Graph, Op, Projection, Unary, ValueId};

/// The graph with a node for each projection, gate, residual and activation. A bias stays with its product.
pub fn unfuse(graph: &Graph) -> Result<Graph> {
    let (mut builder, mut renamed) = graph.without_nodes();
    for node in &graph.nodes {
        let mut op = node.op.clone();
        op.inputs_mut().into_iter().for_each(|input| *input = renamed[&*input]);
        renamed.extend(node.outputs.iter().copied().zip(push_apart(&mut builder, op)?));
    }
    builder.finish(&Vec::from_iter(graph.outputs.iter().map(|(name, id)| (name.as_str(), renamed[id]))))
}

fn push_apart(builder: &mut Builder, op: Op) -> Result<Vec<ValueId>> {
    match op {
        Op::MatMul { input, projections, residual, activation } => {
            let push = |projection| {
                let mut result = product(builder, input, projection)?;
                if let Some(right) = residual {
                    result = builder.push(Op::Binary { function: Binary::Add, left: result, right })?;
                }
                let activate = |activation| Op::Unary { function: Unary::Activate(activation), input: result };
                activation.map(activate).map_or(Ok(result), |op| builder.push(op))
            };
            projections.into_iter().map(push).collect()
        }
        Op::GatedMatMul { input, gate, up, activation } => {
            let (gate, up) = (product(builder, input, gate)?, product(builder, input, up)?);
            Ok(vec![builder.push(Op::Gate { gate, up, activation })?])
        }
        other => Ok(builder.push_all(other)?.to_vec()),
    }
}

fn product(builder: &mut Builder, input: ValueId, projection: Projection) -> Result<ValueId> {
    builder.push(Op::MatMul { input, projections: vec![projection], residual: None, activation: None })
}
