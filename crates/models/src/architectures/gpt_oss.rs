//! gpt-oss: Llama with attention sinks, a window in every other layer, and experts with a clamped gate.

use hotshoe_graph::Gating;
use hotshoe_tensor::Result;

use super::{Defined, llama::Llama};
use crate::{
    blocks::{Mixture, Mlp, RopeStyle, Sliding},
    config::Config,
    name::{Format, Name},
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36, "head_dim": 64,
    "num_attention_heads": 64, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
    "sliding_window": 128, "num_local_experts": 128, "num_experts_per_tok": 4, "attention_bias": true,
    "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}
}"#;
/// The first converters left it out.
const GGUF_DEFAULTS: &str = r#"{"rope.scaling.yarn_truncate": false}"#;

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(DEFAULTS)?.with_defaults_for(Format::Gguf, GGUF_DEFAULTS)?;
    let llama = Llama::read(config, Sliding::Period(2), RopeStyle { theta: 150_000.0, ..RopeStyle::USUAL })?;
    let mut llama = llama.with_biases(config)?.with(|layer| layer.attention.has_sinks = true);
    llama.second_norm = Name::new("post_attention_layernorm", "post_attention_norm");

    let mut mixture = Mixture::read(config, &llama.stack, Mlp::WIDTH)?;
    let slope = config.positive(Name::folder("swiglu_alpha"))?.unwrap_or(1.702) as f32;
    let limit = config.positive(Name::folder("swiglu_limit"))?.unwrap_or(7.0) as f32;
    (mixture.gating, mixture.router) = (Gating::Clamped { slope, limit }, Name::new("router", "ffn_gate_inp"));
    (mixture.up.bias, mixture.up.is_transposed, mixture.is_interleaved) = (true, true, true);
    llama.mix(mixture, |_| true);
    // Like Gemma's, its activations outgrow float16.
    Ok(Defined { tolerates_float16: false, ..llama.model(root)? })
}
