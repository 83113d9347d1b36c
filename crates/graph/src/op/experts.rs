//! The operands of a mixture of experts.

use super::{Activation, Projection};
use crate::ValueId;

/// Chooses each token's experts. Gives their ids, int32 `[T, top]`, best first, and their weights, `[T, top]`.
///
/// Of equal logits the first is the better, and a NaN is the best of all, so that it reaches the result.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// `[T, experts]`.
    pub logits: ValueId,
    /// How many experts a token gets.
    pub top: usize,
    /// Whether the weights are a softmax over the chosen logits, or else their part of a softmax over all.
    pub normalizes: bool,
    /// `[experts]`: multiplies each expert's weight last.
    pub scales: Option<ValueId>,
}

/// The choices of a [`Route`]. A projection that they pick from stacks its experts: `[count * outputs, inputs]`.
#[derive(Clone, Copy, Debug)]
pub struct Experts {
    /// int32 `[T, top]`, each below `count`.
    pub chosen: ValueId,
    /// How many experts there are.
    pub count: usize,
}

impl Experts {
    pub(super) fn inputs<'a>(
        &'a mut self,
        projections: impl IntoIterator<Item = &'a mut Projection>,
    ) -> Vec<&'a mut ValueId> {
        [&mut self.chosen].into_iter().chain(projections.into_iter().flat_map(Projection::inputs)).collect()
    }
}

/// How a gate and what it gates become one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gating {
    /// `activation(gate) * up`.
    Plain(Activation),
    /// `gate * sigmoid(slope * gate) * (up + 1)`, once the gate is at most `limit` and `up` is within it of zero.
    #[allow(missing_docs, reason = "the variant's doc names them")]
    Clamped { slope: f32, limit: f32 },
}
