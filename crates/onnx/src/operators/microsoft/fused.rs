//! Activations, and products with what comes before or after them.

use hotshoe_graph::{Activation, Unary};
use hotshoe_tensor::{Result, bail, ensure};

use super::plus;
use crate::{
    array::Array,
    operators::{Attributes, Kind, Operation, Operator, Outputs},
};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::math("com.microsoft.BiasAdd", |op| Ok(vec![plus(biased(op)?, Some(op.input(2)?))?])),
    Operator::math("com.microsoft.BiasGelu", |op| Ok(vec![biased(op)?.unary(GELU)?])),
    Operator::math("com.microsoft.BiasSplitGelu", bias_split_gelu),
    Operator::math("com.microsoft.FastGelu", |op| Ok(vec![biased(op)?.unary(Unary::Activate(Activation::GeluTanh))?])),
    Operator::math("com.microsoft.FusedConv", fused_conv),
    Operator::math("com.microsoft.FusedGemm", fused_gemm),
    Operator::math("com.microsoft.FusedMatMul", fused_matmul),
    Operator::math("com.microsoft.Gelu", |op| Ok(vec![op.input(0)?.unary(GELU)?])),
    Operator::math("com.microsoft.QuickGelu", quick_gelu),
];

const GELU: Unary = Unary::Activate(Activation::Gelu);

fn biased<'t>(op: &Operation<'t>) -> Result<Array<'t>> {
    plus(op.input(0)?, op.optional(1))
}

fn bias_split_gelu<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let sum = biased(op)?;
    let halves = sum.split_axis(2, [2, sum.sizes::<3>()?[2] / 2])?;
    Ok(vec![halves.at(2, 0)?.mul(halves.at(2, 1)?.unary(GELU)?)?])
}

fn quick_gelu<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let input = op.input(0)?;
    Ok(vec![match op.float("alpha")?.unwrap_or(1.702) {
        1.0 => input.unary(Unary::Activate(Activation::Silu))?,
        alpha => input.mul(input.mul(alpha)?.sigmoid()?)?,
    }])
}

fn fused_matmul<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let operand = |index, batch_flag, flag| {
        let mut operand = op.input(index)?;
        if op.flag(batch_flag)? == Some(true) {
            operand = operand.move_axis(0, operand.axis(-2)?)?;
        }
        if op.flag(flag)? == Some(true) && operand.rank() > 1 { operand.transposed() } else { Ok(operand) }
    };
    let product = operand(0, "transBatchA", "transA")?.matmul(operand(1, "transBatchB", "transB")?)?;
    Ok(vec![product.scaled(op.float("alpha")?.unwrap_or(1.0))?])
}

fn fused_conv<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (sum, parameters) = (plus(standard("Conv", op)?, op.optional(3))?, op.floats("activation_params")?);
    let parameters: Vec<_> = parameters.unwrap_or_default().iter().map(|&value| f64::from(value)).collect();
    Ok(vec![activated(op, sum, &parameters)?])
}

fn fused_gemm<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let parameters = [op.float("activation_alpha")?, op.float("activation_beta")?];
    ensure!(
        op.require("activation", Attributes::text)? != "Clip",
        Unsupported,
        "the activation `Clip` is not supported"
    );
    Ok(vec![activated(
        op,
        standard("Gemm", op)?,
        &parameters.into_iter().map_while(|given| given).collect::<Vec<_>>(),
    )?])
}

/// What the standard operator of this name makes of the node.
fn standard<'t>(name: &str, op: &Operation<'t>) -> Result<Array<'t>> {
    match Operator::all().find(|operator| operator.name == name).map(|operator| operator.kind) {
        Some(Kind::Exact(lower) | Kind::Math(lower)) => Ok(lower(op)?[0]),
        _ => bail!(Internal, "{name} is not array code"),
    }
}

fn activated<'t>(op: &Operation<'t>, input: Array<'t>, parameters: &[f64]) -> Result<Array<'t>> {
    match (op.text("activation")?, parameters) {
        (None, _) => Ok(input),
        (Some("Relu"), _) => input.unary(Unary::Activate(Activation::Relu)),
        (Some("Sigmoid"), _) => input.sigmoid(),
        (Some("Tanh"), _) => input.tanh(),
        (Some("LeakyRelu"), &[slope]) => leaky_relu(input, slope),
        (Some("Clip"), &[lowest, highest]) => input.max(lowest)?.min(highest),
        (Some("HardSigmoid"), &[slope, offset]) => input.mul(slope)?.add(offset)?.max(0.0)?.min(1.0),
        (Some(other), _) => bail!(Unsupported, "the activation `{other}` with {parameters:?} is not supported"),
    }
}

pub(super) fn leaky_relu(input: Array<'_>, slope: f64) -> Result<Array<'_>> {
    input.less(0.0)?.select(input.mul(slope)?, input)
}
