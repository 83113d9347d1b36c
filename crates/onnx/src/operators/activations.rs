//! Non-linearities.

use hotshoe_graph::{Activation, Binary, Unary};
use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{Operation, Operator, Outputs, shapes::as_matrix};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::math("Celu", celu),
    Operator::exact("Dropout", dropout),
    Operator::math("Elu", |op| Ok(vec![elu(op.input(0)?, op.float("alpha")?.unwrap_or(1.0))?])),
    Operator::math("GeGLU", |op| gated(op, gelu(op)?)),
    Operator::math("Gelu", |op| Ok(vec![gelu(op)?])),
    Operator::math("HardSigmoid", |op| {
        let (alpha, beta) = (op.float("alpha")?.unwrap_or(0.2f32.into()), op.float("beta")?.unwrap_or(0.5));
        Ok(vec![hard_sigmoid(op.input(0)?, alpha, beta)?])
    }),
    Operator::math("HardSwish", |op| Ok(vec![op.input(0)?.mul(hard_sigmoid(op.input(0)?, 1.0 / 6.0, 0.5)?)?])),
    Operator::math("Hardmax", |op| along_axis(op, hardmax)),
    Operator::math("LeakyRelu", |op| leaky(op, op.input(0)?.like(op.float("alpha")?.unwrap_or(0.01f32.into()))?)),
    Operator::math("LogSoftmax", |op| along_axis(op, log_softmax)),
    Operator::math("Mish", |op| Ok(vec![op.input(0)?.mul(softplus(op.input(0)?)?.tanh()?)?])),
    Operator::math("PRelu", |op| leaky(op, op.input(1)?)),
    Operator::math("Relu", relu),
    Operator::math("Selu", selu),
    Operator::math("Shrink", shrink),
    Operator::math("Sigmoid", |op| Ok(vec![op.input(0)?.sigmoid()?])),
    Operator::math("Softmax", |op| along_axis(op, Array::softmax)),
    Operator::math("Softplus", |op| Ok(vec![softplus(op.input(0)?)?])),
    Operator::math("Softsign", |op| Ok(vec![op.input(0)?.div(op.input(0)?.abs()?.add(1.0)?)?])),
    Operator::math("SwiGLU", |op| gated(op, swish(op)?)),
    Operator::math("Swish", |op| Ok(vec![swish(op)?])),
    Operator::math("ThresholdedRelu", |op| {
        Ok(vec![op.input(0)?.greater(op.float("alpha")?.unwrap_or(1.0))?.select(op.input(0)?, 0.0)?])
    }),
];

fn relu<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let x = op.input(0)?;
    Ok(vec![if x.dtype().is_float() { x.unary(Unary::Activate(Activation::Relu))? } else { x.max(0.0)? }])
}

fn leaky<'t>(op: &Operation<'t>, slope: Array<'t>) -> Outputs<'t> {
    let x = op.input(0)?;
    Ok(vec![x.less(0.0)?.select(x.mul(slope.broadcast_to(x.shape())?)?, x)?])
}

fn elu(x: Array, alpha: f64) -> Result<Array> {
    x.less(0.0)?.select(x.unary(Unary::Expm1)?.scaled(alpha)?, x)
}

fn selu<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let alpha = op.float("alpha")?.unwrap_or(1.673_263_2f32.into());
    Ok(vec![elu(op.input(0)?, alpha)?.mul(op.float("gamma")?.unwrap_or(1.050_701f32.into()))?])
}

fn celu<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, alpha) = (op.input(0)?, op.float("alpha")?.unwrap_or(1.0));
    Ok(vec![x.less(0.0)?.select(x.div(alpha)?.unary(Unary::Expm1)?.scaled(alpha)?, x)?])
}

fn gelu<'t>(op: &Operation<'t>) -> Result<Array<'t>> {
    let activation = op.choice("approximate", &[("none", Activation::Gelu), ("tanh", Activation::GeluTanh)])?;
    op.input(0)?.unary(Unary::Activate(activation))
}

fn swish<'t>(op: &Operation<'t>) -> Result<Array<'t>> {
    let (x, alpha) = (op.input(0)?, op.float("alpha")?.unwrap_or(1.0));
    if alpha == 1.0 { x.unary(Unary::Activate(Activation::Silu)) } else { x.mul(x.mul(alpha)?.sigmoid()?) }
}

fn gated<'t>(op: &Operation<'t>, gate: Array<'t>) -> Outputs<'t> {
    let value = op.input(1)?;
    let (a, b) = (gate.shape(), value.shape());
    ensure!(a == b, InvalidArgument, "the gate has shape {a:?}, but must have that of the value, {b:?}");
    Ok(vec![gate.mul(value)?])
}

fn hard_sigmoid(x: Array, alpha: f64, beta: f64) -> Result<Array> {
    x.mul(alpha)?.add(beta)?.max(0.0)?.min(1.0)
}

fn softplus(x: Array) -> Result<Array> {
    x.binary(Binary::LogAddExp, 0.0)
}

fn shrink<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, bias, lambda) = (op.input(0)?.as_float()?, op.float("bias")?.unwrap_or(0.0), op.float("lambd")?);
    let lambda = lambda.unwrap_or(0.5);
    let upper = x.greater(lambda)?.select(x.sub(bias)?, 0.0)?;
    Ok(vec![x.less(-lambda)?.select(x.add(bias)?, upper)?.cast(op.input(0)?.dtype())?])
}

/// Before opset 13 these work on all axes from `axis` on, as if they were one.
fn along_axis<'t>(op: &Operation<'t>, function: fn(Array<'t>, usize) -> Result<Array<'t>>) -> Outputs<'t> {
    let (x, axis) = (op.input(0)?, op.int("axis")?);
    let axis = x.axis(axis.unwrap_or(if op.opset() < 13 { 1 } else { -1 }))?;
    if x.len() == 0 {
        return Ok(vec![x]);
    }
    let flattens = op.opset() < 13 && axis + 1 < x.rank();
    Ok(vec![if flattens { function(as_matrix(x, axis)?, 1)?.reshape(x.shape())? } else { function(x, axis)? }])
}

fn log_softmax(x: Array, axis: usize) -> Result<Array> {
    let shifted = x.sub(x.reduce(Binary::Max, &[axis])?)?;
    shifted.sub(shifted.exp()?.log_of_sum(&[axis])?)
}

fn hardmax(x: Array, axis: usize) -> Result<Array> {
    x.top_k(axis, 1, true)?.equal(x.places(axis)?)?.cast(x.dtype())
}

fn dropout<'t>(op: &Operation<'t>) -> Outputs<'t> {
    op.ignore(&["ratio", "seed"]);
    let (x, ratio) = (op.input(0)?, op.optional(1));
    if op.optional(2).map_or(Ok(0), Array::item::<u8>)? != 0 {
        let ratio = ratio.map_or(Ok(0.5), Array::item::<f64>)?;
        if ratio != 0.0 {
            bail!(Unsupported, "`training_mode` with a ratio of {ratio} is not supported");
        }
    }
    let kept = op.trace.scalar(if op.opset() < 10 { x.dtype() } else { DType::Bool }, 1.0)?;
    Ok(vec![x, kept.broadcast_to(x.shape())?])
}
