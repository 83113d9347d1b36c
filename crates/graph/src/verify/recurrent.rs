//! The typing rules of the recurrent ops.

use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{Checker, matrix};
use crate::{CausalConv, DeltaRule, Dim, RecurrentId, RecurrentLayer, ValueId, ValueType};

impl Checker<'_> {
    pub(super) fn causal_conv(&self, op: &CausalConv) -> Result<ValueType> {
        let ((tokens, channels), [taps, _]) = (self.matrix(op.input)?, self.parameter(op.taps)?);
        self.same(self.ty(op.taps).clone(), &matrix(Dim::Fixed(taps), channels), "the filter")?;
        let (found, wanted) =
            (self.state(op.state, op.states, tokens)?, RecurrentLayer::History { rows: taps - 1, channels });
        ensure!(found == wanted, InvalidArgument, "the state is {found:?}, but must be {wanted:?}");
        Ok(matrix(tokens, channels))
    }

    pub(super) fn delta_rule(&self, op: &DeltaRule) -> Result<ValueType> {
        let ((tokens, _), key_heads) = (self.matrix(op.input)?, op.key_heads);
        let layer = self.state(op.state, op.states, tokens)?;
        let (RecurrentLayer::Matrices { heads, key_dim, value_dim }, 1..=0xFFFF_FFFF) = (layer, layer.floats()) else {
            bail!(InvalidArgument, "the state is {layer:?}, but must be matrices of 1 to 2^32 values in all")
        };
        ensure!(heads.is_multiple_of(key_heads), InvalidArgument, "{heads} heads cannot share {key_heads} keys");
        let width = 2 * key_heads * key_dim + heads * value_dim;
        self.same(self.ty(op.input).clone(), &matrix(tokens, width), "the input")?;
        for (per_token, per_head) in [(op.steps, op.step_biases), (op.strengths, op.rates)] {
            self.same(self.ty(per_token).clone(), &matrix(tokens, heads), "a gate")?;
            self.vector(per_head, DType::F32, heads)?;
        }
        Ok(matrix(tokens, heads * value_dim))
    }

    fn state(&self, id: RecurrentId, states: ValueId, tokens: Dim) -> Result<RecurrentLayer> {
        self.same(self.ty(states).clone(), &ValueType { dtype: DType::I32, ..matrix(tokens, 2) }, "`states`")?;
        let Some(&layer) = self.0.recurrent_layers.get(id.0) else {
            bail!(InvalidArgument, "the state belongs to another graph")
        };
        Ok(layer)
    }
}
