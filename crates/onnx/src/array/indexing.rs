//! Reading and writing at computed indices, which are int32 or int64 and count from the end if they are negative.

use hotshoe_graph::{Binary, Op, ValueId};
use hotshoe_tensor::{DType, Result, ensure};

use super::{Array, broadcast_shapes};

impl Array<'_> {
    /// NumPy's `take`: `axis` gives way to the shape of `indices`.
    pub fn take(self, axis: usize, indices: Self) -> Result<Self> {
        let size = self.size(axis)? as i64;
        if indices.rank() == 0 && matches!(indices.dtype(), DType::I32 | DType::I64) && indices.known()?.is_some() {
            let index: i64 = indices.item()?;
            ensure!(
                (-size..size).contains(&index),
                InvalidArgument,
                "index {index} is out of range for an axis of size {size}"
            );
            return self.at(axis, index.rem_euclid(size) as usize);
        }
        self.index(axis, &[indices])
    }

    /// NumPy's `self[:, ..., indices[0], indices[1], ...]`, from `axis` on. The indices repeat to one shape.
    pub fn index(self, axis: usize, indices: &[Self]) -> Result<Self> {
        self.trace.push(Op::Gather { input: self.dense()?, axis, indices: together(indices)?.0 })
    }

    /// NumPy's `take_along_axis`, where `indices` may be smaller than this array along the other axes.
    pub fn take_along(self, axis: usize, indices: Self) -> Result<Self> {
        self.index(0, &self.coordinates(axis, indices)?)
    }

    /// A copy with `self[indices[0], indices[1], ...] = updates`, where the indices and the updates repeat as needed.
    pub fn scatter(self, indices: &[Self], updates: Self, combine: Option<Binary>) -> Result<Self> {
        let (ids, shape) = together(indices)?;
        let updates = updates.broadcast_to(&[&shape, self.shape().get(ids.len()..).unwrap_or_default()].concat())?;
        self.trace.push(Op::Scatter { input: self.dense()?, indices: ids, updates: updates.dense()?, combine })
    }

    /// The indices into every axis that go with `indices` into `axis`: along the others, an element's own.
    pub fn coordinates(self, axis: usize, indices: Self) -> Result<Vec<Self>> {
        let rank = self.rank();
        ensure!(
            indices.rank() == rank,
            InvalidArgument,
            "indices of shape {:?} must be of rank {rank}",
            indices.shape()
        );
        self.size(axis)?;
        (0..rank).map(|other| if other == axis { Ok(indices) } else { indices.places(other) }).collect()
    }

    /// Each element's index along `axis`, as int64. The other axes have size 1.
    pub fn places(self, axis: usize) -> Result<Self> {
        let (size, mut shape) = (self.size(axis)?, vec![1; self.rank()]);
        shape[axis] = size;
        self.trace.iota(size)?.reshape(&shape)
    }
}

/// The indices repeated to one shape, and that shape.
fn together(indices: &[Array]) -> Result<(Vec<ValueId>, Vec<usize>)> {
    let shape = indices.iter().try_fold(Vec::new(), |shape, indices| broadcast_shapes(&shape, indices.shape()))?;
    Ok((indices.iter().map(|indices| indices.broadcast_to(&shape)?.dense()).collect::<Result<_>>()?, shape))
}
