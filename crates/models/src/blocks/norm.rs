//! Normalization by the root mean square, and by mean and variance.

use hotshoe_graph::{Op, ValueId};
use hotshoe_tensor::Result;

use super::{BIAS, WEIGHT};
use crate::{
    name::{Format, Name},
    scope::Scope,
};

/// Normalizes each run of `width` values: whole rows, or single heads.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    pub width: usize,
    pub epsilon: f32,
    /// Whether a folder stores each factor less 1. llama.cpp's converter adds the 1.
    pub is_offset: bool,
}

impl Norm {
    pub fn of_width(self, width: usize) -> Self {
        Self { width, ..self }
    }

    pub fn apply(self, scope: &Scope, input: ValueId) -> Result<ValueId> {
        let mut factors = scope.stored_as(WEIGHT, &[self.width])?;
        if self.is_offset && scope.format() == Format::Folder {
            factors = factors.mapped("+ 1", |factor| factor + 1.0);
        }
        self.with(scope, input, scope.declare_as(WEIGHT, factors)?)
    }

    /// With factors that are not its scope's weight.
    pub fn with(self, scope: &Scope, input: ValueId, scale: ValueId) -> Result<ValueId> {
        scope.push(Op::RmsNorm { input, scale, epsilon: self.epsilon })
    }
}

/// Gives each row a mean of 0 and a variance of 1, then scales and shifts it.
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm {
    pub width: usize,
    pub epsilon: f32,
    pub has_bias: bool,
}

impl LayerNorm {
    pub fn new(width: usize, epsilon: f32) -> Self {
        Self { width, epsilon, has_bias: true }
    }

    pub fn apply(self, scope: &Scope, input: ValueId) -> Result<ValueId> {
        // The first BERTs keep TensorFlow's names.
        let weight = |name, old| scope.weight(if scope.has(old) { old } else { name }, &[self.width]);
        let scale = weight(WEIGHT, Name::folder("gamma"))?;
        let bias = self.has_bias.then(|| weight(BIAS, Name::folder("beta"))).transpose()?;
        scope.push(Op::LayerNorm { input, scale, bias, epsilon: self.epsilon })
    }
}
