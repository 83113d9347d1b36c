//! Arithmetic, logic and comparison, element by element.

use hotshoe_graph::{Binary, Unary};
use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{Attributes, Operation, Operator, Outputs};
use crate::array::{Array, broadcast_shapes};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::math("Abs", |op| unary(op, Unary::Abs)),
    Operator::math("Acos", |op| unary(op, Unary::Acos)),
    Operator::math("Acosh", |op| unary(op, Unary::Acosh)),
    Operator::math("Add", |op| binary(op, Binary::Add)),
    Operator::exact("And", |op| binary(op, Binary::And)),
    Operator::math("Asin", |op| unary(op, Unary::Asin)),
    Operator::math("Asinh", |op| unary(op, Unary::Asinh)),
    Operator::math("Atan", |op| unary(op, Unary::Atan)),
    Operator::math("Atanh", |op| unary(op, Unary::Atanh)),
    Operator::exact("BitShift", bit_shift),
    Operator::exact("BitwiseAnd", |op| binary(op, Binary::And)),
    Operator::exact("BitwiseNot", |op| unary(op, Unary::Not)),
    Operator::exact("BitwiseOr", |op| binary(op, Binary::Or)),
    Operator::exact("BitwiseXor", |op| binary(op, Binary::Xor)),
    Operator::math("Ceil", |op| unary(op, Unary::Ceil)),
    Operator::math("Clip", clip),
    Operator::math("Cos", |op| unary(op, Unary::Cos)),
    Operator::math("Cosh", |op| unary(op, Unary::Cosh)),
    Operator::math("Div", |op| binary(op, Binary::Div)),
    Operator::math("Equal", |op| binary(op, Binary::Equal)),
    Operator::math("Erf", |op| unary(op, Unary::Erf)),
    Operator::math("Exp", |op| unary(op, Unary::Exp)),
    Operator::math("Expm1", |op| unary(op, Unary::Expm1)),
    Operator::math("Floor", |op| unary(op, Unary::Floor)),
    Operator::math("Greater", |op| Ok(vec![op.input(0)?.greater(op.input(1)?)?])),
    Operator::math("GreaterOrEqual", |op| Ok(vec![op.input(0)?.greater_or_equal(op.input(1)?)?])),
    Operator::math("IsInf", is_inf),
    Operator::math("IsNaN", |op| Ok(vec![op.input(0)?.equal(op.input(0)?)?.not()?])),
    Operator::math("Less", |op| binary(op, Binary::Less)),
    Operator::math("LessOrEqual", |op| binary(op, Binary::LessOrEqual)),
    Operator::math("Log", |op| Ok(vec![op.input(0)?.careful_log()?])),
    Operator::math("Log1p", |op| unary(op, Unary::Log1p)),
    Operator::math("Max", |op| Ok(vec![fold(op, Binary::Max)?])),
    Operator::math("Mean", |op| Ok(vec![fold(op, Binary::Add)?.div(op.inputs()?.len() as f64)?])),
    Operator::math("Min", |op| Ok(vec![fold(op, Binary::Min)?])),
    Operator::math("Mod", |op| binary(op, if op.flag("fmod")? == Some(true) { Binary::Rem } else { Binary::Mod })),
    Operator::math("Mul", |op| binary(op, Binary::Mul)),
    Operator::math("Neg", |op| unary(op, Unary::Neg)),
    Operator::exact("Not", |op| unary(op, Unary::Not)),
    Operator::exact("Or", |op| binary(op, Binary::Or)),
    Operator::math("Pow", pow),
    Operator::math("Reciprocal", |op| Ok(vec![op.input(0)?.like(1.0)?.div(op.input(0)?)?])),
    Operator::math("Round", |op| unary(op, Unary::Round)),
    Operator::math("Sign", |op| unary(op, Unary::Sign)),
    Operator::math("Sin", |op| unary(op, Unary::Sin)),
    Operator::math("Sinh", |op| unary(op, Unary::Sinh)),
    Operator::math("Sqrt", |op| unary(op, Unary::Sqrt)),
    Operator::math("Sub", |op| binary(op, Binary::Sub)),
    Operator::math("Sum", |op| Ok(vec![fold(op, Binary::Add)?])),
    Operator::math("Tan", |op| unary(op, Unary::Tan)),
    Operator::math("Tanh", |op| unary(op, Unary::Tanh)),
    Operator::exact("Where", select),
    Operator::exact("Xor", |op| binary(op, Binary::Xor)),
];

