//! Llama, with the switches that make its near relatives only a matter of configuration.

use hotshoe_graph::{Activation, RopePairing, ValueId};
use hotshoe_tensor::Result;

use super::Defined;
use crate::{
    blocks::{
        Heads, Linear, Rope, RopeTables, Rotary, Sliding, Vocabulary, gated_mlp, logit_rows, read_activation, rms_norm,
    },
    config::Config,
    name::Name,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6
}"#;

const LAYERS: Name = Name::new("num_hidden_layers", "block_count");
const CAUSAL: Name = Name::new("is_causal", "attention.causal");
/// A Mixtral's GGUF says `llama` too.
const EXPERTS: Name = Name::gguf("expert_count");

const MAX_LAYERS: usize = 4096;

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(DEFAULTS)?;
    let bias = config.flag(Name::folder("attention_bias"))?;
    let llama = Llama {
        qkv_bias: bias,
        output_bias: bias,
        mlp_bias: config.flag(Name::folder("mlp_bias"))?,
        gguf_pairing: RopePairing::Adjacent,
        ..Llama::read(config, Sliding::Never)?
    };
    llama.model(root)
}

/// The configuration. [`Llama::read`] fills in the sizes and leaves the switches off.
pub struct Llama {
    pub vocabulary: Vocabulary,
    pub context: usize,
    pub width: usize,
    pub mlp_width: usize,
    pub heads: Heads,
    pub layers: Vec<Layer>,
    pub activation: Activation,
    pub epsilon: f32,

    pub qkv_bias: bool,
    pub output_bias: bool,
    pub mlp_bias: bool,
    /// Whether each head of the queries and keys is normalized before it is rotated.
    pub qk_norm: bool,
    pub gguf_pairing: RopePairing,
}

/// What may differ from layer to layer.
pub struct Layer {
    window: Option<usize>,
    rope: Rope,
}

impl Llama {
    pub fn read(config: &Config, sliding: Sliding) -> Result<Self> {
        if config.boolean(CAUSAL)? == Some(false) {
            return Err(config.unsupported(CAUSAL, "only a causal model can generate text"));
        }
        if config.integer(EXPERTS, 0..=usize::MAX)?.is_some_and(|experts| experts > 0) {
            return Err(config.unsupported(EXPERTS, "mixtures of experts are not supported"));
        }
        let width = config.require(Name::new("hidden_size", "embedding_length"), Config::size)?;
        let heads = Heads::read(config, width)?;
        let context = config.require(Name::new("max_position_embeddings", "context_length"), Config::size)?;
        let count = config.require(LAYERS, |config, name| config.integer(name, 1..=MAX_LAYERS))?;
        let mut layers = Vec::new();
        for window in sliding.windows(config, count)? {
            layers.push(Layer { window, rope: Rope::read(config, heads.head_dim, context, window.is_some())? });
        }
        let epsilon = Name::new("rms_norm_eps", "attention.layer_norm_rms_epsilon");
        Ok(Self {
            vocabulary: Vocabulary::read(config, width)?,
            context: layers.iter().map(|layer| layer.rope.context(context)).fold(context, usize::max),
            width,
            mlp_width: config.require(Name::new("intermediate_size", "feed_forward_length"), Config::size)?,
            heads,
            layers,
            activation: read_activation(config, Name::folder("hidden_act"))?.unwrap_or(Activation::Silu),
            epsilon: config.require(epsilon, |config, name| config.up_to(name, 1.0))? as f32,
            qkv_bias: false,
            output_bias: false,
            mlp_bias: false,
            qk_norm: false,
            gguf_pairing: RopePairing::Halves,
        })
    }

    /// Everything up to the output projection.
    fn attention(&self, scope: &Scope, x: ValueId, rotary: Rotary, window: Option<usize>) -> Result<ValueId> {
        let [mut query, mut key, value] = self.heads.project(scope, x, self.qkv_bias)?;
        if self.qk_norm {
            query = rms_norm(&scope.at(Name::new("q_norm", "attn_q_norm")), query, self.heads.head_dim, self.epsilon)?;
            key = rms_norm(&scope.at(Name::new("k_norm", "attn_k_norm")), key, self.heads.head_dim, self.epsilon)?;
        }
        self.heads.attend(scope, [rotary.rotate(scope, query)?, rotary.rotate(scope, key)?, value], window)
    }

    fn mlp(&self, scope: &Scope, x: ValueId, residual: ValueId) -> Result<ValueId> {
        let up = Linear { inputs: self.width, outputs: self.mlp_width, bias: self.mlp_bias };
        gated_mlp(scope, x, up, self.activation, Some(residual))
    }

    fn block(&self, scope: &Scope, mut x: ValueId, rotary: Rotary, number: usize) -> Result<ValueId> {
        let attention = &scope.at(Name::folder("self_attn"));
        let normed = self.norm(&scope.at(Name::new("input_layernorm", "attn_norm")), x)?;
        let mut attended = self.attention(attention, normed, rotary, self.layers[number].window)?;
        if number + 1 == self.layers.len() {
            (attended, x) = (logit_rows(scope, attended)?, logit_rows(scope, x)?);
        }
        let x = self.heads.output(attention, attended, self.output_bias, Some(x))?;
        let normed = self.norm(&scope.at(Name::new("post_attention_layernorm", "ffn_norm")), x)?;
        self.mlp(&scope.at(Name::folder("mlp")), normed, x)
    }

    pub fn model(&self, root: &Scope) -> Result<Defined> {
        let body = Vocabulary::body(root);
        let vocabulary = self.vocabulary.declare(root)?;
        let mut ropes = RopeTables::new(root, self.gguf_pairing);
        let mut x = vocabulary.embed(root)?;
        for (number, layer) in self.layers.iter().enumerate() {
            x = self.block(&body.at(Name::new("layers", "blk")).nth(number), x, ropes.get(layer.rope)?, number)?;
        }
        let x = self.norm(&body.at(Name::new("norm", "output_norm")), x)?;
        Ok(Defined { logits: vocabulary.logits(root, x)?, context: self.context })
    }

    fn norm(&self, scope: &Scope, x: ValueId) -> Result<ValueId> {
        rms_norm(scope, x, self.width, self.epsilon)
    }
}
