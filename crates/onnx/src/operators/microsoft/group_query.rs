//! The attention of language models, with a cache in which each sequence has a length of its own.

use hotshoe_tensor::{DType, Result, ensure};

use super::refuse_set;
use crate::{
    array::{Array, Attending},
    operators::{
        Attributes, Operation, Operator, Outputs,
        attention::{read_past, waves_at, window_size},
        mixers::check_shape,
    },
};

pub(crate) const OPERATORS: &[Operator] = &[Operator::math("com.microsoft.GroupQueryAttention", group_query_attention)];

fn group_query_attention<'t>(op: &Operation<'t>) -> Outputs<'t> {
    refuse_set(op, &["kv_cache_bit_width", "qk_output", "sliding_window_cache"])?;
    for name in ["k_quant_type", "v_quant_type"] {
        let kind = op.text(name)?.unwrap_or("NONE");
        ensure!(kind == "NONE", Unsupported, "the attribute `{name}` is {kind}, but only NONE is supported");
    }
    // These have a meaning only with the inputs that hold the norms' weights, which are refused.
    op.ignore(&["qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]);
    let [mut query, mut key, value] = operands(op)?;
    let ([batch, heads, tokens, _], past) = (query.sizes()?, read_past(op, 3)?);
    let (held, total) = (past.map_or(Ok(0), |past| past[0].size(2))?, op.input(6)?.item::<i64>()?);
    ensure!(
        (tokens as i64..=(held + tokens) as i64).contains(&total),
        InvalidArgument,
        "`total_sequence_length` is {total}, but there are {tokens} new tokens and room for {held} past ones"
    );

    // A first prompt may be padded at its end. Later tokens are the last of their sequence.
    let (total, is_first) = (total as usize, total as usize == tokens);
    let lengths = checked(op.input(5)?.reshape(&[batch])?.cast(DType::I64)?, total)?.add(1.0)?;
    let first = if is_first { lengths.like(0.0)? } else { checked(lengths.sub(tokens as f64)?, total)? };
    let first = first.broadcast_to(&[batch])?;

    let interleaved = op.flag("rotary_interleaved")?.unwrap_or(false);
    let (tables, given) = ([op.optional(7), op.optional(8)], op.optional(9));
    if op.int("do_rotary")? == Some(1) {
        let counted = |first: Array<'t>| first.unsqueeze(1)?.add(op.trace.iota(tokens)?);
        let positions = match given {
            Some(given) if is_first => counted(given.at(0, 0)?.narrow(0, 0..1)?)?,
            Some(given) => check_shape("`position_ids`", given, &[batch, tokens]).map(|()| given)?,
            None => counted(first)?,
        };
        let tables = [tables[0].map_or_else(|| op.input(7), Ok)?, op.input(8)?];
        let (waves, [_, pairs]) = (waves_at(tables, positions)?, tables[0].sizes()?);
        (query, key) = (query.rotate(waves, pairs, interleaved)?, key.rotate(waves, pairs, interleaved)?);
    }

    let present = |part: usize, new| appended(past.map(|past| past[part]), new, first, held.max(total));
    let (key, value) = (present(0, key)?, present(1, value)?);
    let scale = op.float("scale")?.filter(|&scale| scale != 0.0);
    let attending = Attending::new(query, key.narrow(2, 0..total)?, value.narrow(2, 0..total)?, scale)?;
    let mut attending = attending.softcap(op.float("softcap")?.unwrap_or(0.0));
    let (window, is_causal) = (window_size(op, "local_window_size")?, op.flag("causal")?.unwrap_or(true));
    ensure!(window != Some(0), Unsupported, "the attribute `local_window_size` is 0, but must be -1 or positive");
    attending = attending.mask(op.trace.iota(total)?.less(lengths.reshape(&[batch, 1, 1, 1])?)?)?;
    attending = attending.band(first, window.map(|size| size - 1), is_causal.then_some(0))?;
    if window.is_some() {
        attending = attending.zero_blind_queries();
    }
    if let Some(bias) = op.optional(10) {
        attending = attending.mask(bias.narrow(3, 0..total)?)?;
    }
    match (op.optional(11), op.int("smooth_softmax")?) {
        (Some(logits), _) => attending = attending.sink(logits.reshape(&[heads])?)?,
        (None, Some(1)) => attending = attending.sink(query.like(0.0)?)?,
        _ => {}
    }
    Ok(vec![attending.output()?.merge_heads()?, key, value])
}

/// The query, the key and the value in heads. They may lie side by side in the first input.
fn operands<'t>(op: &Operation<'t>) -> Result<[Array<'t>; 3]> {
    let (heads, shared) = (op.require("num_heads", Attributes::count)?, op.require("kv_num_heads", Attributes::count)?);
    if op.optional(1).is_none() {
        let all = op.input(0)?.split_heads(heads.saturating_add(shared.saturating_mul(2)))?;
        return Ok([
            all.narrow(1, 0..heads)?,
            all.slice(1, heads, shared, 1)?,
            all.slice(1, heads + shared, shared, 1)?,
        ]);
    }
    let (query, key) = (op.input(0)?.split_heads(heads)?, op.input(1)?.split_heads(shared)?);
    let ([batch, _, tokens, dim], value) = (query.sizes()?, op.input(2)?.split_heads(shared)?);
    check_shape("the key", key, &[batch, shared, tokens, dim])?;
    check_shape("the value", value, key.shape())?;
    Ok([query, key, value])
}

/// The same int64 values. The call fails, as for an index, unless they lie in `0..limit`.
fn checked(values: Array<'_>, limit: usize) -> Result<Array<'_>> {
    values.trace().iota(limit)?.take(0, values.less(0.0)?.select(values.sub(limit as f64)?, values)?)
}

/// A cache of `capacity` positions that holds, for each sequence, the past up to `first`, the new tokens, and zeros.
fn appended<'t>(past: Option<Array<'t>>, new: Array<'t>, first: Array<'t>, capacity: usize) -> Result<Array<'t>> {
    let ([batch, heads, tokens, dim], trace) = (new.sizes()?, new.trace());
    let zeros = new.like(0.0)?.broadcast_to(&[batch, heads, 1, dim])?;
    let rows = Array::concat(&past.into_iter().chain([new, zeros]).collect::<Vec<_>>(), 2)?;
    let (held, places) = (rows.size(2)? - tokens - 1, trace.iota(capacity)?);
    if held == 0 {
        return Ok(new);
    }
    let beyond = places.sub(first.reshape(&[batch, 1, 1])?)?;
    let sources = beyond.less(0.0)?.select(places, beyond.min(tokens as f64)?.add(held as f64)?)?;
    rows.index(0, &[trace.iota(batch)?.reshape(&[batch, 1, 1])?, trace.iota(heads)?.unsqueeze(1)?, sources])
}
