//! Qwen2 and Qwen2.5: Llama with biases on Q, K and V, and a sliding window that can be switched on for late layers.

use hotshoe_tensor::Result;

use super::{Defined, llama::Llama};
use crate::{
    blocks::{RopeStyle, Sliding},
    config::Config,
    name::Name,
    scope::Scope,
};

pub(super) const DEFAULTS: &str = r#"{
    "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
    "sliding_window": 4096, "max_window_layers": 28
}"#;

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(DEFAULTS)?;
    Llama::read(config, sliding(config)?, RopeStyle::USUAL)?
        .with(|layer| layer.attention.query.bias = true)
        .writable_model(root)
}

pub(super) fn sliding(config: &Config) -> Result<Sliding> {
    if !config.flag(Name::folder("use_sliding_window"))? {
        return Ok(Sliding::Listed);
    }
    let full_layers = Name::folder("max_window_layers");
    config.require(full_layers, |config, name| config.integer(name, 0..=usize::MAX)).map(Sliding::From)
}
