//! Finds GELU and SiLU in their formulas.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use hotshoe_tensor::{DType, Result};

use super::rewriter::{Rewriter, either_way, is_near, operands};
use crate::{Activation, Binary, Op, Unary, ValueId};

/// How many products deep the factors of a formula lie, at most.
const DEPTH: usize = 3;

/// Each is `coefficient * x * gate(x)`, multiplied in any order.
pub(super) fn activation(graph: &mut Rewriter, op: &Op, shape: &[usize]) -> Result<Option<ValueId>> {
    let found = factors(graph, op, None).and_then(|(_, gates)| {
        gates.into_iter().find_map(|gate| {
            let (activation, x, wanted) = gate_of(graph, gate)?;
            let (coefficient, factors) = factors(graph, op, Some(x))?;
            let is_pair =
                either_way(factors.try_into().ok()?, |a, b| (graph.same(a, x) && graph.same(b, gate)).then_some(()));
            let fits = graph.dtype(x) == DType::F32 && graph.len(x) == shape.iter().product();
            is_pair.filter(|()| fits && coefficient == wanted).map(|()| (activation, x))
        })
    });
    found.map(|(activation, input)| graph.push(Op::Unary { function: Unary::Activate(activation), input })).transpose()
}

/// The activation that has this gate, its argument, and its coefficient.
fn gate_of(graph: &Rewriter, gate: ValueId) -> Option<(Activation, ValueId, f32)> {
    if let Some(x) = graph.unary(gate, Unary::Sigmoid) {
        return Some((Activation::Silu, x, 1.0));
    }
    let (curve, _) = graph.shifted(graph.op(gate)?).filter(|&(_, shift)| shift == 1.0)?;
    let scaled_by = |function, wanted| {
        let (inner, scale) = graph.scaled(graph.op(graph.unary(curve, function)?)?)?;
        is_near(scale, wanted).then_some(inner)
    };
    if let Some(x) = scaled_by(Unary::Erf, FRAC_1_SQRT_2) {
        return Some((Activation::Gelu, x, 0.5));
    }
    either_way(graph.binary(scaled_by(Unary::Tanh, FRAC_2_PI.sqrt())?, Binary::Add)?, |x, cubic| {
        let coefficient = power(graph, cubic, x, 3).filter(|_| graph.len(x) == graph.len(gate))?;
        is_near(coefficient, 0.044715).then_some((Activation::GeluTanh, x, 0.5))
    })
}

/// `c`, if a value is `c * x^exponent`.
pub(super) fn power(graph: &Rewriter, id: ValueId, x: ValueId, exponent: usize) -> Option<f32> {
    let (coefficient, factors) = factors(graph, graph.op(id)?, Some(x))?;
    (factors.len() == exponent && factors.iter().all(|&factor| graph.same(factor, x))).then_some(coefficient)
}

/// Takes a product apart into a number and arrays of one size, but never looks into `whole`.
fn factors(graph: &Rewriter, op: &Op, whole: Option<ValueId>) -> Option<(f32, Vec<ValueId>)> {
    let (mut coefficient, mut factors) = split(graph, op)?;
    for _ in 1..DEPTH {
        for factor in std::mem::take(&mut factors) {
            let inner = graph.op(factor).filter(|_| whole.is_none_or(|whole| !graph.same(factor, whole)));
            let (scale, parts) = inner.and_then(|op| split(graph, op)).unwrap_or_else(|| (1.0, vec![factor]));
            coefficient *= scale;
            factors.extend(parts);
        }
    }
    Some((coefficient, factors))
}

fn split(graph: &Rewriter, op: &Op) -> Option<(f32, Vec<ValueId>)> {
    if let Some((x, scale)) = graph.scaled(op) {
        return Some((scale, vec![x]));
    }
    if let Some([x, exponent]) = operands(op, Binary::Pow) {
        return graph
            .scalar(exponent)
            .filter(|exponent| [2.0, 3.0].contains(exponent))
            .map(|count| (1.0, vec![x; count as usize]));
    }
    operands(op, Binary::Mul).filter(|&[a, b]| graph.shape(a) == graph.shape(b)).map(|pair| (1.0, pair.into()))
}
