//! Llama, with the switches that make its near relatives only a matter of configuration.

use hotshoe_graph::{Activation, RopePairing, ValueId};
use hotshoe_tensor::{Result, bail, ensure};

use super::Defined;
use crate::{
    blocks::{Attention, Body, Level, Mixture, Mlp, RopeStyle, Sliding, Stack, write_windows},
    config::Config,
    header::Header,
    name::Name,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6
}"#;

/// The rope of the families whose GGUF is made as Llama's is.
pub const ROPE: RopeStyle = RopeStyle { gguf_pairing: RopePairing::Adjacent, ..RopeStyle::USUAL };

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(DEFAULTS)?;
    let mut llama = Llama::read(config, Sliding::Never, ROPE)?.with_biases(config)?;
    // A Mixtral's GGUF says `llama` too.
    if config.integer(Name::gguf("expert_count"), 0..=usize::MAX)?.is_some_and(|experts| experts > 0) {
        llama.mix(Mixture::read(config, &llama.stack, Mlp::WIDTH)?, |_| true);
    }
    llama.writable_model(root)
}

/// The configuration. [`Llama::read`] fills in the sizes and leaves the switches off.
pub struct Llama {
    pub stack: Stack,
    pub layers: Vec<Layer>,
    /// That of the norm before the MLP.
    pub second_norm: Name,
}

pub struct Layer {
    pub attention: Attention,
    pub mlp: Mlp,
    /// Takes the place of the MLP.
    pub mixture: Option<Mixture>,
}

impl Llama {
    pub fn read(config: &Config, sliding: Sliding, rope: RopeStyle) -> Result<Self> {
        let (stack, mut layers) = (Stack::read(config)?, Vec::new());
        for window in sliding.windows(config, stack.depth)? {
            let (attention, mlp) = (Attention::read(config, &stack, window, rope)?, Mlp::read(config, &stack)?);
            layers.push(Layer { attention, mlp, mixture: None });
        }
        Ok(Self { stack, layers, second_norm: Name::new("post_attention_layernorm", "ffn_norm") })
    }

    /// Changes every layer.
    pub fn with(mut self, change: impl Fn(&mut Layer)) -> Self {
        self.layers.iter_mut().for_each(change);
        self
    }

    /// Heeds `attention_bias` and `mlp_bias`.
    pub fn with_biases(self, config: &Config) -> Result<Self> {
        let (bias, mlp_bias) = (config.flag(Name::folder("attention_bias"))?, config.flag(Name::folder("mlp_bias"))?);
        Ok(self.with(|Layer { attention, mlp, .. }| {
            (attention.query.bias, attention.output_bias, mlp.up.bias) = (bias, bias, mlp_bias)
        }))
    }

    /// Gives experts to the layers whose numbers are `sparse`.
    pub fn mix(&mut self, mixture: Mixture, sparse: impl Fn(usize) -> bool) {
        (0..).zip(&mut self.layers).for_each(|(number, layer)| layer.mixture = sparse(number).then_some(mixture));
    }

    fn block(&self, level: &Level, x: ValueId) -> Result<ValueId> {
        let (Layer { attention, mlp, mixture }, scope) = (&self.layers[level.number], &level.scope);
        let normed = level.norm(Name::new("input_layernorm", "attn_norm"), x)?;
        let x = attention.apply(level, &scope.at(Name::folder("self_attn")), normed, Some(x))?;
        let (normed, scope) =
            (level.norm(self.second_norm, x)?, &scope.first_of(&["mlp", "block_sparse_moe"].map(Name::folder)));
        mixture.map_or_else(|| mlp.apply(scope, normed, Some(x)), |mixture| mixture.apply(scope, normed, Some(x)))
    }

    pub fn model(&self, root: &Scope) -> Result<Defined> {
        let body = self.stack.open(root)?;
        let x = body.run(body.embed()?, |level, x| self.block(level, x))?;
        body.finish(self.stack.norm.apply(&body.scope.at(Body::NORM), x)?)
    }

    /// [`Llama::model`], for a family whose GGUF has nothing that [`Llama::write`] does not know.
    pub fn writable_model(self, root: &Scope) -> Result<Defined> {
        let defined = self.model(root)?;
        Ok(Defined { describe: Some(Box::new(move |header| self.write(header))), ..defined })
    }

    /// The inverse of [`Llama::read`]. GGUF has no switches: they follow from its architecture and its tensors.
    fn write(&self, header: &mut Header) -> Result<()> {
        let Layer { attention: Attention { heads, rope: Some(rope), .. }, mlp, mixture: None } = &self.layers[0] else {
            bail!(Internal, "the layers are not Llama's")
        };
        let activation = mlp.activation;
        ensure!(activation == Activation::Silu, Unsupported, "`hidden_act` is {activation:?}, but GGUF implies silu");
        let has_one_rope = self.layers.iter().all(|layer| layer.attention.rope.as_ref() == Some(rope));
        ensure!(has_one_rope, Unsupported, "`rope_parameters` differ between layers, but GGUF holds only one set");
        self.stack.write(header);
        header.set_size(Mlp::WIDTH, mlp.up.outputs);
        heads.write(header);
        write_windows(
            header,
            &Vec::from_iter(self.layers.iter().map(|layer| layer.attention.window)),
            self.stack.context,
        );
        rope.write(header)
    }
}
