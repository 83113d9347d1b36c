//! Einstein's summation, as a chain of matrix products from left to right.

use hotshoe_tensor::{Result, bail, ensure};

use super::{Attributes, Operation, Operator, Outputs};
use crate::array::{Array, broadcast_shapes};

pub(super) const OPERATORS: &[Operator] = &[Operator::math("Einsum", einsum)];

/// Names an axis. The order is that of an output that the equation leaves out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that `...` stands for, of which the last is -1.
    Elided(isize),
    Letter(char),
}

fn einsum<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (equation, inputs) = (op.require("equation", Attributes::text)?.replace(' ', ""), op.inputs()?);
    let (terms, output) = parse(&equation, &inputs)?;
    let mut labels = output.clone();
    for label in terms.concat() {
        if !labels.contains(&label) {
            labels.push(label);
        }
    }
    let operands = inputs.into_iter().zip(terms).map(|(input, term)| align(input, term, &labels));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let fit = operands.iter().try_fold(Vec::new(), |shape, operand| broadcast_shapes(&shape, operand.shape()));
    ensure!(fit.is_ok(), InvalidArgument, "axes that have one label in {equation:?} differ in size");

    let (mut result, summed) = (operands[0], Vec::from_iter(output.len()..labels.len()));
    for (index, &operand) in operands.iter().enumerate().skip(1) {
        let is_done = |axis: &usize| operands[index + 1..].iter().all(|later| later.shape()[*axis] == 1);
        result = contract(result, operand, &summed.iter().copied().filter(is_done).collect::<Vec<_>>())?;
    }
    Ok(vec![sum(result, &summed)?.squeeze_all(&summed)?])
}

/// The labels of each input's axes, and those of the output's.
fn parse(equation: &str, inputs: &[Array]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let (left, right) = equation.split_once("->").map_or((equation, None), |(left, right)| (left, Some(right)));
    let count = inputs.len();
    ensure!(left.split(',').count() == count, Malformed, "the equation {equation:?} is not one for {count} inputs");
    let (mut terms, mut most_elided) = (Vec::new(), 0);
    for (text, input) in left.split(',').zip(inputs) {
        let elided = input.rank().saturating_sub(parse_term(text, 0)?.len());
        let term = parse_term(text, elided)?;
        ensure!(term.len() == input.rank(), InvalidArgument, "{text:?} does not fit shape {:?}", input.shape());
        most_elided = most_elided.max(elided);
        terms.push(term);
    }

    let mut all = terms.concat();
    all.sort_unstable();
    let Some(right) = right else {
        let kept = all.chunk_by(Label::eq).filter(|same| matches!(same, [_] | [Label::Elided(_), ..]));
        return Ok((terms, kept.map(|same| same[0]).collect()));
    };
    let output = parse_term(right, most_elided)?;
    let sound = output.iter().enumerate().all(|(place, label)| all.contains(label) && !output[..place].contains(label));
    ensure!(sound, Malformed, "the output of {equation:?} has a label twice, or one that no input has");
    Ok((terms, output))
}

/// The labels of a term in which `...` stands for this many axes.
fn parse_term(text: &str, elided: usize) -> Result<Vec<Label>> {
    let letters = |part: &str| -> Result<Vec<Label>> {
        if !part.chars().all(|letter| letter.is_ascii_alphabetic()) {
            bail!(Malformed, "the term {text:?} must hold only letters and one `...`");
        }
        Ok(part.chars().map(Label::Letter).collect())
    };
    let Some((before, after)) = text.split_once("...") else { return letters(text) };
    Ok([letters(before)?, (-(elided as isize)..0).map(Label::Elided).collect(), letters(after)?].concat())
}

/// Gives `x`, whose axes are `own`, one axis for each of `labels`. Those that it lacks have size 1.
fn align<'t>(mut x: Array<'t>, mut own: Vec<Label>, labels: &[Label]) -> Result<Array<'t>> {
    for axis in (0..own.len()).rev() {
        if let Some(first) = own[..axis].iter().position(|&label| label == own[axis]) {
            x = x.diagonal(first, axis)?;
            own.remove(axis);
        }
    }
    let mut order = Vec::new();
    for label in labels {
        let axis = own.iter().position(|other| other == label);
        order.push(axis.unwrap_or(x.rank()));
        if axis.is_none() {
            x = x.unsqueeze(x.rank())?;
        }
    }
    x.permute(&order)
}

fn sum<'t>(x: Array<'t>, axes: &[usize]) -> Result<Array<'t>> {
    x.sum(&axes.iter().copied().filter(|&axis| x.shape()[axis] != 1).collect::<Vec<_>>())
}

/// The product of two aligned arrays, with the axes `summed` left of size 1.
fn contract<'t>(a: Array<'t>, b: Array<'t>, summed: &[usize]) -> Result<Array<'t>> {
    let (inner, private): (Vec<usize>, Vec<_>) =
        summed.iter().partition(|&&axis| a.shape()[axis] != 1 && b.shape()[axis] != 1);
    let (a, b) = (sum(a, &private)?, sum(b, &private)?);
    if inner.is_empty() {
        return a.mul(b);
    }
    let (rows, others): (Vec<_>, Vec<_>) =
        (0..a.rank()).filter(|axis| !inner.contains(axis)).partition(|&axis| b.shape()[axis] == 1);
    let (columns, batch): (Vec<_>, Vec<_>) = others.into_iter().partition(|&axis| a.shape()[axis] == 1);

    let sizes = |x: Array, axes: &[usize]| axes.iter().map(|&axis| x.shape()[axis]).collect::<Vec<_>>();
    let matrices = |x: Array<'t>, [down, across, absent]: [&[usize]; 3]| {
        let matrix = [down, across].map(|axes| sizes(x, axes).iter().product());
        x.permute(&[&batch, down, across, absent].concat())?.reshape(&[&sizes(x, &batch)[..], &matrix].concat())
    };
    let product = matrices(a, [&rows, &inner, &columns])?.matmul(matrices(b, [&inner, &columns, &rows])?)?;
    let shape = [sizes(a, &batch), sizes(a, &rows), sizes(b, &columns), vec![1; inner.len()]].concat();
    product.reshape(&shape)?.unpermute(&[batch, rows, columns, inner].concat())
}
