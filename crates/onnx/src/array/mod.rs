//! The arrays that operators are written with. They behave as NumPy's do, but record a graph instead of computing.
//!
//! Transposing, slicing and repeating only change an array's strides, and an elementwise op keeps the order that its
//! operands have in memory. So a chain of convolutions stays channels-last, though ONNX says otherwise at every step.

mod attention;
mod elementwise;
mod folds;
mod grouping;
mod indexing;
mod layout;
mod norms;
mod products;
mod trace;

pub(crate) use attention::Attending;
use hotshoe_graph::{ValueId, View};
use hotshoe_tensor::{DType, Element, Result, Tensor, convert, ensure, error};
pub(crate) use layout::broadcast_shapes;
pub(crate) use trace::{Trace, Traced, tabulate};

/// A value of a [`Trace`], of known dtype and shape.
#[derive(Clone, Copy)]
pub(crate) struct Array<'t> {
    trace: &'t Trace,
    layout: &'t Layout,
}

struct Layout {
    dtype: DType,
    view: View,
}

impl<'t> Array<'t> {
    pub fn trace(self) -> &'t Trace {
        self.trace
    }

    pub fn dtype(self) -> DType {
        self.layout.dtype
    }

    pub fn shape(self) -> &'t [usize] {
        &self.layout.view.shape
    }

    /// The shape of an array that must be of this rank.
    pub fn sizes<const RANK: usize>(self) -> Result<[usize; RANK]> {
        let shape = self.shape();
        shape
            .try_into()
            .map_err(|_| error!(InvalidArgument, "an array has shape {shape:?}, but must be of rank {RANK}"))
    }

    pub fn rank(self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn len(self) -> usize {
        self.layout.view.len()
    }

    /// The axis that `axis` means, counting from the end if it is negative.
    pub fn axis(self, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank())
    }

    /// For an op that reads through strides.
    pub fn view(self) -> &'t View {
        &self.layout.view
    }

    /// For an op that reads a dense value, which is made now if need be.
    pub fn dense(self) -> Result<ValueId> {
        self.trace.dense(self.layout)
    }

    /// A value that holds the same elements in order, and that is the result of real work where one is.
    pub fn flat(self) -> Result<ValueId> {
        if self.trace.is_whole(self.view()) { Ok(self.view().input) } else { self.dense() }
    }

    /// Whether it depends on an argument of the call. What does not is computed once.
    pub fn varies(self) -> bool {
        self.trace.varies(self.view().input)
    }

    /// The elements, if they are small and were folded.
    pub fn known(self) -> Result<Option<Tensor>> {
        if self.trace.constant_of(self.view().input).is_none() {
            return Ok(None);
        }
        Ok(self.trace.constant_of(self.dense()?))
    }

    /// The elements, cast to `T`, of a small array that decides a shape or a branch.
    ///
    /// If the model computes them, this ends the segment, and each new content is traced anew: do not ask for data.
    pub fn contents<T: Element>(self) -> Result<Vec<T>> {
        const LIMIT: usize = 1 << 20;
        ensure!(
            self.len() <= LIMIT,
            InvalidArgument,
            "an array of shape {:?} is too large to decide a shape",
            self.shape()
        );
        let (tensor, mut values) = (self.trace.contents(self.flat()?)?, vec![T::zeroed(); self.len()]);
        convert::convert(self.dtype(), tensor.bytes()?, T::DTYPE, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// [`contents`](Self::contents), for an array of one element.
    pub fn item<T: Element>(self) -> Result<T> {
        ensure!(self.len() == 1, InvalidArgument, "an array has shape {:?}, but must hold one element", self.shape());
        Ok(self.contents()?[0])
    }

    fn with_view(self, view: View) -> Self {
        self.trace.viewed(self.dtype(), view)
    }
}

/// The one of `rank` axes that `axis` means, counting from the end if it is negative.
pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank);
    resolved.ok_or_else(|| error!(InvalidArgument, "axis {axis} is out of range for rank {rank}"))
}

/// [`resolve_axis`] for each of `axes`, which must all differ.
pub(crate) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut seen = vec![false; rank];
    let resolve = |&axis| {
        let axis = resolve_axis(axis, rank)?;
        ensure!(!std::mem::replace(&mut seen[axis], true), InvalidArgument, "the axes {axes:?} name axis {axis} twice");
        Ok(axis)
    };
    axes.iter().map(resolve).collect()
}

/// Integers that must not be negative. `what` names them in the error.
pub(crate) fn sizes_of(what: &str, values: &[i64]) -> Result<Vec<usize>> {
    let sizes = values.iter().map(|&value| usize::try_from(value)).collect::<Result<_, _>>();
    sizes.map_err(|_| error!(InvalidArgument, "{what} is {values:?}, but must not be negative"))
}
