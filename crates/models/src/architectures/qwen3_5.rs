//! Qwen3.5: three layers in four follow the gated delta rule, and the rest attend through a gate. Its larger models
//! have experts, beside one that all tokens share.

use hotshoe_graph::{Activation, DeltaRule, Extra, Op, Projection, RecurrentLayer, Unary, ValueId};
use hotshoe_tensor::Result;

use super::Defined;
use crate::{
    blocks::{
        Attention, Body, Entries, Heads, Level, Linear, Matrix, Mixture, Mlp, Norm, RopeStyle, Stack, WEIGHT, add,
        causal_conv, multiply, project, read_activation, sigmoid,
    },
    config::Config,
    name::{Format, Name},
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32, "head_dim": 256,
    "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
    "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
    "linear_num_value_heads": 32
}"#;
const SPARSE_DEFAULTS: &str = r#"{
    "hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2, "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512, "num_local_experts": 256, "num_experts_per_tok": 8
}"#;

const KEY_HEADS: Name = Name::new("linear_num_key_heads", "ssm.group_count");

struct Qwen {
    stack: Stack,
    /// By layer, whether it follows the delta rule.
    recurrent: Vec<bool>,
    attention: Attention,
    delta: Delta,
    /// Beside experts, it is the one that is shared.
    mlp: Mlp,
    mixture: Option<Mixture>,
}

/// The sizes of a layer that follows the delta rule.
#[derive(Clone, Copy)]
struct Delta {
    taps: usize,
    key_heads: usize,
    heads: usize,
    key_dim: usize,
    value_dim: usize,
}

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    Qwen::read(&config.with_defaults(DEFAULTS)?, Mlp::WIDTH)?.model(root)
}

pub fn define_sparse(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(SPARSE_DEFAULTS)?.with_defaults(DEFAULTS)?;
    let mut qwen =
        Qwen::read(config, Name::new("shared_expert_intermediate_size", "expert_shared_feed_forward_length"))?;
    qwen.mlp.names = [("gate_proj", "ffn_gate_shexp"), ("up_proj", "ffn_up_shexp"), ("down_proj", "ffn_down_shexp")]
        .map(|(folder, gguf)| Name::new(folder, gguf));
    Qwen { mixture: Some(Mixture::read(config, &qwen.stack, Mixture::WIDTH)?), ..qwen }.model(root)
}

impl Qwen {
    /// `mlp_width` is the key for that.
    fn read(config: &Config, mlp_width: Name) -> Result<Self> {
        let mut stack = Stack::read(config)?;
        stack.norm.is_offset = true;
        let kinds = Name::new("layer_types", "attention.recurrent_layers");
        let period = config.size(Name::both("full_attention_interval"))?.unwrap_or(4);
        let recurrent = config.layer_kinds(kinds, stack.listed(), ["linear_attention", "full_attention"])?;
        let recurrent = recurrent.unwrap_or_else(|| (1..=stack.depth).map(|number| number % period != 0).collect());

        let mut attention = Attention::read(config, &stack, None, RopeStyle { share: Some(0.25), ..RopeStyle::USUAL })?;
        let bias = config.flag(Name::folder("attention_bias"))?;
        (attention.qk_norm, attention.query.bias, attention.output_bias) = (Some(stack.norm), bias, bias);
        let activation = read_activation(config, Name::folder("hidden_act"))?.unwrap_or(Activation::Silu);
        let mlp = Mlp::new(stack.width, config.require(mlp_width, Config::size)?, activation);
        Ok(Self { stack, recurrent, attention, delta: Delta::read(config)?, mlp, mixture: None })
    }

    fn model(&self, root: &Scope) -> Result<Defined> {
        let body = self.stack.open(root)?;
        let x = body.run(body.embed()?, |level, x| {
            let normed = level.norm(Name::new("input_layernorm", "attn_norm"), x)?;
            let x = if self.recurrent[level.number] {
                self.recall(level, normed, x)?
            } else {
                self.attend(level, normed, x)?
            };
            self.feed(
                &level.scope.at(Name::folder("mlp")),
                level.norm(Name::new("post_attention_layernorm", "post_attention_norm"), x)?,
                x,
            )
        })?;
        body.finish(self.stack.norm.apply(&body.scope.at(Body::NORM), x)?)
    }

    /// The query projection has a gate after each head.
    fn attend(&self, level: &Level, input: ValueId, residual: ValueId) -> Result<ValueId> {
        let (attention, scope) = (&self.attention, &level.scope.at(Name::folder("self_attn")));
        let [both, key, value] = attention.open(scope, 2 * attention.query.outputs)?;
        let [query, gate] = both.split([attention.heads.head_dim; 2])?;
        let [query, gate, key, value] = project(scope, input, [query, gate, key, value])?;
        let (query, key) = (attention.place(level, scope, query, 0)?, attention.place(level, scope, key, 1)?);
        let (attended, _) = attention.attend(level, scope, query, Entries::Own([key, value]))?;
        attention.output(
            scope,
            level.keep(multiply(scope, attended, sigmoid(scope, gate)?)?)?,
            Some(level.keep(residual)?),
        )
    }

