//! Normalizations.

use hotshoe_graph::Op;
use hotshoe_tensor::{DType, Result};

use super::Array;

impl Array<'_> {
    /// Gives the last axis a mean of 0 and a variance of 1, then scales and shifts it.
    pub fn layer_norm(self, scale: Self, bias: Option<Self>, epsilon: f64) -> Result<Self> {
        if self.has_rows_like(scale) && bias.is_none_or(|bias| self.has_rows_like(bias)) {
            let (input, scale, bias) = (self.dense()?, scale.dense()?, bias.map(Self::dense).transpose()?);
            return self.trace.push(Op::LayerNorm { input, scale, bias, epsilon: epsilon as f32 });
        }
        self.standardized(&[self.axis(-1)?], epsilon)?.affine(scale, bias)
    }

    /// Divides the last axis by its root mean square, then scales it.
    pub fn rms_norm(self, scale: Self, epsilon: f64) -> Result<Self> {
        if self.has_rows_like(scale) {
            let (input, scale) = (self.dense()?, scale.dense()?);
            return self.trace.push(Op::RmsNorm { input, scale, epsilon: epsilon as f32 });
        }
        self.div(self.root_mean_square(&[self.axis(-1)?], epsilon)?)?.affine(scale, None)
    }

    /// With a mean of 0 and a variance of 1 along `axes`.
    pub fn standardized(self, axes: &[usize], epsilon: f64) -> Result<Self> {
        let centered = self.sub(self.mean(axes)?)?;
        centered.div(centered.root_mean_square(axes, epsilon)?)
    }

    /// `epsilon` is added before the root is taken.
    pub fn root_mean_square(self, axes: &[usize], epsilon: f64) -> Result<Self> {
        self.mul(self)?.mean(axes)?.add(epsilon)?.sqrt()
    }

    /// `self * scale + bias`, where those two repeat to this array's shape.
    pub fn affine(self, scale: Self, bias: Option<Self>) -> Result<Self> {
        let product = self.mul(scale.broadcast_to(self.shape())?)?;
        bias.map_or(Ok(product), |bias| product.add(bias.broadcast_to(self.shape())?))
    }

    /// Whether the coarse ops take this array with that vector.
    fn has_rows_like(self, vector: Self) -> bool {
        self.dtype() == DType::F32 && self.len() > 0 && vector.rank() == 1 && self.shape().ends_with(vector.shape())
    }
}
