//! Turns a model's files into a graph.

use std::{collections::HashMap, path::Path};

use hotshoe_graph::Graph;
use hotshoe_params::{ParameterIndex, read_json};
use hotshoe_tensor::{ErrorKind, Result};

use crate::{
    AdapterTargets, GenerationDefaults, Recipe,
    architectures::{self, Defined, Definition, Describe},
    config::Config,
    name::{Format, Name},
    quantization::Quantization,
    scope::{Draft, HeadCopy, Keys},
};

const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";

/// A decoder-only model, ready to be compiled with the index that it was built from.
#[derive(Clone, Debug)]
pub struct LanguageModel {
    /// Its `model_type`, or its GGUF `general.architecture`.
    pub architecture: &'static str,
    /// Takes the arguments of [`StepValues`](hotshoe_graph::StepValues), and has the one result `logits`.
    pub graph: Graph,
    /// The width of the logits. It may exceed the tokenizer's size.
    pub vocabulary: usize,
    /// The most tokens in one sequence.
    pub context: usize,
    /// A sequence of more tokens than this has another rope, which the argument `is_long` selects.
    pub long_after: Option<usize>,
    /// Whether all that passes between its ops stays within the range of float16.
    pub tolerates_float16: bool,
    /// By its key in the graph, each weight that is not one of the index as it is.
    pub recipes: HashMap<String, Recipe>,
    /// The options that its files recommend.
    pub generation: GenerationDefaults,
    /// Whether it is tied, yet stores its head, as a copy of the embedding that the graph leaves out.
    pub head_is_copy: bool,
    /// The matrices that an adapter may change.
    pub targets: AdapterTargets,
}

/// A model, with what it takes to export it.
pub(crate) struct Built {
    pub model: LanguageModel,
    pub keys: Keys,
    pub describe: Option<Describe>,
}

impl LanguageModel {
    /// The model of a Hugging Face folder whose weights are in `index`.
    pub fn from_folder(folder: &Path, index: &ParameterIndex) -> Result<Self> {
        Self::from_folder_knowing(folder, index, &|| false)
    }

    /// [`from_folder`](Self::from_folder), which reads no weights if `head_is_copy` says so.
    pub fn from_folder_knowing(folder: &Path, index: &ParameterIndex, head_is_copy: &dyn Fn() -> bool) -> Result<Self> {
        Self::build_folder(folder, index, head_is_copy).map(|built| built.model)
    }

    /// The model of a GGUF file, all of whose shards are in `index`.
    pub fn from_gguf(index: &ParameterIndex) -> Result<Self> {
        Self::build(&Config::gguf(index.metadata()), None, index, &|| false).map(|built| built.model)
    }

    pub(crate) fn build_folder(
        folder: &Path,
        index: &ParameterIndex,
        head_is_copy: &dyn Fn() -> bool,
    ) -> Result<Built> {
        let config = architectures::text_config(read_json(&folder.join(CONFIG))?);
        let generation = match read_json(&folder.join(GENERATION_CONFIG)) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other?),
        };
        let build = || {
            let generation = generation.as_ref().map(|json| Config::json(GENERATION_CONFIG, json)).transpose()?;
            Self::build(&Config::json(CONFIG, &config)?, generation.as_ref(), index, head_is_copy)
        };
        build().map_err(|error| error.within(folder.display()))
    }

    fn build(
        config: &Config,
        generation: Option<&Config>,
        index: &ParameterIndex,
        head_is_copy: &dyn Fn() -> bool,
    ) -> Result<Built> {
        let (architecture, define, quantization) = recognize(config)?;
        let head_copy = HeadCopy::new(head_is_copy);
        let draft = Draft::new(index, config.format(), quantization, &head_copy);
        let Defined { logits, context, long_after, tolerates_float16, describe } = match config.format() {
            Format::Folder => define(config, &draft.root())?,
            Format::Gguf => define(&config.at(Name::gguf(architecture))?, &draft.root())?,
        };
        let (graph, mut keys) = draft.finish(logits)?;
        let targets = AdapterTargets::of(&graph, &keys.modules)?;
        let vocabulary = graph.width(logits);
        let generation = GenerationDefaults::read(config, generation, vocabulary)?;
        let head_is_copy = head_copy.is_found.get();
        let recipes = std::mem::take(&mut keys.recipes);
        Ok(Built {
            model: Self {
                architecture,
                graph,
                vocabulary,
                context,
                long_after,
                tolerates_float16,
                recipes,
                generation,
                head_is_copy,
                targets,
            },
            keys,
            describe,
        })
    }
}

/// Refuses a folder whose architecture or quantization cannot be run. It reads only `config.json`, so that it can
/// spare a download of the weights.
pub fn check_folder(folder: &Path) -> Result<()> {
    let config = architectures::text_config(read_json(&folder.join(CONFIG))?);
    let recognized = Config::json(CONFIG, &config).and_then(|config| recognize(&config));
    recognized.map(drop).map_err(|error| error.within(folder.display()))
}

fn recognize(config: &Config) -> Result<(&'static str, Definition, Quantization)> {
    let (architecture, define) = architectures::find(config)?;
    Ok((architecture, define, Quantization::read(config)?))
}
