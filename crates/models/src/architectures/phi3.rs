//! Phi-3 and Phi-4: Llama with joint matrices, and with a rope that may cover part of a head.

use hotshoe_tensor::Result;

use super::{Defined, llama::Llama};
use crate::{
    blocks::{RopeStyle, Sliding},
    config::Config,
    name::Name,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
    "num_attention_heads": 32, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5
}"#;

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let rope = RopeStyle { share: Some(1.0), ..RopeStyle::USUAL };
    let llama = Llama::read(&config.with_defaults(DEFAULTS)?, Sliding::From(0), rope)?.with(|layer| {
        layer.attention.names.fused = Name::new("qkv_proj", "attn_qkv");
        layer.mlp.fused = Some(Name::new("gate_up_proj", "ffn_up"));
    });
    llama.model(root)
}
