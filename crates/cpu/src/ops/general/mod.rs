//! The general ops, which take any shape and many dtypes.

mod elementwise;
mod folds;
mod indexing;
mod layout;
mod repeat;
mod rows;

use hotshoe_graph::Op;
use hotshoe_kernels::{
    Scratch,
    general::{Fold, Ranking},
};
use hotshoe_tensor::Result;

use self::elementwise::operator;
use super::{LIGHT_GRAIN, Machine};
use crate::{frame::Operands, pool::Team};

/// The elements of one item of work: few enough to share out evenly, and whole cache lines.
const ITEM: usize = 1 << 10;

/// Runs `op`, whose sole result `out` is not empty. Gives false, with nothing done, if it has no kernel for its dtype.
pub(super) fn run(
    machine: &Machine,
    op: &Op,
    operands: &Operands,
    out: &mut [u8],
    staging: &mut Scratch,
) -> Result<bool> {
    let (view, shape) = (|id: &_| operands.view(*id), operands.result_shapes().next().unwrap_or_default());
    let views = |ids: &[_]| ids.iter().map(view).collect::<Result<Vec<_>>>();
    let fold = |function: &_, id: &_| Fold::of(operator(*function), machine.graph.value(*id).ty.dtype);
    match op {
        Op::Unary { function, input } => return Ok(elementwise::unary(machine, *function, view(input)?, out)),
        Op::Binary { function, left, right } => {
            return elementwise::binary(machine, *function, [view(left)?, view(right)?], shape, out);
        }
        Op::Select { condition, then, otherwise } => {
            elementwise::select(machine, [view(condition)?, view(then)?, view(otherwise)?], shape, out);
        }
        Op::Cast { input, dtype } => elementwise::cast(machine, view(input)?, *dtype, out)?,
        Op::Copy(arrangement) => layout::copy(machine, arrangement, view(&arrangement.input)?, out),
        Op::Concat { inputs, axis } => layout::concat(machine, &views(inputs)?, shape[..*axis].iter().product(), out),
        Op::Gather { input, axis, indices } => {
            indexing::gather(machine, view(input)?, *axis, &views(indices)?, out, staging)?;
        }
        Op::Scatter { input, indices, updates, combine } => {
            let combine = match combine.map(|function| fold(&function, input)) {
                Some(None) => return Ok(false),
                combine => combine.flatten(),
            };
            indexing::scatter(machine, view(input)?, &views(indices)?, (view(updates)?, combine), out, staging)?;
        }
        Op::Reduce { function, input, axes } => {
            return folds::reduce(machine, operator(*function), view(input)?, axes.clone(), out, staging);
        }
        Op::Cumulative { function, input, axis } => {
            let Some(fold) = fold(function, input) else { return Ok(false) };
            folds::cumulative(machine, fold, view(input)?, *axis, out);
        }
        Op::Pool { function, input, axis, window } => {
            let Some(fold) = fold(function, input) else { return Ok(false) };
            folds::pool(machine, fold, view(input)?, *axis, *window, out);
        }
        Op::TopK { input, count, largest } => {
            let Some(kernel) = Ranking::kernel(view(input)?.dtype()) else { return Ok(false) };
            let ranking = Ranking { width: machine.graph.width(*input), count: *count, largest: *largest };
            rows::top_k(machine, kernel, ranking, view(input)?, out);
        }
        Op::Softmax { input } => rows::softmax(machine, operands.matrix(*input)?, out),
        Op::LayerNorm { input, scale, bias, epsilon } => {
            let bias = bias.map(|bias| operands.slice(bias)).transpose()?;
            rows::layer_norm(machine, operands.slice(*input)?, (operands.slice(*scale)?, bias), *epsilon, out);
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// The threads that are worth waking for `cost` plain passes over this many `bytes`.
fn team(machine: &Machine, bytes: usize, cost: usize) -> Team {
    machine.team.limited(bytes.saturating_mul(cost), 2 * LIGHT_GRAIN * size_of::<f32>())
}
