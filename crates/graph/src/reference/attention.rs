//! What paged attention computes.

use std::collections::HashMap;

use half::f16;
use hotshoe_tensor::{DType, Result, error};

use super::{Frame, ops::dot};
use crate::{PAGE_TOKENS, PagedAttention};

/// The keys and values of every position stored so far.
#[derive(Debug)]
pub struct KvCache {
    dtype: DType,
    /// By layer and slot, where a slot is `page * PAGE_TOKENS + offset`.
    entries: HashMap<(usize, usize), [Vec<f32>; 2]>,
}

impl KvCache {
    /// An empty cache that rounds what it stores to `dtype`: float16, which saturates, or float32.
    pub fn new(dtype: DType) -> Self {
        Self { dtype, entries: HashMap::new() }
    }

    fn round(&self, values: &[f32]) -> Vec<f32> {
        let largest = f16::MAX.to_f32();
        let half = |x: f32| f16::from_f32(x.clamp(-largest, largest)).to_f32();
        values.iter().map(|&x| if self.dtype == DType::F16 { half(x) } else { x }).collect()
    }
}

pub(super) fn attend(frame: &Frame, op: &PagedAttention, cache: &mut KvCache) -> Result<Vec<f32>> {
    let layer = op.state.index();
    let head_dim = frame.graph.kv_layers()[layer].head_dim;
    let (width, kv_width) = (frame.graph.width(op.query), frame.graph.width(op.key));
    let (positions, page_starts) = (frame.indices(op.positions)?, frame.indices(op.page_starts)?);
    let page_table = frame.indices(op.page_table)?;
    let slot = |token: usize, position: usize| -> Result<usize> {
        let page = page_table.get(page_starts[token] as usize..).and_then(|pages| pages.get(position / PAGE_TOKENS));
        let page = page.and_then(|&page| usize::try_from(page).ok());
        let page = page.ok_or_else(|| error!(InvalidArgument, "token {token} has no page for position {position}"))?;
        Ok(page * PAGE_TOKENS + position % PAGE_TOKENS)
    };

    let new_entries = frame.floats(op.key)?.chunks(kv_width).zip(frame.floats(op.value)?.chunks(kv_width));
    for (token, (key, value)) in new_entries.enumerate() {
        let entry = [cache.round(key), cache.round(value)];
        cache.entries.insert((layer, slot(token, positions[token] as usize)?), entry);
    }

    let mut result = Vec::new();
    for (token, queries) in frame.floats(op.query)?.chunks(width).enumerate() {
        let end = positions[token] as usize + 1;
        let mut seen = Vec::new();
        for position in op.window.map_or(0, |window| end.saturating_sub(window))..end {
            let entry = cache.entries.get(&(layer, slot(token, position)?));
            seen.push(entry.ok_or_else(|| error!(InvalidArgument, "position {position} was never stored"))?);
        }
        for (head, query) in queries.chunks(head_dim).enumerate() {
            let start = head / (width / kv_width) * head_dim;
            let scores: Vec<f64> =
                seen.iter().map(|[key, _]| dot(query, &key[start..]) * f64::from(op.scale)).collect();
            let highest = scores.iter().copied().fold(f64::MIN, f64::max);
            let weights: Vec<f64> = scores.iter().map(|score| (score - highest).exp()).collect();
            let total: f64 = weights.iter().sum();
            for column in start..start + head_dim {
                let sum: f64 = seen.iter().zip(&weights).map(|([_, value], w)| w * f64::from(value[column])).sum();
                result.push((sum / total) as f32);
            }
        }
    }
    Ok(result)
}
