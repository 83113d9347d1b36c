//! Linear layers, norms and the gated MLP.

use hotshoe_graph::{Activation, Op, Projection, ValueId};
use hotshoe_tensor::Result;

use crate::{
    config::Config,
    name::{Format, Name},
    scope::Scope,
};

pub(super) const WEIGHT: Name = Name::both("weight");
const BIAS: Name = Name::both("bias");

/// The shape of a linear layer.
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    pub inputs: usize,
    pub outputs: usize,
    /// Whether a bias is required. GGUF has no key for this, so there a stored bias is always used.
    pub bias: bool,
}

impl Linear {
    /// Declares the layer's weights, for an op that fuses it with others.
    pub fn projection(self, scope: &Scope) -> Result<Projection> {
        let weight = scope.weight(WEIGHT, &[self.outputs, self.inputs])?;
        let has_bias = self.bias || (scope.format() == Format::Gguf && scope.has(BIAS));
        Ok(Projection { weight, bias: has_bias.then(|| scope.weight(BIAS, &[self.outputs])).transpose()? })
    }

    /// The layer applied to `input`, plus `residual`.
    pub fn apply(self, scope: &Scope, input: ValueId, residual: Option<ValueId>) -> Result<ValueId> {
        scope.push(Op::MatMul { input, projections: vec![self.projection(scope)?], residual, activation: None })
    }
}

/// Normalizes each run of `width` values: whole rows, or single heads.
pub fn rms_norm(scope: &Scope, input: ValueId, width: usize, epsilon: f32) -> Result<ValueId> {
    scope.push(Op::RmsNorm { input, scale: scope.weight(WEIGHT, &[width])?, epsilon })
}

/// `down(activation(gate(input)) * up(input)) + residual`, where `up` is the shape of the gate too.
pub fn gated_mlp(
    scope: &Scope,
    input: ValueId,
    up: Linear,
    activation: Activation,
    residual: Option<ValueId>,
) -> Result<ValueId> {
    let hidden = scope.push(Op::GatedMatMul {
        input,
        gate: up.projection(&scope.at(Name::new("gate_proj", "ffn_gate")))?,
        up: up.projection(&scope.at(Name::new("up_proj", "ffn_up")))?,
        activation,
    })?;
    let down = Linear { inputs: up.outputs, outputs: up.inputs, ..up };
    down.apply(&scope.at(Name::new("down_proj", "ffn_down")), hidden, residual)
}

/// The activation that the config names, if it names one.
pub fn read_activation(config: &Config, name: Name) -> Result<Option<Activation>> {
    use Activation::{GeluTanh, Silu};
    config.choice(name, &[("silu", Silu), ("swish", Silu), ("gelu_pytorch_tanh", GeluTanh), ("gelu_new", GeluTanh)])
}

/// Keeps the tokens whose logits are wanted. Once the last layer has attended, the others affect nothing.
pub fn logit_rows(scope: &Scope, input: ValueId) -> Result<ValueId> {
    scope.push(Op::GatherRows { input, rows: scope.step().logit_rows })
}
