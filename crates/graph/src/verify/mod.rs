//! The typing rule of each op.

mod attention;
mod coarse;
mod experts;
mod general;
mod recurrent;

use hotshoe_tensor::{DType, Result, bail, ensure};

use crate::{Dim, Graph, Op, ValueId, ValueType, View, Window};

/// The types of `op`'s results, or why its inputs do not fit together.
pub(crate) fn result_types(graph: &Graph, op: &Op) -> Result<Vec<ValueType>> {
    let known = |id: &ValueId| id.0 < graph.values.len();
    ensure!(op.inputs().iter().all(known), InvalidArgument, "an input belongs to another graph");
    let check = Checker(graph);
    let result = match op {
        Op::Embedding { table, ids } => matrix(check.indices(*ids)?, check.parameter::<2>(*table)?[1]),
        Op::GatherRows { input, rows } => matrix(check.indices(*rows)?, check.matrix(*input)?.1),
        Op::RmsNorm { input, scale, .. } => check.rms_norm(*input, *scale)?,
        Op::MatMul { input, projections, residual, .. } => return check.matmul(*input, projections, *residual),
        Op::GatedMatMul { input, gate, up, .. } => {
            check.same(check.projection(*input, up)?, &check.projection(*input, gate)?, "the up projection")?
        }
        Op::Gate { gate, up, .. } => {
            let (rows, width) = check.matrix(*gate)?;
            check.same(check.ty(*up).clone(), &matrix(rows, width), "what is gated")?
        }
        Op::LowRank(op) => check.low_rank(op)?,
        Op::Route(op) => return check.route(op),
        Op::RoutedGate { input, experts, gate, up, .. } => check.routed_gate(*input, experts, [gate, up])?,
        Op::RoutedMatMul { input, experts, projection, weights, residual } => {
            check.routed_matmul([*input, *weights], experts, projection, *residual)?
        }
        Op::CausalConv(op) => check.causal_conv(op)?,
        Op::DeltaRule(op) => check.delta_rule(op)?,
        Op::RopeTable { positions, frequencies, other, .. } => {
            for (other, like) in other.iter().flatten().zip([positions, frequencies]) {
                check.same(check.ty(*other).clone(), check.ty(*like), "an operand of the other rope")?;
            }
            matrix(check.indices(*positions)?, 2 * check.parameter::<1>(*frequencies)?[0])
        }
        Op::Rope { input, table, head_dim, .. } => check.rope(*input, *table, *head_dim)?,
        Op::PagedAttention(op) => check.paged_attention(op)?,
        Op::Store(op) => return check.store(op).map(|_| Vec::new()),
        Op::PackedAttention(op) => check.packed_attention(op)?,
        Op::Attention(op) => check.attention(op)?,
        Op::LayerNorm { input, scale, bias, .. } => {
            let width = check.rows(*input, DType::F32)?;
            [*scale].into_iter().chain(*bias).try_for_each(|id| check.vector(id, DType::F32, width))?;
            check.ty(*input).clone()
        }
        Op::Softmax { input } => check.rows(*input, DType::F32).map(|_| check.ty(*input).clone())?,
        Op::Conv(op) => check.conv(op)?,
        Op::IntegerMatMul(op) => check.integer_matmul(op)?,
        Op::Sample(op) => check.sample(op)?,
        Op::DynamicQuantize { input } => {
            let codes = ValueType { dtype: DType::U8, ..check.of_dtype(*input, DType::F32)?.clone() };
            return Ok(vec![codes, ValueType::fixed(DType::F32, &[]), ValueType::fixed(DType::U8, &[])]);
        }
        Op::Unary { function, input } => check.unary(*function, *input)?,
        Op::Binary { function, left, right } => check.binary(*function, *left, *right)?,
        Op::Select { condition, then, otherwise } => {
            check.of_dtype(*condition, DType::Bool)?;
            let dtype = check.of_dtype(*otherwise, check.ty(*then).dtype)?.dtype;
            ValueType { dtype, shape: check.broadcast(&[*condition, *then, *otherwise])? }
        }
        Op::Cast { input, dtype } => ValueType { dtype: *dtype, ..check.ty(*input).clone() },
        Op::Reshape { input, ty } => check.reshape(*input, ty)?,
        Op::Copy(view) => ValueType::fixed(check.view(view)?, &view.shape),
        Op::Concat { inputs, axis } => check.concat(inputs, *axis)?,
        Op::Gather { input, axis, indices } => check.gather(*input, *axis, indices)?,
        Op::Scatter { input, indices, updates, combine } => {
            check.same(check.ty(*updates).clone(), &check.gather(*input, 0, indices)?, "the update")?;
            combine.map_or(Ok(()), |function| check.folds(function, *input))?;
            check.ty(*input).clone()
        }
        Op::Reduce { function, input, axes } => check.fold(*function, *input, axes.clone(), Some(1))?,
        Op::Cumulative { function, input, axis } => check.fold(*function, *input, *axis..axis + 1, None)?,
        Op::Pool { function, input, axis, window } => {
            check.fold(*function, *input, *axis..axis + 1, Some(places(window)?))?
        }
        Op::TopK { input, count, .. } => check.top_k(*input, *count)?,
        Op::BatchMatMul { left, right } => check.batch_matmul(left, right)?,
    };
    ensure!(!result.dtype.is_quantized(), InvalidArgument, "no op makes {} values", result.dtype);
    // This keeps every product of sizes from overflowing.
    result.dtype.byte_len(&result.shape.iter().filter_map(|dim| dim.fixed()).collect::<Vec<_>>())?;
    Ok(vec![result])
}

fn matrix(rows: Dim, width: usize) -> ValueType {
    ValueType { dtype: DType::F32, shape: vec![rows, Dim::Fixed(width)] }
}

/// The places of a window whose arithmetic cannot overflow.
fn places(window: &Window) -> Result<usize> {
    let Window { size, stride, dilation, padding, places } = *window;
    let sound =
        size.min(stride).min(dilation) > 0 && size.max(stride).max(dilation).max(padding).max(places) >> 31 == 0;
    ensure!(sound, InvalidArgument, "{window:?} must have a size, a stride and a dilation from 1 to 2^31");
    Ok(places)
}

struct Checker<'a>(&'a Graph);

impl<'a> Checker<'a> {
    fn ty(&self, id: ValueId) -> &'a ValueType {
        &self.0.value(id).ty
    }

    fn refuse<T>(&self, id: ValueId, wanted: &str) -> Result<T> {
        bail!(InvalidArgument, "{} is {}, but must be {wanted}", self.0.label(id), self.0.describe(self.ty(id)))
    }

    fn of_dtype(&self, id: ValueId, dtype: DType) -> Result<&'a ValueType> {
        if self.ty(id).dtype == dtype { Ok(self.ty(id)) } else { self.refuse(id, dtype.name()) }
    }

    fn same(&self, found: ValueType, wanted: &ValueType, what: &str) -> Result<ValueType> {
        let describe = |ty| self.0.describe(ty);
        ensure!(found == *wanted, InvalidArgument, "{what} is {}, but must be {}", describe(&found), describe(wanted));
        Ok(found)
    }

    /// A view that stays within its input; gives its dtype.
    fn view(&self, view: &View) -> Result<DType> {
        let ty = self.ty(view.input);
        match ty.fixed_len() {
            Some(count) if view.fits(count) => Ok(ty.dtype),
            _ => self.refuse(view.input, &format!("of a fixed size that holds {view}")),
        }
    }
}
