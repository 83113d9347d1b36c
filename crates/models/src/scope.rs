//! Finds weights by prefix while a graph is built, and accounts for every stored tensor.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
};

use hotshoe_graph::{Builder, Graph, KvLayer, Op, StateId, StepValues, ValueId};
use hotshoe_params::ParameterIndex;
use hotshoe_tensor::{Result, Tensor, bail, ensure, error};

use crate::name::{Format, Name, Prefix};

/// Older checkpoints store the rope frequencies, which `transformers` recomputes from the config too.
const RECOMPUTED_SUFFIX: &str = "rotary_emb.inv_freq";

/// What each format calls the weights of a graph, whichever it was read from.
#[derive(Default)]
pub struct Keys {
    pub gguf: HashMap<ValueId, String>,
    /// The module of `transformers` that holds the weight, such as `layers.0.mlp.up_proj`, perhaps after `model.`.
    pub modules: HashMap<ValueId, String>,
}

/// A language model's graph under construction, beside the tensors that it must use up.
pub struct Draft<'a> {
    index: &'a ParameterIndex,
    format: Format,
    step: StepValues,
    builder: RefCell<Builder>,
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
    pub fn new(index: &'a ParameterIndex, format: Format, head_copy: &'a HeadCopy<'a>) -> Self {
        let mut builder = Builder::new("");
        let step = StepValues::declare(&mut builder);
        let (used, keys) = Default::default();
        Self { index, format, step, builder: builder.into(), used, keys, head_copy }
    }

    pub fn root(&self) -> Scope<'_> {
        let [prefix, folder, gguf] = [self.format, Format::Folder, Format::Gguf].map(Prefix::root);
        Scope { draft: self, prefix, folder, gguf }
    }

    /// Ends the graph. A tensor left over means that the model computes something that the graph does not.
    pub fn finish(self, logits: ValueId) -> Result<(Graph, Keys)> {
        let used = self.used.into_inner();
        let mut unused = self.index.keys().filter(|&key| !used.contains(key) && !key.ends_with(RECOMPUTED_SUFFIX));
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

    pub fn has(&self, name: Name) -> bool {
        self.prefix.key(name).is_some_and(|key| self.draft.index.contains(&key))
    }

    /// A stored tensor, which counts as used from now on. Its bytes are not read.
    pub fn take(&self, name: Name) -> Result<Tensor> {
        let key = self.key(name)?;
        ensure!(self.has(name), Malformed, "the weight `{key}` is missing, but the config calls for it");
        let tensor = self.draft.index.tensor(&key)?;
        self.draft.used.borrow_mut().insert(key);
        Ok(tensor)
    }

    /// [`Scope::take`], for a tensor that must have this shape.
    pub fn take_shaped(&self, name: Name, shape: &[usize]) -> Result<Tensor> {
        let (key, tensor) = (self.key(name)?, self.take(name)?);
        let found = tensor.shape();
        ensure!(
            found == shape,
            Malformed,
            "the weight `{key}` has shape {found:?}, but the config calls for {shape:?}"
        );
        Ok(tensor)
    }

    /// Declares a weight of the graph, which must be stored with this shape.
    pub fn weight(&self, name: Name, shape: &[usize]) -> Result<ValueId> {
        self.take_shaped(name, shape)?;
        let id = self.draft.builder.borrow_mut().weight(&self.key(name)?, shape)?;
        let gguf_key = self.gguf.key(name).ok_or_else(|| error!(Internal, "{name:?} has no GGUF spelling"))?;
        let mut keys = self.draft.keys.borrow_mut();
        keys.gguf.insert(id, gguf_key);
        keys.modules.insert(id, self.folder.path().into());
        Ok(id)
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

    fn key(&self, name: Name) -> Result<String> {
        self.prefix.key(name).ok_or_else(|| error!(Internal, "{name:?} has no {:?} spelling", self.format()))
    }
}
