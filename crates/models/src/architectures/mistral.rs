//! Mistral: Llama with a sliding window. Its GGUF files say `llama`.

use hotshoe_tensor::Result;

use super::{Defined, llama::Llama};
use crate::{blocks::Sliding, config::Config, scope::Scope};

const DEFAULTS: &str = r#"{
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
    "sliding_window": 4096
}"#;

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    Llama::read(&config.with_defaults(DEFAULTS)?, Sliding::From(0))?.model(root)
}
