//! The registry of architectures.

mod llama;
mod mistral;
mod qwen2;
mod qwen3;

use hotshoe_graph::ValueId;
use hotshoe_tensor::{Result, error};

use crate::{
    config::{Config, list},
    header::Header,
    name::{Format, Name},
    scope::Scope,
};

pub const ARCHITECTURE: Name = Name::new("model_type", "general.architecture");

/// Each architecture by its `model_type` and its GGUF `general.architecture`. Where neighbours share the latter,
/// the first one reads the file.
const REGISTRY: &[(Name, Definition)] = &[
    (Name::both("llama"), llama::define),
    (Name::new("mistral", "llama"), mistral::define),
    (Name::both("qwen2"), qwen2::define),
    (Name::both("qwen3"), qwen3::define),
];

/// Adds a whole model to the graph of a root scope.
pub type Definition = fn(&Config, &Scope) -> Result<Defined>;

/// Writes the config that a model was defined by as GGUF spells it, or says why GGUF cannot.
pub type Describe = Box<dyn FnOnce(&mut Header) -> Result<()>>;

/// What a [`Definition`] has made.
pub struct Defined {
    pub logits: ValueId,
    /// The most tokens in one sequence.
    pub context: usize,
    pub describe: Describe,
}

/// The architecture that a config names.
pub fn find(config: &Config) -> Result<(&'static str, Definition)> {
    let spelled = |&(name, define): &(Name, Definition)| name.spell(config.format()).map(|name| (name, define));
    let mut known: Vec<_> = REGISTRY.iter().filter_map(spelled).collect();
    known.dedup_by_key(|&mut (name, _)| name);
    let found = config.read(ARCHITECTURE, "a string", |value| {
        value.as_str().map(|text| known.iter().copied().find(|&(name, _)| name == text))
    })?;
    found.flatten().ok_or_else(|| {
        let reason = format_args!("the known ones are {}", list(&known));
        config.unsupported(ARCHITECTURE, reason).within("unknown architecture")
    })
}

/// The `general.architecture` of a `model_type`.
pub fn gguf_name(model_type: &str) -> Result<&'static str> {
    let found = REGISTRY.iter().find(|(name, _)| name.spell(Format::Folder) == Some(model_type));
    let name = found.and_then(|(name, _)| name.spell(Format::Gguf));
    name.ok_or_else(|| error!(Unsupported, "GGUF has no architecture for {model_type} models"))
}
