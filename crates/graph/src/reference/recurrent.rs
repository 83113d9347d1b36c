//! What the recurrent ops compute.

use hotshoe_tensor::{Result, bail};

use super::{Cache, Operands, rows::dot};
use crate::{CausalConv, DeltaRule, RecurrentId, RecurrentLayer, StateRun, ValueId};

/// Calls `step` for each token with the state before it, which it must make the state after it.
fn scan(
    operands: &Operands,
    (states, layer): (ValueId, RecurrentId),
    cache: &mut Cache,
    mut step: impl FnMut(usize, &mut Vec<f32>),
) -> Result<()> {
    let (states, layer) = (operands.slice::<i32>(states)?.as_chunks().0, layer.index());
    for run in StateRun::all(states, cache.slots)? {
        let stored = run.source.and_then(|slot| cache.states.get(&(layer, slot)).cloned());
        let mut state = stored.unwrap_or_else(|| vec![0.0; operands.graph.recurrent_layers()[layer].floats()]);
        for token in run.tokens {
            step(token, &mut state);
            cache.states.extend(usize::try_from(states[token][1]).ok().map(|slot| ((layer, slot), state.clone())));
        }
    }
    Ok(())
}

pub(super) fn causal_conv(operands: &Operands, op: &CausalConv, cache: &mut Cache) -> Result<Vec<f32>> {
    let (input, taps) = (operands.slice::<f32>(op.input)?, operands.slice::<f32>(op.taps)?);
    let (channels, mut result) = (operands.graph.width(op.input), Vec::new());
    scan(operands, (op.states, op.state), cache, |token, history| {
        history.extend(&input[token * channels..][..channels]);
        for channel in 0..channels {
            let terms = (channel..taps.len()).step_by(channels).map(|at| f64::from(taps[at]) * f64::from(history[at]));
            result.push(terms.sum::<f64>() as f32);
        }
        history.drain(..channels);
    })?;
    Ok(result)
}

pub(super) fn delta_rule(operands: &Operands, op: &DeltaRule, cache: &mut Cache) -> Result<Vec<f32>> {
    let RecurrentLayer::Matrices { heads, key_dim, value_dim } = operands.graph.recurrent_layers()[op.state.index()]
    else {
        bail!(Internal, "the state holds no matrices")
    };
    let floats = |id| operands.slice::<f32>(id);
    let (input, steps, strengths) = (floats(op.input)?, floats(op.steps)?, floats(op.strengths)?);
    let (step_biases, rates, mut result) = (floats(op.step_biases)?, floats(op.rates)?, Vec::new());
    scan(operands, (op.states, op.state), cache, |token, state| {
        let row = &input[token * operands.graph.width(op.input)..];
        for (head, matrix) in state.chunks_mut(key_dim * value_dim).enumerate() {
            let [query, key] = [0, op.key_heads].map(|first| {
                let vector = &row[(first + op.key_head(head, heads)) * key_dim..][..key_dim];
                let norm = (dot(vector, vector) + f64::from(DeltaRule::EPSILON)).sqrt();
                Vec::from_iter(vector.iter().map(|&x| f64::from(x) / norm))
            });
            let step = f64::from(steps[token * heads + head]) + f64::from(step_biases[head]);
            let decay = (f64::from(rates[head]) * (step.max(0.0) + (-step.abs()).exp().ln_1p())).exp();
            let strength = 1.0 / (1.0 + f64::from(-strengths[token * heads + head]).exp());
            for (column, &value) in row[2 * op.key_heads * key_dim + head * value_dim..][..value_dim].iter().enumerate()
            {
                let decayed = Vec::from_iter(matrix[column..].iter().step_by(value_dim).map(|&x| f64::from(x) * decay));
                let recalled: f64 = decayed.iter().zip(&key).map(|(x, key)| x * key).sum();
                let (change, mut sum) = (strength * (f64::from(value) - recalled), 0.0);
                for dim in 0..key_dim {
                    let updated = decayed[dim] + key[dim] * change;
                    matrix[dim * value_dim + column] = updated as f32;
                    sum += query[dim] * updated;
                }
                result.push((sum / (key_dim as f64).sqrt()) as f32);
            }
        }
    })?;
    Ok(result)
}
