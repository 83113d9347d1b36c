//! Changes of dtype.

use hotshoe_tensor::{DType, ensure};

use super::{Attributes, Operation, Operator, Outputs};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::exact("BitCast", bit_cast),
    Operator::exact("Cast", |op| cast(op, op.require("to", Attributes::dtype)?)),
    Operator::exact("CastLike", |op| cast(op, op.input(1)?.dtype())),
];

fn cast<'t>(op: &Operation<'t>, to: DType) -> Outputs<'t> {
    // It concerns float8e8m0 alone, which is refused.
    op.ignore(&["round_mode"]);
    let x = op.input(0)?;
    let largest = match (to, op.flag("saturate")?.unwrap_or(true)) {
        (DType::F8E4M3, true) => 448.0,
        (DType::F8E5M2, true) => 57344.0,
        _ => return Ok(vec![x.cast_for_good(to)?]),
    };
    Ok(vec![x.as_float()?.max(-largest)?.min(largest)?.cast(to)?])
}

fn bit_cast<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (x, to) = (op.input(0)?, op.require("to", Attributes::dtype)?);
    let from = x.dtype();
    ensure!(from.block_bytes() == to.block_bytes(), InvalidArgument, "{from} and {to} differ in size");
    // Only 0 and 1 are booleans.
    Ok(vec![if to == DType::Bool { x.bitcast(DType::U8)?.cast(to)? } else { x.bitcast(to)? }])
}
