//! Turns the files of a model that writes into graphs.

use std::{collections::HashMap, path::Path};

use hotshoe_graph::Graph;
use hotshoe_params::ParameterIndex;
use hotshoe_tensor::Result;

use crate::{
    AdapterTargets, GenerationDefaults, ModelKind, Recipe,
    architectures::{Defined, Describe},
    config::{Config, read_optional},
    draft::{Arguments, Draft, HeadCopy, Keys},
    kind::with_config,
    name::Name,
    scope::Scope,
};

const GENERATION_CONFIG: &str = "generation_config.json";

/// What is known of every built-in model, beside its graphs.
#[derive(Clone, Debug)]
pub struct Common {
    /// Its `model_type`, or its GGUF `general.architecture`.
    pub architecture: &'static str,
    /// The token ids that it has a row for. They may be more than the tokenizer has.
    pub vocabulary: usize,
    /// The most tokens in one sequence.
    pub context: usize,
    /// Whether all that passes between its ops stays within the range of float16.
    pub tolerates_float16: bool,
    /// By its key in a graph, each weight that is not one of the index as it is.
    pub recipes: HashMap<String, Recipe>,
    /// The `quant_method` of its `quantization_config`.
    pub quant_method: Option<&'static str>,
}

/// A decoder or an encoder-decoder, ready to be compiled with the index that it was built from.
#[derive(Clone, Debug)]
pub struct LanguageModel {
    /// Its vocabulary and context are the decoder's.
    pub common: Common,
    /// Takes the arguments of [`StepValues`](hotshoe_graph::StepValues), and has the one result `logits`.
    pub graph: Graph,
    /// Those of its encoder, if it has one.
    pub source: Option<SourceGraphs>,
    /// A sequence of more tokens than this has another rope, which the argument `is_long` selects.
    pub long_after: Option<usize>,
    /// The options that its files recommend.
    pub generation: GenerationDefaults,
    /// Whether it is tied, yet stores its head, as a copy of the embedding that the graph leaves out.
    pub head_is_copy: bool,
    /// The matrices that an adapter may change.
    pub targets: AdapterTargets,
}

/// What an encoder-decoder has beside its step.
#[derive(Clone, Debug)]
pub struct SourceGraphs {
    /// Takes [`PackedValues`](hotshoe_graph::PackedValues) with pages, and stores there what the step attends to.
    pub encode: Graph,
    /// For audio: the decoder over whole sequences, given the encoder's `states` and `source_spans` into them. Its
    /// results are the queries and then the keys of each layer's cross-attention.
    pub align: Option<Graph>,
    /// The most positions of a source. Audio always has this many.
    pub context: usize,
    /// The frames and bands of its audio.
    pub spectrogram: Option<[usize; 2]>,
    /// The token ids that a source may have.
    pub vocabulary: usize,
}

/// A model, with what it takes to export it.
pub(crate) struct Built {
    pub model: LanguageModel,
    pub keys: Keys,
    pub describe: Option<Describe>,
}

impl LanguageModel {
    /// The generator of a Hugging Face folder whose weights are in `index`.
    pub fn from_folder(folder: &Path, index: &ParameterIndex) -> Result<Self> {
        Self::from_folder_knowing((folder, ModelKind::Generator), index, &|| false)
    }

    /// [`from_folder`](Self::from_folder) for either kind, which reads no weights if `head_is_copy` says so.
    pub fn from_folder_knowing(
        folder: (&Path, ModelKind),
        index: &ParameterIndex,
        head_is_copy: &dyn Fn() -> bool,
    ) -> Result<Self> {
        Self::build_folder(folder, index, head_is_copy).map(|built| built.model)
    }

    /// The model of a GGUF file, all of whose shards are in `index`.
    pub fn from_gguf(index: &ParameterIndex, kind: ModelKind) -> Result<Self> {
        Self::build((&Config::gguf(index.metadata()), None), (index, kind), &|| false).map(|built| built.model)
    }

    pub(crate) fn build_folder(
        (folder, kind): (&Path, ModelKind),
        index: &ParameterIndex,
        head_is_copy: &dyn Fn() -> bool,
    ) -> Result<Built> {
        let generation = read_optional(&folder.join(GENERATION_CONFIG))?;
        with_config(folder, |config| {
            let generation = generation.as_ref().map(|json| Config::json(GENERATION_CONFIG, json)).transpose()?;
            Self::build((config, generation.as_ref()), (index, kind), head_is_copy)
        })
    }

    fn build(
        (config, generation): (&Config, Option<&Config>),
        (index, kind): (&ParameterIndex, ModelKind),
        head_is_copy: &dyn Fn() -> bool,
    ) -> Result<Built> {
        let ((architecture, quantization), head_copy) = (kind.recognize(config)?, HeadCopy::new(head_is_copy));
        let draft = Draft::new((index, config.format()), Arguments::step, quantization, &head_copy);
        let Defined { result, context, long_after, tolerates_float16, describe, source, .. } =
            (architecture.define)(&config.at(Name::gguf(architecture.name))?, &Scope::root(&draft))?;
        let (graph, mut keys) = draft.finish(("logits", result))?;
        let (targets, vocabulary) = (AdapterTargets::of(&graph, &keys.modules)?, graph.width(result));
        let translates = source.is_some() && kind == ModelKind::Generator;
        let generation = GenerationDefaults::read(config, generation, (vocabulary, translates))?;
        let (recipes, quant_method) = (std::mem::take(&mut keys.recipes), quantization.method());
        let common =
            Common { architecture: architecture.name, vocabulary, context, tolerates_float16, recipes, quant_method };
        let model =
            Self { common, graph, source, long_after, generation, head_is_copy: head_copy.is_found.get(), targets };
        Ok(Built { model, keys, describe })
    }
}
