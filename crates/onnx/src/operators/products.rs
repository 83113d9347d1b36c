//! Matrix products.

use hotshoe_tensor::{Result, ensure};

use super::{Operation, Operator, Outputs};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::math("Gemm", gemm), Operator::math("MatMul", |op| Ok(vec![op.input(0)?.matmul(op.input(1)?)?]))];

fn gemm<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (a, b) = (op.input(0)?, op.input(1)?);
    b.sizes::<2>()?;
    if op.opset() < 29 {
        a.sizes::<2>()?;
    }
    let turned = |x: Array<'t>, name| if op.flag(name)? == Some(true) && x.rank() > 1 { x.transposed() } else { Ok(x) };
    let factor = |name| -> Result<f64> {
        let factor = op.float(name)?.unwrap_or(1.0);
        let fits = a.dtype().is_float() || factor.fract() == 0.0;
        ensure!(fits, Unsupported, "`{name}` is {factor}, but must be whole for a product of {}", a.dtype());
        Ok(factor)
    };
    let product = turned(a, "transA")?.matmul(turned(b, "transB")?)?.scaled(factor("alpha")?)?;
    Ok(vec![match (op.optional(2), factor("beta")?) {
        (Some(c), beta) if beta != 0.0 => product.add(c.scaled(beta)?.broadcast_to(product.shape())?)?,
        _ => product,
    }])
}
