//! T5 and Flan-T5: no biases, no positions but a bias for distance, and scores that are not scaled.

use hotshoe_graph::{Activation, Op, ValueId};
use hotshoe_tensor::Result;

use super::Defined;
use crate::{
    blocks::{
        Buckets, Cross, EncoderDecoder, FeedForward, Heads, Linear, MAX_DEPTH, Mlp, MultiHead, Norm, Sight, Tables,
        read_activation, scaled,
    },
    config::Config,
    name::Name,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 32128, "d_model": 512, "d_kv": 64, "d_ff": 2048, "num_layers": 6, "num_heads": 8,
    "layer_norm_epsilon": 1e-6, "feed_forward_proj": "relu"
}"#;
/// Distances are all that it knows, so it has no limit of its own, and is often given more than its config says.
const LEAST_CONTEXT: usize = 2048;

struct T5<'a> {
    root: &'a Scope<'a>,
    tables: Tables<'a>,
    /// Of the encoder and of the decoder.
    depths: [usize; 2],
    attention: MultiHead,
    buckets: Buckets,
    mlp: Mlp,
    is_gated: bool,
    norm: Norm,
}

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(DEFAULTS)?;
    // Only the first T5 ties its head, and scales the head's input to suit. Newer configs say the latter apart.
    let is_tied = config.boolean(Name::folder("tie_word_embeddings"))?.unwrap_or(true);
    let is_scaled = config.boolean(Name::folder("scale_decoder_outputs"))?.unwrap_or(is_tied);
    let (t5, vocabulary) = T5::read(config, root, is_tied)?;
    let context = config.size(Name::folder("n_positions"))?.unwrap_or(0).max(LEAST_CONTEXT);
    let encode = &|| t5.final_norm(0, t5.stack(None)?);
    let defined = if root.is_packed() {
        root.at(Name::folder("decoder")).ignore();
        Defined::new(root.push(Op::GatherRows { input: encode()?, rows: root.tokens().rows })?, context)
    } else {
        let cross_scopes =
            Vec::from_iter((0..t5.depths[1]).map(|number| t5.part(1, number, 1).at(Name::folder("EncDecAttention"))));
        // The first checkpoints have one that was never used.
        cross_scopes[0].at(Name::folder("relative_attention_bias")).ignore();
        let (contexts, decode) = ([context; 2], &|cross: &Cross| t5.stack(Some(cross)));
        let model = EncoderDecoder {
            contexts,
            vocabulary,
            spectrogram: None,
            cross: t5.attention,
            cross_scopes,
            encode,
            decode,
        };
        model.define(root, |states| {
            let normed = t5.final_norm(1, states)?;
            t5.tables
                .logits(if is_scaled { scaled(root, normed, (t5.norm.width as f64).powf(-0.5))? } else { normed }, None)
        })?
    };
    // What its MLPs add outgrows float16.
    Ok(Defined { tolerates_float16: false, ..defined })
}

impl<'a> T5<'a> {
    /// Gives the size of the vocabulary too.
    fn read(config: &Config, root: &'a Scope<'a>, is_tied: bool) -> Result<(Self, usize)> {
        use Activation::{Gelu, GeluTanh, Relu, Silu};
        let size = |key| config.require(Name::folder(key), Config::size);
        let count = |key, most| config.require(Name::folder(key), |config, name| config.integer(name, 1..=most));
        let (width, vocabulary, depth) = (size("d_model")?, size("vocab_size")?, count("num_layers", MAX_DEPTH)?);
        let (heads, head_dim) = (count("num_heads", Heads::MAX_DIM)?, count("d_kv", Heads::MAX_DIM)?);
        let (query, names) = (Linear::new(width, heads * head_dim, false), ["q", "k", "v", "o"]);
        let kinds = [
            ("relu", (false, Relu)),
            ("gelu", (false, Gelu)),
            ("gated-gelu", (true, GeluTanh)),
            ("gated-silu", (true, Silu)),
            ("gated-relu", (true, Relu)),
        ];
        let (is_gated, activation) =
            config.require(Name::folder("feed_forward_proj"), |config, name| config.choice(name, &kinds))?;
        let is_gated = config.boolean(Name::folder("is_gated_act"))?.unwrap_or(is_gated);
        let activation = read_activation(config, Name::folder("dense_act_fn"))?.unwrap_or(activation);
        let epsilon =
            config.require(Name::folder("layer_norm_epsilon"), |config, name| config.up_to(name, 1.0))? as f32;
        let t5 = Self {
            root,
            tables: Tables::find(root, root.at(Name::folder("lm_head")), [true, is_tied], ([vocabulary; 2], width))?,
            depths: [depth, config.integer(Name::folder("num_decoder_layers"), 1..=MAX_DEPTH)?.unwrap_or(depth)],
            attention: MultiHead { heads, head_dim, query, has_key_bias: false, scale: 1.0, names },
            buckets: Buckets::read(config)?,
            mlp: Mlp { names: ["wi_0", "wi_1", "wo"].map(Name::folder), ..Mlp::new(width, size("d_ff")?, activation) },
            is_gated,
            norm: Norm { width, epsilon, is_offset: false },
        };
        Ok((t5, vocabulary))
    }

    /// The encoder's layers, or with `cross` the decoder's.
    fn stack(&self, cross: Option<&Cross>) -> Result<ValueId> {
        let (side, sight) = if cross.is_some() { (1, Sight::CAUSAL) } else { (0, Sight::default()) };
        let biases = self.part(side, 0, 0).at(Name::folder("SelfAttention.relative_attention_bias"));
        let sight = Sight { bias: Some(self.buckets.table(&biases, self.attention.heads, cross.is_some())?), ..sight };
        (0..self.depths[side]).try_fold(self.tables.embed(side)?, |x, number| {
            let part = |place, name| self.part(side, number, place).at(Name::folder(name));
            let normed = |place, x| self.norm.apply(&part(place, "layer_norm"), x);
            let (mut x, state) = self.attention.apply(&part(0, "SelfAttention"), normed(0, x)?, sight, x)?;
            if let Some(cross) = cross {
                x = cross.apply((number, state), normed(1, x)?, x)?;
            }
            let (scope, input, Mlp { up, activation, .. }) =
                (&part(side + 1, "DenseReluDense"), normed(side + 1, x)?, self.mlp);
            match self.is_gated {
                true => self.mlp.apply(scope, input, Some(x)),
                false => {
                    FeedForward { up, activation, names: ["wi", "wo"].map(Name::folder) }.apply(scope, input, Some(x))
                }
            }
        })
    }

    fn final_norm(&self, side: usize, input: ValueId) -> Result<ValueId> {
        self.norm.apply(&self.side(side).at(Name::folder("final_layer_norm")), input)
    }

    /// A layer's self-attention, its cross-attention if it has one, or its MLP, by their `place` in that order.
    fn part(&self, side: usize, number: usize, place: usize) -> Scope<'a> {
        self.side(side).at(Name::folder("block")).nth(number).at(Name::folder("layer")).nth(place)
    }

    fn side(&self, side: usize) -> Scope<'a> {
        self.root.at(Name::folder(["encoder", "decoder"][side]))
    }
}
