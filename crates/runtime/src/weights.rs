//! Finds a graph's weights and decides the encoding that each one runs in.

use std::{
    any::Any,
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex},
};

use hotshoe_graph::{Graph, Op, ValueId, WeightName};
use hotshoe_params::ParameterIndex;
use hotshoe_tensor::{DType, Result, Storage, Tensor, blocks, ensure, error, lock};

use crate::{Blob, Encoding, Keepsakes, Packer, ProgramCache, Progress, WeightType};

/// One weight, and the forms that a back end has made of it. Programs that are given the same weight share those.
pub struct Weight {
    key: String,
    dtype: DType,
    shape: Vec<usize>,
    is_computed: bool,
    read: Box<dyn Fn() -> Result<Tensor> + Send + Sync>,
    forms: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Weight {
    /// A weight whose elements are there to be read.
    pub fn stored(key: &str, tensor: Tensor) -> Arc<Self> {
        let (key, dtype, shape) = (key.to_owned(), tensor.dtype(), tensor.shape().to_vec());
        Arc::new(Self {
            key,
            dtype,
            shape,
            is_computed: false,
            read: Box::new(move || tensor.contiguous()),
            forms: Mutex::default(),
        })
    }

    /// A weight that `read` makes, contiguous, each time that it is asked for. Only its forms are kept.
    pub fn computed(
        key: &str,
        dtype: DType,
        shape: Vec<usize>,
        read: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            key: key.to_owned(),
            dtype,
            shape,
            is_computed: true,
            read: Box::new(read),
            forms: Mutex::default(),
        })
    }

    /// Its name.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// How its elements are stored.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Whether reading it takes work.
    pub fn is_computed(&self) -> bool {
        self.is_computed
    }

    /// Its elements, contiguous but perhaps not aligned.
    pub fn read(&self) -> Result<Tensor> {
        (self.read)()
    }

    /// A form that was [kept](Self::keep) and that `wanted` accepts.
    pub fn form<T: Any + Send + Sync>(&self, wanted: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        let forms = lock(&self.forms);
        forms.iter().filter_map(|form| form.clone().downcast().ok()).find(|form| wanted(form))
    }

    /// A weight with the forms that this one has now. It cannot be read, and so holds no file open.
    pub fn forms_only(&self) -> Arc<Self> {
        let unreadable = error!(Internal, "weight `{}` is wanted in a form that it was not kept in", self.key);
        Arc::new(Self {
            key: self.key.clone(),
            shape: self.shape.clone(),
            read: Box::new(move || Err(unreadable.clone())),
            forms: Mutex::new(lock(&self.forms).clone()),
            ..*self
        })
    }

    /// Holds `form` for as long as the weight lives.
    pub fn keep(&self, form: Arc<dyn Any + Send + Sync>) {
        lock(&self.forms).push(form);
    }
}

/// Every weight of one graph and its encoding, found and checked but not yet read.
#[derive(Clone)]
pub struct Weights {
    bound: BTreeMap<ValueId, (Arc<Weight>, Encoding)>,
    keepsakes: Keepsakes,
}

impl Weights {
    /// Looks each of `graph`'s weights up in `index`. Matrices are to be converted to `convert_to`, if it is given.
    pub fn bind(graph: &Graph, index: &ParameterIndex, convert_to: Option<WeightType>) -> Result<Self> {
        Self::bind_with(graph, |name| Ok(Weight::stored(&name.key, index.tensor(&name.key)?)), convert_to)
    }

    /// [`bind`](Self::bind), with the weights that `find` gives.
    pub fn bind_with(
        graph: &Graph,
        mut find: impl FnMut(&WeightName) -> Result<Arc<Weight>>,
        convert_to: Option<WeightType>,
    ) -> Result<Self> {
        let matrices: HashSet<_> = graph.nodes().iter().flat_map(|node| node.op.matrices()).collect();
        let (per_vocabulary, kept) = (vocabulary_matrices(graph), &router_matrices(graph) | &position_tables(graph));
        let mut weights = BTreeMap::new();
        for (id, name) in graph.weights() {
            let (weight, key, ty) = (find(name)?, &name.key, &graph.value(id).ty);
            let (dtype, shape, wanted) = (weight.dtype(), weight.shape(), ty.fixed_shape().unwrap_or_default());
            ensure!(shape == wanted, Malformed, "weight `{key}` has shape {shape:?}, but the model needs {wanted:?}");
            let runs = dtype == ty.dtype || ty.dtype == DType::F32 && blocks::can_decode(dtype);
            ensure!(runs, Unsupported, "weight `{key}` is stored as {dtype}, which cannot be run");
            let encoding = match convert_to.filter(|_| !kept.contains(&id)) {
                _ if !matrices.contains(&id) => Encoding::Plain(dtype),
                Some(asked) => Encoding::choose(asked, dtype, shape[1], per_vocabulary.contains(&id)),
                None => Encoding::for_stored(dtype),
            };
            weights.insert(id, (weight, encoding));
        }
        Ok(Self { bound: weights, keepsakes: Keepsakes::default() })
    }

    /// Takes over each weight of the same key from the `earlier` graphs of its model, so that it is packed only once.
    #[must_use]
    pub fn shared_with(mut self, earlier: &[Self]) -> Self {
        let known: HashMap<_, _> =
            earlier.iter().flat_map(|all| all.bound.values()).map(|entry| (entry.0.key(), entry)).collect();
        for entry in self.bound.values_mut() {
            known.get(entry.0.key()).inspect(|&&known| entry.clone_from(known));
        }
        self
    }