fn unary<'t>(op: &Operation<'t>, function: Unary) -> Outputs<'t> {
    Ok(vec![op.input(0)?.unary(function)?])
}

fn binary<'t>(op: &Operation<'t>, function: Binary) -> Outputs<'t> {
    Ok(vec![op.input(0)?.binary(function, op.input(1)?)?])
}

fn fold<'t>(op: &Operation<'t>, function: Binary) -> Result<Array<'t>> {
    op.inputs()?[1..].iter().try_fold(op.input(0)?, |result, &input| result.binary(function, input))
}

fn bit_shift<'t>(op: &Operation<'t>) -> Outputs<'t> {
    match op.require("direction", Attributes::text)? {
        "LEFT" => binary(op, Binary::ShiftLeft),
        "RIGHT" => binary(op, Binary::ShiftRight),
        other => bail!(Unsupported, "`direction` is {other:?}, but must be LEFT or RIGHT"),
    }
}

fn clip<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let mut x = op.input(0)?;
    for (index, name, default, function) in [(1, "min", f32::MIN, Binary::Max), (2, "max", f32::MAX, Binary::Min)] {
        if op.opset() < 11 {
            x = x.binary(function, op.float(name)?.unwrap_or(default.into()))?;
        } else if let Some(bound) = op.optional(index) {
            x = x.binary(function, bound.reshape(&[])?)?;
        }
    }
    Ok(vec![x])
}

/// Chooses among widened floats, so that a mask does not round the chain of operators that it stands in.
fn select<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (then, otherwise) = (op.input(1)?, op.input(2)?);
    let (dtype, other) = (then.dtype(), otherwise.dtype());
    ensure!(dtype == other, InvalidArgument, "the choices are {dtype} and {other}, but must be of one dtype");
    Ok(vec![op.input(0)?.select(then.widened()?, otherwise.widened()?)?.cast(dtype)?])
}

fn is_inf<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let x = op.input(0)?;
    Ok(vec![match (op.flag("detect_negative")?.unwrap_or(true), op.flag("detect_positive")?.unwrap_or(true)) {
        (true, true) => x.abs()?.equal(f64::INFINITY)?,
        (true, false) => x.equal(f64::NEG_INFINITY)?,
        (false, true) => x.equal(f64::INFINITY)?,
        (false, false) => op.trace.scalar(DType::Bool, 0.0)?.broadcast_to(x.shape())?,
    }])
}

/// The result has the base's dtype, whatever the exponent's is.
fn pow<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (base, exponent) = (op.input(0)?, op.input(1)?);
    let known = if exponent.len() == 1 && exponent.known()?.is_some() { Some(exponent.item::<f64>()?) } else { None };
    if known == Some(2.0) {
        return Ok(vec![base.mul(base)?.broadcast_to(&broadcast_shapes(base.shape(), exponent.shape())?)?]);
    }
    let common = match (base.dtype(), exponent.dtype()) {
        (own, other) if own == other => own,
        (DType::F32, _) if known.is_some_and(|value| f64::from(value as f32) == value) => DType::F32,
        (own, other) if own.is_float() || other.is_float() => DType::F64,
        (_, DType::U64) => DType::U64,
        _ => DType::I64,
    };
    Ok(vec![base.cast(common)?.pow(exponent.cast(common)?)?.cast(base.dtype())?])
}
