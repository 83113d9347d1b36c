//! Operations along whole axes.

use hotshoe_graph::{Binary, Op, Unary, ValueId, View, Window};
use hotshoe_tensor::{DType, Result};

use super::{Array, layout::place_of};

impl Array<'_> {
    /// Folds each of `axes`, which are left with size 1.
    pub fn reduce(self, function: Binary, axes: &[usize]) -> Result<Self> {
        axes.iter().try_for_each(|&axis| self.size(axis).map(drop))?;
        let order = self.memory_order();
        let mut places: Vec<_> = axes.iter().map(|&axis| place_of(axis, &order)).collect();
        places.sort_unstable();
        places.dedup();
        let mut result = self.permute(&order)?;
        for run in places.chunk_by(|a, b| a + 1 == *b).rev() {
            result =
                self.trace.push(Op::Reduce { function, input: result.dense()?, axes: run[0]..run[0] + run.len() })?;
        }
        result.unpermute(&order)
    }

    pub fn sum(self, axes: &[usize]) -> Result<Self> {
        self.reduce(Binary::Add, axes)
    }

    pub fn mean(self, axes: &[usize]) -> Result<Self> {
        let count: usize = (0..self.rank()).filter(|axis| axes.contains(axis)).map(|axis| self.shape()[axis]).product();
        self.sum(axes)?.div(count as f64)
    }

    /// Folds each prefix along `axis`.
    pub fn cumulative(self, function: Binary, axis: usize) -> Result<Self> {
        self.along(axis, |input, axis| Op::Cumulative { function, input, axis })
    }

    /// Folds each place of a window along `axis`. Padding takes no part.
    pub fn pool(self, function: Binary, axis: usize, window: Window) -> Result<Self> {
        self.along(axis, |input, axis| Op::Pool { function, input, axis, window })
    }

    /// [`take`](Self::take), for a vector of indices. The result keeps this array's order in memory.
    pub fn pick(self, axis: usize, indices: Self) -> Result<Self> {
        let indices = indices.dense()?;
        self.along(axis, |input, axis| Op::Gather { input, axis, indices: vec![indices] })
    }

    /// The int64 places of the `count` best elements along `axis`, best first and in order among ties.
    pub fn top_k(self, axis: usize, count: usize, largest: bool) -> Result<Self> {
        self.along_last(axis, |input| Op::TopK { input, count, largest })
    }

    pub fn softmax(self, axis: usize) -> Result<Self> {
        if self.dtype() == DType::F32 && self.len() > 0 {
            return self.along_last(axis, |input| Op::Softmax { input });
        }
        let weights = self.sub(self.reduce(Binary::Max, &[axis])?)?.exp()?;
        weights.div(weights.sum(&[axis])?)
    }

    /// The logarithm of a sum, which stays accurate where a term of 1 dwarfs the others, as in a softmax.
    pub fn log_of_sum(self, axes: &[usize]) -> Result<Self> {
        let ones = self.equal(1.0)?.cast(self.dtype())?;
        let (count, rest) = (ones.sum(axes)?, self.sub(ones)?.sum(axes)?);
        count.equal(0.0)?.select(rest.log()?, count.sub(1.0)?.add(rest)?.unary(Unary::Log1p)?)
    }

    /// [`log`](Self::log), which is [`log_of_sum`](Self::log_of_sum) if this array is a sum of exponentials.
    pub fn careful_log(self) -> Result<Self> {
        if let Some(Op::Reduce { function: Binary::Add, input, axes }) = self.trace.producer(self.view().input)
            && let Some(Op::Unary { function: Unary::Exp, .. }) = self.trace.producer(input)
        {
            let input = self.trace.array(input).log_of_sum(&Vec::from_iter(axes))?.dense()?;
            return Ok(self.with_view(View { input, ..self.view().clone() }));
        }
        self.log()
    }

    fn along(self, axis: usize, op: impl Fn(ValueId, usize) -> Op) -> Result<Self> {
        self.size(axis)?;
        let order = self.memory_order();
        self.trace.push(op(self.permute(&order)?.dense()?, place_of(axis, &order)))?.unpermute(&order)
    }

    fn along_last(self, axis: usize, op: impl Fn(ValueId) -> Op) -> Result<Self> {
        let last = self.axis(-1)?;
        self.trace.push(op(self.move_axis(axis, last)?.dense()?))?.move_axis(last, axis)
    }
}
