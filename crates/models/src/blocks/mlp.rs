//! The MLP, with a gate and without.

use hotshoe_graph::{Activation, Op, ValueId};
use hotshoe_tensor::Result;

use super::{Linear, Stack};
use crate::{config::Config, name::Name, scope::Scope};

/// `down(activation(gate(input)) * up(input))`.
#[derive(Clone, Copy, Debug)]
pub struct Mlp {
    /// The shape of the gate too.
    pub up: Linear,
    pub activation: Activation,
    /// Of the gate, the up and the down projection.
    pub names: [Name; 3],
    /// That of one matrix with the gate above the up projection, in a family that stores them so.
    pub fused: Option<Name>,
}

impl Mlp {
    pub const WIDTH: Name = Name::new("intermediate_size", "feed_forward_length");

    /// With SiLU unless `hidden_act` says otherwise, and with no biases.
    pub fn read(config: &Config, stack: &Stack) -> Result<Self> {
        let activation = read_activation(config, Name::folder("hidden_act"))?.unwrap_or(Activation::Silu);
        Ok(Self::new(stack.width, config.require(Self::WIDTH, Config::size)?, activation))
    }

    pub fn new(width: usize, hidden: usize, activation: Activation) -> Self {
        let names =
            [Name::new("gate_proj", "ffn_gate"), Name::new("up_proj", "ffn_up"), Name::new("down_proj", "ffn_down")];
        Self { up: Linear::new(width, hidden, false), activation, names, fused: None }
    }

    pub fn apply(self, scope: &Scope, input: ValueId, residual: Option<ValueId>) -> Result<ValueId> {
        let (Self { activation, .. }, hidden, [gate, up, down]) =
            (self, self.up.outputs, self.names.map(|name| scope.at(name)));
        let [gate, up] = match self.fused {
            Some(both) => Linear { outputs: 2 * hidden, ..self.up }.open(&scope.at(both))?.split([hidden; 2])?,
            None => [self.up.open(&gate)?, self.up.open(&up)?],
        };
        let hidden = scope.push(Op::GatedMatMul { input, gate: gate.declare()?, up: up.declare()?, activation })?;
        self.up.reversed().apply(&down, hidden, residual)
    }
}

/// `down(activation(up(input)))`.
#[derive(Clone, Copy, Debug)]
pub struct FeedForward {
    pub up: Linear,
    pub activation: Activation,
    /// Of the up and the down projection.
    pub names: [Name; 2],
}

impl FeedForward {
    pub fn apply(self, scope: &Scope, input: ValueId, residual: Option<ValueId>) -> Result<ValueId> {
        let hidden = self.up.activated(&scope.at(self.names[0]), input, self.activation)?;
        self.up.reversed().apply(&scope.at(self.names[1]), hidden, residual)
    }
}

/// The activation that the config names, if it names one.
pub fn read_activation(config: &Config, name: Name) -> Result<Option<Activation>> {
    use Activation::{Gelu, GeluTanh, Relu, Silu};
    let known = [
        ("silu", Silu),
        ("swish", Silu),
        ("gelu_pytorch_tanh", GeluTanh),
        ("gelu_new", GeluTanh),
        ("gelu", Gelu),
        ("relu", Relu),
    ];
    config.choice(name, &known)
}
