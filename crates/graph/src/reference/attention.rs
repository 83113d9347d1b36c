//! What attention computes, with a cache and without.

use std::collections::HashMap;

use half::f16;
use hotshoe_tensor::{DType, Result, blocks, error};

use super::{
    Operands,
    rows::{dot, softmax},
};
use crate::{Attention, PAGE_TOKENS, PagedAttention, View};

const Q8_0_BLOCK: usize = 32;

/// The keys and values of every position stored so far.
#[derive(Debug)]
pub struct KvCache {
    dtype: DType,
    /// By layer and slot, where a slot is `page * PAGE_TOKENS + offset`.
    entries: HashMap<(usize, usize), [Vec<f32>; 2]>,
}

impl KvCache {
    /// An empty cache that rounds what it stores to `dtype`: float16 or q8_0, which saturate, or float32.
    pub fn new(dtype: DType) -> Self {
        Self { dtype, entries: HashMap::new() }
    }

    /// Stores in page `to` what page `from` holds.
    pub fn copy_page(&mut self, from: usize, to: usize) {
        let held = self.entries.iter().filter(|((_, slot), _)| slot / PAGE_TOKENS == from);
        let copies =
            held.map(|((layer, slot), entry)| ((*layer, to * PAGE_TOKENS + slot % PAGE_TOKENS), entry.clone()));
        self.entries.extend(copies.collect::<Vec<_>>());
    }

    /// What is read back of one token's keys or values.
    fn round(&self, values: &[f32], head_dim: usize) -> Result<Vec<f32>> {
        let (mut values, largest) = (values.to_vec(), f16::MAX.to_f32());
        match self.dtype {
            DType::F16 => values.iter_mut().for_each(|x| *x = f16::from_f32(x.clamp(-largest, largest)).to_f32()),
            DType::Q8_0 => {
                values.chunks_mut(head_dim).flat_map(|head| head.chunks_mut(Q8_0_BLOCK)).try_for_each(round_to_q8_0)?;
            }
            _ => {}
        }
        Ok(values)
    }
}

/// Rounds one block, which may be short. A NaN spreads over it.
fn round_to_q8_0(block: &mut [f32]) -> Result<()> {
    if block.iter().any(|x| x.is_nan()) {
        block.fill(f32::NAN);
        return Ok(());
    }
    let (mut padded, largest) = ([0.0; Q8_0_BLOCK], 127.0 * f16::MAX.to_f32());
    padded.iter_mut().zip(&*block).for_each(|(padded, x)| *padded = x.clamp(-largest, largest));
    let mut encoded = vec![0; DType::Q8_0.block_bytes()];
    blocks::encode(DType::Q8_0, &padded, &mut encoded)?;
    blocks::decode(DType::Q8_0, &encoded, &mut padded)?;
    block.copy_from_slice(&padded[..block.len()]);
    Ok(())
}

pub(super) fn paged(operands: &Operands, op: &PagedAttention, cache: &mut KvCache) -> Result<Vec<f32>> {
    let layer = op.state.index();
    let head_dim = operands.graph.kv_layers()[layer].head_dim;
    let (width, kv_width) = (operands.graph.width(op.query), operands.graph.width(op.key));
    let (positions, page_starts) = (operands.slice::<i32>(op.positions)?, operands.slice::<i32>(op.page_starts)?);
    let page_table = operands.slice::<i32>(op.page_table)?;
    let slot = |token: usize, position: usize| -> Result<usize> {
        let page = page_table.get(page_starts[token] as usize..).and_then(|pages| pages.get(position / PAGE_TOKENS));
        let page = page.and_then(|&page| usize::try_from(page).ok());
        let page = page.ok_or_else(|| error!(InvalidArgument, "token {token} has no page for position {position}"))?;
        Ok(page * PAGE_TOKENS + position % PAGE_TOKENS)
    };

    let new_entries = operands.slice(op.key)?.chunks(kv_width).zip(operands.slice(op.value)?.chunks(kv_width));
    for (token, (key, value)) in new_entries.enumerate() {
        let entry = [cache.round(key, head_dim)?, cache.round(value, head_dim)?];
        cache.entries.insert((layer, slot(token, positions[token] as usize)?), entry);
    }

    let mut result = Vec::new();
    for (token, queries) in operands.slice(op.query)?.chunks(width).enumerate() {
        let end = positions[token] as usize + 1;
        let mut seen = Vec::new();
        for position in op.window.map_or(0, |window| end.saturating_sub(window))..end {
            let entry = cache.entries.get(&(layer, slot(token, position)?));
            seen.push(entry.ok_or_else(|| error!(InvalidArgument, "position {position} was never stored"))?);
        }
        for (head, query) in queries.chunks(head_dim).enumerate() {
            let start = head / (width / kv_width) * head_dim;
            let weights = softmax(seen.iter().map(|[key, _]| dot(query, &key[start..]) * f64::from(op.scale)));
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
