//! The typing rules of the coarse ops.

use hotshoe_tensor::{DType, Result, ensure};

use super::{Checker, matrix, places};
use crate::{Conv, Dim, Epilogue, IntegerMatMul, LowRank, Projection, Sample, ValueId, ValueType};

impl Checker<'_> {
    /// Rows of `dtype`, along any leading axes; gives their width.
    pub(super) fn rows(&self, id: ValueId, dtype: DType) -> Result<usize> {
        match self.ty(id).shape.last() {
            Some(&Dim::Fixed(width @ 1..)) if self.ty(id).dtype == dtype => Ok(width),
            _ => self.refuse(id, &format!("{dtype} rows of a fixed width")),
        }
    }

    /// A float32 matrix; gives its rows and columns.
    pub(super) fn matrix(&self, id: ValueId) -> Result<(Dim, usize)> {
        match (self.ty(id).dtype, &self.ty(id).shape[..]) {
            (DType::F32, &[rows, Dim::Fixed(width @ 1..)]) => Ok((rows, width)),
            _ => self.refuse(id, "a float32 matrix with a fixed width"),
        }
    }

    /// An int32 vector; gives its length.
    pub(super) fn indices(&self, id: ValueId) -> Result<Dim> {
        match (self.ty(id).dtype, &self.ty(id).shape[..]) {
            (DType::I32, &[length]) => Ok(length),
            _ => self.refuse(id, "an int32 vector"),
        }
    }

    /// A float32 value of fixed shape, as a weight is; gives that shape.
    pub(super) fn parameter<const RANK: usize>(&self, id: ValueId) -> Result<[usize; RANK]> {
        self.fixed(id, DType::F32)
    }

    fn fixed<const RANK: usize>(&self, id: ValueId, dtype: DType) -> Result<[usize; RANK]> {
        match self.of_dtype(id, dtype)?.fixed_shape().and_then(|shape| <[usize; RANK]>::try_from(shape).ok()) {
            Some(shape) if !shape.contains(&0) => Ok(shape),
            _ => self.refuse(id, &format!("a non-empty weight of rank {RANK}")),
        }
    }

    pub(super) fn vector(&self, id: ValueId, dtype: DType, length: usize) -> Result<()> {
        if self.fixed(id, dtype)? == [length] { Ok(()) } else { self.refuse(id, &format!("{length} long")) }
    }

    pub(super) fn rms_norm(&self, input: ValueId, scale: ValueId) -> Result<ValueType> {
        let (width, [run]) = (self.rows(input, DType::F32)?, self.parameter(scale)?);
        ensure!(width.is_multiple_of(run), InvalidArgument, "the width {width} is no multiple of the scale's {run}");
        Ok(self.ty(input).clone())
    }

    /// The float32 result of multiplying rows of `dtypes[0]` by a matrix of `dtypes[1]`.
    fn product(&self, input: ValueId, weight: ValueId, dtypes: [DType; 2]) -> Result<ValueType> {
        let (width, [outputs, inputs]) = (self.rows(input, dtypes[0])?, self.fixed(weight, dtypes[1])?);
        if inputs != width {
            return self.refuse(weight, &format!("{width} wide, as its input is"));
        }
        let leading = &self.ty(input).shape[..self.ty(input).shape.len() - 1];
        Ok(ValueType { dtype: DType::F32, shape: [leading, &[Dim::Fixed(outputs)]].concat() })
    }

    pub(super) fn epilogue(&self, result: ValueType, epilogue: &Epilogue) -> Result<ValueType> {
        let outputs = result.shape.last().and_then(|dim| dim.fixed()).unwrap_or(0);
        epilogue.bias.map_or(Ok(()), |bias| self.vector(bias, DType::F32, outputs))?;
        epilogue.residual.map_or(Ok(result.clone()), |id| self.same(self.ty(id).clone(), &result, "the residual"))
    }

    pub(super) fn projection(&self, input: ValueId, projection: &Projection) -> Result<ValueType> {
        let result = self.product(input, projection.weight, [DType::F32; 2])?;
        self.epilogue(result, &Epilogue { bias: projection.bias, ..Epilogue::default() })
    }

    pub(super) fn matmul(
        &self,
        input: ValueId,
        all: &[Projection],
        residual: Option<ValueId>,
    ) -> Result<Vec<ValueType>> {
        ensure!(!all.is_empty(), InvalidArgument, "there is no projection");
        let sole = all.len() == 1 || residual.is_none();
        ensure!(sole, InvalidArgument, "a residual needs one projection, not {}", all.len());
        let epilogue = Epilogue { residual, ..Epilogue::default() };
        all.iter().map(|projection| self.epilogue(self.projection(input, projection)?, &epilogue)).collect()
    }

    pub(super) fn low_rank(&self, op: &LowRank) -> Result<ValueType> {
        let ((rows, _), (_, outputs)) = (self.matrix(op.input)?, self.matrix(op.base)?);
        if self.indices(op.slots)? != rows {
            return self.refuse(op.slots, "as long as the input");
        }
        let rises = !op.updates.is_empty() && op.updates.is_sorted_by(|a, b| a.slot < b.slot);
        ensure!(rises, InvalidArgument, "there must be at least one update, and their slots must rise");
        for update in &op.updates {
            self.product(op.input, update.down, [DType::F32; 2])?;
            let [rank, _] = self.parameter(update.down)?;
            self.same(self.ty(update.up).clone(), &matrix(Dim::Fixed(outputs), rank), "an up factor")?;
        }
        self.same(self.ty(op.base).clone(), &matrix(rows, outputs), "the base")
    }

    pub(super) fn integer_matmul(&self, op: &IntegerMatMul) -> Result<ValueType> {
        let result = self.product(op.input, op.weight, [DType::U8, DType::I8])?;
        let [outputs, _] = self.fixed(op.weight, DType::I8)?;
        self.vector(op.weight_zero, DType::I8, outputs)?;
        if self.of_dtype(op.input_zero, DType::U8)?.fixed_len() != Some(1) {
            return self.refuse(op.input_zero, "one element");
        }
        let Some((scale, epilogue)) = &op.scaled else { return Ok(ValueType { dtype: DType::I32, ..result }) };
        self.vector(*scale, DType::F32, outputs)?;
        self.epilogue(result, epilogue)
    }

    pub(super) fn conv(&self, op: &Conv) -> Result<ValueType> {
        let (channels, [outputs, inputs]) = (self.rows(op.input, DType::F32)?, self.parameter(op.weight)?);
        let (input, groups) = (&self.ty(op.input).shape, op.groups);
        if input.len() != op.windows.len() + 2 {
            return self.refuse(op.input, &format!("of rank {}", op.windows.len() + 2));
        }
        let divides = channels.is_multiple_of(groups) && outputs.is_multiple_of(groups);
        ensure!(
            divides,
            InvalidArgument,
            "{channels} channels and {outputs} outputs do not divide into {groups} groups"
        );
        let mut shape = vec![input[0]];
        op.windows.iter().try_for_each(|window| places(window).map(|places| shape.push(Dim::Fixed(places))))?;
        shape.push(Dim::Fixed(outputs));
        let wanted = op.windows.iter().fold(channels / groups, |count, window| count.saturating_mul(window.size));
        ensure!(
            inputs == wanted,
            InvalidArgument,
            "a filter has {inputs} weights, but its window holds {wanted} values"
        );
        self.epilogue(ValueType { dtype: DType::F32, shape }, &op.epilogue)
    }

    pub(super) fn rope(&self, input: ValueId, table: ValueId, head_dim: usize) -> Result<ValueType> {
        let ((rows, width), (_, rotated)) = (self.matrix(input)?, self.matrix(table)?);
        ensure!(width.is_multiple_of(head_dim), InvalidArgument, "{width} values are no whole heads of {head_dim}");
        let fits = rotated <= head_dim && rotated.is_multiple_of(2);
        ensure!(fits, InvalidArgument, "cannot rotate {rotated} values of a head of {head_dim}");
        self.same(self.ty(table).clone(), &matrix(rows, rotated), "the table")?;
        Ok(matrix(rows, width))
    }

    pub(super) fn sample(&self, op: &Sample) -> Result<ValueType> {
        let ((rows, _), changes) = (self.matrix(op.logits)?, self.indices(op.changed)?);
        self.same(self.ty(op.filters).clone(), &matrix(rows, 4), "the filters")?;
        self.same(self.ty(op.counts).clone(), &ValueType { dtype: DType::I32, ..matrix(rows, 4) }, "the counts")?;
        self.same(self.ty(op.changes).clone(), &matrix(changes, 3), "the changes")?;
        Ok(ValueType { dtype: DType::I32, shape: vec![rows] })
    }
}
