//! A mixture of experts, each a gated MLP, from any of the ways in which checkpoints store them.

use hotshoe_graph::{Activation, Experts, Gating, Op, Projection, Route, ValueId};
use hotshoe_tensor::Result;

use super::{BIAS, Linear, Stack, WEIGHT, read_activation};
use crate::{
    config::Config,
    name::{Format, Name},
    recipe::{Recipe, Rows},
    scope::Scope,
};

const MAX_EXPERTS: usize = 4096;
/// What the gate, the up and the down projection are called where each expert has modules of its own.
const OWN_NAMES: [[&str; 2]; 3] = [["gate_proj", "w1"], ["up_proj", "w3"], ["down_proj", "w2"]];

/// The matrices of all experts, one below the other, and their biases end to end.
type Stacked = (Recipe, Option<Recipe>);

#[derive(Clone, Copy, Debug)]
pub struct Mixture {
    pub count: usize,
    /// How many each token gets.
    top: usize,
    /// The shape of one expert's gate and up projection. The router has a bias if they do.
    pub up: Linear,
    pub gating: Gating,
    /// Whether a token's weights are made to sum to 1.
    pub normalizes: bool,
    /// Whether a folder's joint matrix has the rows of the gate and the up projection in turn.
    pub is_interleaved: bool,
    pub router: Name,
}

impl Mixture {
    pub const COUNT: Name = Name::new("num_local_experts", "expert_count");
    pub const WIDTH: Name = Name::new("moe_intermediate_size", "expert_feed_forward_length");

    /// `width` is the key for the width of an expert.
    pub fn read(config: &Config, stack: &Stack, width: Name) -> Result<Self> {
        let first_of = |names: [Name; 2]| names[usize::from(!config.has(names[0]))];
        let [count, top] = [
            [Name::folder("num_experts"), Self::COUNT],
            [Name::folder("top_k_experts"), Name::new("num_experts_per_tok", "expert_used_count")],
        ]
        .map(first_of);
        let count = config.require(count, |config, name| config.integer(name, 1..=MAX_EXPERTS))?;
        Ok(Self {
            count,
            top: config.require(top, |config, name| config.integer(name, 1..=count))?,
            up: Linear::new(stack.width, config.require(width, Config::size)?, false),
            gating: Gating::Plain(read_activation(config, Name::folder("hidden_act"))?.unwrap_or(Activation::Silu)),
            normalizes: true,
            is_interleaved: false,
            router: Name::new("gate", "ffn_gate_inp"),
        })
    }

    pub fn apply(self, scope: &Scope, input: ValueId, residual: Option<ValueId>) -> Result<ValueId> {
        self.mix(scope, input, self.route(scope, input, None)?, residual)
    }

    /// Each token's experts and their weights, which `scales` has a factor for.
    pub fn route(self, scope: &Scope, input: ValueId, scales: Option<ValueId>) -> Result<[ValueId; 2]> {
        let logits =
            Linear::new(self.up.inputs, self.count, self.up.bias).apply(&scope.at(self.router), input, None)?;
        scope.push_many(Op::Route(Route { logits, top: self.top, normalizes: self.normalizes, scales }))
    }

    /// The weighted sum of what a [`route`](Self::route) has chosen.
    pub fn mix(
        self,
        scope: &Scope,
        input: ValueId,
        [chosen, weights]: [ValueId; 2],
        residual: Option<ValueId>,
    ) -> Result<ValueId> {
        let (scope, experts) = (&scope.at(Name::folder("experts")), Experts { chosen, count: self.count });
        let declare = |(weight, bias): Stacked| {
            Result::Ok(Projection {
                weight: scope.declare(weight)?,
                bias: bias.map(|bias| scope.declare(bias)).transpose()?,
            })
        };
        let [gate, up, down] = self.open(scope)?.map(declare);
        let input = scope.push(Op::RoutedGate { input, experts, gate: gate?, up: up?, gating: self.gating })?;
        scope.push(Op::RoutedMatMul { input, experts, projection: down?, weights, residual })
    }

    /// The gate, the up and the down projection.
    fn open(self, scope: &Scope) -> Result<[Stacked; 3]> {
        let (up, down, is_gguf) = (self.up, self.up.reversed(), scope.format() == Format::Gguf);
        if !is_gguf && scope.nth(0).is_present() {
            return Ok([self.each(scope, 0, up)?, self.each(scope, 1, up)?, self.each(scope, 2, down)?]);
        }
        let down = self.whole(scope, ["down_proj", "ffn_down_exps"], down)?;
        if is_gguf && !scope.at(Name::gguf("ffn_gate_up_exps")).is_present() {
            return Ok([
                self.whole(scope, ["", "ffn_gate_exps"], up)?,
                self.whole(scope, ["", "ffn_up_exps"], up)?,
                down,
            ]);
        }
        let (weight, bias) =
            self.whole(scope, ["gate_up_proj", "ffn_gate_up_exps"], Linear { outputs: 2 * up.outputs, ..up })?;
        let part =
            |rows| Result::Ok((weight.clone().rows(rows)?, bias.clone().map(|bias| bias.rows(rows)).transpose()?));
        let [gate, up] = Rows::split([if self.is_interleaved && !is_gguf { 1 } else { up.outputs }; 2]).map(part);
        Ok([gate?, up?, down])
    }

    /// Stacks one projection of each expert's own modules.
    fn each(self, scope: &Scope, projection: usize, linear: Linear) -> Result<Stacked> {
        let open = |expert| linear.open(&scope.nth(expert).first_of(&OWN_NAMES[projection].map(Name::folder)));
        let (weights, biases): (_, Vec<_>) =
            (0..self.count).map(|expert| open(expert).map(|own| (own.weight, own.bias))).collect::<Result<_>>()?;
        let biases: Option<Vec<_>> =
            biases.into_iter().map(|bias| Some(bias?.reshaped(&[1, linear.outputs]))).collect();
        Ok((Recipe::stacked(weights), biases.map(|all| Recipe::stacked(all).reshaped(&[self.count * linear.outputs]))))
    }

    /// A projection that is stored for all experts at once, under the name of its format.
    fn whole(self, scope: &Scope, [folder, gguf]: [&'static str; 2], linear: Linear) -> Result<Stacked> {
        let (Linear { inputs, outputs, .. }, count) = (linear, self.count);
        let (weight, bias) = if scope.format() == Format::Gguf {
            let scope = scope.at(Name::gguf(gguf));
            (
                scope.stored_as(WEIGHT, &[count, outputs, inputs])?,
                linear.bias.then(|| scope.stored_as(BIAS, &[count, outputs])),
            )
        } else {
            let weight = match scope.quantization().stack(scope, folder, [count, outputs, inputs])? {
                Some(weight) => weight,
                None if linear.is_transposed => scope.stored_as(folder, &[count, inputs, outputs])?.transposed(),
                None => scope.stored_as(folder, &[count, outputs, inputs])?,
            };
            (weight, linear.bias.then(|| scope.stored_as(format!("{folder}_bias").as_str(), &[count, outputs])))
        };
        Ok((
            weight.reshaped(&[count * outputs, inputs]),
            bias.transpose()?.map(|bias| bias.reshaped(&[count * outputs])),
        ))
    }
}
