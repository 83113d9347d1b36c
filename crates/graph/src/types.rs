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

impl Dim {
    /// The size, unless it is symbolic.
    pub fn fixed(self) -> Option<usize> {
        if let Self::Fixed(size) = self { Some(size) } else { None }
    }
}

/// The element type and shape of a value. Values are dense and row-major.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueType {
    /// The element type. A weight that is float32 here may be stored in any float or block type.
    pub dtype: DType,
    /// The axes, outermost first.
    pub shape: Vec<Dim>,
}

impl ValueType {
    /// A type with no symbolic axis.
    pub fn fixed(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.iter().map(|&size| Dim::Fixed(size)).collect() }
    }

    /// The shape, if no axis is symbolic.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| dim.fixed()).collect()
    }

    /// The number of elements, if no axis is symbolic.
    pub fn fixed_len(&self) -> Option<usize> {
        self.shape.iter().map(|dim| dim.fixed()).product()
    }
}

/// The size of every symbol of a graph in one call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
