//! Normalizations, with the sums that come before them.

use hotshoe_tensor::{DType, Result, ensure};

use super::plus;
use crate::{
    array::Array,
    operators::{Operation, Operator, Outputs, quantize::dequantize},
};

pub(crate) const OPERATORS: &[Operator] = &[
    // ONNX Runtime put this one in the standard domain.
    Operator::exact("SimplifiedLayerNormalization", simplified),
    Operator::exact("com.microsoft.EmbedLayerNormalization", |op| {
        embed(op, op.optional(8), op.input(2)?.dtype(), |_, stored| stored.widened())
    }),
    Operator::exact("com.microsoft.QEmbedLayerNormalization", |op| {
        let parameter = |index| op.input(index)?.reshape(&[]);
        embed(op, None, DType::F32, |index, codes| {
            dequantize(codes, parameter(index + 6)?, Some(parameter(index + 11)?))
        })
    }),
    Operator::math("com.microsoft.SkipLayerNormalization", |op| {
        skip(op, op.optional(4), |sum, epsilon| sum.layer_norm(op.input(2)?, op.optional(3), epsilon))
    }),
    Operator::math("com.microsoft.SkipSimplifiedLayerNormalization", |op| {
        skip(op, op.optional(3), |sum, epsilon| sum.rms_norm(op.input(2)?, epsilon))
    }),
];

const EPSILON: f64 = 1e-12;

fn simplified<'t>(op: &Operation<'t>) -> Outputs<'t> {
    op.ignore(&["stash_type"]);
    let (input, scale) = (op.input(0)?.widened()?, op.input(1)?);
    let (leading, normalized) = input.shape().split_at(input.axis(op.int("axis")?.unwrap_or(-1))?);
    let width = normalized.iter().product();
    let factors = scale.cast(input.dtype())?.broadcast_to(normalized)?.reshape(&[width])?;
    let rows = input.reshape(&[leading, &[width]].concat())?.rms_norm(factors, op.float("epsilon")?.unwrap_or(1e-5))?;
    Ok(vec![rows.reshape(input.shape())?.cast(scale.dtype())?])
}

fn skip<'t>(
    op: &Operation<'t>,
    bias: Option<Array<'t>>,
    normalize: impl Fn(Array<'t>, f64) -> Result<Array<'t>>,
) -> Outputs<'t> {
    ensure!(!op.wants(1) && !op.wants(2), Unsupported, "outputs 1 and 2, which are for training, are not supported");
    let sum = plus(plus(op.input(0)?, bias)?, Some(op.input(1)?))?;
    Ok(vec![normalize(sum, op.float("epsilon")?.unwrap_or(EPSILON))?, sum, sum, sum])
}

/// `real` gives the float32 values of what was taken from the input at an index.
fn embed<'t>(
    op: &Operation<'t>,
    positions: Option<Array<'t>>,
    dtype: DType,
    real: impl Fn(usize, Array<'t>) -> Result<Array<'t>>,
) -> Outputs<'t> {
    op.ignore(&["mask_index_type"]);
    let ids = op.input(0)?;
    let [batch, tokens] = ids.sizes()?;
    let rows = |table: usize, ids: Array<'t>| real(table, op.input(table)?.take(0, ids)?);
    let positions = positions.map_or_else(|| op.trace.iota(tokens), Ok)?;
    let segments = op.optional(1).map(|segments| rows(4, segments)).transpose()?;
    let sum = plus(plus(rows(2, ids)?, Some(rows(3, positions)?))?, segments)?;
    let epsilon = op.float("epsilon")?.unwrap_or(EPSILON);
    let output = sum.layer_norm(real(5, op.input(5)?)?, Some(real(6, op.input(6)?)?), epsilon)?;
    let lengths = match op.optional(7) {
        Some(mask) => mask.broadcast_to(ids.shape())?.equal(1.0)?.cast(DType::I32)?.sum(&[1])?.squeeze(1)?,
        None => op.trace.scalar(DType::I32, 0.0)?.broadcast_to(&[batch])?,
    };
    Ok(vec![output.cast(dtype)?, lengths, sum.cast(dtype)?])
}
