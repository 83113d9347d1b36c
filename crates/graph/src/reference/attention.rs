//! What attention computes, with a cache and without.

use hotshoe_tensor::{Result, error};

use super::{
    Cache, Operands,
    rows::{dot, softmax},
};
use crate::{Attention, KvLayer, PAGE_TOKENS, PagedAttention, View};

pub(super) fn paged(operands: &Operands, op: &PagedAttention, cache: &mut Cache) -> Result<Vec<f32>> {
    let layer = op.state.index();
    let KvLayer { kv_heads, head_dim, pool } = operands.graph.kv_layers()[layer];
    let (width, kv_width) = (operands.graph.width(op.query), kv_heads * head_dim);
    let sinks = op.sinks.map(|sinks| operands.slice::<f32>(sinks)).transpose()?;
    let (positions, page_starts) = (operands.slice::<i32>(op.positions)?, operands.slice::<i32>(op.page_starts)?);
    let page_table = operands.slice::<i32>(op.page_table)?;
    let slot = |token: usize, position: usize| -> Result<usize> {
        let page = page_table.get(page_starts[token] as usize..).and_then(|pages| pages.get(position / PAGE_TOKENS));
        let page = page.and_then(|&page| usize::try_from(page).ok());
        let page = page.ok_or_else(|| error!(InvalidArgument, "token {token} has no page for position {position}"))?;
        Ok(page * PAGE_TOKENS + position % PAGE_TOKENS)
    };

    if let Some([keys, values]) = op.entries {
        let new_entries = operands.slice(keys)?.chunks(kv_width).zip(operands.slice(values)?.chunks(kv_width));
        for (token, (key, value)) in new_entries.enumerate() {
            let entry = [cache.round(key, head_dim)?, cache.round(value, head_dim)?];
            cache.entries[pool as usize].insert((layer, slot(token, positions[token] as usize)?), entry);
        }
    }

    let mut result = Vec::new();
    for (token, queries) in operands.slice(op.query)?.chunks(width).enumerate() {
        let end = positions[token] as usize + 1;
        let mut seen = Vec::new();
        for position in op.window.map_or(0, |window| end.saturating_sub(window))..end {
            let entry = cache.entries[pool as usize].get(&(layer, slot(token, position)?));
            seen.push(entry.ok_or_else(|| error!(InvalidArgument, "position {position} was never stored"))?);
        }
        for (head, query) in queries.chunks(head_dim).enumerate() {
            let start = head / (width / kv_width) * head_dim;
            let capped = |score: f64| op.cap.map(f64::from).map_or(score, |cap| cap * (score / cap).tanh());
            let scores = seen.iter().map(|[key, _]| capped(dot(query, &key[start..]) * f64::from(op.scale)));
            let weights = softmax(scores.chain(sinks.map(|sinks| f64::from(sinks[head]))));
            let is_spoilt = seen.iter().any(|[_, value]| value[start..start + head_dim].iter().any(|x| x.is_nan()));
            for column in start..start + head_dim {
                let sum: f64 = seen.iter().zip(&weights).map(|([_, value], w)| w * f64::from(value[column])).sum();
                result.push(if is_spoilt { f32::NAN } else { sum as f32 });
            }
        }
    }
    Ok(result)
}

pub(super) fn dense(operands: &Operands, op: &Attention) -> Result<Vec<f32>> {
    let copy = |view: &View| -> Result<Vec<f32>> {
        let input = operands.slice(view.input)?;
        Ok((0..view.len()).map(|index| input[view.source(index)]).collect())
    };
    let (query, key, value) = (copy(&op.query)?, copy(&op.key)?, copy(&op.value)?);
    let mask = op.mask.as_ref().map(copy).transpose()?;
    let [batch, heads, queries, dim] = [0, 1, 2, 3].map(|axis| op.query.shape[axis]);
    let [kv_heads, keys, value_dim] = [1, 2, 3].map(|axis| op.value.shape[axis]);

    let mut result = Vec::new();
    for index in 0..batch * queries * heads {
        let (sequence, token, head) = (index / heads / queries, index / heads % queries, index % heads);
        let row = (sequence * heads + head) * queries + token;
        let first_key = (sequence * kv_heads + head / (heads / kv_heads)) * keys;
        let mut weights = softmax((0..keys).map(|place| {
            let score = dot(&query[row * dim..][..dim], &key[(first_key + place) * dim..]) * f64::from(op.scale);
            let addend = mask.as_ref().map_or(0.0, |mask| mask[row * keys + place]);
            // The sum is rounded, because a mask of -1e9 relies on swallowing the score.
            f64::from(if addend < Attention::HIDES { addend } else { score as f32 + addend })
        }));
        weights.iter_mut().filter(|weight| op.zero_nan && weight.is_nan()).for_each(|weight| *weight = 0.0);
        for column in 0..value_dim {
            let term =
                |(place, weight): (usize, &f64)| weight * f64::from(value[(first_key + place) * value_dim + column]);
            result.push(weights.iter().enumerate().map(term).sum::<f64>() as f32);
        }
    }
    Ok(result)
}
