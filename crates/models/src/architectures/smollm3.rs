//! SmolLM3: Llama in which every fourth layer has no rope.

use hotshoe_tensor::Result;

use super::{
    Defined,
    llama::{Llama, ROPE},
};
use crate::{
    blocks::{RopeStyle, Sliding, Stack},
    config::Config,
    name::Name,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36,
    "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
    "tie_word_embeddings": true
}"#;

/// For all its name, it is true for the layers that do have a rope.
const ROTATING: Name = Name::new("no_rope_layers", "attention.rope_pattern");

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(DEFAULTS)?;
    let (depth, period) =
        (Stack::read(config)?.depth, config.size(Name::folder("no_rope_layer_interval"))?.unwrap_or(4));
    let rotating = config.layer_kinds(ROTATING, depth, ["1", "0"])?;
    // Where no list says which layers slide, those without a rope may.
    let implies_windows =
        !config.has(Name::folder("layer_types")) && config.flag(Name::folder("use_sliding_window"))?;
    let sliding = if implies_windows { Sliding::From(0) } else { Sliding::Listed };
    let mut llama = Llama::read(config, sliding, RopeStyle { theta: 2e6, ..ROPE })?.with_biases(config)?;
    for (number, layer) in llama.layers.iter_mut().enumerate() {
        let rotates = rotating.as_ref().map_or((number + 1) % period != 0, |rotating| rotating[number]);
        layer.attention.rope.take_if(|_| !rotates);
        layer.attention.window.take_if(|_| rotates && implies_windows);
    }
    llama.model(root)
}
