//! The registry of architectures.

mod bart;
mod bert;
mod gemma;
mod gemma4;
mod gpt2;
mod gpt_oss;
mod lfm2;
mod llama;
mod mistral;
mod modern_bert;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen3_5;
mod smollm3;
mod t5;
mod whisper;

use hotshoe_graph::{Graph, ValueId};
use hotshoe_tensor::{Result, error};
use serde_json::Value;

use crate::{
    ModelKind::{self, Encoder, Generator, Transcriber},
    Pooling, SourceGraphs,
    config::{Config, list},
    header::Header,
    name::{Format, Name},
    scope::Scope,
};

pub const ARCHITECTURE: Name = Name::new("model_type", "general.architecture");

/// Each decoder by its `model_type` and its GGUF `general.architecture`. Where neighbours share the latter,
/// the first one reads the file.
const REGISTRY: &[(Name, Definition)] = &[
    (Name::both("llama"), llama::define),
    (Name::new("mistral", "llama"), mistral::define),
    (Name::new("mixtral", "llama"), mistral::define_mixtral),
    (Name::both("qwen2"), qwen2::define),
    (Name::both("qwen3"), qwen3::define),
    (Name::new("qwen3_moe", "qwen3moe"), qwen3::define_sparse),
    (Name::new("qwen3_5_text", "qwen35"), qwen3_5::define),
    (Name::new("qwen3_5_moe_text", "qwen35moe"), qwen3_5::define_sparse),
    (Name::both("gemma2"), gemma::define_2),
    (Name::new("gemma3_text", "gemma3"), gemma::define_3),
    (Name::new("gemma4_text", "gemma4"), gemma4::define),
    (Name::both("phi3"), phi3::define),
    (Name::folder("phi4_multimodal"), phi3::define),
    (Name::both("smollm3"), smollm3::define),
    (Name::both("gpt2"), gpt2::define),
    (Name::new("gpt_oss", "gpt-oss"), gpt_oss::define),
    (Name::both("lfm2"), lfm2::define),
];

/// The other architectures by their `model_type`, with the kinds of model that they can be.
const OTHERS: &[(&str, Definition, &[ModelKind])] = &[
    ("bert", bert::define, &[Encoder]),
    ("distilbert", bert::define_distilled, &[Encoder]),
    ("roberta", bert::define_roberta, &[Encoder]),
    ("xlm-roberta", bert::define_roberta, &[Encoder]),
    ("mpnet", bert::define_mpnet, &[Encoder]),
    ("modernbert", modern_bert::define, &[Encoder]),
    ("t5", t5::define, &[Generator, Encoder]),
    ("bart", bart::define, &[Generator]),
    ("marian", bart::define_marian, &[Generator]),
    ("m2m_100", bart::define_m2m100, &[Generator]),
    ("whisper", whisper::define, &[Transcriber]),
];

/// One entry of the registry.
#[derive(Clone, Copy)]
pub struct Architecture {
    /// As the model's format spells it.
    pub name: &'static str,
    pub define: Definition,
    /// The usual one first.
    pub kinds: &'static [ModelKind],
    /// Whether a token never sees those after it.
    pub is_decoder: bool,
}

/// Each multimodal `model_type`, and that of its `text_config` where that names none.
const MULTIMODAL: [(&str, &str); 6] = [
    ("gemma3", "gemma3_text"),
    ("gemma4", "gemma4_text"),
    ("lfm2_vl", "lfm2"),
    ("mistral3", "mistral"),
    ("qwen3_5", "qwen3_5_text"),
    ("qwen3_5_moe", "qwen3_5_moe_text"),
];

/// Adds a whole model to the graph of a root scope.
pub type Definition = fn(&Config, &Scope) -> Result<Defined>;

/// Writes the config that a model was defined by as GGUF spells it, or says why GGUF cannot.
pub type Describe = Box<dyn FnOnce(&mut Header) -> Result<()>>;

/// What a [`Definition`] has made.
pub struct Defined {
    /// The logits of a step, or the hidden states of whole sequences.
    pub result: ValueId,
    /// The most tokens in one sequence.
    pub context: usize,
    /// A sequence of more tokens than this has another rope.
    pub long_after: Option<usize>,
    /// Whether all that passes between its ops stays within the range of float16.
    pub tolerates_float16: bool,
    /// Absent for a family that cannot be written as a GGUF.
    pub describe: Option<Describe>,
    /// An encoder-decoder's other graphs.
    pub source: Option<SourceGraphs>,
    /// An encoder's head, and what it is given of a text.
    pub classifier: Option<(Graph, Pooling)>,
    /// The padding token of an encoder whose positions count on from its id.
    pub padding: Option<u32>,
}

impl Defined {
    pub fn new(result: ValueId, context: usize) -> Self {
        let (long_after, describe, source, classifier, padding) = Default::default();
        Self { result, context, long_after, tolerates_float16: true, describe, source, classifier, padding }
    }
}

/// The config of the text model in a multimodal checkpoint's `config.json`. Any other is given back as it is.
pub fn text_config(config: Value) -> Value {
    let Some(&(_, usual)) = MULTIMODAL.iter().find(|(kind, _)| config["model_type"] == *kind) else { return config };
    let mut text =
        config["text_config"].as_object().unwrap_or(config.as_object().unwrap_or(&Default::default())).clone();
    if text.get("model_type").is_none_or(|kind| *kind == config["model_type"]) {
        text.insert("model_type".into(), usual.into());
    }
    for key in
        ["tie_word_embeddings", "eos_token_id", "quantization_config"].into_iter().filter(|&key| !config[key].is_null())
    {
        text.insert(key.into(), config[key].clone());
    }
    text.into()
}

/// The architecture that a config names.
pub fn find(config: &Config) -> Result<Architecture> {
    let decoders = REGISTRY.iter().map(|&(name, define)| (name, define, &[Generator, Encoder][..], true));
    let all = decoders.chain(OTHERS.iter().map(|&(name, define, kinds)| (Name::folder(name), define, kinds, false)));
    let spelled = |(name, define, kinds, is_decoder): (Name, _, _, _)| {
        name.spell(config.format()).map(|name| (name, Architecture { name, define, kinds, is_decoder }))
    };
    let mut known: Vec<_> = all.filter_map(spelled).collect();
    known.dedup_by_key(|&mut (name, _)| name);
    let found = config.read(ARCHITECTURE, "a string", |value| {
        value.as_str().map(|text| known.iter().find(|(name, _)| *name == text).map(|&(_, found)| found))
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
