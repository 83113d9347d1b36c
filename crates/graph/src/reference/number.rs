//! One element of any arithmetic dtype, wide enough to hold it exactly, and the functions of such elements.

use std::{
    cmp::Ordering,
    f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_2},
};

use bytemuck::pod_read_unaligned as read;
use hotshoe_tensor::{DType, Result, Storage, Tensor, TensorView, bail, ensure};

use crate::{Activation, Binary, Unary};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Number {
    Float(f64),
    /// A boolean is 0 or 1.
    Integer(i128),
}
use Number::{Float, Integer};

impl Number {
    /// Element `index` of a tensor that the verifier allows arithmetic on.
    pub fn at(tensor: TensorView, index: usize) -> Self {
        let size = tensor.dtype().block_bytes();
        let bytes = &tensor.bytes()[index * size..][..size];
        match tensor.dtype() {
            DType::F32 => Float(read::<f32>(bytes).into()),
            DType::F64 => Float(read(bytes)),
            DType::Bool => Integer((bytes[0] != 0).into()),
            dtype => {
                let mut word = [0; 16];
                word[..size].copy_from_slice(bytes);
                let unused = if is_signed(dtype) { 128 - 8 * size } else { 0 };
                Integer(i128::from_le_bytes(word) << unused >> unused)
            }
        }
    }

    /// A tensor of `element(0)`, `element(1)` and so on. Floats are rounded and integers wrap around.
    pub fn collect(dtype: DType, shape: &[usize], mut element: impl FnMut(usize) -> Result<Self>) -> Result<Tensor> {
        let storage = Storage::filled(dtype.byte_len(shape)?, |bytes| {
            for (index, bytes) in bytes.chunks_exact_mut(dtype.block_bytes()).enumerate() {
                match (element(index)?, dtype) {
                    (Float(x), DType::F32) => bytes.copy_from_slice(&(x as f32).to_le_bytes()),
                    (Float(x), _) => bytes.copy_from_slice(&x.to_le_bytes()),
                    (Integer(x), DType::Bool) => bytes[0] = x as u8 & 1,
                    (Integer(x), _) => bytes.copy_from_slice(&x.to_le_bytes()[..bytes.len()]),
                }
            }
            Ok(())
        })?;
        Tensor::from_storage(dtype, shape, storage)
    }

    /// The fold of no elements.
    pub fn identity(function: Binary, dtype: DType) -> Self {
        let bits = if dtype == DType::Bool { 1 } else { 8 * dtype.block_bytes() - usize::from(is_signed(dtype)) };
        let (float, integer) = match function {
            Binary::Mul => (1.0, 1),
            Binary::Min => (f64::INFINITY, (1 << bits) - 1),
            Binary::Max | Binary::LogAddExp => (f64::NEG_INFINITY, if is_signed(dtype) { -1 << bits } else { 0 }),
            _ => (0.0, 0),
        };
        if dtype.is_float() { Float(float) } else { Integer(integer) }
    }

    /// An order in which NaN is the largest.
    pub fn rank(self, other: Self) -> Ordering {
        let is_nan = |number| matches!(number, Float(x) if x.is_nan());
        self.partial_cmp(&other).unwrap_or_else(|| is_nan(self).cmp(&is_nan(other)))
    }

    pub fn unary(self, function: Unary) -> Self {
        match (self, function) {
            (Float(x), _) => Float(float_unary(function, x)),
            (Integer(x), Unary::Abs) => Integer(x.abs()),
            (Integer(x), Unary::Neg) => Integer(-x),
            (Integer(x), Unary::Sign) => Integer(x.signum()),
            (Integer(x), _) => Integer(!x),
        }
    }

    pub fn binary(self, function: Binary, other: Self) -> Result<Self> {
        Ok(match (self, function, other) {
            (_, Binary::Equal, _) => Integer((self == other).into()),
            (_, Binary::Less, _) => Integer((self < other).into()),
            (_, Binary::LessOrEqual, _) => Integer((self <= other).into()),
            (Float(a), _, Float(b)) => Float(float_binary(function, a, b)),
            (Integer(a), _, Integer(b)) => Integer(integer_binary(function, a, b)?),
            _ => bail!(Internal, "{self:?} and {other:?} differ in dtype"),
        })
    }
}

fn is_signed(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64)
}

pub(super) fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Relu if x < 0.0 => 0.0,
        Activation::Relu => x,
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Activation::GeluTanh => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
    }
}

fn float_unary(function: Unary, x: f64) -> f64 {
    match function {
        Unary::Abs => x.abs(),
        Unary::Neg => -x,
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => x.exp(),
        Unary::Expm1 => x.exp_m1(),
        Unary::Log => x.ln(),
        Unary::Log1p => x.ln_1p(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tan => x.tan(),
        Unary::Asin => x.asin(),
        Unary::Acos => x.acos(),
        Unary::Atan => x.atan(),
        Unary::Sinh => x.sinh(),
        Unary::Cosh => x.cosh(),
        Unary::Tanh => x.tanh(),
        Unary::Asinh => libm::asinh(x),
        Unary::Acosh => libm::acosh(x),
        Unary::Atanh => libm::atanh(x),
        Unary::Erf => libm::erf(x),
        Unary::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Unary::Activate(activation) => activate(activation, x),
        Unary::Not => unreachable!("the verifier refuses {function:?} of floats"),
    }
}

fn float_binary(function: Binary, a: f64, b: f64) -> f64 {
    match function {
        Binary::Pow => a.powf(b),
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Rem => a % b,
        Binary::Mod if a % b == 0.0 => 0f64.copysign(b),
        Binary::Mod if (a < 0.0) != (b < 0.0) => a % b + b,
        Binary::Mod => a % b,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::LogAddExp if a == b => a + LN_2,
        Binary::LogAddExp => a.max(b) + (-(a - b).abs()).exp().ln_1p(),
        _ => unreachable!("the verifier refuses {function:?} of floats"),
    }
}

fn integer_binary(function: Binary, a: i128, b: i128) -> Result<i128> {
    let divisor = match function {
        Binary::Div | Binary::Rem | Binary::Mod => b,
        Binary::Pow if b < 0 => a,
        _ => 1,
    };
    ensure!(divisor != 0, InvalidArgument, "an integer is divided by zero");
    let shift = if (0..64).contains(&b) { b } else { 64 };
    Ok(match function {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a - b,
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => a / b,
        Binary::Rem => a % b,
        Binary::Mod => (a % b + b) % b,
        Binary::Pow if b < 0 && a.abs() > 1 => 0,
        Binary::Pow => (0..64).rev().fold(1i128, |power, bit| {
            power.wrapping_mul(power).wrapping_mul(if b.abs() >> bit & 1 == 1 { a } else { 1 })
        }),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => a << shift,
        Binary::ShiftRight => a >> shift,
        _ => unreachable!("the verifier refuses {function:?} of integers"),
    })
}
