//! The operators, one file for each family. Each is written as array code, in the meaning of every opset from 7 on.

mod activations;
mod arithmetic;
mod attention;
mod casts;
mod control;
mod convolution;
mod detection;
mod determinant;
mod einsum;
mod indexing;
mod integer_products;
mod losses;
mod microsoft;
mod mixers;
mod normalization;
mod operation;
mod packing;
mod padding;
mod patterns;
mod pooling;
mod products;
mod quantize;
mod random;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod selections;
mod sequences;
mod shapes;
mod signal;
mod windows;

use hotshoe_tensor::{Result, Tensor};
pub(crate) use operation::{Attributes, Operation};

use crate::{array::Array, run::Host};

/// Every family's table.
const FAMILIES: &[&[Operator]] = &[
    control::OPERATORS,
    sequences::OPERATORS,
    signal::OPERATORS,
    detection::OPERATORS,
    sampling::OPERATORS,
    losses::OPERATORS,
    recurrent::OPERATORS,
    resize::OPERATORS,
    random::OPERATORS,
    normalization::OPERATORS,
    pooling::OPERATORS,
    convolution::OPERATORS,
    activations::OPERATORS,
    arithmetic::OPERATORS,
    casts::OPERATORS,
    determinant::OPERATORS,
    einsum::OPERATORS,
    indexing::OPERATORS,
    padding::OPERATORS,
    patterns::OPERATORS,
    products::OPERATORS,
    reductions::OPERATORS,
    selections::OPERATORS,
    shapes::OPERATORS,
    quantize::OPERATORS,
    integer_products::OPERATORS,
    packing::OPERATORS,
    attention::OPERATORS,
    mixers::OPERATORS,
    microsoft::attention::OPERATORS,
    microsoft::blocks::OPERATORS,
    microsoft::fused::OPERATORS,
    microsoft::group_query::OPERATORS,
    microsoft::norms::OPERATORS,
    microsoft::quantized::OPERATORS,
];

/// The outputs of an operator, in order. It may give more than the node asks for.
pub(crate) type Outputs<'t> = Result<Vec<Array<'t>>>;

pub(crate) struct Operator {
    /// As in `Add`, or `com.microsoft.Gelu` outside the standard domain.
    pub name: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// Array code that sees its inputs as they are.
    Exact(for<'t> fn(&Operation<'t>) -> Outputs<'t>),
    /// Array code that sees float16, bfloat16 and float8 inputs as float32. If the first input is one of those, each
    /// float32 output is rounded to it.
    Math(for<'t> fn(&Operation<'t>) -> Outputs<'t>),
    /// Plain code over finished tensors, which runs between segments: for loops, chance, and sizes that depend on data.
    Host(fn(&mut Host) -> Result<Vec<Tensor>>),
    /// `If`, which is traced through where its condition is known.
    Branch,
}

impl Operator {
    pub const fn exact(name: &'static str, lower: for<'t> fn(&Operation<'t>) -> Outputs<'t>) -> Self {
        Self { name, kind: Kind::Exact(lower) }
    }

    pub const fn math(name: &'static str, lower: for<'t> fn(&Operation<'t>) -> Outputs<'t>) -> Self {
        Self { name, kind: Kind::Math(lower) }
    }

    pub const fn host(name: &'static str, run: fn(&mut Host) -> Result<Vec<Tensor>>) -> Self {
        Self { name, kind: Kind::Host(run) }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        FAMILIES.iter().copied().flatten()
    }
}
