//! What attention computes, with a cache and without.

use hotshoe_tensor::{Result, error};

use super::{
    Cache, Operands,
    rows::{dot, softmax},
};
use crate::{Attention, KvLayer, PAGE_TOKENS, PackedAttention, PagedAttention, Store, ValueId, View};

/// Where a position of `token`'s sequence lies among all pages.
fn slot(operands: &Operands, [starts, table]: [ValueId; 2], token: usize, position: usize) -> Result<usize> {
    let pages = operands.slice::<i32>(table)?.get(operands.slice::<i32>(starts)?[token] as usize..);
    let page = pages.and_then(|pages| usize::try_from(*pages.get(position / PAGE_TOKENS)?).ok());
    let page = page.ok_or_else(|| error!(InvalidArgument, "token {token} has no page for position {position}"))?;
    Ok(page * PAGE_TOKENS + position % PAGE_TOKENS)
}

/// What `bias` adds to a head's score, given the places of the query and the key.
fn biases<'a>(
    operands: &Operands<'_, 'a>,
    bias: Option<ValueId>,
) -> Result<impl Fn(usize, usize, usize) -> f64 + use<'a>> {
    let (table, columns) =
        bias.map_or(Ok((&[][..], 1)), |id| operands.slice::<f32>(id).map(|table| (table, operands.graph.width(id))))?;
    let column = move |query: usize, key: usize| (key + columns / 2).saturating_sub(query).min(columns - 1);
    Ok(move |head, query, key| table.get(head * columns + column(query, key)).map_or(0.0, |&bias: &f32| bias.into()))
}

pub(super) fn store(operands: &Operands, op: &Store, cache: &mut Cache) -> Result<()> {
    let KvLayer { kv_heads, head_dim, pool } = operands.graph.kv_layers()[op.state.index()];
    let ([keys, values], width) = (op.entries, kv_heads * head_dim);
    let entries = operands.slice(keys)?.chunks(width).zip(operands.slice(values)?.chunks(width));
    for (token, ((key, value), &position)) in entries.zip(operands.slice::<i32>(op.positions)?).enumerate() {
        let entry = [cache.round(key, head_dim)?, cache.round(value, head_dim)?];
        let slot = slot(operands, [op.page_starts, op.page_table], token, position as usize)?;
        cache.entries[pool as usize].insert((op.state.index(), slot), entry);
    }
    Ok(())
}

pub(super) fn paged(operands: &Operands, op: &PagedAttention, cache: &mut Cache) -> Result<Vec<f32>> {
    let layer = op.state.index();
    let KvLayer { kv_heads, head_dim, pool } = operands.graph.kv_layers()[layer];
    let (width, kv_width) = (operands.graph.width(op.query), kv_heads * head_dim);
    let sinks = op.sinks.map(|sinks| operands.slice::<f32>(sinks)).transpose()?;
    let (positions, bias) = (operands.slice::<i32>(op.positions)?, biases(operands, op.bias)?);
    let slot = |token, position| slot(operands, [op.page_starts, op.page_table], token, position);
    op.store().map_or(Ok(()), |op| store(operands, &op, cache))?;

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
            let scores = (end - seen.len()..).zip(&seen).map(|(position, [key, _])| {
                capped(dot(query, &key[start..]) * f64::from(op.scale)) + bias(head, end - 1, position)
            });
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

pub(super) fn packed(operands: &Operands, op: &PackedAttention) -> Result<Vec<f32>> {
    let (keys, values) = (operands.slice::<f32>(op.entries[0])?, operands.slice::<f32>(op.entries[1])?);
    let (width, kv_width) = (operands.graph.width(op.query), operands.graph.width(op.entries[0]));
    let (spans, bias) = (operands.slice::<i32>(op.spans)?.as_chunks().0, biases(operands, op.bias)?);
    op.check_spans(spans, keys.len() / kv_width)?;

    let mut result = Vec::new();
    for (token, queries) in operands.slice(op.query)?.chunks(width).enumerate() {
        let seen = op.visible(token, spans[token]);
        for (head, query) in queries.chunks(op.head_dim).enumerate() {
            let start = |key: usize| key * kv_width + head / (width / kv_width) * op.head_dim;
            let score = |key| dot(query, &keys[start(key)..]) * f64::from(op.scale) + bias(head, token, key);
            let weights = softmax(seen.clone().map(score));
            for column in 0..op.head_dim {
                let terms = seen.clone().zip(&weights).map(|(key, w)| w * f64::from(values[start(key) + column]));
                result.push(terms.sum::<f64>() as f32);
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
