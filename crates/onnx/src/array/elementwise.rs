//! Functions of single elements.

use hotshoe_graph::{Binary, Op, Unary, ValueId, View};
use hotshoe_tensor::{DType, Result};

use super::{Array, broadcast_shapes};

/// An array, or a number that takes the dtype of the array that it meets.
pub(crate) trait Operand<'t> {
    fn beside(self, other: Array<'t>) -> Result<Array<'t>>;
}

impl<'t> Operand<'t> for Array<'t> {
    fn beside(self, _: Array<'t>) -> Result<Array<'t>> {
        Ok(self)
    }
}

impl<'t> Operand<'t> for f64 {
    fn beside(self, other: Array<'t>) -> Result<Array<'t>> {
        other.trace.scalar(other.dtype(), self)
    }
}

macro_rules! shorthands {
    ($($method:ident: Binary::$binary:ident),+; $($function:ident: Unary::$unary:ident),+) => {
        $(pub fn $method(self, other: impl Operand<'t>) -> Result<Self> {
            self.binary(Binary::$binary, other)
        })+
        $(pub fn $function(self) -> Result<Self> {
            self.unary(Unary::$unary)
        })+
    };
}

impl<'t> Array<'t> {
    shorthands!(
        add: Binary::Add, sub: Binary::Sub, mul: Binary::Mul, div: Binary::Div, pow: Binary::Pow, min: Binary::Min,
        max: Binary::Max, and: Binary::And, or: Binary::Or, equal: Binary::Equal, less: Binary::Less,
        less_or_equal: Binary::LessOrEqual;
        abs: Unary::Abs, neg: Unary::Neg, not: Unary::Not, floor: Unary::Floor, round: Unary::Round, sqrt: Unary::Sqrt,
        exp: Unary::Exp, log: Unary::Log, tanh: Unary::Tanh, sigmoid: Unary::Sigmoid
    );

    pub fn greater(self, other: impl Operand<'t>) -> Result<Self> {
        other.beside(self)?.less(self)
    }

    pub fn greater_or_equal(self, other: impl Operand<'t>) -> Result<Self> {
        other.beside(self)?.less_or_equal(self)
    }

    /// A number of this array's dtype, for the left side of an operation.
    pub fn like(self, value: f64) -> Result<Self> {
        value.beside(self)
    }

    pub fn unary(self, function: Unary) -> Result<Self> {
        elementwise([self], |[input]| Op::Unary { function, input })
    }

    /// The operands are of one dtype, and repeat by NumPy's rules.
    pub fn binary(self, function: Binary, other: impl Operand<'t>) -> Result<Self> {
        elementwise([self, other.beside(self)?], |[left, right]| Op::Binary { function, left, right })
    }

    /// NumPy's `where`, with this array as the condition.
    pub fn select(self, then: Self, otherwise: impl Operand<'t>) -> Result<Self> {
        elementwise([self, then, otherwise.beside(then)?], |[condition, then, otherwise]| Op::Select {
            condition,
            then,
            otherwise,
        })
    }

    /// The product with a number, which takes no op if that is 1.
    pub fn scaled(self, factor: f64) -> Result<Self> {
        if factor == 1.0 { Ok(self) } else { self.mul(factor) }
    }

    pub fn cast(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self) } else { elementwise([self], |[input]| Op::Cast { input, dtype }) }
    }

    /// As a float that arithmetic is defined on. Integers become float64.
    pub fn as_float(self) -> Result<Self> {
        if self.dtype().is_float() { self.widened() } else { self.cast(DType::F64) }
    }

    /// A [`cast`](Self::cast) whose rounding [`widened`](Self::widened) never undoes.
    pub fn cast_for_good(self, dtype: DType) -> Result<Self> {
        let result = self.cast(dtype)?;
        if dtype != self.dtype() {
            self.trace.keep_rounded(result.view().input);
        }
        Ok(result)
    }

    /// As float32, if it is a float that is too narrow for arithmetic.
    ///
    /// What an earlier operator computed in float32 comes back unrounded, so that a chain of float16 operators has
    /// casts only at its ends and fuses as one of float32 does.
    pub fn widened(self) -> Result<Self> {
        if let Some(input) = self.trace.unrounded(self.view().input) {
            return Ok(self.trace.viewed(DType::F32, View { input, ..self.view().clone() }));
        }
        if self.dtype().is_float() && self.dtype() != DType::F64 { self.cast(DType::F32) } else { Ok(self) }
    }
}

/// Computes in the order that the largest operand has in memory, and only once for what all operands repeat.
fn elementwise<'t, const N: usize>(mut operands: [Array<'t>; N], op: impl Fn([ValueId; N]) -> Op) -> Result<Array<'t>> {
    let shape = operands.iter().try_fold(Vec::new(), |shape, operand| broadcast_shapes(&shape, operand.shape()))?;
    for operand in &mut operands {
        *operand = operand.broadcast_to(&shape)?.without_repeats();
    }
    let largest =
        operands.into_iter().fold(operands[0], |best, other| if other.len() > best.len() { other } else { best });
    let (order, mut inputs) = (largest.memory_order(), [largest.view().input; N]);
    for (input, operand) in inputs.iter_mut().zip(operands) {
        *input = operand.permute(&order)?.dense()?;
    }
    largest.trace.push(op(inputs))?.unpermute(&order)?.broadcast_to(&shape)
}
