//! The registry of architectures.

mod llama;
mod mistral;
mod qwen2;
mod qwen3;

use hotshoe_graph::ValueId;
use hotshoe_tensor::Result;

use crate::{
    config::{Config, list},
    name::Name,
    scope::Scope,
};

const ARCHITECTURE: Name = Name::new("model_type", "general.architecture");

/// Each architecture by its `model_type` and its GGUF `general.architecture`.
const REGISTRY: &[(Name, Definition)] = &[
    (Name::both("llama"), llama::define),
    (Name::folder("mistral"), mistral::define),
    (Name::both("qwen2"), qwen2::define),
    (Name::both("qwen3"), qwen3::define),
];

/// Adds a whole model to the graph of a root scope.
pub type Definition = fn(&Config, &Scope) -> Result<Defined>;

/// What a [`Definition`] has made.
pub struct Defined {
    pub logits: ValueId,
    /// The most tokens in one sequence.
    pub context: usize,
}

/// The architecture that a config names.
pub fn find(config: &Config) -> Result<(&'static str, Definition)> {
    let spelled = |&(name, define): &(Name, Definition)| name.spell(config.format()).map(|name| (name, define));
    let known: Vec<_> = REGISTRY.iter().filter_map(spelled).collect();
    let found = config.read(ARCHITECTURE, "a string", |value| {
        value.as_str().map(|text| known.iter().copied().find(|&(name, _)| name == text))
    })?;
    found.flatten().ok_or_else(|| {
        let reason = format_args!("the known ones are {}", list(&known));
        config.unsupported(ARCHITECTURE, reason).within("unknown architecture")
    })
}
