//! Finds layer and RMS normalization in their formulas. Their scale and bias join them later, as any epilogue does.

use hotshoe_tensor::Result;

use super::{
    activations::power,
    rewriter::{Rewriter, either_way, operands},
};
use crate::{Binary, Op, Unary, ValueId};

/// `x / sqrt(mean(x²) + epsilon)`, where `x` may be `y - mean(y)`.
pub(super) fn norm(graph: &mut Rewriter, op: &Op, _: &[usize]) -> Result<Option<ValueId>> {
    let Some((x, width, epsilon)) = divided_by_rms(graph, op) else { return Ok(None) };
    let centred = graph.binary(x, Binary::Sub).filter(|&[y, mean]| {
        row_mean(graph, mean)
            .is_some_and(|(of, own)| graph.same(of, y) && own == width && is_per_row(graph, mean, y, width))
    });
    let (input, scale) = (centred.map_or(x, |[y, _]| y), graph.filled(1.0, &[width])?);
    let input =
        if graph.width(input) == width { input } else { graph.reshape(input, &[graph.len(input) / width, width])? };
    let op = if centred.is_some() {
        Op::LayerNorm { input, scale, bias: None, epsilon }
    } else {
        Op::RmsNorm { input, scale, epsilon }
    };
    graph.push(op).map(Some)
}

/// `x`, the width of its rows, and epsilon.
fn divided_by_rms(graph: &Rewriter, op: &Op) -> Option<(ValueId, usize, f32)> {
    let matches = |x, divisor, per_row| {
        let (mean, epsilon) = graph.shifted(graph.op(graph.unary(divisor, Unary::Sqrt)?)?)?;
        let (squares, width) = row_mean(graph, mean)?;
        (power(graph, squares, x, 2)? == 1.0 && is_per_row(graph, per_row, x, width)).then_some((x, width, epsilon))
    };
    match operands(op, Binary::Div) {
        Some([x, divisor]) => matches(x, divisor, divisor),
        None => either_way(operands(op, Binary::Mul)?, |x, inverse| {
            let [_, divisor] = graph.binary(inverse, Binary::Div).filter(|&[one, _]| graph.scalar(one) == Some(1.0))?;
            matches(x, divisor, inverse)
        }),
    }
}

/// The array and the width of its rows, if a value holds the mean of each.
fn row_mean(graph: &Rewriter, id: ValueId) -> Option<(ValueId, usize)> {
    let [sum, count] = graph.binary(id, Binary::Div)?;
    let Op::Reduce { function: Binary::Add, input, axes } = graph.op(sum)? else { return None };
    let (shape, width) = (graph.shape(*input), graph.len(*input).checked_div(graph.len(sum))?);
    let along_rows = width > 0 && shape[axes.end..].iter().all(|&size| size == 1);
    (along_rows && graph.scalar(count)? == width as f32).then_some((*input, width))
}

/// Whether `operand`, beside `whole` in one op, repeats along each of its rows and in no other way.
fn is_per_row(graph: &Rewriter, operand: ValueId, whole: ValueId, width: usize) -> bool {
    let (own, full) = (graph.shape(operand), graph.shape(whole));
    let leading = own.iter().rposition(|&size| size != 1).map_or(0, |last| last + 1);
    own[..leading] == full[..leading] && graph.len(operand) * width == graph.len(whole)
}
