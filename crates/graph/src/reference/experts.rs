//! What a mixture of experts computes.

use hotshoe_tensor::{Result, Tensor, ensure};

use super::{
    Operands,
    number::activate,
    rows::{self, softmax},
};
use crate::{Experts, Gating, Projection, Route, ValueId};

pub(super) fn route(operands: &Operands, op: &Route, shape: &[usize]) -> Result<Vec<Tensor>> {
    let scales = op.scales.map(|scales| operands.slice::<f32>(scales)).transpose()?;
    let (mut chosen, mut weights) = (Vec::new(), Vec::new());
    for logits in operands.slice::<f32>(op.logits)?.chunks(operands.graph.width(op.logits)) {
        // Adding zero makes the two zeros equal.
        let rank = |expert: &usize| if logits[*expert].is_nan() { f32::NAN } else { logits[*expert] + 0.0 };
        let mut order = Vec::from_iter(0..logits.len());
        order.sort_by(|one, other| rank(other).total_cmp(&rank(one)));
        let counted = &order[..if op.normalizes { op.top } else { order.len() }];
        let shares = softmax(counted.iter().map(|&expert| f64::from(logits[expert])));
        for (&expert, share) in order[..op.top].iter().zip(shares) {
            chosen.push(expert as i32);
            weights.push((share * scales.map_or(1.0, |scales| f64::from(scales[expert]))) as f32);
        }
    }
    Ok(vec![Tensor::from_vec(chosen, shape)?, Tensor::from_vec(weights, shape)?])
}

/// The product for each choice of an expert. `sharing` neighbouring choices read one row of `input`.
fn products(
    operands: &Operands,
    (input, sharing): (ValueId, usize),
    experts: &Experts,
    projection: &Projection,
) -> Result<Vec<Vec<f64>>> {
    let (input, weight) = (operands.slice::<f32>(input)?, operands.slice::<f32>(projection.weight)?);
    let bias = projection.bias.map(|bias| operands.slice::<f32>(bias)).transpose()?;
    let (inputs, count) = (operands.graph.width(projection.weight), experts.count);
    let outputs = weight.len() / inputs / count;
    let product = |(choice, &expert): (usize, &i32)| {
        ensure!((expert as usize) < count, InvalidArgument, "expert {expert} is out of range: there are {count}");
        let first = expert as usize * outputs;
        let sums = rows::project(
            &input[choice / sharing * inputs..][..inputs],
            &weight[first * inputs..][..outputs * inputs],
            inputs,
        );
        Ok((first..).zip(sums).map(|(row, sum)| sum + bias.map_or(0.0, |bias| f64::from(bias[row]))).collect())
    };
    operands.slice::<i32>(experts.chosen)?.iter().enumerate().map(product).collect()
}

pub(super) fn gate(
    operands: &Operands,
    input: ValueId,
    experts: &Experts,
    (both, gating): ([&Projection; 2], Gating),
) -> Result<Vec<f32>> {
    let input = (input, operands.graph.width(experts.chosen));
    let [gates, ups] = both.map(|projection| products(operands, input, experts, projection));
    let join = |(gate, up): (f64, f64)| match gating {
        Gating::Plain(activation) => activate(activation, gate) * up,
        Gating::Clamped { slope, limit } => {
            let limit = f64::from(limit);
            let (gate, up) = (gate.clamp(f64::NEG_INFINITY, limit), up.clamp(-limit, limit));
            gate / (1.0 + (-f64::from(slope) * gate).exp()) * (up + 1.0)
        }
    };
    Ok(gates?.concat().into_iter().zip(ups?.concat()).map(|pair| join(pair) as f32).collect())
}

pub(super) fn matmul(
    operands: &Operands,
    [input, weights]: [ValueId; 2],
    experts: &Experts,
    (projection, residual): (&Projection, Option<ValueId>),
) -> Result<Vec<f32>> {
    let (top, products) = (operands.graph.width(weights), products(operands, (input, 1), experts, projection)?);
    let (residual, mut result) = (residual.map(|id| operands.slice::<f32>(id)).transpose()?, Vec::new());
    for (products, weights) in products.chunks(top).zip(operands.slice::<f32>(weights)?.chunks(top)) {
        for column in 0..products[0].len() {
            let sum: f64 = products.iter().zip(weights).map(|(row, &weight)| row[column] * f64::from(weight)).sum();
            result.push((sum + residual.map_or(0.0, |residual| f64::from(residual[result.len()]))) as f32);
        }
    }
    Ok(result)
}
