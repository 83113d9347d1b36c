//! Classification losses.

use hotshoe_graph::{Binary, Unary};
use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{Operation, Operator, Outputs};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::math("NegativeLogLikelihoodLoss", |op| Ok(vec![loss(op, op.input(0)?)?])),
    Operator::math("SoftmaxCrossEntropyLoss", cross_entropy),
];

fn cross_entropy<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let scores = op.input(0)?;
    let shifted = scores.sub(scores.reduce(Binary::Max, &[1])?)?;
    // The best class's 1 stays out of the sum, where it would drown a small loss.
    let best = shifted.equal(0.0)?.cast(scores.dtype())?;
    let others = shifted.exp()?.sub(best)?.sum(&[1])?.add(best.sum(&[1])?.sub(1.0)?)?;
    let logs = shifted.sub(others.unary(Unary::Log1p)?)?;
    Ok(vec![loss(op, logs)?, logs])
}

/// `logs` are log-probabilities, `[batch, classes, positions...]`.
fn loss<'t>(op: &Operation<'t>, logs: Array<'t>) -> Result<Array<'t>> {
    let (classes, mut labels) = (logs.size(1)?, op.input(1)?.cast(DType::I64)?);
    let shape = [&logs.shape()[..1], &logs.shape()[2..]].concat();
    ensure!(labels.shape() == shape, InvalidArgument, "the labels are {:?}, but must be {shape:?}", labels.shape());
    let ignored = op.int("ignore_index")?.map(|label| labels.equal(op.trace.integers(&[label])?)).transpose()?;
    let kept = |array: Array<'t>| ignored.map_or(Ok(array), |ignored| ignored.select(array.like(0.0)?, array));
    labels = kept(labels)?;
    let weights = match op.optional(2) {
        Some(weights) if weights.shape() == [classes] => weights.take(0, labels)?,
        Some(weights) => bail!(InvalidArgument, "the weights are {:?}, but must be [{classes}]", weights.shape()),
        None => logs.like(1.0)?.broadcast_to(&shape)?,
    };
    let losses = kept(logs.take_along(1, labels.unsqueeze(1)?)?.squeeze(1)?.mul(weights)?.neg()?)?;
    let total = |array: Array<'t>| array.reshape(&[array.len()])?.sum(&[0])?.squeeze(0);
    match op.text("reduction")?.unwrap_or("mean") {
        "none" => Ok(losses),
        "sum" => total(losses),
        "mean" => total(losses)?.div(total(kept(weights)?)?),
        other => bail!(Unsupported, "`reduction` is {other:?}, but must be none, sum or mean"),
    }
}
