//! A short convolution along each sequence, with a filter for each channel.

use hotshoe_graph::{CausalConv, Extra, Op, RecurrentLayer, ValueId};
use hotshoe_tensor::Result;

use super::WEIGHT;
use crate::scope::Scope;

/// It has no bias.
pub fn causal_conv(scope: &Scope, input: ValueId, channels: usize, taps: usize) -> Result<ValueId> {
    let state = scope.recurrent_layer(RecurrentLayer::History { rows: taps - 1, channels });
    let taps = scope.declare(scope.squeezed(WEIGHT, &[channels, taps])?.transposed())?;
    scope.push(Op::CausalConv(CausalConv { input, taps, states: scope.extra(Extra::States)?, state }))
}
