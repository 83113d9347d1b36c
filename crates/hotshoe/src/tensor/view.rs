//! Borrowed arguments.

use crate::{BufferUsage, DType, Element, Result, Tensor};

/// An argument that is lent to one blocking call: a slice of yours, or a [`Tensor::view`].
#[derive(Clone, Copy, Debug)]
pub struct TensorView<'a>(Lent<'a>);

#[derive(Clone, Copy, Debug)]
enum Lent<'a> {
    Slice(hotshoe_tensor::TensorView<'a>),
    Tensor(&'a Tensor),
}

impl<'a> TensorView<'a> {
    /// Views `data`, which must hold exactly the elements of `shape`, in row-major order.
    pub fn new<T: Element>(data: &'a [T], shape: &'a [usize]) -> Result<Self> {
        hotshoe_tensor::TensorView::new(data, shape).map(Lent::Slice).map(Self)
    }

    /// Views little-endian elements or blocks, which need not be aligned.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self> {
        hotshoe_tensor::TensorView::from_bytes(dtype, shape, bytes).map(Lent::Slice).map(Self)
    }

    /// Its elements, if a function may read them on the host as they lie.
    pub(crate) fn in_place(&self) -> Option<hotshoe_tensor::TensorView<'a>> {
        match self.0 {
            Lent::Slice(view) => Some(view),
            Lent::Tensor(tensor) => tensor.used_for(BufferUsage::DISPATCH).ok()?.view().ok(),
        }
    }

    /// The tensor, or a copy of the slice.
    pub(crate) fn owned(&self) -> Result<Tensor> {
        match self.0 {
            Lent::Slice(view) => view.to_tensor().map(Tensor::new),
            Lent::Tensor(tensor) => Ok(tensor.clone()),
        }
    }
}

impl Tensor {
    /// Lends it to a call, whatever its strides and device.
    pub fn view(&self) -> TensorView<'_> {
        TensorView(Lent::Tensor(self))
    }
}
