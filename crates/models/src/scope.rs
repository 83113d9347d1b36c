//! Finds weights by prefix while a graph is built.

use std::ops::Bound;

use hotshoe_graph::{Builder, Extra, Graph, KvLayer, Op, RecurrentId, RecurrentLayer, StateId, ValueId};
use hotshoe_tensor::{Result, Tensor, bail, ensure, error};

use crate::{
    draft::{Arguments, Draft, HeadCopy, Module},
    name::{Format, Name, Prefix, Spelling},
    quantization::Quantization,
    recipe::{Recipe, Rows},
};

/// The arguments that graphs of both conventions have, each int32.
#[derive(Clone, Copy)]
pub struct Tokens {
    pub ids: ValueId,
    pub positions: ValueId,
    /// The tokens whose results are wanted.
    pub rows: ValueId,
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

impl<'a> Scope<'a> {
    pub fn root(draft: &'a Draft<'a>) -> Self {
        let [prefix, folder, gguf] = [draft.format, Format::Folder, Format::Gguf].map(Prefix::root);
        Self { draft, prefix, folder, gguf }
    }

    pub fn format(&self) -> Format {
        self.prefix.format
    }

    pub fn head_copy(&self) -> &HeadCopy<'_> {
        self.draft.head_copy
    }

    pub fn arguments(&self) -> Arguments {
        self.draft.arguments.get()
    }

    /// Whether the graph takes whole sequences and gives hidden states, and not logits.
    pub fn is_packed(&self) -> bool {
        matches!(self.arguments(), Arguments::Packed(_))
    }

    pub fn tokens(&self) -> Tokens {
        match self.arguments() {
            Arguments::Step(step) => Tokens { ids: step.tokens, positions: step.positions, rows: step.logit_rows },
            Arguments::Packed(all) => Tokens { ids: all.tokens, positions: all.positions, rows: all.rows },
        }
    }

    /// One of the arguments that only some steps have.
    pub fn extra(&self, extra: Extra) -> Result<ValueId> {
        let Arguments::Step(step) = self.arguments() else {
            bail!(Unsupported, "a model with recurrent layers, or with a second rope for long texts, is no Encoder")
        };
        Ok(step.extra(&mut self.draft.builder.borrow_mut(), extra))
    }

    /// As [`Draft::side_graph`]. Until `build` returns, every scope adds to that graph.
    pub fn side_graph(
        &self,
        start: (Builder, Arguments),
        build: impl FnOnce() -> Result<Vec<(String, ValueId)>>,
    ) -> Result<Graph> {
        self.draft.side_graph(start, build)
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
        self.join(&number.to_string())
    }

    /// The scope of a submodule whose name is computed.
    pub fn join(&self, part: &str) -> Self {
        let [prefix, folder, gguf] = [&self.prefix, &self.folder, &self.gguf].map(|prefix| prefix.join(part));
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

    /// The submodule of this name, or this scope itself in a checkpoint that was saved without the rest.
    pub fn within(&self, name: &'static str) -> Self {
        Some(self.at(Name::folder(name))).filter(Self::is_present).unwrap_or_else(|| self.clone())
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
