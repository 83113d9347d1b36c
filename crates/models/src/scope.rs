//! Finds weights by prefix while a graph is built, and accounts for every stored tensor.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashMap, HashSet},
    ops::Bound,
};

use hotshoe_graph::{Builder, Extra, Graph, KvLayer, Op, RecurrentId, RecurrentLayer, StateId, StepValues, ValueId};
use hotshoe_params::ParameterIndex;
use hotshoe_tensor::{Result, Tensor, bail, ensure, error};

use crate::{
    name::{Format, Name, Prefix, Spelling},
    quantization::Quantization,
    recipe::{Recipe, Rows},
};

/// Older checkpoints store the rope frequencies, which `transformers` recomputes from the config too.
const RECOMPUTED_SUFFIX: &str = "rotary_emb.inv_freq";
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

/// A language model's graph under construction, beside the tensors that it must use up.
pub struct Draft<'a> {
    index: &'a ParameterIndex,
    format: Format,
    step: StepValues,
    builder: RefCell<Builder>,
    quantization: Quantization,
    all: BTreeSet<&'a str>,
    used: RefCell<HashSet<String>>,
    keys: RefCell<Keys>,
    head_copy: &'a HeadCopy<'a>,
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
        index: &'a ParameterIndex,
        format: Format,
        quantization: Quantization,
        head_copy: &'a HeadCopy<'a>,
    ) -> Self {
        let mut builder = Builder::new("");
        let step = StepValues::declare(&mut builder);
        let (all, (used, keys)) = (BTreeSet::from_iter(index.keys()), Default::default());
        Self { index, format, step, builder: builder.into(), quantization, used, all, keys, head_copy }
    }

    pub fn root(&self) -> Scope<'_> {
        let [prefix, folder, gguf] = [self.format, Format::Folder, Format::Gguf].map(Prefix::root);
        Scope { draft: self, prefix, folder, gguf }
    }

    /// Ends the graph. A tensor left over means that the model computes something that the graph does not.
    pub fn finish(self, logits: ValueId) -> Result<(Graph, Keys)> {
        let is_idle =
            |key: &str| key.ends_with(RECOMPUTED_SUFFIX) || key.split('.').any(|part| OTHER_MODULES.contains(&part));
        let used = self.used.into_inner();
        let mut unused = self.index.keys().filter(|&key| !used.contains(key) && !is_idle(key));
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
        Ok((self.builder.into_inner().finish(&[("logits", logits)])?, self.keys.into_inner()))
    }
}

/// A place in the tree of weight names, from which nodes are added to the graph.
#[derive(Clone)]
pub struct Scope<'a> {
    draft: &'a Draft<'a>,
    prefix: Prefix,
    /// The same place in a folder, and in a GGUF.
    folder: Prefix,
    gguf: Prefix,
}

