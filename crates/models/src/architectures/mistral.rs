//! Mistral is Llama with a sliding window, and Mixtral that with experts. Their GGUF files say `llama`.

use hotshoe_tensor::Result;

use super::{Defined, llama::Llama};
use crate::{
    blocks::{Mixture, Mlp, RopeStyle, Sliding},
    config::Config,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
    "sliding_window": 4096
}"#;

const MIXTRAL_DEFAULTS: &str =
    r#"{"rms_norm_eps": 1e-5, "sliding_window": 0, "num_local_experts": 8, "num_experts_per_tok": 2}"#;

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    Llama::read(&config.with_defaults(DEFAULTS)?, Sliding::From(0), RopeStyle::USUAL)?.writable_model(root)
}

pub fn define_mixtral(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(MIXTRAL_DEFAULTS)?.with_defaults(DEFAULTS)?;
    let mut llama = Llama::read(config, Sliding::From(0), RopeStyle { theta: 1e6, ..RopeStyle::USUAL })?;
    llama.mix(Mixture::read(config, &llama.stack, Mlp::WIDTH)?, |_| true);
    llama.model(root)
}
