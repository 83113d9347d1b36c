//! The operands and attributes of the larger ops.

use super::Activation;
use crate::ValueId;

/// `input · weightᵀ + bias`.
#[derive(Clone, Copy, Debug)]
pub struct Projection {
    /// `[outputs, inputs]`. A weight is packed once, and anything else at each call.
    pub weight: ValueId,
    /// `[outputs]`.
    pub bias: Option<ValueId>,
}

/// `base + scale * (input · downᵀ) · upᵀ`, by the update of each token's slot.
///
/// A token whose slot has no update keeps the bits of `base`.
#[derive(Clone, Debug)]
pub struct LowRank {
    /// `[T, inputs]`. It is never quantized.
    pub input: ValueId,
    /// `[T, outputs]`.
    pub base: ValueId,
    /// int32 `[T]`, of any values.
    pub slots: ValueId,
    /// At least one, in rising order of slot.
    pub updates: Vec<Update>,
}

/// What a [`LowRank`] does for the tokens of one slot.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    /// Selects it.
    pub slot: i32,
    /// `[rank, inputs]`.
    pub down: ValueId,
    /// `[outputs, rank]`.
    pub up: ValueId,
    /// Multiplies the product.
    pub scale: f32,
}

/// Which two values of a head form rotated pair `i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopePairing {
    /// `i` and `i + pairs`, as in Hugging Face checkpoints.
    Halves,
    /// `2i` and `2i + 1`, as in Llama GGUF files.
    Adjacent,
}

/// How a window slides along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Its taps.
    pub size: usize,
    /// From one place to the next.
    pub stride: usize,
    /// From one tap to the next.
    pub dilation: usize,
    /// How far before the start of the axis its first place begins.
    pub padding: usize,
    /// Its places, which may overhang the end of the axis.
    pub places: usize,
}

impl Window {
    /// Where `tap` reads at `place`, unless that is outside an axis of this `length`.
    #[inline]
    pub fn source(&self, place: usize, tap: usize, length: usize) -> Option<usize> {
        (place * self.stride + tap * self.dilation).checked_sub(self.padding).filter(|&source| source < length)
    }
}

/// What follows a product: `activation(sum + bias + residual)`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue {
    /// `[outputs]`.
    pub bias: Option<ValueId>,
    /// Of the result's shape.
    pub residual: Option<ValueId>,
    /// Applied last.
    pub activation: Option<Activation>,
}

/// A convolution, padded with zeros. As everywhere in machine learning, the filters are not flipped.
#[derive(Clone, Debug)]
pub struct Conv {
    /// `[batch, positions..., channels]`.
    pub input: ValueId,
    /// `[outputs, taps... * channels / groups]`, with the channel changing fastest.
    pub weight: ValueId,
    /// One for each axis of positions.
    pub windows: Vec<Window>,
    /// Each group of outputs reads its own group of channels.
    pub groups: usize,
    /// What follows.
    pub epilogue: Epilogue,
}

/// `(input - input_zero) · (weight - weight_zero)ᵀ`, which is int32 unless it is scaled.
#[derive(Clone, Debug)]
pub struct IntegerMatMul {
    /// uint8 `[..., inputs]`.
    pub input: ValueId,
    /// One uint8.
    pub input_zero: ValueId,
    /// int8 `[outputs, inputs]`.
    pub weight: ValueId,
    /// int8 `[outputs]`.
    pub weight_zero: ValueId,
    /// Factors `[outputs]` that make the result float32, and what follows them.
    pub scaled: Option<(ValueId, Epilogue)>,
}

/// Changes some logits, applies the temperature, top-k, top-p and min-p in that order, and draws from what is left.
///
/// Tokens that tie stay or go together. With a temperature of 0 the choice is the first of the largest logits.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// `[rows, vocabulary]`.
    pub logits: ValueId,
    /// `[rows, 4]`: the temperature, top-p, min-p, and how far through the tokens' mass, in order of id, the draw lies.
    pub filters: ValueId,
    /// int32 `[rows, 4]`: how many ids are candidates, top-k or 0, and where the row's changes start and end.
    pub counts: ValueId,
    /// int32 `[changes]`: the token of each change. None comes twice in a row.
    pub changed: ValueId,
    /// `[changes, 3]`: a bias; then a factor, which multiplies a negative logit and divides another; then an addend.
    pub changes: ValueId,
}

impl Sample {
    /// The result where every candidate's logit is negative infinity.
    pub const NONE_LEFT: i32 = -1;
    /// Less the first id whose logit is a NaN or positive infinity, the result where there is one.
    pub const SPOILT: i32 = -2;
}
