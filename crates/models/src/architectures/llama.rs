//! Llama, with the switches that make its near relatives only a matter of configuration.

use hotshoe_graph::{Activation, RopePairing, ValueId};
use hotshoe_tensor::{Result, ensure};

use super::Defined;
use crate::{
    blocks::{
        Heads, Linear, Rope, RopeTables, Rotary, Sliding, Vocabulary, gated_mlp, logit_rows, read_activation, rms_norm,
        write_windows,
    },
    config::Config,
    header::Header,
    name::Name,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6
}"#;

const LAYERS: Name = Name::new("num_hidden_layers", "block_count");
const CONTEXT: Name = Name::new("max_position_embeddings", "context_length");
const WIDTH: Name = Name::new("hidden_size", "embedding_length");
const MLP_WIDTH: Name = Name::new("intermediate_size", "feed_forward_length");
const EPSILON: Name = Name::new("rms_norm_eps", "attention.layer_norm_rms_epsilon");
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
    /// As the config states it. Rope scaling may reach further.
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
        let width = config.require(WIDTH, Config::size)?;
        let heads = Heads::read(config, width)?;
        let context = config.require(CONTEXT, Config::size)?;
        let count = config.require(LAYERS, |config, name| config.integer(name, 1..=MAX_LAYERS))?;
        let mut layers = Vec::new();
        for window in sliding.windows(config, count)? {
            layers.push(Layer { window, rope: Rope::read(config, heads.head_dim, context, window.is_some())? });
        }
        Ok(Self {
            vocabulary: Vocabulary::read(config, width)?,
            context,
            width,
            mlp_width: config.require(MLP_WIDTH, Config::size)?,
            heads,
            layers,
            activation: read_activation(config, Name::folder("hidden_act"))?.unwrap_or(Activation::Silu),
            epsilon: config.require(EPSILON, |config, name| config.up_to(name, 1.0))? as f32,
            qkv_bias: false,
            output_bias: false,
            mlp_bias: false,
            qk_norm: false,
            gguf_pairing: RopePairing::Halves,
        })
    }

    /// The inverse of [`Llama::read`]. GGUF has no switches: they follow from its architecture and its tensors.
    fn write(&self, header: &mut Header) -> Result<()> {
        let (activation, rope) = (self.activation, self.layers[0].rope);
        ensure!(activation == Activation::Silu, Unsupported, "`hidden_act` is {activation:?}, but GGUF implies silu");
        let has_one_rope = self.layers.iter().all(|layer| layer.rope == rope);
        ensure!(has_one_rope, Unsupported, "`rope_parameters` differ between layers, but GGUF holds only one set");
        header.set_size(LAYERS, self.layers.len());
        header.set_size(CONTEXT, self.context);
        header.set_size(WIDTH, self.width);
        header.set_size(MLP_WIDTH, self.mlp_width);
        header.set(EPSILON, self.epsilon);
        self.vocabulary.write(header);
        self.heads.write(header);
        rope.write(header);
        write_windows(header, &Vec::from_iter(self.layers.iter().map(|layer| layer.window)), self.context);
        Ok(())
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

    pub fn model(self, root: &Scope) -> Result<Defined> {
        let body = Vocabulary::body(root);
        let vocabulary = self.vocabulary.declare(root)?;
        let mut ropes = RopeTables::new(root, self.gguf_pairing);
        let mut x = vocabulary.embed(root)?;
        for (number, layer) in self.layers.iter().enumerate() {
            x = self.block(&body.at(Name::new("layers", "blk")).nth(number), x, ropes.get(layer.rope)?, number)?;
        }
        let x = self.norm(&body.at(Name::new("norm", "output_norm")), x)?;
        let logits = vocabulary.logits(root, x)?;
        let context = self.layers.iter().map(|layer| layer.rope.context(self.context)).fold(self.context, usize::max);
        Ok(Defined { logits, context, describe: Box::new(move |header| self.write(header)) })
    }

    fn norm(&self, scope: &Scope, x: ValueId) -> Result<ValueId> {
        rms_norm(scope, x, self.width, self.epsilon)
    }
}
