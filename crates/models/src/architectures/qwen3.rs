//! Qwen3: Qwen2 with a norm on each query and key head in place of the biases. Qwen3-MoE has experts too.

use hotshoe_tensor::Result;

use super::{Defined, llama::Llama, qwen2};
use crate::{
    blocks::{Mixture, RopeStyle, Sliding},
    config::Config,
    name::{Format, Name},
    scope::Scope,
};

const DEFAULTS: &str = r#"{"head_dim": 128}"#;
const SPARSE_DEFAULTS: &str = r#"{
    "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24, "num_key_value_heads": 4,
    "moe_intermediate_size": 768, "num_local_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": false
}"#;

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(DEFAULTS)?.with_defaults(qwen2::DEFAULTS)?;
    read(config, qwen2::sliding(config)?)?.writable_model(root)
}

pub fn define_sparse(config: &Config, root: &Scope) -> Result<Defined> {
    let config = &config.with_defaults(SPARSE_DEFAULTS)?.with_defaults(qwen2::DEFAULTS)?;
    let sliding = if config.flag(Name::folder("use_sliding_window"))? { Sliding::From(0) } else { Sliding::Never };
    let mut llama = read(config, sliding)?;
    let normalizes = config.boolean(Name::new("norm_topk_prob", "expert_weights_norm"))?.unwrap_or(true);
    let step = config.size(Name::folder("decoder_sparse_step"))?.unwrap_or(1);
    let dense = config.places(Name::folder("mlp_only_layers"))?.unwrap_or_default();
    // A GGUF tells by its tensors alone.
    let has_mlp =
        |number| root.format() == Format::Gguf && root.at(llama.stack.levels).nth(number).has("ffn_up.weight");
    let sparse = Vec::from_iter(
        (0..llama.stack.depth).map(|number| (number + 1) % step == 0 && !dense.contains(&number) && !has_mlp(number)),
    );
    let mut mixture = Mixture::read(config, &llama.stack, Mixture::WIDTH)?;
    mixture.normalizes = normalizes;
    llama.mix(mixture, |number| sparse[number]);
    llama.model(root)
}

fn read(config: &Config, sliding: Sliding) -> Result<Llama> {
    let (llama, bias) = (Llama::read(config, sliding, RopeStyle::USUAL)?, config.flag(Name::folder("attention_bias"))?);
    let norm = Some(llama.stack.norm);
    Ok(llama.with(|layer| {
        (layer.attention.qk_norm, layer.attention.query.bias, layer.attention.output_bias) = (norm, bias, bias)
    }))
}
