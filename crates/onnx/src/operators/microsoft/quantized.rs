//! Operators on 8-bit codes, most of which are followed among the inputs by their scale and their zero.

use hotshoe_graph::Binary;
use hotshoe_tensor::{DType, Result, ensure};

use super::{fused::leaky_relu, plus};
use crate::{
    array::Array,
    operators::{
        Attributes, Operation, Operator, Outputs,
        integer_products::{Codes, requantized, scaled},
        quantize::{dequantize, dequantize_linear, dynamic_quantize, quantize_linear, to_codes},
        windows::{read_windows, split_shape, to_sizes},
    },
};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::exact("com.microsoft.DequantizeLinear", dequantize_linear),
    Operator::exact("com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul),
    Operator::exact("com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float),
    Operator::exact("com.microsoft.QGemm", gemm),
    Operator::exact("com.microsoft.QLinearAdd", |op| binary(op, Binary::Add)),
    Operator::exact("com.microsoft.QLinearAveragePool", average_pool),
    Operator::exact("com.microsoft.QLinearConcat", concat),
    Operator::exact("com.microsoft.QLinearGlobalAveragePool", global_average_pool),
    Operator::exact("com.microsoft.QLinearLeakyRelu", |op| {
        unary(op, |input| leaky_relu(input, op.float("alpha")?.unwrap_or(0.01)))
    }),
    Operator::exact("com.microsoft.QLinearMul", |op| binary(op, Binary::Mul)),
    Operator::exact("com.microsoft.QLinearSigmoid", |op| unary(op, Array::sigmoid)),
    Operator::exact("com.microsoft.QLinearSoftmax", softmax),
    Operator::exact("com.microsoft.QLinearWhere", |op| {
        codes(op, op.input(0)?.select(real(op, 1)?, real(op, 4)?)?, 7, op.input(1)?.dtype())
    }),
    Operator::exact("com.microsoft.QuantizeLinear", quantize_linear),
];

fn dynamic_quantize_matmul<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let [values, scale, zero] = dynamic_quantize(op.input(0)?)?;
    let sums = Codes { values, zero }.matmul(Codes::read(op, 1, 3)?)?;
    Ok(vec![plus(scaled(sums, scale.mul(op.input(2)?)?)?, op.optional(4))?])
}

fn matmul_integer_to_float<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (sums, scale) = (Codes::read(op, 0, 4)?.matmul(Codes::read(op, 1, 5)?)?, op.input(2)?);
    let output = plus(scaled(sums, scale.widened()?.mul(op.input(3)?.widened()?)?)?, op.optional(6))?;
    Ok(vec![output.cast(scale.dtype())?])
}

fn gemm<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let operand = |first: usize, flag| -> Result<Codes<'t>> {
        let Codes { values, zero } = Codes::read(op, first, first + 2)?;
        Ok(Codes { values: values.permute(if op.flag(flag)? == Some(true) { &[1, 0] } else { &[0, 1] })?, zero })
    };
    let sums = plus(operand(0, "transA")?.matmul(operand(3, "transB")?)?, op.optional(6))?;
    let factor = op.input(1)?.reshape(&[])?.mul(op.float("alpha")?.unwrap_or(1.0))?.mul(op.input(4)?)?;
    if op.optional(7).is_some() { requantized(op, sums, factor, 7) } else { Ok(vec![scaled(sums, factor)?]) }
}

/// The float32 values of the codes that are input `first`.
fn real<'t>(op: &Operation<'t>, first: usize) -> Result<Array<'t>> {
    let zero = op.optional(first + 2).map(|zero| zero.reshape(&[])).transpose()?;
    dequantize(op.input(first)?, op.input(first + 1)?.reshape(&[])?, zero)
}

/// The codes of `values`, in the scale that is input `first`.
fn codes<'t>(op: &Operation<'t>, values: Array<'t>, first: usize, dtype: DType) -> Outputs<'t> {
    let zero = op.optional(first + 1).map(|zero| zero.reshape(&[])).transpose()?;
    Ok(vec![to_codes(values.div(op.input(first)?.reshape(&[])?)?, zero, dtype)?])
}

fn unary<'t>(op: &Operation<'t>, function: impl Fn(Array<'t>) -> Result<Array<'t>>) -> Outputs<'t> {
    codes(op, function(real(op, 0)?)?, 3, op.input(0)?.dtype())
}

fn binary<'t>(op: &Operation<'t>, function: Binary) -> Outputs<'t> {
    codes(op, real(op, 0)?.binary(function, real(op, 3)?)?, 6, op.input(0)?.dtype())
}

fn concat<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let count = op.inputs()?.len();
    ensure!(
        count >= 5 && count % 3 == 2,
        Malformed,
        "there are {count} inputs, but must be 2 and then 3 for each part"
    );
    let parts = (2..count).step_by(3).map(|first| real(op, first)).collect::<Result<Vec<_>>>()?;
    codes(op, Array::concat(&parts, parts[0].axis(op.require("axis", Attributes::int)?)?)?, 0, op.input(1)?.dtype())
}

fn softmax<'t>(op: &Operation<'t>) -> Outputs<'t> {
    unary(op, |input| {
        let axis = input.axis(op.int("axis")?.unwrap_or(-1))?;
        if op.require("opset", Attributes::int)? >= 13 {
            return input.softmax(axis);
        }
        let (leading, rest) = input.shape().split_at(axis);
        input.reshape(&[leading, &[rest.iter().product()]].concat())?.softmax(axis)?.reshape(input.shape())
    })
}

fn global_average_pool<'t>(op: &Operation<'t>) -> Outputs<'t> {
    pooled(op, |input| input.mean(&(2..input.rank()).collect::<Vec<_>>()))
}

fn average_pool<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (kernel, ceil_mode) = (op.require("kernel_shape", Attributes::ints)?, op.flag("ceil_mode")? == Some(true));
    let counts_padding = op.flag("count_include_pad")? == Some(true);
    pooled(op, |input| {
        let sizes = split_shape(input)?.2;
        let windows = read_windows(op, sizes, &to_sizes("kernel_shape", kernel, sizes.len())?, ceil_mode)?;
        let sums = |array: Array<'t>| {
            (2..).zip(&windows).try_fold(array, |sums, (axis, &window)| sums.pool(Binary::Add, axis, window))
        };
        if counts_padding {
            return sums(input)?.div(windows.iter().map(|window| window.size as f64).product::<f64>());
        }
        sums(input)?.div(sums(input.like(1.0)?.broadcast_to(&[&[1, 1], sizes].concat())?)?)
    })
}

/// `pool` sees channels first.
fn pooled<'t>(op: &Operation<'t>, pool: impl Fn(Array<'t>) -> Result<Array<'t>>) -> Outputs<'t> {
    unary(op, |input| {
        let channels = if op.flag("channels_last")? == Some(true) { input.axis(-1)? } else { 1 };
        pool(input.move_axis(channels, 1)?)?.move_axis(1, channels)
    })
}
