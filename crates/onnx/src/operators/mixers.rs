//! The layers that language models use beside softmax attention: linear attention, short convolutions and experts.

use hotshoe_graph::{Activation, Unary, Window};
use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{Attributes, Operation, Operator, Outputs};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::math("CausalConvWithState", causal_conv),
    Operator::math("GroupedMatMul", grouped_matmul),
    Operator::exact("LinearAttention", linear_attention),
];

/// The most tokens for which a recurrence is unrolled.
const LONGEST_RECURRENCE: usize = 8192;

fn causal_conv<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, weight, dilation) = (op.input(0)?, op.input(1)?, op.count("dilation")?.unwrap_or(1));
    let ([batch, channels, places], [_, _, size]) = (input.sizes()?, weight.sizes()?);
    check_shape("the weight", weight, &[channels, 1, size.max(1)])?;
    let Some(history @ ..0x8000_0000) = (size - 1).checked_mul(dilation).filter(|_| dilation > 0) else {
        bail!(InvalidArgument, "a kernel of {size} cannot have a dilation of {dilation}")
    };
    let past = state(op, 3, &[batch, channels, history])?;
    let samples = Array::concat(&[past, input], 2)?;
    let (window, bias) = (Window { size, stride: 1, dilation, padding: 0, places }, op.optional(2));
    let sums = if input.len() == 0 { input } else { samples.conv(weight, bias, &[window], channels)? };
    let output = match op.text("activation")?.unwrap_or("none") {
        "none" => sums,
        "silu" | "swish" => sums.unary(Unary::Activate(Activation::Silu))?,
        other => bail!(Unsupported, "the activation `{other}` is not supported"),
    };
    Ok(vec![output, samples.slice(2, places, history, 1)?])
}

fn grouped_matmul<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, weights, choices) = (op.input(0)?, op.input(1)?, op.input(2)?);
    let ([tokens, _], [groups, _, _], [_, chosen]) = (input.sizes()?, weights.sizes()?, choices.sizes()?);
    check_shape("the group indices", choices, &[tokens, chosen])?;
    let transposes = op.flag("transB")?.unwrap_or(false);
    let oriented = |weights: Array<'t>| if transposes { weights.transposed() } else { Ok(weights) };
    // Few tokens copy the matrices that they chose. Many go through every matrix, and keep what they chose.
    let output = if choices.len() <= groups {
        input.unsqueeze(1)?.unsqueeze(1)?.matmul(oriented(weights.take(0, choices)?)?)?.squeeze(2)?
    } else {
        input.matmul(oriented(weights)?)?.index(0, &[choices, op.trace.iota(tokens)?.unsqueeze(1)?])?
    };
    let Some(bias) = op.optional(3) else { return Ok(vec![output]) };
    check_shape("the bias", bias, &[groups, output.size(2)?])?;
    Ok(vec![output.add(bias.take(0, choices)?)?])
}

fn linear_attention<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (decay, beta, rule) = (op.optional(4), op.optional(5), op.text("update_rule")?.unwrap_or("gated_delta"));
    let implied = [["linear", "delta"], ["gated", "gated_delta"]][decay.iter().len()][beta.iter().len()];
    ensure!(rule == implied, Malformed, "`update_rule` is `{rule}`, but the inputs are those of `{implied}`");
    op.ignore(&["chunk_size"]);
    let [query, key, value] = linear_operands(op)?;
    let ([batch, heads, tokens, key_dim], value_dim) = (key.sizes()?, value.size(3)?);
    let limit = LONGEST_RECURRENCE;
    ensure!(tokens <= limit, Unsupported, "there are {tokens} tokens, but at most {limit} are supported in one call");
    let scale = op.float("scale")?.filter(|&scale| scale != 0.0).unwrap_or(1.0 / (key_dim as f64).sqrt());
    let decay = decay.map(|decay| decay.widened()?.exp()?.split_heads(heads)?.broadcast_to(key.shape())).transpose()?;
    let beta =
        beta.map(|beta| beta.widened()?.broadcast_to(&[batch, tokens, heads])?.split_heads(heads)).transpose()?;
    let query = query.split_axis(1, [heads, query.size(1)? / heads])?;

    let (dtype, shape) = (op.input(0)?.dtype(), [batch, heads, key_dim, value_dim]);
    let mut state = state(op, 3, &shape)?.widened()?;
    let (mut outputs, mut states) = (Vec::new(), Vec::new());
    for token in 0..tokens {
        let row = |array: Array<'t>| array.narrow(2, token..token + 1);
        if let Some(decay) = decay {
            state = state.mul(row(decay)?.transposed()?)?;
        }
        let update = match beta {
            Some(beta) => row(value)?.sub(row(key)?.matmul(state)?)?.mul(row(beta)?)?,
            None => row(value)?,
        };
        state = state.add(row(key)?.transposed()?.mul(update)?)?;
        outputs.push(query.at(3, token)?.matmul(state)?);
        states.extend(op.wants(2).then_some(state));
    }
    // Gives `[batch, steps, ...]`, even of no steps.
    let stacked = |steps: &[Array<'t>], rows: usize| match steps {
        [] => state.like(0.0)?.broadcast_to(&[batch, 0, heads, rows, value_dim]),
        _ => Array::stack(steps, 1),
    };
    let output = stacked(&outputs, query.size(2)?)?.merge_axes(2)?.merge_axes(2)?.mul(scale)?.cast(dtype)?;
    let state_dtype = op.optional(3).map_or(dtype, Array::dtype);
    Ok(vec![output, state.cast(state_dtype)?, stacked(&states, key_dim)?.cast(state_dtype)?])
}

/// The float32 query, key and value in heads, with a key and a value for each head of the state.
fn linear_operands<'t>(op: &Operation<'t>) -> Result<[Array<'t>; 3]> {
    let in_heads = |index, heads| op.input(index)?.cast(DType::F32)?.split_heads(heads);
    let (q, k) = (op.require("q_num_heads", Attributes::count)?, op.require("kv_num_heads", Attributes::count)?);
    let v = op.count("v_num_heads")?.filter(|&heads| heads > 0).unwrap_or(k);
    let (query, key, value) = (in_heads(0, q)?, in_heads(1, k)?, in_heads(2, v)?);
    let divides = q.is_multiple_of(k) && v.is_multiple_of(k) && (q == k || v == k);
    ensure!(divides, Malformed, "{q} query heads, {k} key heads and {v} value heads do not fit");
    let [batch, _, tokens, dim] = query.sizes()?;
    check_shape("the key", key, &[batch, k, tokens, dim])?;
    check_shape("the value", value, &[batch, v, tokens, value.size(3)?])?;
    Ok([query.repeat_each(1, v / k)?, key.repeat_each(1, v / k)?, value])
}

/// The input that holds the state so far, or float32 zeros.
fn state<'t>(op: &Operation<'t>, index: usize, shape: &[usize]) -> Result<Array<'t>> {
    match op.optional(index) {
        Some(past) => check_shape("the past state", past, shape).map(|()| past),
        None => op.trace.scalar(DType::F32, 0.0)?.broadcast_to(shape),
    }
}

pub(super) fn check_shape(what: &str, array: Array, wanted: &[usize]) -> Result<()> {
    ensure!(array.shape() == wanted, InvalidArgument, "{what} has shape {:?}, but needs {wanted:?}", array.shape());
    Ok(())
}