impl Scope<'_> {
    pub fn format(&self) -> Format {
        self.prefix.format
    }

    pub fn head_copy(&self) -> &HeadCopy<'_> {
        self.draft.head_copy
    }

    /// The graph's arguments.
    pub fn step(&self) -> StepValues {
        self.draft.step
    }

    /// One of the arguments that only some graphs have.
    pub fn extra(&self, extra: Extra) -> ValueId {
        self.draft.step.extra(&mut self.draft.builder.borrow_mut(), extra)
    }

    pub fn quantization(&self) -> &Quantization {
        &self.draft.quantization
    }

    /// The scope of a submodule.
    pub fn at(&self, name: Name) -> Self {
        Self { draft: self.draft, prefix: self.prefix.at(name), folder: self.folder.at(name), gguf: self.gguf.at(name) }
    }

    /// The scope of an item of a list, such as a layer.
    pub fn nth(&self, number: usize) -> Self {
        let number = number.to_string();
        let [prefix, folder, gguf] = [&self.prefix, &self.folder, &self.gguf].map(|prefix| prefix.join(&number));
        Self { draft: self.draft, prefix, folder, gguf }
    }

    /// This scope, in a checkpoint that keeps its weights under the names of `other`.
    pub fn stored_in(&self, other: &Self) -> Self {
        Self { prefix: other.prefix.clone(), ..self.clone() }
    }

    /// The first of these submodules that is present, or else the first.
    pub fn first_of(&self, names: &[Name]) -> Self {
        names.iter().map(|&name| self.at(name)).find(Self::is_present).unwrap_or_else(|| self.at(names[0]))
    }

    /// Whether any tensor is stored in it.
    pub fn is_present(&self) -> bool {
        self.keys().next().is_some()
    }

    /// Lets all tensors in it go unused.
    pub fn ignore(&self) {
        self.draft.used.borrow_mut().extend(self.keys().map(String::from));
    }

    pub fn has<'n>(&self, name: impl Into<Spelling<'n>>) -> bool {
        self.prefix.key(name.into()).is_some_and(|key| self.draft.index.contains(&key))
    }

    /// A stored tensor, which counts as used from now on. Its bytes are not read.
    pub fn take<'n>(&self, name: impl Into<Spelling<'n>>) -> Result<Tensor> {
        let key = self.key(name.into())?;
        ensure!(
            self.draft.index.contains(&key),
            Malformed,
            "the weight `{key}` is missing, but the config calls for it"
        );
        self.draft.used.borrow_mut().insert(key.clone());
        self.draft.index.tensor(&key)
    }

    /// [`Scope::take`], for a tensor that must have this shape.
    pub fn take_shaped(&self, name: Spelling, shape: &[usize]) -> Result<Tensor> {
        let (key, tensor) = (self.key(name)?, self.take(name)?);
        let found = tensor.shape();
        ensure!(
            found == shape,
            Malformed,
            "the weight `{key}` has shape {found:?}, but the config calls for {shape:?}"
        );
        Ok(tensor)
    }

    /// A tensor that must be stored with this shape, to make a weight of.
    pub fn stored_as<'n>(&self, name: impl Into<Spelling<'n>>, shape: &[usize]) -> Result<Recipe> {
        let name = name.into();
        Ok(Recipe::stored(self.key(name)?, &self.take_shaped(name, shape)?))
    }

    /// [`Scope::stored_as`], for a tensor whose axes of size 1 may be there or not.
    pub fn squeezed(&self, name: Name, shape: &[usize]) -> Result<Recipe> {
        let (tensor, squeeze) =
            (self.take(name)?, |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&size| size != 1)));
        let fits = squeeze(tensor.shape()) == squeeze(shape);
        Ok(self.stored_as(name, if fits { tensor.shape() } else { shape })?.reshaped(shape))
    }

    /// Declares a weight of the graph, which must be stored with this shape.
    pub fn weight(&self, name: Name, shape: &[usize]) -> Result<ValueId> {
        self.declare_as(name, self.stored_as(name, shape)?)
    }

    /// [`Scope::declare`], for the weight that has this `name` here in both formats.
    pub fn declare_as(&self, name: Name, recipe: Recipe) -> Result<ValueId> {
        let id = self.declare(recipe)?;
        self.draft.keys.borrow_mut().gguf.extend(self.gguf.key(name).map(|key| (id, key)));
        Ok(id)
    }

    /// Declares a weight of the graph.
    pub fn declare(&self, recipe: Recipe) -> Result<ValueId> {
        let id = self.draft.builder.borrow_mut().weight(&recipe.name, &recipe.shape)?;
        self.draft.keys.borrow_mut().recipes.extend((!recipe.is_stored()).then(|| (recipe.name.clone(), recipe)));
        Ok(id)
    }

    /// Lets adapters of this module change `matrix`, which is these `rows` of the module's or else all.
    pub fn expose(&self, matrix: ValueId, rows: Option<Rows>) {
        self.draft.keys.borrow_mut().modules.entry(matrix).or_insert(Module { path: self.folder.path().into(), rows });
    }

    /// A constant that repeats over a matrix.
    pub fn scalar(&self, value: f32) -> Result<ValueId> {
        self.draft.builder.borrow_mut().tensor(Tensor::from_vec(vec![value], &[1, 1])?)
    }

    pub fn recurrent_layer(&self, layer: RecurrentLayer) -> RecurrentId {
        self.draft.builder.borrow_mut().recurrent_layer(layer)
    }

    pub fn constant(&self, values: Vec<f32>) -> Result<ValueId> {
        self.draft.builder.borrow_mut().constant(values)
    }

    pub fn kv_layer(&self, layer: KvLayer) -> StateId {
        self.draft.builder.borrow_mut().kv_layer(layer)
    }

    pub fn push(&self, op: Op) -> Result<ValueId> {
        self.draft.builder.borrow_mut().push(op)
    }

    pub fn push_many<const N: usize>(&self, op: Op) -> Result<[ValueId; N]> {
        self.draft.builder.borrow_mut().push_many(op)
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        let start = self.prefix.key("".into()).unwrap_or_default();
        let later = self.draft.all.range::<str, _>((Bound::Included(start.as_str()), Bound::Unbounded));
        later.copied().take_while(move |key| key.starts_with(&start))
    }

    fn key(&self, name: Spelling) -> Result<String> {
        self.prefix.key(name).ok_or_else(|| error!(Internal, "{name:?} has no {:?} spelling", self.format()))
    }
}
