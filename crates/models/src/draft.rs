//! A model's graphs under construction, and the account of every stored tensor.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashMap, HashSet},
};

use hotshoe_graph::{Builder, Graph, PackedValues, StepValues, ValueId};
use hotshoe_params::ParameterIndex;
use hotshoe_tensor::{Result, bail};

use crate::{
    name::Format,
    quantization::Quantization,
    recipe::{Recipe, Rows},
};

/// Older checkpoints store the rope frequencies and a count of positions, which `transformers` recomputes too.
const RECOMPUTED_SUFFIXES: [&str; 3] = ["rotary_emb.inv_freq", "embeddings.position_ids", "embeddings.token_type_ids"];
/// The modules of a checkpoint that take in images or audio, or that guess further tokens. Text does not pass them.
const OTHER_MODULES: [&str; 9] = [
    "audio_tower",
    "embed_audio",
    "embed_tokens_extend",
    "embed_vision",
    "mtp",
    "multi_modal_projector",
    "vision_model",
    "vision_tower",
    "visual",
];

/// What each format calls the weights of a graph, whichever it was read from.
#[derive(Default)]
pub struct Keys {
    pub gguf: HashMap<ValueId, String>,
    pub modules: HashMap<ValueId, Module>,
    /// By its key in the graph, each weight that is not stored as it is.
    pub recipes: HashMap<String, Recipe>,
}

/// The module of `transformers` that holds a weight.
#[derive(Clone, Debug)]
pub struct Module {
    /// Such as `layers.0.mlp.up_proj`, perhaps after `model.`.
    pub path: String,
    /// The rows of its matrix that the weight is, unless it is all of them.
    pub rows: Option<Rows>,
}

/// The calling convention of a graph.
#[derive(Clone, Copy)]
pub enum Arguments {
    /// The next tokens of sequences whose past is in a KV cache.
    Step(StepValues),
    /// Whole sequences.
    Packed(PackedValues),
}

impl Arguments {
    pub fn step(builder: &mut Builder) -> Self {
        Self::Step(StepValues::declare(builder))
    }

    pub fn packed(builder: &mut Builder) -> Self {
        Self::Packed(PackedValues::declare(builder))
    }
}

/// A model's graph under construction, beside the tensors that it must use up.
pub struct Draft<'a> {
    pub index: &'a ParameterIndex,
    pub format: Format,
    pub arguments: Cell<Arguments>,
    pub builder: RefCell<Builder>,
    pub quantization: Quantization,
    pub all: BTreeSet<&'a str>,
    pub used: RefCell<HashSet<String>>,
    pub keys: RefCell<Keys>,
    pub head_copy: &'a HeadCopy<'a>,
}

/// Whether a stored head is a copy of the embedding, which takes reading both to find out.
pub struct HeadCopy<'a> {
    /// Spares that reading, if it says so.
    pub is_known: &'a dyn Fn() -> bool,
    /// The answer, if it was asked for.
    pub is_found: Cell<bool>,
}

impl<'a> HeadCopy<'a> {
    /// `is_known` is asked only if the question arises.
    pub fn new(is_known: &'a dyn Fn() -> bool) -> Self {
        Self { is_known, is_found: Cell::new(false) }
    }
}

impl<'a> Draft<'a> {
    pub fn new(
        (index, format): (&'a ParameterIndex, Format),
        declare: fn(&mut Builder) -> Arguments,
        quantization: Quantization,
        head_copy: &'a HeadCopy<'a>,
    ) -> Self {
        let mut builder = Builder::new("");
        let arguments = declare(&mut builder).into();
        let (all, (used, keys)) = (BTreeSet::from_iter(index.keys()), Default::default());
        Self { index, format, arguments, builder: builder.into(), quantization, used, all, keys, head_copy }
    }

    /// Builds another graph over the same weights, in `builder`. Exports and adapters know only the main one.
    pub fn side_graph(
        &self,
        (builder, arguments): (Builder, Arguments),
        build: impl FnOnce() -> Result<Vec<(String, ValueId)>>,
    ) -> Result<Graph> {
        let (main, main_arguments, main_keys) =
            (self.builder.replace(builder), self.arguments.replace(arguments), self.keys.take());
        let results = build()?;
        self.arguments.set(main_arguments);
        let Keys { recipes, .. } = self.keys.replace(main_keys);
        self.keys.borrow_mut().recipes.extend(recipes);
        self.builder.replace(main).finish(&Vec::from_iter(results.iter().map(|(name, id)| (name.as_str(), *id))))
    }

    /// Ends the graph. A tensor left over means that the model computes something that the graph does not.
    pub fn finish(self, result: (&str, ValueId)) -> Result<(Graph, Keys)> {
        let is_idle = |key: &str| {
            RECOMPUTED_SUFFIXES.iter().any(|suffix| key.ends_with(suffix))
                || key.split('.').any(|part| OTHER_MODULES.contains(&part))
        };
        let is_spare = |key: &str| self.index.tensor(key).is_ok_and(|tensor| self.quantization.is_spare(key, &tensor));
        let used = self.used.into_inner();
        let mut unused = self.index.keys().filter(|&key| !used.contains(key) && !is_idle(key) && !is_spare(key));
        if let Some(key) = unused.next() {
            let others = match unused.count() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            bail!(
                Unsupported,
                "the model has no use for the stored tensor `{key}`{others}: either the config does not match the \
                 weights, or this variant of the architecture is not supported"
            );
        }
        Ok((self.builder.into_inner().finish(&[result])?, self.keys.into_inner()))
    }
}
