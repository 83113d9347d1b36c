//! Attention as in BERT, GPT-2 and T5, and rotary positions.

use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{plus, refuse_set};
use crate::{
    array::{Array, Attending},
    operators::{
        Attributes, Operation, Operator, Outputs,
        attention::{after_past, read_past, rotated, waves_at},
        integer_products::{Codes, scaled},
        mixers::check_shape,
    },
};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::math("com.microsoft.Attention", attention),
    Operator::math("com.microsoft.MultiHeadAttention", multi_head_attention),
    Operator::exact("com.microsoft.QAttention", quantized_attention),
    Operator::math("com.microsoft.RotaryEmbedding", rotary_embedding),
];

fn attention<'t>(op: &Operation<'t>) -> Outputs<'t> {
    // It has a meaning only with `do_rotary`.
    op.ignore(&["rotary_embedding_dim"]);
    let projected = plus(op.input(0)?.matmul(op.input(1)?)?, op.optional(2))?;
    attend_to_self(op, projected, [op.optional(3), op.optional(4), op.optional(5)])
}

fn quantized_attention<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (sums, bias) = (Codes::read(op, 0, 6)?.matmul(Codes::read(op, 1, 7)?)?, op.input(2)?);
    let projected = plus(scaled(sums, op.input(3)?.widened()?.mul(op.input(4)?.widened()?)?)?, Some(bias))?;
    let outputs =
        attend_to_self(op, projected, [op.optional(5), op.optional(8).map(Array::widened).transpose()?, None]);
    outputs?.into_iter().map(|output| output.cast(bias.dtype())).collect()
}

/// `projected` holds the query, the key and the value side by side. The past and the present stack keys on values.
fn attend_to_self<'t>(op: &Operation<'t>, projected: Array<'t>, inputs: [Option<Array<'t>>; 3]) -> Outputs<'t> {
    refuse_set(op, &["do_rotary", "past_present_share_buffer"])?;
    let ([padding, past, bias], heads) = (inputs, op.require("num_heads", Attributes::count)?);
    let [_, _, width] = projected.sizes()?;
    let [q, k, v] = match op.ints("qkv_hidden_sizes")?.unwrap_or(&[width as i64 / 3; 3]) {
        &[q, k, v] if q.min(k).min(v) >= 0 && i128::from(q) + i128::from(k) + i128::from(v) == width as i128 => {
            [q, k, v].map(|size| size as usize)
        }
        sizes => bail!(InvalidArgument, "a width of {width} is not a query, a key and a value of widths {sizes:?}"),
    };
    let part = |start, size| projected.slice(2, start, size, 1)?.split_heads(heads);
    let past = match past {
        Some(past) if past.sizes::<5>()?[0] == 2 => Some([past.at(0, 0)?, past.at(0, 1)?]),
        Some(past) => bail!(InvalidArgument, "the past has shape {:?}, but must start with 2", past.shape()),
        None => None,
    };
    let (present, first) = after_past(past, [part(q, k)?, part(q + k, v)?])?;
    let mut outputs = vec![attend(op, part(0, q)?, present, first, [padding, bias])?];
    outputs.extend(op.wants(1).then(|| Array::stack(&present, 0)).transpose()?);
    Ok(outputs)
}

fn multi_head_attention<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let heads = op.require("num_heads", Attributes::count)?;
    let is_packed = op.input(0)?.rank() == 5 || op.optional(2).is_none();
    ensure!(!is_packed, Unsupported, "a query, key and value that are packed in one input are not supported");
    let (query, key, value) = (op.input(0)?, op.input(1)?, op.input(2)?);
    let [_, _, width] = query.sizes()?;
    let biased = |input: Array<'t>, start: usize| {
        let bias = op.optional(3).map(|bias| bias.slice(0, start, input.size(2)?, 1)).transpose()?;
        plus(input, bias)?.split_heads(heads)
    };
    // Keys and values that are in heads come from a cache, and hold their bias already.
    let new = if key.rank() == 4 { [key, value] } else { [biased(key, width)?, biased(value, 2 * width)?] };
    let ([key, value], first) = after_past(read_past(op, 6)?, new)?;
    Ok(vec![attend(op, biased(query, 0)?, [key, value], first, [op.optional(4), op.optional(5)])?, key, value])
}

/// `first` is the position of the first query among the keys.
fn attend<'t>(
    op: &Operation<'t>,
    query: Array<'t>,
    [key, value]: [Array<'t>; 2],
    first: usize,
    [padding, bias]: [Option<Array<'t>>; 2],
) -> Result<Array<'t>> {
    let mut attending = Attending::new(query, key, value, op.float("scale")?.filter(|&scale| scale != 0.0))?;
    let (sizes, penalty) = (attending.sizes(), op.float("mask_filter_value")?.unwrap_or(-10000.0));
    if let Some(padding) = padding {
        attending = attending.mask(unpadded(padding, sizes)?.select(query.like(0.0)?, penalty)?)?;
    }
    if op.int("unidirectional")? == Some(1) && sizes[2] > 1 {
        let is_aligned = first + sizes[2] == sizes[3];
        ensure!(is_aligned, Unsupported, "`unidirectional` is 1, which needs as many new keys as queries");
        attending = attending.band(op.trace.integers(&[first as i64])?, None, Some(0))?;
    }
    bias.map_or(Ok(attending), |bias| attending.mask(bias))?.output()?.merge_heads()
}

/// Which keys are not padding. The mask marks each key, or gives where each sequence ends and then where each starts.
fn unpadded(mask: Array<'_>, [batch, _, _, keys]: [usize; 4]) -> Result<Array<'_>> {
    let bound = |start| mask.slice(0, start, batch, 1)?.cast(DType::I64)?.reshape(&[batch, 1, 1, 1]);
    let positions = mask.trace().iota(keys)?;
    match *mask.shape() {
        [size] if size == batch => positions.less(bound(0)?),
        [size] if size == 2 * batch => positions.less(bound(0)?)?.and(bound(batch)?.less_or_equal(positions)?),
        [_, _] => mask.greater(0.0)?.unsqueeze(1)?.unsqueeze(1),
        [_, _, _] => mask.greater(0.0)?.unsqueeze(1),
        ref shape => bail!(Unsupported, "a mask of shape {shape:?} is not supported for a batch of {batch}"),
    }
}

fn rotary_embedding<'t>(op: &Operation<'t>) -> Outputs<'t> {
    refuse_set(op, &["is_packed_batching"])?;
    let scale = op.float("scale")?.unwrap_or(1.0);
    ensure!(scale == 1.0, Unsupported, "the attribute `scale` is {scale}, but only 1 is supported");
    let (input, mut positions, tables) = (op.input(0)?, op.input(1)?, [op.input(2)?, op.input(3)?]);
    let ([_, pairs], stated) = (tables[0].sizes()?, op.count("num_heads")?.filter(|&heads| heads > 0));
    let heads = match *input.shape() {
        [_, _, width] if op.count("rotary_embedding_dim")?.unwrap_or(0) == 0 => {
            input.split_heads(stated.unwrap_or(width / (2 * pairs).max(1)))?
        }
        [_, _, _] => input.split_heads(op.require("num_heads", Attributes::count)?)?,
        _ => input,
    };
    let [batch, _, tokens, _] = heads.sizes()?;
    if positions.rank() <= 1 {
        positions = positions.reshape(&[])?.add(op.trace.iota(tokens)?)?;
    } else {
        check_shape("`position_ids`", positions, &[batch, tokens])?;
    }
    rotated(op, heads, waves_at(tables, positions)?)
}
