//! The typing rules of a mixture of experts.

use hotshoe_tensor::{DType, Result, ensure};

use super::{Checker, matrix};
use crate::{Dim, Epilogue, Experts, Projection, Route, ValueId, ValueType};

impl Checker<'_> {
    pub(super) fn route(&self, op: &Route) -> Result<Vec<ValueType>> {
        let ((rows, count), top) = (self.matrix(op.logits)?, op.top);
        ensure!((1..=count).contains(&top), InvalidArgument, "cannot choose {top} of {count} experts");
        op.scales.map_or(Ok(()), |scales| self.vector(scales, DType::F32, count))?;
        Ok(vec![ValueType { dtype: DType::I32, ..matrix(rows, top) }, matrix(rows, top)])
    }

    pub(super) fn routed_gate(&self, input: ValueId, experts: &Experts, both: [&Projection; 2]) -> Result<ValueType> {
        let (rows, inputs) = self.matrix(input)?;
        let top = self.top(experts, rows)?;
        let [gate, up] = both.map(|projection| self.stacked(projection, experts.count, inputs));
        self.same(matrix(rows, top * up?), &matrix(rows, top * gate?), "the up projection")
    }

    pub(super) fn routed_matmul(
        &self,
        [input, weights]: [ValueId; 2],
        experts: &Experts,
        projection: &Projection,
        residual: Option<ValueId>,
    ) -> Result<ValueType> {
        let (rows, width) = self.matrix(input)?;
        let top = self.top(experts, rows)?;
        ensure!(width.is_multiple_of(top), InvalidArgument, "{width} values do not divide among {top} experts");
        self.same(self.ty(weights).clone(), &matrix(rows, top), "the weights")?;
        let outputs = self.stacked(projection, experts.count, width / top)?;
        self.epilogue(matrix(rows, outputs), &Epilogue { residual, ..Epilogue::default() })
    }

    /// How many experts each of `rows` has.
    fn top(&self, experts: &Experts, rows: Dim) -> Result<usize> {
        match self.of_dtype(experts.chosen, DType::I32)?.shape[..] {
            [found, Dim::Fixed(top @ 1..)] if found == rows && top <= experts.count => Ok(top),
            _ => self.refuse(experts.chosen, "a row of experts for each token"),
        }
    }

    /// The outputs of each of `count` experts.
    fn stacked(&self, projection: &Projection, count: usize, inputs: usize) -> Result<usize> {
        let [rows, columns] = self.parameter(projection.weight)?;
        if columns != inputs || !rows.is_multiple_of(count) {
            return self.refuse(projection.weight, &format!("{count} matrices that are {inputs} wide"));
        }
        projection.bias.map_or(Ok(()), |bias| self.vector(bias, DType::F32, rows))?;
        Ok(rows / count)
    }
}
