//! The operands of the ops that carry a state from token to token.

use crate::{RecurrentId, ValueId};

/// Each channel's weighted sum of its latest inputs: `[T, channels]`. Before a sequence's start they are zero.
#[derive(Clone, Copy, Debug)]
pub struct CausalConv {
    /// `[T, channels]`.
    pub input: ValueId,
    /// `[taps, channels]`. The last tap weighs the token's own input.
    pub taps: ValueId,
    /// int32 `[T, 2]`: see [`StateRun`](crate::StateRun).
    pub states: ValueId,
    /// A [`History`](crate::RecurrentLayer::History).
    pub state: RecurrentId,
}

/// The gated delta rule: `[T, heads * value_dim]`. For each token and head, with its state `S`:
///
/// ```text
/// q, k  are divided by sqrt(their sum of squares + EPSILON), and q by sqrt(key_dim) too
/// S  *= exp(rate * softplus(step + step_bias))
/// S  += outer(k, sigmoid(strength) * (v - k · S))
/// out = q · S
/// ```
#[derive(Clone, Copy, Debug)]
pub struct DeltaRule {
    /// `[T, 2 * key_heads * key_dim + heads * value_dim]`: the queries, the keys and the values.
    pub input: ValueId,
    /// `[T, heads]`.
    pub steps: ValueId,
    /// `[T, heads]`.
    pub strengths: ValueId,
    /// `[heads]`.
    pub step_biases: ValueId,
    /// `[heads]`, negative.
    pub rates: ValueId,
    /// A divisor of the heads.
    pub key_heads: usize,
    /// Whether the heads take the key heads in turn. Otherwise neighbours share one.
    pub is_tiled: bool,
    /// int32 `[T, 2]`: see [`StateRun`](crate::StateRun).
    pub states: ValueId,
    /// [`Matrices`](crate::RecurrentLayer::Matrices), which give `heads`, `key_dim` and `value_dim`.
    pub state: RecurrentId,
}

impl DeltaRule {
    /// Keeps a query or key of zeros finite.
    pub const EPSILON: f32 = 1e-6;

    /// The query and key that `head`, of this many `heads`, reads.
    pub fn key_head(&self, head: usize, heads: usize) -> usize {
        if self.is_tiled { head % self.key_heads } else { head / (heads / self.key_heads) }
    }
}
