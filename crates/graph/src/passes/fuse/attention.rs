//! Finds attention in two batched products with a softmax between them, and drops copies that only rearrange.

use hotshoe_tensor::Result;

use super::rewriter::{Rewriter, either_way, operands};
use crate::{Attention, Binary, Op, Unary, ValueId, View};

/// How many steps may lie between the first product and the softmax.
const MOST_STEPS: usize = 4;

/// What is done to the scores.
enum Step {
    Scale(f32),
    /// With the shape of the sum.
    Add(ValueId, Vec<usize>),
    /// Where the condition is `hides`, a score gives way to `filler`. With the shape of the result.
    Hide {
        condition: ValueId,
        hides: bool,
        filler: f32,
        shape: Vec<usize>,
    },
}

/// A copy of a copy reads the original, and one that changes nothing goes.
pub(super) fn copy(graph: &mut Rewriter, op: &Op, _: &[usize]) -> Result<Option<ValueId>> {
    let Op::Copy(view) = op else { return Ok(None) };
    let direct = graph.past_copies(view.clone());
    if direct.is_contiguous() && direct.len() == graph.len(direct.input) {
        return Ok(Some(direct.input));
    }
    (direct != *view).then(|| graph.push(Op::Copy(direct))).transpose()
}

pub(super) fn attention(graph: &mut Rewriter, op: &Op, _: &[usize]) -> Result<Option<ValueId>> {
    let Op::BatchMatMul { left: weights, right: value } = op else { return Ok(None) };
    let (softmax, zero_nan) =
        without_nan_guard(graph, weights.input).map_or((weights.input, false), |inner| (inner, true));
    let Some(&Op::Softmax { input }) = graph.op(softmax) else { return Ok(None) };
    let Some((query, key, steps)) = scores(graph, input, MOST_STEPS) else { return Ok(None) };
    let ([queries, dim], [_, keys]) = (last_two(&query), last_two(&key));
    let is_whole = weights.is_contiguous() && weights.len() == graph.len(input);
    if !is_whole || dim == 0 || last_two(weights) != [queries, keys] || graph.width(input) != keys {
        return Ok(None);
    }

    let (mut scale, mut mask) = (1.0, None::<(ValueId, Vec<usize>)>);
    for step in steps {
        let (addend, shape) = match step {
            Step::Scale(_) if mask.is_some() => return Ok(None),
            Step::Scale(factor) => {
                scale *= factor;
                continue;
            }
            Step::Add(addend, shape) => (addend, shape),
            // An earlier mask would be replaced here, not added to.
            Step::Hide { .. } if mask.is_some() => return Ok(None),
            Step::Hide { condition, hides, filler, shape } => {
                let [then, otherwise] =
                    if hides { [filler, 0.0] } else { [0.0, filler] }.map(|x| graph.filled(x, &vec![1; shape.len()]));
                (graph.push(Op::Select { condition, then: then?, otherwise: otherwise? })?, shape)
            }
        };
        mask = Some(match mask {
            None => (addend, shape),
            Some((left, earlier)) if earlier == shape => {
                (graph.push(Op::Binary { function: Binary::Add, left, right: addend })?, shape)
            }
            Some(_) => return Ok(None),
        });
    }

    // Exporters may merge the batch and the heads for the products, and part them for the mask.
    let matrices = weights.len() / (queries * keys);
    let shapes = mask.iter().map(|(_, shape)| shape).chain([&query.shape, &weights.shape]);
    let batch = shapes
        .filter(|shape| shape.len() == 4 && shape[0] * shape[1] == matrices)
        .map(|shape| shape[0])
        .next()
        .unwrap_or(1);
    let four = |view: &View, [rows, columns]: [usize; 2]| view.reshaped(&[batch, matrices / batch, rows, columns]);
    let mask = mask.map(|(mask, shape)| four(&repeated(graph, mask, &shape), [queries, keys]));
    let key = four(&key, [dim, keys]).map(|key| key.permuted(&[0, 1, 3, 2]));
    let (Some(query), Some(key), Some(value), None | Some(Some(_))) =
        (four(&query, [queries, dim]), key, four(value, last_two(value)), &mask)
    else {
        return Ok(None);
    };
    let [query, key] = [query, key].map(|view| unscaled(graph, view, &mut scale));
    let (value, mask) = (graph.past_copies(value), mask.flatten().map(|mask| graph.past_copies(mask)));
    let result = graph.push(Op::Attention(Attention { query, key, value, mask, scale, zero_nan }))?;
    graph.push(Op::Copy(View::dense(result, &graph.shape(result)).permuted(&[0, 2, 1, 3]))).map(Some)
}

fn last_two(view: &View) -> [usize; 2] {
    [view.shape[view.shape.len() - 2], view.shape[view.shape.len() - 1]]
}

/// `x`, if a value is `where(isnan(x), 0, x)`.
fn without_nan_guard(graph: &Rewriter, id: ValueId) -> Option<ValueId> {
    let &Op::Select { condition, then, otherwise } = graph.op(id)? else { return None };
    let tested = graph.binary(graph.unary(condition, Unary::Not)?, Binary::Equal)?;
    let fits = graph.shape(condition) == graph.shape(otherwise) && graph.len(condition) == graph.len(tested[0]);
    (fits && graph.scalar(then)? == 0.0 && tested.iter().all(|&x| graph.same(x, otherwise))).then_some(otherwise)
}

/// The query, the transposed key, and the steps from their product to a value.
fn scores(graph: &Rewriter, id: ValueId, steps_left: usize) -> Option<(View, View, Vec<Step>)> {
    let op = graph.op(id)?;
    if let Op::BatchMatMul { left, right } = op {
        return Some((left.clone(), right.clone(), Vec::new()));
    }
    let (steps_left, shape) = (steps_left.checked_sub(1)?, || graph.shape(graph.root(id)));
    let after = |inner: ValueId, step: Step| {
        let (query, key, mut steps) = scores(graph, inner, steps_left).filter(|_| graph.len(inner) == graph.len(id))?;
        steps.push(step);
        Some((query, key, steps))
    };
    if let Some((inner, factor)) = graph.scaled(op) {
        return after(inner, Step::Scale(factor));
    }
    if let &Op::Select { condition, then, otherwise } = op {
        return either_way([then, otherwise], |inner, filler| {
            let (hides, filler) = (filler == then, graph.scalar(filler).filter(|&filler| filler < Attention::HIDES)?);
            after(inner, Step::Hide { condition, hides, filler, shape: shape() })
        });
    }
    either_way(operands(op, Binary::Add)?, |inner, addend| after(inner, Step::Add(addend, shape())))
}

/// An operand as it repeats to fill `shape`.
fn repeated(graph: &Rewriter, id: ValueId, shape: &[usize]) -> View {
    let own = View::dense(id, &graph.shape(id));
    View {
        shape: shape.to_vec(),
        strides: own.axes().map(|(size, stride)| if size == 1 { 0 } else { stride }).collect(),
        ..own
    }
}

/// Moves the numbers that a query or a key was multiplied by into `scale`.
fn unscaled(graph: &Rewriter, mut view: View, scale: &mut f32) -> View {
    loop {
        view = graph.past_copies(view);
        let Some((input, factor)) = graph.op(view.input).and_then(|op| graph.scaled(op)) else { return view };
        (view.input, *scale) = (input, *scale * factor);
    }
}
