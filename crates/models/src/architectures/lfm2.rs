//! LFM2: most layers are a gated short convolution, and the rest attend.

use hotshoe_graph::{Activation, ValueId};
use hotshoe_tensor::Result;

use super::Defined;
use crate::{
    blocks::{Attention, BIAS, Heads, Level, Linear, Mlp, RopeStyle, Stack, add, causal_conv, multiply, project},
    config::Config,
    name::{Format, Name},
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "num_hidden_layers": 32, "norm_eps": 1e-5,
    "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 128000, "conv_L_cache": 3,
    "tie_word_embeddings": true, "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1, "block_multiple_of": 256
}"#;

const MAX_TAPS: usize = 256;

struct Lfm2 {
    stack: Stack,
    /// By layer. One without it is a convolution.
    attention: Vec<Option<Attention>>,
    taps: usize,
    conv_bias: bool,
    mlp: Mlp,
}

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let lfm2 = Lfm2::read(&config.with_defaults(DEFAULTS)?)?;
    let body = lfm2.stack.open(root)?;
    let x = body.run(body.embed()?, |level, x| lfm2.block(level, x))?;
    body.finish(lfm2.stack.norm.apply(&body.scope.at(Name::new("embedding_norm", "token_embd_norm")), x)?)
}

impl Lfm2 {
    fn read(config: &Config) -> Result<Self> {
        let [depth, context, width, _] = Stack::NAMES;
        let mut stack =
            Stack::read_as(config, [depth, context, width, Name::new("norm_eps", "attention.layer_norm_rms_epsilon")])?;
        stack.vocabulary.tied = config.boolean(Name::folder("tie_embedding"))?.unwrap_or(stack.vocabulary.tied);
        let listed = config.layer_kinds(Name::folder("layer_types"), stack.depth, ["full_attention", "conv"])?;
        let (numbers, mut attention) = (config.places(Name::folder("full_attn_idxs"))?, Vec::new());
        for number in 0..stack.depth {
            let config = &config.for_layer(number);
            let attends = match (&listed, &numbers) {
                (Some(listed), _) => listed[number],
                (None, Some(numbers)) => numbers.contains(&number),
                // A GGUF gives a convolution no heads.
                (None, None) => config.integer(Heads::KV, 0..=usize::MAX)? != Some(0),
            };
            attention.push(attends.then(|| read_attention(config, &stack)).transpose()?);
        }
        let names = [Name::new("w1", "ffn_gate"), Name::new("w3", "ffn_up"), Name::new("w2", "ffn_down")];
        Ok(Self {
            stack,
            attention,
            taps: config.require(Name::new("conv_L_cache", "shortconv.l_cache"), |config, name| {
                config.integer(name, 1..=MAX_TAPS)
            })?,
            conv_bias: config.flag(Name::folder("conv_bias"))?,
            mlp: Mlp { names, ..Mlp::new(stack.width, mlp_width(config)?, Activation::Silu) },
        })
    }

    fn block(&self, level: &Level, x: ValueId) -> Result<ValueId> {
        let (scope, normed) = (&level.scope, level.norm(Name::new("operator_norm", "attn_norm"), x)?);
        let x = match &self.attention[level.number] {
            Some(attention) => attention.apply(level, &scope.at(Name::folder("self_attn")), normed, Some(x))?,
            None => self.convolve(level, &scope.at(Name::new("conv", "shortconv")), normed, x)?,
        };
        self.mlp.apply(&scope.at(Name::folder("feed_forward")), level.norm(Name::both("ffn_norm"), x)?, Some(x))
    }

    fn convolve(&self, level: &Level, scope: &Scope, input: ValueId, residual: ValueId) -> Result<ValueId> {
        let (width, filter) = (self.stack.width, scope.at(Name::both("conv")));
        let all = Linear::new(width, 3 * width, self.conv_bias).open(&scope.at(Name::both("in_proj")))?;
        let [before, after, signal] = project(scope, input, all.split([width; 3])?)?;
        let mut mixed = causal_conv(&filter, multiply(scope, before, signal)?, width, self.taps)?;
        if self.conv_bias || scope.format() == Format::Gguf && filter.has(BIAS) {
            mixed = add(scope, mixed, scope.declare(filter.stored_as(BIAS, &[width])?.reshaped(&[1, width]))?)?;
        }
        let (gated, output) = (level.keep(multiply(scope, after, mixed)?)?, Linear::new(width, width, self.conv_bias));
        output.apply(&scope.at(Name::both("out_proj")), gated, Some(level.keep(residual)?))
    }
}

fn read_attention(config: &Config, stack: &Stack) -> Result<Attention> {
    let mut attention = Attention::read(config, stack, None, RopeStyle { theta: 1e6, ..RopeStyle::USUAL })?;
    attention.qk_norm = Some(stack.norm);
    attention.names.qk_norms = [Name::new("q_layernorm", "attn_q_norm"), Name::new("k_layernorm", "attn_k_norm")];
    attention.names.output = Name::new("out_proj", "attn_output");
    Ok(attention)
}

/// A folder may state the width from before it was cut to two thirds and rounded up.
fn mlp_width(config: &Config) -> Result<usize> {
    let stated =
        config.size(Name::folder("block_ff_dim"))?.map_or_else(|| config.require(Mlp::WIDTH, Config::size), Ok)?;
    if !config.flag(Name::folder("block_auto_adjust_ff_dim"))? {
        return Ok(stated);
    }
    let cut = 2 * stated / 3;
    match config.nullable(Name::folder("block_ffn_dim_multiplier"), |config, name| config.up_to(name, 64.0))? {
        Some(factor) => Ok(((factor * cut as f64) as usize)
            .next_multiple_of(config.require(Name::folder("block_multiple_of"), Config::size)?)),
        None => Ok(cut),
    }
}