    fn recall(&self, level: &Level, input: ValueId, residual: ValueId) -> Result<ValueId> {
        let (Delta { taps, key_heads, heads, key_dim, value_dim }, width) = (self.delta, self.stack.width);
        let (scope, values) = (&level.scope.at(Name::folder("linear_attn")), heads * value_dim);
        // llama.cpp's converter reorders the heads, so an adapter's rows would not fit.
        let (is_tiled, channels) =
            (scope.format() == Format::Gguf && heads != key_heads, 2 * key_heads * key_dim + values);
        let [signal, gate] = open_pair(
            scope,
            width,
            "attn_qkv_gate",
            [("in_proj_qkv", "attn_qkv", channels), ("in_proj_z", "attn_gate", values)],
        )?;
        let [strengths, steps] = open_pair(
            scope,
            width,
            "ssm_beta_alpha",
            [("in_proj_b", "ssm_beta", heads), ("in_proj_a", "ssm_alpha", heads)],
        )?;
        let [signal, gate, strengths, steps] =
            project(scope, input, [signal, gate, strengths, steps].map(|matrix| matrix.hidden_if(is_tiled)))?;

        let input = causal_conv(&scope.at(Name::new("conv1d", "ssm_conv1d")), signal, channels, taps)?;
        let input = scope.push(Op::Unary { function: Unary::Activate(self.mlp.activation), input })?;
        let rates = scope.stored_as(Name::new("A_log", "ssm_a"), &[heads])?;
        let rates = scope.declare(if scope.format() == Format::Gguf {
            rates
        } else {
            rates.mapped("as -exp", |log| -log.exp())
        })?;
        let step_biases = scope.weight(Name::new("dt_bias", "ssm_dt.bias"), &[heads])?;
        let (states, state) = (
            scope.extra(Extra::States)?,
            scope.recurrent_layer(RecurrentLayer::Matrices { heads, key_dim, value_dim }),
        );
        let rule = DeltaRule { input, steps, strengths, step_biases, rates, key_heads, is_tiled, states, state };

        let norm = Norm { width: value_dim, is_offset: false, ..self.stack.norm };
        let up = norm.apply(&scope.at(Name::new("norm", "ssm_norm")), scope.push(Op::DeltaRule(rule))?)?;
        let input = level.keep(scope.push(Op::Gate { gate, up, activation: Activation::Silu })?)?;
        let output = Linear::new(values, width, false).open(&scope.at(Name::new("out_proj", "ssm_out")))?;
        let (projections, residual) = (vec![output.hidden_if(is_tiled).declare()?], Some(level.keep(residual)?));
        scope.push(Op::MatMul { input, projections, residual, activation: None })
    }

    fn feed(&self, scope: &Scope, input: ValueId, residual: ValueId) -> Result<ValueId> {
        let Some(mixture) = self.mixture else { return self.mlp.apply(scope, input, Some(residual)) };
        let weight =
            scope.at(Name::new("shared_expert_gate", "ffn_gate_inp_shexp")).squeezed(WEIGHT, &[1, self.stack.width])?;
        let projections = vec![Projection { weight: scope.declare(weight)?, bias: None }];
        let gate = sigmoid(scope, scope.push(Op::MatMul { input, projections, residual: None, activation: None })?)?;
        let shared = multiply(scope, self.mlp.apply(&scope.at(Name::folder("shared_expert")), input, None)?, gate)?;
        mixture.apply(scope, input, Some(add(scope, residual, shared)?))
    }
}

impl Delta {
    fn read(config: &Config) -> Result<Self> {
        let size = |name| config.require(name, |config, name| config.integer(name, 1..=Heads::MAX_DIM));
        let (key_heads, heads) = (size(KEY_HEADS)?, size(Name::new("linear_num_value_heads", "ssm.time_step_rank"))?);
        if !heads.is_multiple_of(key_heads) {
            return Err(config.invalid(KEY_HEADS, format_args!("a divisor of the {heads} value heads")));
        }
        let value_dim = match config.format() {
            Format::Folder => size(Name::folder("linear_value_head_dim"))?,
            Format::Gguf => config.require(Name::gguf("ssm.inner_size"), Config::size)?.div_ceil(heads),
        };
        let (taps, key_dim) = (
            Name::new("linear_conv_kernel_dim", "ssm.conv_kernel"),
            Name::new("linear_key_head_dim", "ssm.state_size"),
        );
        Ok(Self { taps: size(taps)?, key_heads, heads, key_dim: size(key_dim)?, value_dim })
    }
}

/// Two projections, each with its names and rows, which a GGUF may store as one matrix that it calls `joint`.
fn open_pair<'a>(
    scope: &Scope<'a>,
    width: usize,
    joint: &'static str,
    pair: [(&'static str, &'static str, usize); 2],
) -> Result<[Matrix<'a>; 2]> {
    let ([first, second], joint) =
        (pair.map(|(folder, gguf, _)| scope.at(Name::new(folder, gguf))), scope.at(Name::both(joint)));
    let (rows, linear) = (pair.map(|(.., rows)| rows), |rows| Linear::new(width, rows, false));
    if !joint.is_present() {
        return Ok([linear(rows[0]).open(&first)?, linear(rows[1]).open(&second)?]);
    }
    let [upper, lower] = linear(rows[0] + rows[1]).open(&joint)?.split(rows)?;
    Ok([upper.known_as(first), lower.known_as(second)])
}
