//! ModernBERT: an encoder with rope, a gated MLP, norms before each part, and a window in most layers.

use hotshoe_graph::{Activation, Graph, Op, PackedValues, ValueId};
use hotshoe_tensor::{Result, bail};

use super::Defined;
use crate::{
    Pooling,
    blocks::{
        LayerNorm, Linear, MAX_DEPTH, Mlp, MultiHead, Rope, RopeStyle, Sight, WEIGHT, classifier, labels_of, project,
        read_activation,
    },
    config::Config,
    draft::Arguments,
    name::Name,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 50368, "hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 22,
    "num_attention_heads": 12, "max_position_embeddings": 8192, "norm_eps": 1e-5, "local_attention": 128,
    "global_attn_every_n_layers": 3, "global_rope_theta": 160000, "local_rope_theta": 10000
}"#;

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(DEFAULTS)?;
    let (size, flag) = (|key| config.require(Name::folder(key), Config::size), |key| config.flag(Name::folder(key)));
    let (width, context) = (size("hidden_size")?, size("max_position_embeddings")?);
    let epsilon = config.require(Name::folder("norm_eps"), |config, name| config.up_to(name, 1.0))? as f32;
    let norm = LayerNorm { width, epsilon, has_bias: flag("norm_bias")? };
    let mut attention = MultiHead::read(config, Name::folder("num_attention_heads"), width, ["", "", "", "Wo"])?;
    let activation = read_activation(config, Name::folder("hidden_activation"))?.unwrap_or(Activation::Gelu);
    let mut mlp = Mlp { fused: Some(Name::folder("Wi")), ..Mlp::new(width, size("intermediate_size")?, activation) };
    (attention.query.bias, mlp.up.bias, mlp.names[2]) =
        (flag("attention_bias")?, flag("mlp_bias")?, Name::folder("Wo"));

    let depth =
        config.require(Name::folder("num_hidden_layers"), |config, name| config.integer(name, 1..=MAX_DEPTH))?;
    let (period, radius) = (size("global_attn_every_n_layers")?, size("local_attention")? / 2);
    let sliding = config.layer_kinds(Name::folder("layer_types"), depth, ["sliding_attention", "full_attention"])?;
    let sliding = sliding.unwrap_or_else(|| (0..depth).map(|number| number % period != 0).collect());
    let Arguments::Packed(PackedValues { tokens, spans, rows, .. }) = root.arguments() else {
        bail!(Internal, "an encoder was asked for a step")
    };
    let rope = |is_sliding, key| -> Result<_> {
        let style = RopeStyle { theta: config.require(Name::folder(key), Config::positive)?, ..RopeStyle::USUAL };
        let rope = Rope::read(config, attention.head_dim, context, is_sliding, style)?;
        Ok((rope.table(root)?, rope))
    };
    let ropes = [rope(false, "global_rope_theta")?, rope(true, "local_rope_theta")?];

    let body = root.within("model");
    let table = body.at(Name::folder("embeddings.tok_embeddings")).weight(WEIGHT, &[size("vocab_size")?, width])?;
    let mut x =
        norm.apply(&body.at(Name::folder("embeddings.norm")), root.push(Op::Embedding { table, ids: tokens })?)?;
    for (number, is_sliding) in sliding.into_iter().enumerate() {
        let (layer, (table, rope)) = (body.at(Name::folder("layers")).nth(number), &ropes[usize::from(is_sliding)]);
        let part = |name| layer.at(Name::folder(name));
        let normed = if number == 0 { x } else { norm.apply(&part("attn_norm"), x)? };
        let matrices = Linear { outputs: 3 * width, ..attention.query }.open(&part("attn.Wqkv"))?.split([width; 3])?;
        let [query, key, value] = project(root, normed, matrices)?;
        let (query, key) = (rope.rotate(root, *table, query)?, rope.rotate(root, *table, key)?);
        let sight = Sight { reach: [is_sliding.then_some(radius); 2], bias: None };
        x = attention.output(&part("attn"), attention.packed(root, query, ([key, value], spans), sight)?, x)?;
        x = mlp.apply(&part("mlp"), norm.apply(&part("mlp_norm"), x)?, Some(x))?;
    }
    let result = norm.apply(&body.at(Name::folder("final_norm")), root.push(Op::GatherRows { input: x, rows })?)?;
    // Its residual stream grows into the tens of thousands.
    Ok(Defined { classifier: head(config, root, norm)?, tolerates_float16: false, ..Defined::new(result, context) })
}

fn head(config: &Config, root: &Scope, norm: LayerNorm) -> Result<Option<(Graph, Pooling)>> {
    let [dense, head_norm, last] = ["head.dense", "head.norm", "classifier"].map(|name| root.at(Name::folder(name)));
    let layers = |pooled: ValueId| {
        let activation = read_activation(config, Name::folder("classifier_activation"))?.unwrap_or(Activation::Gelu);
        let first = Linear::new(norm.width, norm.width, config.flag(Name::folder("classifier_bias"))?);
        let hidden = norm.apply(&head_norm, first.activated(&dense, pooled, activation)?)?;
        Linear::new(norm.width, labels_of(&last)?, true).apply(&last, hidden, None)
    };
    let pooling =
        config.choice(Name::folder("classifier_pooling"), &[("cls", Pooling::First), ("mean", Pooling::Mean)])?;
    Ok(classifier(config, (&last, norm.width), layers)?.map(|graph| (graph, pooling.unwrap_or(Pooling::First))))
}
