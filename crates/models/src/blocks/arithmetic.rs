//! Arithmetic on whole matrices. An axis of size 1 repeats.

use hotshoe_graph::{Binary, Op, Unary, ValueId};
use hotshoe_tensor::Result;

use crate::scope::Scope;

pub fn add(scope: &Scope, left: ValueId, right: ValueId) -> Result<ValueId> {
    scope.push(Op::Binary { function: Binary::Add, left, right })
}

pub fn multiply(scope: &Scope, left: ValueId, right: ValueId) -> Result<ValueId> {
    scope.push(Op::Binary { function: Binary::Mul, left, right })
}

pub fn scaled(scope: &Scope, input: ValueId, factor: f64) -> Result<ValueId> {
    multiply(scope, input, scope.scalar(factor as f32)?)
}

pub fn sigmoid(scope: &Scope, input: ValueId) -> Result<ValueId> {
    scope.push(Op::Unary { function: Unary::Sigmoid, input })
}

pub fn tanh(scope: &Scope, input: ValueId) -> Result<ValueId> {
    scope.push(Op::Unary { function: Unary::Tanh, input })
}

/// `cap * tanh(input / cap)`.
pub fn soft_capped(scope: &Scope, input: ValueId, cap: f64) -> Result<ValueId> {
    scaled(scope, tanh(scope, scaled(scope, input, cap.recip())?)?, cap)
}
