//! Taking an axis as groups of neighbours, such as heads or blocks.

use hotshoe_tensor::{Result, ensure};

use super::Array;

impl Array<'_> {
    /// Makes two axes of one.
    pub fn split_axis(self, axis: usize, sizes: [usize; 2]) -> Result<Self> {
        self.size(axis)?;
        self.reshape(&[&self.shape()[..axis], &sizes, &self.shape()[axis + 1..]].concat())
    }

    /// Makes one axis of `axis` and the next.
    pub fn merge_axes(self, axis: usize) -> Result<Self> {
        let size = self.size(axis)? * self.size(axis + 1)?;
        self.reshape(&[&self.shape()[..axis], &[size], &self.shape()[axis + 2..]].concat())
    }

    /// NumPy's `repeat`.
    pub fn repeat_each(self, axis: usize, times: usize) -> Result<Self> {
        let single = self.unsqueeze(axis + 1)?;
        let mut shape = single.shape().to_vec();
        shape[axis + 1] = times;
        single.broadcast_to(&shape)?.merge_axes(axis)
    }

    /// From `[batch, tokens, heads * dim]` to `[batch, heads, tokens, dim]`.
    pub fn split_heads(self, heads: usize) -> Result<Self> {
        let [_, _, width] = self.sizes()?;
        let divides = heads > 0 && width.is_multiple_of(heads);
        ensure!(divides, InvalidArgument, "a width of {width} does not divide into {heads} heads");
        self.split_axis(2, [heads, width / heads])?.move_axis(2, 1)
    }

    /// Undoes [`split_heads`](Self::split_heads).
    pub fn merge_heads(self) -> Result<Self> {
        self.move_axis(1, 2)?.merge_axes(2)
    }
}
