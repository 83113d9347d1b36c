//! The operands and attributes of the larger ops.

use super::Activation;
use crate::{StateId, ValueId, View};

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

/// Grouped-query attention over a paged KV cache.
///
/// Position `p` of token `t`'s sequence lives in page `page_table[page_starts[t] + p / PAGE_TOKENS]`. Token `t` sees
/// the positions up to `positions[t]`, which this call or an earlier one must have stored. The entries of pages that no
/// token sees are not read. A NaN in a key or a value spoils the whole head for each token that sees it, and no other.
#[derive(Clone, Copy, Debug)]
pub struct PagedAttention {
    /// `[T, heads * head_dim]`, where the heads are a multiple of the KV heads.
    pub query: ValueId,
    /// The keys and the values to store, each `[T, kv_heads * head_dim]`; unless an earlier op of the call has.
    pub entries: Option<[ValueId; 2]>,
    /// int32 `[T]`.
    pub positions: ValueId,
    /// int32 `[T]`.
    pub page_starts: ValueId,
    /// int32 `[pages]`, of the layer's pool.
    pub page_table: ValueId,
    /// The cache, which gives `kv_heads` and `head_dim`.
    pub state: StateId,
    /// Multiplies the scores before the softmax.
    pub scale: f32,
    /// How many of the latest positions a token sees, its own included; all of them if absent.
    pub window: Option<usize>,
    /// Turns each scaled score into `cap * tanh(score / cap)`.
    pub cap: Option<f32>,
    /// `[heads]`: for each head one more score, which takes its share of the softmax and has no value.
    pub sinks: Option<ValueId>,
}

/// `softmax(query · keyᵀ * scale + mask) · value`, for each head.
#[derive(Clone, Debug)]
pub struct Attention {
    /// `[batch, heads, queries, dim]`.
    pub query: View,
    /// `[batch, kv_heads, keys, dim]`. Neighbouring heads share a KV head.
    pub key: View,
    /// `[batch, kv_heads, keys, value_dim]`.
    pub value: View,
    /// `[batch, heads, queries, keys]`.
    pub mask: Option<View>,
    /// Multiplies the scores before the mask is added.
    pub scale: f32,
    /// Whether weights that are NaN count as 0, as those of a query that sees no key would be.
    pub zero_nan: bool,
}

impl Attention {
    /// An element of the mask below this replaces its score. Added, it would swallow any finite score, but not a NaN.
    pub const HIDES: f32 = -1e30;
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
