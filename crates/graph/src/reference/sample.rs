//! What sampling computes, by sorting.

use hotshoe_tensor::{Result, error};

use super::Operands;
use crate::Sample;

pub(super) fn sample(operands: &Operands, op: &Sample) -> Result<Vec<i32>> {
    let (changed, (changes, _)) =
        (operands.slice::<i32>(op.changed)?, operands.slice::<f32>(op.changes)?.as_chunks::<3>());
    let filters = operands.slice::<f32>(op.filters)?.as_chunks::<4>().0;
    let counts = operands.slice::<i32>(op.counts)?.as_chunks::<4>().0;
    let rows = operands.slice::<f32>(op.logits)?.chunks(operands.graph.width(op.logits));
    let mut tokens = Vec::new();
    for ((row, &filters), counts) in rows.zip(filters).zip(counts) {
        let [candidates, top_k, first, end] = counts.map(|count| count as usize);
        let own = changed.get(first..end).zip(changes.get(first..end));
        let (ids, changes) = own.ok_or_else(|| error!(InvalidArgument, "there are no changes {first}..{end}"))?;
        let mut logits = row[..candidates.min(row.len())].to_vec();
        for (&id, &[bias, factor, addend]) in ids.iter().zip(changes) {
            if let Some(logit) = logits.get_mut(id as usize) {
                let biased = (*logit + bias).min(f32::MAX);
                *logit = (if biased < 0.0 { biased * factor } else { biased / factor } + addend).min(f32::MAX);
            }
        }
        tokens.push(match row.iter().position(|&logit| logit.is_nan() || logit == f32::INFINITY) {
            Some(id) => Sample::SPOILT - id as i32,
            None => choose(&logits, top_k, filters).map_or(Sample::NONE_LEFT, |id| id as i32),
        });
    }
    Ok(tokens)
}

fn choose(logits: &[f32], top_k: usize, [temperature, top_p, min_p, fraction]: [f32; 4]) -> Option<usize> {
    let mut sorted = logits.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let best = sorted.first().copied().filter(|best| best.is_finite())?;
    if temperature == 0.0 {
        return logits.iter().position(|&logit| logit == best);
    }
    let weight = |logit: f32| ((f64::from(logit) - f64::from(best)) / f64::from(temperature)).exp();
    let mut least = top_k.checked_sub(1).and_then(|last| sorted.get(last)).copied().unwrap_or(f32::NEG_INFINITY);
    if top_p < 1.0 {
        sorted.retain(|&logit| logit >= least);
        least = sorted[reached(sorted.iter().map(|&logit| weight(logit)), top_p)?];
    }
    let is_in = |logit: f32| logit >= least && weight(logit) >= f64::from(min_p);
    reached(logits.iter().map(|&logit| if is_in(logit) { weight(logit) } else { 0.0 }), fraction)
}

/// The first place at which the weights add up to `share` of all, and to more than nothing.
fn reached(mut weights: impl Iterator<Item = f64> + Clone, share: f32) -> Option<usize> {
    let (goal, mut sum) = (f64::from(share) * weights.clone().sum::<f64>(), 0.0);
    weights.position(|weight| {
        sum += weight;
        sum >= goal && sum > 0.0
    })
}
