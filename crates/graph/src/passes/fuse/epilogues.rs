//! Moves what follows a product or a norm into it: factors and biases for each column, a residual, an activation.

use hotshoe_tensor::{DType, Result};

use super::rewriter::{Rewriter, either_way, operands};
use crate::{Binary, Conv, Epilogue, IntegerMatMul, Op, Projection, Unary, ValueId, View};

/// A larger constant, such as the infinity that makes a mask, could overflow terms whose sum it does not.
const LARGEST_FACTOR: f32 = 1e18;

/// An op that can take on more work, in a form that all of them share.
struct Open {
    op: Op,
    shape: Vec<usize>,
    /// What a factor for each column multiplies: the rows of a matrix, or a vector.
    factor: ValueId,
    epilogue: Epilogue,
}

impl Open {
    /// The op that makes a value, if nothing else needs the value as it is.
    fn of(graph: &Rewriter, id: ValueId) -> Option<Self> {
        let op = graph.op(id).filter(|_| graph.is_private(id))?;
        let (factor, epilogue) = match op {
            Op::MatMul { projections, residual, activation, .. } => (
                projections[0].weight,
                Epilogue { bias: projections[0].bias, residual: *residual, activation: *activation },
            ),
            Op::Conv(op) => (op.weight, op.epilogue),
            Op::IntegerMatMul(op) => op.scaled?,
            Op::LayerNorm { scale, bias, .. } => (*scale, Epilogue { bias: *bias, ..Epilogue::default() }),
            Op::RmsNorm { scale, input, .. } if graph.len(*scale) == graph.width(*input) => {
                (*scale, Epilogue::default())
            }
            _ => return None,
        };
        epilogue.activation.is_none().then(|| Self {
            op: op.clone(),
            shape: graph.shape(graph.root(id)),
            factor,
            epilogue,
        })
    }

