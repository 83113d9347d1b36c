//! The values that pass from one segment to the next.

use std::{collections::BTreeMap, sync::Arc};

use hotshoe_runtime::Weight;
use hotshoe_tensor::{DType, Result, Tensor, TensorView, error};

use crate::model::Name;

/// A stored value up to this many elements is folded into the graphs that read it, since it may be a shape.
const LARGEST_KNOWN: usize = 16;

/// One value. Tensors are contiguous and aligned.
#[derive(Clone)]
pub(super) enum Held<'a> {
    /// An argument of the call.
    Borrowed(TensorView<'a>),
    /// Made in this call, and shared with nothing outside it.
    Computed(Tensor),
    /// An argument or a result that is on a GPU.
    Resident(Tensor),
    /// Of use to the tracer: small, and made from shapes and stored values alone.
    Known(Tensor),
    /// Made from stored values alone.
    Weight(Arc<Weight>),
}

impl Held<'_> {
    pub fn stored(label: &str, tensor: Tensor) -> Result<Self> {
        let len: usize = tensor.shape().iter().product();
        let is_small = len <= 1 || len <= LARGEST_KNOWN && (tensor.shape().len() == 1 || !tensor.dtype().is_float());
        Ok(if is_small {
            Self::Known(tensor.contiguous()?.view()?.to_tensor()?)
        } else {
            Self::Weight(Weight::stored(label, tensor))
        })
    }

    /// The elements, unless this is a weight or is on a GPU.
    pub fn view(&self) -> Option<TensorView<'_>> {
        match self {
            Self::Borrowed(view) => Some(*view),
            Self::Computed(tensor) | Self::Known(tensor) => tensor.view().ok(),
            Self::Weight(_) | Self::Resident(_) => None,
        }
    }

    /// A tensor on the host that shares no memory with this value.
    pub fn copied(&self) -> Result<Tensor> {
        match self {
            Self::Borrowed(view) => view.to_tensor(),
            Self::Computed(tensor) | Self::Known(tensor) => tensor.view()?.to_tensor(),
            Self::Resident(tensor) => tensor.on_host(),
            Self::Weight(weight) => weight.read()?.view()?.to_tensor(),
        }
    }

    /// A tensor that shares no memory with anything outside the call.
    pub fn into_tensor(self) -> Result<Tensor> {
        if let Self::Computed(tensor) = self { Ok(tensor) } else { self.copied() }
    }
}

/// What a segment assumes of a value that it reads.
pub(super) enum Guard {
    Type(DType, Vec<usize>),
    Contents(Tensor),
    Weight(Arc<Weight>),
}

impl Guard {
    pub fn admits(&self, held: &Held) -> bool {
        match (self, held, held.view()) {
            (Self::Weight(wanted), Held::Weight(weight), _) => Arc::ptr_eq(wanted, weight),
            (Self::Type(dtype, shape), Held::Resident(tensor), _) => {
                tensor.dtype() == *dtype && tensor.shape() == shape
            }
            (Self::Contents(_), Held::Resident(_), _) => {
                held.copied().is_ok_and(|copy| self.admits(&Held::Computed(copy)))
            }
            (Self::Type(dtype, shape), _, Some(view)) => view.dtype() == *dtype && view.shape() == shape,
            (Self::Contents(wanted), _, Some(view)) => {
                (view.dtype(), view.shape(), Some(view.bytes()))
                    == (wanted.dtype(), wanted.shape(), wanted.bytes().ok())
            }
            _ => false,
        }
    }
}

/// The values that are alive in one call, over the model's stored ones.
pub(super) struct Values<'a> {
    stored: &'a [Option<Held<'static>>],
    live: BTreeMap<Name, Held<'a>>,
}

impl<'a> Values<'a> {
    pub fn new(stored: &'a [Option<Held<'static>>]) -> Self {
        Self { stored, live: BTreeMap::new() }
    }

    pub fn get(&self, name: Name) -> Result<&Held<'a>> {
        self.live.get(&name).or(self.stored[name.0].as_ref()).ok_or_else(|| error!(Internal, "{name:?} has no value"))
    }

    /// Whether a value is the same in every call.
    pub fn is_stored(&self, name: Name) -> bool {
        self.stored[name.0].is_some()
    }

    pub fn set(&mut self, name: Name, held: Held<'a>) {
        self.live.insert(name, held);
    }

    pub fn forget(&mut self, name: Name) {
        self.live.remove(&name);
    }
}
