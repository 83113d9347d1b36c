//! Functions of one element.

use bytemuck::Pod;
use hotshoe_tensor::DType;

use super::{elements, elements_mut, functions, vectors};
use crate::{Isa, isa::with_simd, simd::Simd};

/// Fills its last argument with a function of as many elements.
pub type UnaryKernel = fn(Isa, &[u8], &mut [u8]);

/// A function of one element. Integers wrap around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the functions of these names")]
pub enum Function {
    Abs,
    Neg,
    Sign,
    Not,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tanh,
    Erf,
    Sigmoid,
    Relu,
    Silu,
    Gelu,
    GeluTanh,
}
use Function::*;

/// A plain loop, which the compiler vectorizes for each instruction set.
macro_rules! plain {
    ($each:expr) => {
        |isa, input, out| map(isa, input, out, $each)
    };
}

/// A loop over vectors of float32.
macro_rules! vector {
    (|$s:ident, $x:ident| $each:expr) => {
        |isa, input, out| {
            with_simd!(isa, |$s| {
                vectors::map(
                    $s,
                    [elements(input)],
                    elements_mut(out),
                    #[inline(always)]
                    |[$x]| $each,
                )
            })
        }
    };
}

macro_rules! signed {
    ($function:expr, $type:ty) => {
        match $function {
            Abs => plain!(<$type>::wrapping_abs),
            Neg => plain!(<$type>::wrapping_neg),
            Sign => plain!(<$type>::signum),
            Not => plain!(|x: $type| !x),
            _ => return None,
        }
    };
}

/// What the processor has instructions for.
macro_rules! float {
    ($function:expr, $type:ty) => {
        match $function {
            Abs => plain!(<$type>::abs),
            Neg => plain!(|x: $type| -x),
            Sign => plain!(|x: $type| if x == 0.0 { 0.0 } else { x.signum() }),
            Floor => plain!(<$type>::floor),
            Ceil => plain!(<$type>::ceil),
            Round => plain!(<$type>::round_ties_even),
            Sqrt => plain!(<$type>::sqrt),
            Relu => plain!(|x: $type| if x < 0.0 { 0.0 } else { x }),
            _ => return None,
        }
    };
}

impl Function {
    /// The kernel for elements of `dtype`.
    pub fn kernel(self, dtype: DType) -> Option<UnaryKernel> {
        let kernel: UnaryKernel = match (dtype, self) {
            (DType::F32, Exp) => vector!(|s, x| functions::exp(s, x)),
            (DType::F32, Expm1) => vector!(|s, x| functions::expm1(s, x)),
            (DType::F32, Log) => vector!(|s, x| functions::log(s, x)),
            (DType::F32, Log1p) => vector!(|s, x| functions::log1p(s, x)),
            (DType::F32, Tanh) => vector!(|s, x| functions::tanh(s, x)),
            (DType::F32, Erf) => vector!(|s, x| functions::erf(s, x)),
            (DType::F32, Sigmoid) => vector!(|s, x| functions::sigmoid(s, x)),
            (DType::F32, Silu) => vector!(|s, x| s.mul(x, functions::sigmoid(s, x))),
            (DType::F32, Gelu) => vector!(|s, x| functions::gelu(s, x)),
            (DType::F32, GeluTanh) => vector!(|s, x| functions::gelu_tanh(s, x)),
            (DType::F32, Sin) => |isa, input, out| wave(isa, 0.0, f32::sin, input, out),
            (DType::F32, Cos) => |isa, input, out| wave(isa, 0.5, f32::cos, input, out),
            (DType::F32, _) => float!(self, f32),
            (DType::F64, _) => float!(self, f64),
            (DType::I8, _) => signed!(self, i8),
            (DType::I32, _) => signed!(self, i32),
            (DType::I64, _) => signed!(self, i64),
            (DType::U8, Not) => plain!(|x: u8| !x),
            (DType::Bool, Not) => plain!(|x: u8| u8::from(x == 0)),
            _ => return None,
        };
        Some(kernel)
    }

    /// About how many plain passes over memory it takes as long as.
    pub fn cost(self) -> usize {
        match self {
            Abs | Neg | Sign | Not | Floor | Ceil | Round | Relu => 1,
            _ => 4,
        }
    }
}

#[inline(always)]
fn map<T: Pod>(isa: Isa, input: &[u8], out: &mut [u8], each: impl Fn(T) -> T) {
    with_simd!(isa, |_s| {
        for (out, &x) in elements_mut(out).iter_mut().zip(elements(input)) {
            *out = each(x);
        }
    })
}

/// The few arguments that are too large for the vector code go to the `library`.
fn wave(isa: Isa, phase: f64, library: fn(f32) -> f32, input: &[u8], out: &mut [u8]) {
    map(
        isa,
        input,
        out,
        #[inline(always)]
        move |x| functions::wave(x, phase),
    );
    let is_large = |x: f32| x.abs() > functions::WAVE_LIMIT;
    if elements(input).iter().fold(false, |any, &x| any | is_large(x)) {
        let large = elements_mut(out).iter_mut().zip(elements(input)).filter(|&(_, &x)| is_large(x));
        large.for_each(|(out, &x)| *out = library(x));
    }
}
