//! Gemma 2 and 3: a norm after each part of a layer as well as before it, and windows in most layers.

use hotshoe_graph::{Activation, ValueId};
use hotshoe_tensor::Result;

use super::Defined;
use crate::{
    blocks::{Attention, Body, Level, Mlp, RopeStyle, Sliding, Stack, add, read_activation, scaled, soft_capped},
    config::Config,
    name::Name,
    scope::Scope,
};

pub const DEFAULTS: &str = r#"{
    "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "head_dim": 256,
    "num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 8192, "rms_norm_eps": 1e-6,
    "sliding_window": 4096, "query_pre_attn_scalar": 256, "tie_word_embeddings": true
}"#;
const DEFAULTS_2: &str = r#"{"attn_logit_softcapping": 50, "final_logit_softcapping": 30}"#;
const DEFAULTS_3: &str = r#"{"vocab_size": 262208, "max_position_embeddings": 131072}"#;

pub const BEFORE_ATTENTION: Name = Name::new("input_layernorm", "attn_norm");
pub const AFTER_ATTENTION: Name = Name::new("post_attention_layernorm", "post_attention_norm");
pub const BEFORE_MLP: Name = Name::new("pre_feedforward_layernorm", "ffn_norm");
pub const AFTER_MLP: Name = Name::new("post_feedforward_layernorm", "post_ffw_norm");
pub const ROPE: RopeStyle = RopeStyle { theta: 1e6, has_local: true, ..RopeStyle::USUAL };

/// What the generations share.
pub struct Gemma {
    pub stack: Stack,
    pub activation: Activation,
    /// Bounds the logits softly.
    cap: Option<f64>,
}

pub fn define_2(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(DEFAULTS_2)?.with_defaults(DEFAULTS)?;
    let cap = config.nullable(Name::both("attn_logit_softcapping"), Config::positive)?;
    define(config, root, (Sliding::Period(2), RopeStyle::USUAL, 46), |attention, _| attention.cap = cap)
}

pub fn define_3(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(DEFAULTS_3)?.with_defaults(DEFAULTS)?;
    define(config, root, (Sliding::Period(6), ROPE, 62), |attention, stack| attention.qk_norm = Some(stack.norm))
}

/// `largest` is the depth of the generation's 27B model.
fn define(
    config: &Config,
    root: &Scope,
    (sliding, rope, largest): (Sliding, RopeStyle, usize),
    adjust: impl Fn(&mut Attention, &Stack),
) -> Result<Defined> {
    let mut gemma = Gemma::read(config)?;
    gemma.stack.norm.is_offset = true;
    let (stack, bias) = (gemma.stack, config.flag(Name::folder("attention_bias"))?);
    let (windows, mlp) = (sliding.windows(config, stack.depth)?, gemma.mlp(config)?);
    gemma.model(root, |body, x| {
        body.run(x, |level, x| {
            let mut attention = Attention::read(config, &stack, windows[level.number], rope)?;
            // GGUF lacks the key, and llama.cpp knows the one model that differs by its depth.
            let usual =
                if stack.depth == largest { stack.width / attention.heads.queries } else { attention.heads.head_dim };
            attention.scale =
                config.positive(Name::folder("query_pre_attn_scalar"))?.unwrap_or(usual as f64).powf(-0.5);
            (attention.query.bias, attention.output_bias) = (bias, bias);
            adjust(&mut attention, &stack);
            block(level, (&attention, mlp), x)
        })
    })
}

fn block(level: &Level, (attention, mlp): (&Attention, Mlp), x: ValueId) -> Result<ValueId> {
    let scope = &level.scope;
    let attended =
        attention.apply(level, &scope.at(Name::folder("self_attn")), level.norm(BEFORE_ATTENTION, x)?, None)?;
    let x = add(scope, level.keep(x)?, level.norm(AFTER_ATTENTION, attended)?)?;
    let fed = mlp.apply(&scope.at(Name::folder("mlp")), level.norm(BEFORE_MLP, x)?, None)?;
    add(scope, x, level.norm(AFTER_MLP, fed)?)
}

impl Gemma {
    pub fn read(config: &Config) -> Result<Self> {
        Ok(Self {
            stack: Stack::read(config)?,
            activation: read_activation(config, Name::folder("hidden_activation"))?.unwrap_or(Activation::GeluTanh),
            cap: config.nullable(Name::both("final_logit_softcapping"), Config::non_negative)?.filter(|&cap| cap > 0.0),
        })
    }

    pub fn mlp(&self, config: &Config) -> Result<Mlp> {
        Ok(Mlp::new(self.stack.width, config.require(Mlp::WIDTH, Config::size)?, self.activation))
    }

    /// `levels` takes the scaled embeddings through all layers.
    pub fn model(
        &self,
        root: &Scope,
        levels: impl for<'a> FnOnce(&'a Body<'a>, ValueId) -> Result<ValueId>,
    ) -> Result<Defined> {
        let body = self.stack.open(root)?;
        let x = levels(&body, scaled(root, body.embed()?, (self.stack.width as f64).sqrt())?)?;
        let defined = body.finish(self.stack.norm.apply(&body.scope.at(Body::NORM), x)?)?;
        let cap = self.cap.filter(|_| !root.is_packed());
        let result = cap.map_or(Ok(defined.result), |cap| soft_capped(root, defined.result, cap))?;
        // Its residual stream grows into the hundreds of thousands.
        Ok(Defined { result, tolerates_float16: false, ..defined })
    }
}
