//! Matrix products and convolutions.

use hotshoe_graph::{Conv, Epilogue, Op, Projection, Window};
use hotshoe_tensor::{DType, Result, ensure};

use super::{Array, broadcast_shapes};

impl Array<'_> {
    /// NumPy's `matmul`.
    pub fn matmul(self, other: Self) -> Result<Self> {
        let misfit = || format!("cannot multiply shapes {:?} and {:?}", self.shape(), other.shape());
        ensure!(self.rank().min(other.rank()) > 0, InvalidArgument, "{}", misfit());
        if other.rank() == 1 {
            return self.matmul(other.unsqueeze(1)?).and_then(|column| column.squeeze(column.rank() - 1));
        }
        if self.rank() == 1 {
            return self.unsqueeze(0)?.matmul(other).and_then(|row| row.squeeze(row.rank() - 2));
        }
        let ((own, left), (others, right)) =
            (self.shape().split_at(self.rank() - 2), other.shape().split_at(other.rank() - 2));
        ensure!(left[1] == right[0], InvalidArgument, "{}", misfit());
        let batch = broadcast_shapes(own, others)?;

        let is_weight = self.varies() && !other.varies() && others.iter().all(|&size| size == 1);
        if is_weight && self.dtype() == DType::F32 && other.len() > 0 {
            let weight = other.reshape(right)?.transposed()?.dense()?;
            let projections = vec![Projection { weight, bias: None }];
            let op = Op::MatMul { input: self.dense()?, projections, residual: None, activation: None };
            return self.trace.push(op)?.reshape(&[&batch[..], &[left[0], right[1]]].concat());
        }
        let repeated = |array: Self, matrix: &[usize]| {
            array.broadcast_to(&[&batch[..], matrix].concat()).map(|array| array.view().clone())
        };
        self.trace.push(Op::BatchMatMul { left: repeated(self, left)?, right: repeated(other, right)? })
    }

    /// Convolves float32 `[batch, channels, positions...]` with `[outputs, channels / groups, taps...]`.
    pub fn conv(self, weight: Self, bias: Option<Self>, windows: &[Window], groups: usize) -> Result<Self> {
        let fits = self.rank() == windows.len() + 2 && weight.rank() == self.rank();
        let fits = fits && weight.shape()[2..].iter().eq(windows.iter().map(|window| &window.size));
        ensure!(fits, InvalidArgument, "cannot convolve {:?} with filters of shape {:?}", self.shape(), weight.shape());
        let (last, (outputs, filter)) = (self.rank() - 1, weight.shape().split_at(1));
        let op = Conv {
            input: self.move_axis(1, last)?.dense()?,
            weight: weight.move_axis(1, last)?.reshape(&[outputs[0], filter.iter().product()])?.dense()?,
            windows: windows.to_vec(),
            groups,
            epilogue: Epilogue { bias: bias.map(Self::dense).transpose()?, ..Epilogue::default() },
        };
        self.trace.push(Op::Conv(op))?.move_axis(last, 1)
    }
}
