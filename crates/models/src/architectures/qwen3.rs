//! Qwen3: Qwen2 with a norm on each query and key head in place of the biases.

use hotshoe_tensor::Result;

use super::{Defined, llama::Llama, qwen2};
use crate::{config::Config, name::Name, scope::Scope};

const DEFAULTS: &str = r#"{"head_dim": 128}"#;

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(DEFAULTS)?.with_defaults(qwen2::DEFAULTS)?;
    let bias = config.flag(Name::folder("attention_bias"))?;
    let llama = Llama::read(config, qwen2::sliding(config)?)?;
    Llama { qk_norm: true, qkv_bias: bias, output_bias: bias, ..llama }.model(root)
}
