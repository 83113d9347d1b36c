//! The ops that make each element from the elements at the same place.

use hotshoe_graph::{Activation, Binary, Unary};
use hotshoe_kernels::general::{self as kernels, Function, Operator};
use hotshoe_tensor::{DType, Result, TensorView, ensure};

use super::{ITEM, repeat::for_each_tile, team};
use crate::ops::Machine;

/// Gives false if there is no kernel.
pub(super) fn unary(machine: &Machine, function: Unary, input: TensorView, out: &mut [u8]) -> bool {
    let Some(function) = kernel_function(function) else { return false };
    let Some(kernel) = function.kernel(input.dtype()) else { return false };
    let item_bytes = ITEM * input.dtype().block_bytes();
    team(machine, out.len(), function.cost()).run_chunks(out, item_bytes, |item, out| {
        kernel(machine.isa, &input.bytes()[item * item_bytes..][..out.len()], out);
    });
    true
}

/// Gives false if there is no kernel.
pub(super) fn binary(
    machine: &Machine,
    function: Binary,
    [left, mut right]: [TensorView; 2],
    shape: &[usize],
    out: &mut [u8],
) -> Result<bool> {
    let (dtype, mut operator) = (left.dtype(), operator(function));
    if function == Binary::Pow {
        (operator, right) = match dtype {
            DType::F32 if right.bytes() == 2f32.to_le_bytes() => (Operator::Square, left),
            DType::F32 if right.bytes() == 3f32.to_le_bytes() => (Operator::Cube, left),
            DType::F64 if right.bytes() == 2f64.to_le_bytes() => (Operator::Square, left),
            _ => (operator, right),
        };
    }
    let Some(kernel) = operator.kernel(dtype) else { return Ok(false) };
    if matches!(function, Binary::Div | Binary::Rem | Binary::Mod) && !dtype.is_float() {
        let mut divisors = right.bytes().chunks_exact(dtype.block_bytes());
        let is_sound = divisors.all(|divisor| divisor.iter().any(|&byte| byte != 0));
        ensure!(is_sound, InvalidArgument, "an integer is divided by zero");
    }
    let tile = |[left, right]: [&[u8]; 2], out: &mut [u8]| kernel(machine.isa, left, right, out);
    for_each_tile(machine, ([left, right], shape), operator.cost(), out, tile);
    Ok(true)
}

/// `operands` are the condition and the two choices.
pub(super) fn select(machine: &Machine, operands: [TensorView; 3], shape: &[usize], out: &mut [u8]) {
    let size = operands[1].dtype().block_bytes();
    for_each_tile(machine, (operands, shape), 1, out, |[condition, then, otherwise], out| {
        kernels::select(machine.isa, size, condition, [then, otherwise], out);
    });
}

pub(super) fn cast(machine: &Machine, input: TensorView, to: DType, out: &mut [u8]) -> Result<()> {
    let (from, size) = (input.dtype(), to.block_bytes());
    // An item is a whole number of any type's blocks.
    let input_bytes = |elements: usize| elements / from.block_len() * from.block_bytes();
    team(machine, out.len().max(input.bytes().len()), 1).try_run_chunks(out, ITEM * size, |item, out| {
        let input = &input.bytes()[input_bytes(item * ITEM)..][..input_bytes(out.len() / size)];
        hotshoe_kernels::cast::cast(machine.isa, from, input, to, out)
    })
}

/// Maps the variants that two enums share.
macro_rules! same_names {
    ($value:expr, $from:ident => $to:ident: $($name:ident)+ $(; $($rest:tt)+)?) => {
        match $value {
            $($from::$name => $to::$name,)+
            $($($rest)+)?
        }
    };
}

pub(super) fn operator(function: Binary) -> Operator {
    same_names!(function, Binary => Operator:
        Add Sub Mul Div Rem Mod Pow Min Max LogAddExp And Or Xor ShiftLeft ShiftRight Equal Less LessOrEqual
    )
}

fn kernel_function(function: Unary) -> Option<Function> {
    Some(same_names!(function, Unary => Function:
        Abs Neg Sign Not Floor Ceil Round Sqrt Exp Expm1 Log Log1p Sin Cos Tanh Erf Sigmoid;
        Unary::Activate(activation) => same_names!(activation, Activation => Function: Relu Silu Gelu GeluTanh),
        _ => return None
    ))
}
