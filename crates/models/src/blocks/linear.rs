//! Linear layers, and the parts of those that a checkpoint stores as one.

use hotshoe_graph::{Activation, Op, Projection, ValueId};
use hotshoe_tensor::Result;

use super::{BIAS, WEIGHT};
use crate::{
    name::Format,
    recipe::{Recipe, Rows},
    scope::Scope,
};

/// The shape of a linear layer.
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    pub inputs: usize,
    pub outputs: usize,
    /// Whether a bias is required. GGUF has no key for this, so there a stored bias is always used.
    pub bias: bool,
    /// Whether a folder has the matrix as `[inputs, outputs]`.
    pub is_transposed: bool,
}

/// The weights of a linear layer, or some rows of them, before they are declared.
#[derive(Clone)]
pub struct Matrix<'a> {
    /// The module that adapters know it by.
    scope: Scope<'a>,
    rows: Option<Rows>,
    is_exposed: bool,
    pub weight: Recipe,
    pub bias: Option<Recipe>,
}

impl Linear {
    pub const fn new(inputs: usize, outputs: usize, bias: bool) -> Self {
        Self { inputs, outputs, bias, is_transposed: false }
    }

    /// The layer that leads back to this one's inputs.
    pub fn reversed(self) -> Self {
        Self { inputs: self.outputs, outputs: self.inputs, ..self }
    }

    pub fn open<'a>(self, scope: &Scope<'a>) -> Result<Matrix<'a>> {
        let (Self { inputs, outputs, .. }, is_gguf) = (self, scope.format() == Format::Gguf);
        let weight = match scope.quantization().matrix(scope, [outputs, inputs])? {
            Some(weight) => weight,
            None if self.is_transposed && !is_gguf => scope.stored_as(WEIGHT, &[inputs, outputs])?.transposed(),
            None => scope.stored_as(WEIGHT, &[outputs, inputs])?,
        };
        let bias = (self.bias || is_gguf && scope.has(BIAS)).then(|| scope.stored_as(BIAS, &[outputs])).transpose()?;
        Ok(Matrix { scope: scope.clone(), rows: None, is_exposed: true, weight, bias })
    }

    /// The layer applied to `input`, plus `residual`.
    pub fn apply(self, scope: &Scope, input: ValueId, residual: Option<ValueId>) -> Result<ValueId> {
        let projections = vec![self.open(scope)?.declare()?];
        scope.push(Op::MatMul { input, projections, residual, activation: None })
    }

    /// `activation` of the layer applied to `input`.
    pub fn activated(self, scope: &Scope, input: ValueId, activation: Activation) -> Result<ValueId> {
        let projections = vec![self.open(scope)?.declare()?];
        scope.push(Op::MatMul { input, projections, residual: None, activation: Some(activation) })
    }
}

impl<'a> Matrix<'a> {
    /// Cuts it into parts, which take these `runs` of its rows in turn.
    pub fn split<const N: usize>(self, runs: [usize; N]) -> Result<[Self; N]> {
        let mut parts = [(); N].map(|()| self.clone());
        for (part, rows) in parts.iter_mut().zip(Rows::split(runs)) {
            *part = self.part(rows)?;
        }
        Ok(parts)
    }

    pub fn part(&self, rows: Rows) -> Result<Self> {
        let (weight, bias) =
            (self.weight.clone().rows(rows)?, self.bias.clone().map(|bias| bias.rows(rows)).transpose()?);
        Ok(Self { scope: self.scope.clone(), rows: Some(rows), is_exposed: self.is_exposed, weight, bias })
    }

    /// For a part that is a whole module in `transformers`.
    pub fn known_as(self, scope: Scope<'a>) -> Self {
        Self { scope, rows: None, ..self }
    }

    /// Keeps adapters from it if `is_hidden`, as when its rows are not in the order that they expect.
    pub fn hidden_if(self, is_hidden: bool) -> Self {
        Self { is_exposed: !is_hidden, ..self }
    }

    /// Declares the weights, for an op that may fuse them with others.
    pub fn declare(self) -> Result<Projection> {
        let weight = self.scope.declare_as(WEIGHT, self.weight)?;
        if self.is_exposed {
            self.scope.expose(weight, self.rows);
        }
        Ok(Projection { weight, bias: self.bias.map(|bias| self.scope.declare_as(BIAS, bias)).transpose()? })
    }
}

/// The products of `input` by all `matrices`, from one op.
pub fn project<const N: usize>(scope: &Scope, input: ValueId, matrices: [Matrix; N]) -> Result<[ValueId; N]> {
    let projections = matrices.into_iter().map(Matrix::declare).collect::<Result<_>>()?;
    scope.push_many(Op::MatMul { input, projections, residual: None, activation: None })
}
