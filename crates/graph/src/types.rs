//! Types of values, whose dimensions may be known only at a call.

use hotshoe_tensor::DType;

/// A dimension whose size comes from a call's arguments, such as the number of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbol(pub(crate) usize);

/// The size of one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    /// The same in every call.
    Fixed(usize),
    /// Given by each call.
    Symbolic(Symbol),
}

/// The element type and shape of a value. Values are dense and row-major.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueType {
    /// The element type. A weight is float32 here, however it is stored.
    pub dtype: DType,
    /// The axes, outermost first.
    pub shape: Vec<Dim>,
}

impl ValueType {
    /// A float32 matrix with `width` columns.
    pub(crate) fn matrix(rows: Dim, width: usize) -> Self {
        Self { dtype: DType::F32, shape: vec![rows, Dim::Fixed(width)] }
    }

    /// The shape, if no axis is symbolic.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None }).collect()
    }
}

/// The size of every symbol of a graph in one call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bindings(pub(crate) Vec<usize>);

impl Bindings {
    /// The size of `dim` in this call.
    pub fn size(&self, dim: Dim) -> usize {
        match dim {
            Dim::Fixed(size) => size,
            Dim::Symbolic(symbol) => self.0[symbol.0],
        }
    }

    /// The shape of a value in this call.
    pub fn shape(&self, value: &ValueType) -> Vec<usize> {
        value.shape.iter().map(|&dim| self.size(dim)).collect()
    }
}
