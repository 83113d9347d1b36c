//! BERT and the encoders that differ from it in little but names: DistilBERT, RoBERTa, XLM-R and MPNet.

use hotshoe_graph::{Activation, Graph, Op, PackedValues, ValueId};
use hotshoe_tensor::{Result, bail};

use super::Defined;
use crate::{
    Pooling,
    blocks::{
        Buckets, FeedForward, LayerNorm, Linear, MAX_DEPTH, MultiHead, Sight, WEIGHT, add, classifier, labels_of,
        read_activation, tanh,
    },
    config::Config,
    draft::Arguments,
    name::Name,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 30522, "max_position_embeddings": 512, "type_vocab_size": 2, "pad_token_id": 1,
    "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072,
    "dim": 768, "n_layers": 6, "n_heads": 12, "hidden_dim": 3072
}"#;
const POSITIONS: Name = Name::folder("max_position_embeddings");

/// What a family calls things, and how it differs.
#[derive(Clone, Copy)]
struct Family {
    /// Where a checkpoint with a head has the rest.
    body: &'static str,
    /// The keys for the width, the depth, the heads, the MLP's width and its activation.
    keys: [&'static str; 5],
    layers: &'static str,
    attention: [&'static str; 4],
    mlp: [&'static str; 2],
    /// Those after the attention and after the MLP.
    norms: [&'static str; 2],
    has_types: bool,
    /// Whether positions count on from the id of the padding token.
    counts_from_padding: bool,
    has_distance_bias: bool,
    /// The classifier's two layers. BERT's first lies in the body.
    head: [&'static str; 2],
    /// Between those, in place of tanh.
    head_activation: Option<Activation>,
}

const BERT: Family = Family {
    body: "bert",
    keys: ["hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"],
    layers: "encoder.layer",
    attention: ["self.query", "self.key", "self.value", "output.dense"],
    mlp: ["intermediate.dense", "output.dense"],
    norms: ["attention.output.LayerNorm", "output.LayerNorm"],
    has_types: true,
    counts_from_padding: false,
    has_distance_bias: false,
    head: ["bert.pooler.dense", "classifier"],
    head_activation: None,
};

const ROBERTA: Family =
    Family { body: "roberta", counts_from_padding: true, head: ["classifier.dense", "classifier.out_proj"], ..BERT };

const MPNET: Family = Family {
    body: "mpnet",
    attention: ["attn.q", "attn.k", "attn.v", "attn.o"],
    norms: ["attention.LayerNorm", "output.LayerNorm"],
    has_types: false,
    has_distance_bias: true,
    ..ROBERTA
};

const DISTILBERT: Family = Family {
    body: "distilbert",
    keys: ["dim", "n_layers", "n_heads", "hidden_dim", "activation"],
    layers: "transformer.layer",
    attention: ["q_lin", "k_lin", "v_lin", "out_lin"],
    mlp: ["ffn.lin1", "ffn.lin2"],
    norms: ["sa_layer_norm", "output_layer_norm"],
    has_types: false,
    head: ["pre_classifier", "classifier"],
    head_activation: Some(Activation::Relu),
    ..BERT
};

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    BERT.define(config, root)
}

pub fn define_roberta(config: &Config, root: &Scope) -> Result<Defined> {
    ROBERTA.define(config, root)
}

pub fn define_mpnet(config: &Config, root: &Scope) -> Result<Defined> {
    MPNET.define(config, root)
}

pub fn define_distilled(config: &Config, root: &Scope) -> Result<Defined> {
    DISTILBERT.define(config, root)
}

impl Family {
    fn define(self, config: &Config, root: &Scope) -> Result<Defined> {
        let (config, [width, depth, heads, hidden, activation]) =
            (&config.with_defaults(DEFAULTS)?, self.keys.map(Name::folder));
        config.choice(Name::folder("position_embedding_type"), &[("absolute", ())])?;
        if config.flag(Name::folder("is_decoder"))? {
            return Err(config.unsupported(Name::folder("is_decoder"), "this family runs only as an encoder"));
        }
        let width = config.require(width, Config::size)?;
        let norm = LayerNorm::new(width, config.up_to(Name::folder("layer_norm_eps"), 1.0)?.unwrap_or(1e-12) as f32);
        let attention = MultiHead::read(config, heads, width, self.attention)?;
        let mlp = FeedForward {
            up: Linear::new(width, config.require(hidden, Config::size)?, true),
            activation: read_activation(config, activation)?.unwrap_or(Activation::Gelu),
            names: self.mlp.map(Name::folder),
        };

        let body = root.within(self.body);
        let (mut x, mut sight) = (self.embed(config, &body.at(Name::folder("embeddings")), norm)?, Sight::default());
        if self.has_distance_bias {
            let scope = body.at(Name::folder("encoder.relative_attention_bias"));
            sight.bias = Some(Buckets::read(config)?.table(&scope, attention.heads, false)?);
        }
        for number in 0..config.require(depth, |config, name| config.integer(name, 1..=MAX_DEPTH))? {
            let layer = body.at(Name::folder(self.layers)).nth(number);
            let [first_norm, second_norm] = self.norms.map(|name| layer.at(Name::folder(name)));
            x = norm.apply(&first_norm, attention.apply(&layer.at(Name::folder("attention")), x, sight, x)?.0)?;
            x = norm.apply(&second_norm, mlp.apply(&layer, x, Some(x))?)?;
        }
        body.at(Name::folder("pooler")).ignore();

        let positions = config.require(POSITIONS, Config::size)?;
        let padding = config.integer(Name::folder("pad_token_id"), 0..=positions.saturating_sub(2));
        let padding = if self.counts_from_padding { padding? } else { None };
        let result = root.push(Op::GatherRows { input: x, rows: root.tokens().rows })?;
        Ok(Defined {
            classifier: self.classifier(config, root, width)?.map(|graph| (graph, Pooling::First)),
            padding: padding.map(|id| id as u32),
            ..Defined::new(result, positions - padding.map_or(0, |id| id + 1))
        })
    }

    fn embed(self, config: &Config, scope: &Scope, norm: LayerNorm) -> Result<ValueId> {
        let Arguments::Packed(PackedValues { tokens, positions, types, .. }) = scope.arguments() else {
            bail!(Internal, "an encoder was asked for a step")
        };
        let look_up = |name, rows, ids| {
            let table =
                scope.at(Name::folder(name)).weight(WEIGHT, &[config.require(rows, Config::size)?, norm.width])?;
            scope.push(Op::Embedding { table, ids })
        };
        let mut x = look_up("word_embeddings", Name::folder("vocab_size"), tokens)?;
        if self.has_types {
            x = add(scope, x, look_up("token_type_embeddings", Name::folder("type_vocab_size"), types)?)?;
        }
        x = add(scope, x, look_up("position_embeddings", POSITIONS, positions)?)?;
        norm.apply(&scope.at(Name::folder("LayerNorm")), x)
    }

    fn classifier(self, config: &Config, root: &Scope, width: usize) -> Result<Option<Graph>> {
        let ([first, last], dense) =
            (self.head.map(|name| root.at(Name::folder(name))), Linear::new(width, width, true));
        classifier(config, (&last, width), |pooled| {
            let hidden = match self.head_activation {
                Some(activation) => dense.activated(&first, pooled, activation)?,
                None => tanh(root, dense.apply(&first, pooled, None)?)?,
            };
            Linear { outputs: labels_of(&last)?, ..dense }.apply(&last, hidden, None)
        })
    }
}
