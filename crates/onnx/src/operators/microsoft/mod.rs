//! The operators of `com.microsoft` that ONNX Runtime's optimizers and quantizers write into models.
//!
//! Where their specification is silent, they mean what ONNX Runtime computes on a CPU.

pub(super) mod attention;
pub(super) mod blocks;
pub(super) mod fused;
pub(super) mod group_query;
pub(super) mod norms;
pub(super) mod quantized;

use hotshoe_tensor::{Result, ensure};

use super::Operation;
use crate::array::Array;

/// Refuses an integer attribute unless it is absent or 0.
fn refuse_set(op: &Operation, names: &[&str]) -> Result<()> {
    for name in names {
        let value = op.int(name)?.unwrap_or(0);
        ensure!(value == 0, Unsupported, "the attribute `{name}` is {value}, but only 0 is supported");
    }
    Ok(())
}

/// Adds an optional input, which repeats.
fn plus<'t>(sum: Array<'t>, addend: Option<Array<'t>>) -> Result<Array<'t>> {
    addend.map_or(Ok(sum), |addend| sum.add(addend.widened()?.broadcast_to(sum.shape())?))
}
