//! The functions that ops apply to single elements.

/// A non-linearity that can follow a product within one op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x * sigmoid(x)`.
    Silu,
    /// `x * Φ(x)`.
    Gelu,
    /// GELU in its tanh form.
    GeluTanh,
}

/// A function of one element. It takes floats only, unless noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the rest are the functions of these names")]
pub enum Unary {
    /// Also of integers.
    Abs,
    /// Also of integers.
    Neg,
    /// -1, 0 or 1. Also of integers.
    Sign,
    /// Of booleans, and of each bit of integers.
    Not,
    Floor,
    Ceil,
    /// Ties go to even.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Sigmoid,
    Activate(Activation),
}

/// A function of two elements of one dtype. Integers wrap around, and dividing one by zero is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the rest are the functions of these names")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero.
    Div,
    /// The remainder with the sign of the dividend, as in C.
    Rem,
    /// The remainder with the sign of the divisor, as in Python.
    Mod,
    Pow,
    /// A NaN comes through.
    Min,
    /// A NaN comes through.
    Max,
    /// `log(exp(a) + exp(b))`, of floats.
    LogAddExp,
    /// Of booleans, and of each bit of integers. So are the next two.
    And,
    Or,
    Xor,
    /// Of integers. A count that is negative or past the width shifts every bit out.
    ShiftLeft,
    /// Likewise, and keeps the sign.
    ShiftRight,
    /// Gives booleans. So do the next two.
    Equal,
    Less,
    LessOrEqual,
}

impl Binary {
    /// Whether the result is a boolean.
    pub fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessOrEqual)
    }

    /// Whether it has an identity and its order does not matter, so that it can fold any number of elements.
    pub fn is_fold(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Min | Self::Max | Self::LogAddExp)
    }
}
