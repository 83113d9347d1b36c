//! The typing rule of each op.

use hotshoe_tensor::{DType, Result, bail, ensure};

use crate::{Dim, Graph, Op, PagedAttention, Projection, Source, ValueId, ValueType};

/// The types of `op`'s results, or why its inputs do not fit together.
pub(crate) fn result_types(graph: &Graph, op: &Op) -> Result<Vec<ValueType>> {
    let known = |id: &ValueId| id.0 < graph.values.len();
    ensure!(op.inputs().iter().all(known), InvalidArgument, "an input belongs to another graph");
    let check = Checker(graph);
    let (rows, width) = match op {
        Op::Embedding { table, ids } => (check.indices(*ids)?, check.parameter::<2>(*table)?[1]),
        Op::GatherRows { input, rows } => (check.indices(*rows)?, check.matrix(*input)?.1),
        Op::RmsNorm { input, scale, .. } => {
            let (rows, width) = check.matrix(*input)?;
            let [run] = check.parameter(*scale)?;
            ensure!(
                width.is_multiple_of(run),
                InvalidArgument,
                "the width {width} is no multiple of the scale's {run}"
            );
            (rows, width)
        }
        Op::MatMul { input, projections, residual } => {
            ensure!(!projections.is_empty(), InvalidArgument, "there is no projection");
            let results: Vec<_> = projections.iter().map(|p| check.projection(*input, p)).collect::<Result<_>>()?;
            if let Some(residual) = residual {
                ensure!(results.len() == 1, InvalidArgument, "a residual needs one projection, not {}", results.len());
                check.same(check.matrix(*residual)?, results[0], "the residual")?;
            }
            return Ok(results.into_iter().map(|(rows, width)| ValueType::matrix(rows, width)).collect());
        }
        Op::GatedMatMul { input, gate, up, .. } => {
            check.same(check.projection(*input, up)?, check.projection(*input, gate)?, "the up projection")?
        }
        Op::RopeTable { positions, frequencies, .. } => {
            (check.indices(*positions)?, 2 * check.parameter::<1>(*frequencies)?[0])
        }
        Op::Rope { input, table, head_dim, .. } => {
            let (rows, width) = check.matrix(*input)?;
            let (table_rows, rotated) = check.matrix(*table)?;
            ensure!(
                width.is_multiple_of(*head_dim),
                InvalidArgument,
                "{width} values are no whole heads of {head_dim}"
            );
            let fits = rotated <= *head_dim && rotated.is_multiple_of(2);
            ensure!(fits, InvalidArgument, "cannot rotate {rotated} values of a head of {head_dim}");
            check.same((table_rows, rotated), (rows, rotated), "the table")?;
            (rows, width)
        }
        Op::PagedAttention(attention) => check.attention(attention)?,
    };
    Ok(vec![ValueType::matrix(rows, width)])
}

/// Rows and columns.
type Matrix = (Dim, usize);

struct Checker<'a>(&'a Graph);

impl Checker<'_> {
    fn is_parameter(&self, id: ValueId) -> bool {
        matches!(self.0.value(id).source, Source::Weight(_) | Source::Constant(_))
    }

    fn refuse<T>(&self, id: ValueId, wanted: &str) -> Result<T> {
        let found = self.0.describe(&self.0.value(id).ty);
        bail!(InvalidArgument, "{} is {found}, but must be {wanted}", self.0.label(id))
    }

    /// A float32 matrix of activations.
    fn matrix(&self, id: ValueId) -> Result<Matrix> {
        let ty = &self.0.value(id).ty;
        match (ty.dtype, &ty.shape[..]) {
            (DType::F32, &[rows, Dim::Fixed(width @ 1..)]) if !self.is_parameter(id) => Ok((rows, width)),
            _ => self.refuse(id, "a float32 matrix of activations with a fixed width"),
        }
    }

    /// An int32 vector; gives its length.
    fn indices(&self, id: ValueId) -> Result<Dim> {
        let ty = &self.0.value(id).ty;
        match (ty.dtype, &ty.shape[..]) {
            (DType::I32, &[length]) => Ok(length),
            _ => self.refuse(id, "an int32 vector"),
        }
    }

    /// A weight or constant; gives its shape.
    fn parameter<const RANK: usize>(&self, id: ValueId) -> Result<[usize; RANK]> {
        let shape = self.0.value(id).ty.fixed_shape().and_then(|shape| <[usize; RANK]>::try_from(shape).ok());
        match shape {
            Some(shape) if self.is_parameter(id) && !shape.contains(&0) => Ok(shape),
            _ => self.refuse(id, &format!("a non-empty weight of rank {RANK}")),
        }
    }

    fn same(&self, found: Matrix, wanted: Matrix, what: &str) -> Result<Matrix> {
        let describe = |(rows, width)| self.0.describe(&ValueType::matrix(rows, width));
        ensure!(found == wanted, InvalidArgument, "{what} is {}, but must be {}", describe(found), describe(wanted));
        Ok(found)
    }

    fn projection(&self, input: ValueId, projection: &Projection) -> Result<Matrix> {
        let (rows, width) = self.matrix(input)?;
        let [outputs, inputs] = self.parameter(projection.weight)?;
        if inputs != width {
            return self.refuse(projection.weight, &format!("{width} wide, as its input is"));
        }
        match projection.bias {
            Some(bias) if self.parameter(bias)? != [outputs] => self.refuse(bias, &format!("{outputs} long")),
            _ => Ok((rows, outputs)),
        }
    }

    fn attention(&self, op: &PagedAttention) -> Result<Matrix> {
        let Some(layer) = self.0.kv_layers.get(op.state.0) else {
            bail!(InvalidArgument, "the state belongs to another graph")
        };
        let (rows, width) = self.matrix(op.query)?;
        let kv_width = layer.kv_heads.saturating_mul(layer.head_dim);
        self.same(self.matrix(op.key)?, (rows, kv_width), "the key")?;
        self.same(self.matrix(op.value)?, (rows, kv_width), "the value")?;
        ensure!(
            width.is_multiple_of(kv_width),
            InvalidArgument,
            "a query of width {width} does not divide among {} KV heads of {}",
            layer.kv_heads,
            layer.head_dim
        );
        for per_token in [op.positions, op.page_starts] {
            if self.indices(per_token)? != rows {
                return self.refuse(per_token, "as long as the query");
            }
        }
        self.indices(op.page_table)?;
        ensure!(op.window != Some(0), InvalidArgument, "a window must hold at least one position");
        Ok((rows, width))
    }
}
