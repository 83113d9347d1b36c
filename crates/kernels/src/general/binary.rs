//! Functions of two elements, and the choice between two. Operands are as long as the result: callers repeat them.

use bytemuck::Pod;
use hotshoe_tensor::DType;

use super::{by_size, elements, elements_mut, functions, vectors};
use crate::{Isa, isa::with_simd};

/// Fills its last argument with a function of each pair of elements.
pub type BinaryKernel = fn(Isa, &[u8], &[u8], &mut [u8]);

/// A function of two elements of one dtype. Integers wrap around, and must not be divided by zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the rest are the functions of these names")]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    /// With the sign of the dividend.
    Rem,
    /// With the sign of the divisor.
    Mod,
    Pow,
    /// The first operand's, which spares [`Operator::Pow`] its logarithm. So does the next.
    Square,
    Cube,
    /// A NaN comes through.
    Min,
    /// A NaN comes through.
    Max,
    LogAddExp,
    And,
    Or,
    Xor,
    /// A count that is negative or past the width shifts every bit out. So it does in the next.
    ShiftLeft,
    ShiftRight,
    Equal,
    Less,
    LessOrEqual,
}
use Operator::*;

/// A plain loop, which the compiler vectorizes for each instruction set.
macro_rules! plain {
    ($type:ty, |$a:pat_param, $b:pat_param| $each:expr) => {
        |isa, left, right, out| {
            map(
                isa,
                [left, right],
                out,
                #[inline(always)]
                |$a: $type, $b: $type| $each,
            )
        }
    };
}

macro_rules! comparison {
    ($operator:expr, $type:ty) => {
        match $operator {
            Equal => plain!($type, |a, b| u8::from(a == b)),
            Less => plain!($type, |a, b| u8::from(a < b)),
            LessOrEqual => plain!($type, |a, b| u8::from(a <= b)),
            _ => return None,
        }
    };
}

macro_rules! float {
    ($operator:expr, $type:ty) => {
        match $operator {
            Add => plain!($type, |a, b| a + b),
            Sub => plain!($type, |a, b| a - b),
            Mul => plain!($type, |a, b| a * b),
            Div => plain!($type, |a, b| a / b),
            Square => plain!($type, |a, _| a * a),
            Min => plain!($type, |a, b| if (a < b) | a.is_nan() { a } else { b }),
            Max => plain!($type, |a, b| if (a > b) | a.is_nan() { a } else { b }),
            _ => comparison!($operator, $type),
        }
    };
}

macro_rules! integer {
    ($operator:expr, $type:ty) => {{
        const BITS: $type = <$type>::BITS as $type;
        match $operator {
            Add => plain!($type, |a, b| a.wrapping_add(b)),
            Sub => plain!($type, |a, b| a.wrapping_sub(b)),
            Mul => plain!($type, |a, b| a.wrapping_mul(b)),
            Div => plain!($type, |a, b| a.wrapping_div(b)),
            Rem => plain!($type, |a, b| a.wrapping_rem(b)),
            Mod => plain!($type, |a, b| match a.wrapping_rem(b) {
                rest if rest != 0 && (rest > 0) != (b > 0) => rest + b,
                rest => rest,
            }),
            Min => plain!($type, |a, b| a.min(b)),
            Max => plain!($type, |a, b| a.max(b)),
            ShiftLeft => plain!($type, |a, b| if (0..BITS).contains(&b) { a << b } else { 0 }),
            ShiftRight => plain!($type, |a, b| if (0..BITS).contains(&b) { a >> b } else { a >> (BITS - 1) >> 1 }),
            _ => comparison!($operator, $type),
        }
    }};
}

impl Operator {
    /// The kernel for operands of `dtype`.
    pub fn kernel(self, dtype: DType) -> Option<BinaryKernel> {
        let kernel: BinaryKernel = match (dtype, self) {
            (DType::Bool, And | Min) => plain!(u8, |a, b| u8::from((a != 0) & (b != 0))),
            (DType::Bool, Or | Max) => plain!(u8, |a, b| u8::from((a != 0) | (b != 0))),
            (DType::Bool, Xor) => plain!(u8, |a, b| u8::from((a != 0) != (b != 0))),
            (DType::Bool, Equal) => plain!(u8, |a, b| u8::from((a != 0) == (b != 0))),
            // Bits do not care which integer they are in.
            (_, And) => plain!(u8, |a, b| a & b),
            (_, Or) => plain!(u8, |a, b| a | b),
            (_, Xor) => plain!(u8, |a, b| a ^ b),
            (DType::F32, Cube) => plain!(f32, |a, _| a * a * a),
            (DType::F32, Pow) => plain!(f32, |a, b| functions::pow(a, b)),
            (DType::F32, LogAddExp) => log_add_exp,
            (DType::F32, _) => float!(self, f32),
            (DType::F64, _) => float!(self, f64),
            (DType::U8, _) => integer!(self, u8),
            // Shifted as bytes, these would share SSE2's lanes with leftover bits, which Valgrind takes for a fault.
            (DType::I8, ShiftRight) => plain!(i8, |a, b| (i64::from(a) >> (b as u64).min(63)) as i8),
            (DType::I8, _) => integer!(self, i8),
            (DType::I32, _) => integer!(self, i32),
            (DType::I64, _) => integer!(self, i64),
            _ => return None,
        };
        Some(kernel)
    }

    /// About how many plain passes over memory it takes as long as.
    pub fn cost(self) -> usize {
        if matches!(self, Rem | Mod | Pow | LogAddExp) { 8 } else { 1 }
    }
}

#[inline(always)]
fn map<T: Pod, Out: Pod>(isa: Isa, [left, right]: [&[u8]; 2], out: &mut [u8], each: impl Fn(T, T) -> Out) {
    with_simd!(isa, |_s| {
        for ((out, &a), &b) in elements_mut(out).iter_mut().zip(elements(left)).zip(elements(right)) {
            *out = each(a, b);
        }
    })
}

fn log_add_exp(isa: Isa, left: &[u8], right: &[u8], out: &mut [u8]) {
    with_simd!(isa, |s| {
        vectors::map(
            s,
            [elements(left), elements(right)],
            elements_mut(out),
            #[inline(always)]
            |[a, b]| functions::log_add_exp(s, a, b),
        )
    })
}

/// Takes each element, of `size` bytes, from the first of `choices` where the condition holds and else from the second.
pub fn select(isa: Isa, size: usize, condition: &[u8], choices: [&[u8]; 2], out: &mut [u8]) {
    fn typed<T: Pod>(isa: Isa, condition: &[u8], [then, otherwise]: [&[u8]; 2], out: &mut [u8]) {
        with_simd!(isa, |_s| {
            let choices = elements::<T>(then).iter().zip(elements::<T>(otherwise));
            for ((out, &holds), (&then, &otherwise)) in elements_mut(out).iter_mut().zip(condition).zip(choices) {
                *out = std::hint::select_unpredictable(holds != 0, then, otherwise);
            }
        })
    }
    by_size!(size, typed(isa, condition, choices, out))
}
