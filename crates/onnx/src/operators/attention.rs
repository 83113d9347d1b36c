//! Softmax attention and rotary positions.

use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{Attributes, Operation, Operator, Outputs, quantize::dtype_attribute};
use crate::array::{Array, Attending};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::exact("Attention", attention),
    Operator::math("RotaryEmbedding", rotary_embedding),
    Operator::math("ai.onnx.preview.FlexAttention", flex_attention),
];

fn attention<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (query, key) = (in_heads(op, 0, "q_num_heads")?, in_heads(op, 1, "kv_num_heads")?);
    let (past, lengths) = (read_past(op, 4)?, op.optional(6));
    ensure!(past.is_none() || lengths.is_none(), Malformed, "`nonpad_kv_seqlen` cannot go with a past");
    let ([key, value], first) = after_past(past, [key, in_heads(op, 2, "kv_num_heads")?])?;

    // Arithmetic is never narrower than float32.
    let is_double = dtype_attribute(op, "softmax_precision")? == Some(DType::F64) || query.dtype() == DType::F64;
    let wide = |array: Array<'t>| array.cast(if is_double { DType::F64 } else { DType::F32 });
    let mut attending = Attending::new(wide(query)?, wide(key)?, wide(value)?, op.float("scale")?)?;
    let [batch, _, queries, keys] = attending.sizes();
    attending = attending.softcap(op.float("softcap")?.unwrap_or(0.0));
    if let Some(mask) = op.optional(3) {
        let (last, mask) = (mask.axis(-1)?, if mask.dtype() == DType::Bool { mask } else { wide(mask)? });
        let hidden = if mask.dtype() == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
        attending = attending.mask(mask.pad(last, [0, keys.saturating_sub(mask.size(last)?)], hidden)?)?;
    }
    let mut first = op.trace.integers(&[first as i64])?;
    if let Some(lengths) = lengths {
        attending = attending.mask(op.trace.iota(keys)?.less(lengths.reshape(&[batch, 1, 1, 1])?)?)?;
        first = lengths.sub(queries as f64)?;
    }
    let (behind, ahead) = (window_size(op, "left_window_size")?, window_size(op, "right_window_size")?);
    attending = attending.band(first, behind, if op.flag("is_causal")? == Some(true) { Some(0) } else { ahead })?;
    if op.optional(3).or(lengths).is_some() || behind.is_some() {
        attending = attending.zero_blind_queries();
    }

    let mode = op.count("qk_matmul_output_mode")?.unwrap_or(0);
    ensure!(mode <= 3, Malformed, "`qk_matmul_output_mode` is {mode}, but must be from 0 to 3");
    let stages = op.wants(3).then(|| attending.stages()).transpose()?;
    let output = stages.map_or_else(|| attending.output(), |stages| attending.mix(stages[3]))?.cast(query.dtype())?;
    let mut outputs = vec![if op.input(0)?.rank() == 3 { output.merge_heads()? } else { output }, key, value];
    outputs.extend(stages.map(|stages| stages[mode].cast(query.dtype())).transpose()?);
    Ok(outputs)
}

/// Without `score_mod` and `prob_mod`.
fn flex_attention<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let dtype = op.input(0)?.dtype();
    let precision = dtype_attribute(op, "softmax_precision")?.filter(|&wanted| wanted == DType::F64).unwrap_or(dtype);
    let operand = |index| op.input(index)?.cast(precision);
    Ok(vec![Attending::new(operand(0)?, operand(1)?, operand(2)?, op.float("scale")?)?.output()?.cast(dtype)?])
}

fn rotary_embedding<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (heads, mut waves) = (in_heads(op, 0, "num_heads")?, [op.input(1)?, op.input(2)?]);
    if let Some(positions) = op.optional(3) {
        waves = waves_at(waves, positions)?;
    }
    rotated(op, heads, waves)
}

/// Rotates input 0, which is given in `heads`, as the attributes say.
pub(super) fn rotated<'t>(op: &Operation<'t>, heads: Array<'t>, waves: [Array<'t>; 2]) -> Outputs<'t> {
    let width = op.count("rotary_embedding_dim")?.filter(|&width| width > 0).unwrap_or(heads.size(3)?);
    ensure!(width.is_multiple_of(2), InvalidArgument, "cannot rotate {width} values in pairs");
    let heads = heads.rotate(waves, width / 2, op.flag("interleaved")?.unwrap_or(false))?;
    Ok(vec![if op.input(0)?.rank() == 3 { heads.merge_heads()? } else { heads }])
}

/// The rows of the tables of cosines and sines.
pub(super) fn waves_at<'t>([cos, sin]: [Array<'t>; 2], positions: Array<'t>) -> Result<[Array<'t>; 2]> {
    Ok([cos.take(0, positions)?, sin.take(0, positions)?])
}

/// An input as `[batch, heads, tokens, dim]`. One of rank 3 needs the attribute that counts its heads.
fn in_heads<'t>(op: &Operation<'t>, index: usize, attribute: &str) -> Result<Array<'t>> {
    let input = op.input(index)?;
    if input.rank() == 3 {
        return input.split_heads(op.require(attribute, Attributes::count)?);
    }
    let ([_, heads, _, _], stated) = (input.sizes()?, op.count(attribute)?.unwrap_or(0));
    ensure!([0, heads].contains(&stated), InvalidArgument, "`{attribute}` is {stated}, but there are {heads} heads");
    Ok(input)
}

/// The past keys, which are input `first`, and the past values, which follow.
pub(super) fn read_past<'t>(op: &Operation<'t>, first: usize) -> Result<Option<[Array<'t>; 2]>> {
    match (op.optional(first), op.optional(first + 1)) {
        (Some(key), Some(value)) => Ok(Some([key, value])),
        (None, None) => Ok(None),
        _ => bail!(Malformed, "the past keys and values must be given together"),
    }
}

/// All keys and values, and how many of them are past.
pub(super) fn after_past<'t>(past: Option<[Array<'t>; 2]>, new: [Array<'t>; 2]) -> Result<([Array<'t>; 2], usize)> {
    let Some(past) = past else { return Ok((new, 0)) };
    let join = |part: usize| Array::concat(&[past[part], new[part]], 2);
    Ok(([join(0)?, join(1)?], past[0].size(2)?))
}

/// An attribute for which -1 means no bound.
pub(super) fn window_size(op: &Operation, name: &str) -> Result<Option<usize>> {
    if op.int(name)? == Some(-1) { Ok(None) } else { op.count(name) }
}