    /// Each weight of a model's graphs once, with its encoding.
    pub fn distinct(all: &[Self]) -> impl Iterator<Item = (&Weight, Encoding)> {
        let mut seen = HashSet::new();
        let each = all.iter().flat_map(Self::iter).map(|(_, weight, encoding)| (weight, encoding));
        each.filter(move |(weight, _)| seen.insert(weight.key()))
    }

    /// Makes them those of a module, so that a back end can keep what it makes of them.
    #[must_use]
    pub fn kept_in(self, keepsakes: Keepsakes) -> Self {
        Self { keepsakes, ..self }
    }

    /// Those that an excerpt of their graph names.
    #[must_use]
    pub fn for_excerpt(&self, excerpt: &Graph) -> Self {
        self.for_variant(excerpt, [])
    }

    /// Those that a variant of their graph names, from among them and `more`, which run as they are stored.
    #[must_use]
    pub fn for_variant<'a>(&'a self, variant: &Graph, more: impl IntoIterator<Item = &'a Arc<Weight>>) -> Self {
        let own = self.bound.values().map(|(weight, encoding)| (weight, *encoding));
        let all = own.chain(more.into_iter().map(|weight| (weight, Encoding::Plain(weight.dtype))));
        let by_key: HashMap<_, _> = all.map(|entry| (entry.0.key(), entry)).collect();
        let find = |key: &str| by_key.get(key).map(|&(weight, encoding)| (weight.clone(), encoding));
        let bound = variant.weights().filter_map(|(id, name)| Some((id, find(&name.key)?))).collect();
        Self { bound, keepsakes: self.keepsakes.clone() }
    }

    /// Each [with its forms only](Weight::forms_only), for programs that are compiled once the files are gone. What
    /// those programs add enters no weight cache and is shared with no other module.
    #[must_use]
    pub fn forms_only(&self) -> Self {
        let bound = self.bound.iter().map(|(&id, (weight, encoding))| (id, (weight.forms_only(), *encoding)));
        Self { bound: bound.collect(), keepsakes: self.keepsakes.without_weights() }
    }

    /// One weight and its encoding.
    pub fn get(&self, id: ValueId) -> Option<(&Arc<Weight>, Encoding)> {
        self.bound.get(&id).map(|(weight, encoding)| (weight, *encoding))
    }

    /// The same for all modules whose weights of the same key are known to be the same.
    pub fn identity(&self) -> Option<u128> {
        self.keepsakes.identity
    }

    /// That of their module.
    pub fn program_cache(&self) -> &Arc<ProgramCache> {
        &self.keepsakes.programs
    }

    /// As [`Keepsakes::warn_of_fallback`].
    pub fn warn_of_fallback(&self, message: &str) {
        self.keepsakes.warn_of_fallback(message);
    }

    /// The size of [all of a model's](Self::distinct), in their encodings.
    pub fn byte_len(all: &[Self]) -> Result<u64> {
        Self::distinct(all).map(|(weight, encoding)| Ok(encoding.dtype().byte_len(weight.shape())? as u64)).sum()
    }

    /// What a back end makes of them, as [`WeightCache::fetch`](crate::WeightCache::fetch) gives it.
    pub fn fetch(&self, blobs: &[Blob], packer: &dyn Packer, progress: Progress) -> Result<Vec<Storage>> {
        self.keepsakes.weights.fetch(blobs, packer, progress)
    }

    /// Each weight in the graph's order. Its encoding is that of its rows where an op reads it as a matrix.
    pub fn iter(&self) -> impl Iterator<Item = (ValueId, &Weight, Encoding)> {
        self.bound.iter().map(|(&id, (weight, encoding))| (id, &**weight, *encoding))
    }

    /// The encoding that holds the most values, which is how a model's weights are named for short.
    pub fn main_encoding(all: &[Self]) -> Option<Encoding> {
        let mut counts: Vec<(Encoding, usize)> = Vec::new();
        for (weight, encoding) in Self::distinct(all) {
            let len = weight.shape().iter().product();
            match counts.iter_mut().find(|(other, _)| *other == encoding) {
                Some((_, count)) => *count += len,
                None => counts.push((encoding, len)),
            }
        }
        counts.into_iter().max_by_key(|&(_, count)| count).map(|(encoding, _)| encoding)
    }
}

/// The embedding tables, and the matrices whose products the graph returns.
fn vocabulary_matrices(graph: &Graph) -> HashSet<ValueId> {
    let mut matrices = HashSet::new();
    for node in graph.nodes() {
        match &node.op {
            Op::Embedding { table, .. } => matrices.extend([*table]),
            Op::MatMul { projections, .. } if graph.is_head(node) => {
                matrices.extend(projections.iter().map(|projection| projection.weight));
            }
            _ => {}
        }
    }
    matrices
}

/// They are small, and an error in their products changes which experts run.
fn router_matrices(graph: &Graph) -> HashSet<ValueId> {
    let routed = |op: &Op| if let Op::Route(route) = op { Some(route.logits) } else { None };
    let logits: HashSet<_> = graph.nodes().iter().filter_map(|node| routed(&node.op)).collect();
    let routers = graph.nodes().iter().filter(|node| node.outputs.iter().any(|output| logits.contains(output)));
    routers.flat_map(|node| node.op.matrices()).collect()
}

/// They are small too, and an error in one of their rows would be the same in every text.
fn position_tables(graph: &Graph) -> HashSet<ValueId> {
    let is_place = |ids| graph.inputs().any(|(name, id)| id == ids && matches!(name, "positions" | "types"));
    let table = |op: &Op| if let Op::Embedding { table, ids } = *op { is_place(ids).then_some(table) } else { None };
    graph.nodes().iter().filter_map(|node| table(&node.op)).collect()
}