    fn width(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// Appends the op with its new parts, if it has a place for each.
    fn close(self, graph: &mut Rewriter) -> Result<Option<ValueId>> {
        let Self { factor, epilogue: epilogue @ Epilogue { bias, residual, activation }, .. } = self;
        let is_bare = residual.is_none() && activation.is_none();
        let op = match self.op {
            Op::MatMul { input, .. } => {
                Op::MatMul { input, projections: vec![Projection { weight: factor, bias }], residual, activation }
            }
            Op::Conv(op) => Op::Conv(Conv { weight: factor, epilogue, ..op }),
            Op::IntegerMatMul(op) => Op::IntegerMatMul(IntegerMatMul { scaled: Some((factor, epilogue)), ..op }),
            Op::LayerNorm { input, epsilon, .. } if is_bare => Op::LayerNorm { input, scale: factor, bias, epsilon },
            Op::RmsNorm { input, epsilon, .. } if is_bare && bias.is_none() => {
                Op::RmsNorm { input, scale: factor, epsilon }
            }
            _ => return Ok(None),
        };
        graph.push(op).map(Some)
    }
}

/// An integer product that is cast to float32 is one with factors of 1.
pub(super) fn cast(graph: &mut Rewriter, op: &Op, _: &[usize]) -> Result<Option<ValueId>> {
    let &Op::Cast { input, dtype: DType::F32 } = op else { return Ok(None) };
    let Some(Op::IntegerMatMul(product)) = graph.op(input).filter(|_| graph.is_private(input)).cloned() else {
        return Ok(None);
    };
    let scaled = Some((graph.filled(1.0, &[graph.len(product.weight_zero)])?, Epilogue::default()));
    product.scaled.is_none().then(|| graph.push(Op::IntegerMatMul(IntegerMatMul { scaled, ..product }))).transpose()
}

pub(super) fn factor(graph: &mut Rewriter, op: &Op, shape: &[usize]) -> Result<Option<ValueId>> {
    let Some((mut open, other)) = per_column(graph, op, Binary::Mul, shape) else { return Ok(None) };
    if graph.constant(other).is_some_and(|factors| factors.iter().any(|factor| factor.abs() > LARGEST_FACTOR)) {
        return Ok(None);
    }
    // Scaling a matrix at each call would cost more than scaling its product.
    let is_matrix = graph.shape(open.factor).len() == 2;
    if open.epilogue.residual.is_some() || is_matrix && (graph.varies(other) || graph.varies(open.factor)) {
        return Ok(None);
    }
    let (width, factors) = (open.width(), columns(graph, other, open.width())?);
    open.epilogue.bias = open
        .epilogue
        .bias
        .map(|left| graph.push(Op::Binary { function: Binary::Mul, left, right: factors }))
        .transpose()?;
    open.factor = if !is_matrix && graph.uniform(open.factor) == Some(1.0) {
        factors
    } else {
        let right = if is_matrix { graph.reshape(factors, &[width, 1])? } else { factors };
        graph.push(Op::Binary { function: Binary::Mul, left: open.factor, right })?
    };
    open.close(graph)
}

pub(super) fn bias(graph: &mut Rewriter, op: &Op, shape: &[usize]) -> Result<Option<ValueId>> {
    let Some((mut open, other)) = per_column(graph, op, Binary::Add, shape) else { return Ok(None) };
    let right = columns(graph, other, open.width())?;
    open.epilogue.bias = Some(
        open.epilogue.bias.map_or(Ok(right), |left| graph.push(Op::Binary { function: Binary::Add, left, right }))?,
    );
    open.close(graph)
}

pub(super) fn residual(graph: &mut Rewriter, op: &Op, _: &[usize]) -> Result<Option<ValueId>> {
    let pair = operands(op, Binary::Add).filter(|&[a, b]| graph.shape(a) == graph.shape(b));
    let is_free =
        |open: &Open| open.epilogue.residual.is_none() && !matches!(open.op, Op::LayerNorm { .. } | Op::RmsNorm { .. });
    let found = pair.and_then(|pair| either_way(pair, |id, other| Some((Open::of(graph, id).filter(is_free)?, other))));
    let Some((mut open, other)) = found else { return Ok(None) };
    open.epilogue.residual = Some(graph.reshape(other, &open.shape)?);
    open.close(graph)
}

pub(super) fn activation(graph: &mut Rewriter, op: &Op, _: &[usize]) -> Result<Option<ValueId>> {
    let &Op::Unary { function: Unary::Activate(activation), input } = op else { return Ok(None) };
    let Some(mut open) = Open::of(graph, input) else { return Ok(None) };
    open.epilogue.activation = Some(activation);
    open.close(graph)
}

/// `activation(gate(x)) * up(x)`.
pub(super) fn gate(graph: &mut Rewriter, op: &Op, _: &[usize]) -> Result<Option<ValueId>> {
    let projected = |id| match graph.op(id).filter(|_| graph.is_private(id))? {
        Op::MatMul { input, projections, residual: None, activation } => Some((*input, projections[0], *activation)),
        _ => None,
    };
    let pair = operands(op, Binary::Mul).filter(|&[a, b]| graph.shape(a) == graph.shape(b));
    let found = pair.and_then(|pair| {
        either_way(pair, |gate, up| {
            let ((input, gate, Some(activation)), (other, up, None)) = (projected(gate)?, projected(up)?) else {
                return None;
            };
            let fits = graph.same(input, other) && graph.shape(gate.weight) == graph.shape(up.weight);
            fits.then_some(Op::GatedMatMul { input, gate, up, activation })
        })
    });
    found.map(|op| graph.push(op)).transpose()
}

/// The open operand of `op`, whose result is of `shape`, and the other, which has one element or one for each column.
fn per_column(graph: &Rewriter, op: &Op, function: Binary, shape: &[usize]) -> Option<(Open, ValueId)> {
    either_way(operands(op, function)?, |id, other| {
        let open = Open::of(graph, id).filter(|_| graph.shape(id) == shape)?;
        let is_row = graph.len(other) == open.width() && graph.width(other) == open.width();
        (is_row || graph.len(other) == 1).then_some((open, other))
    })
}

/// What [`per_column`] found, as a vector.
fn columns(graph: &mut Rewriter, id: ValueId, width: usize) -> Result<ValueId> {
    if graph.len(id) == width {
        return graph.reshape(graph.root(id), &[width]);
    }
    graph.push(Op::Copy(View { input: id, offset: 0, shape: vec![width], strides: vec![0] }))
}
