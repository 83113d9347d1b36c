//! The weights of a built-in model, as its files hold them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
};

use hotshoe_engine::Compiled;
use hotshoe_graph::{Graph, Source, passes::unfuse};
use hotshoe_models::{Common, Recipe};
use hotshoe_params::{FileStamp, ParameterIndex};
use hotshoe_runtime::{FunctionSpec, Linking, ModelFacts, Origin, Weight, WeightType, Weights};
use hotshoe_tensor::{DType, Tensor, lock};

use crate::{Model, ParameterSpec, Result, Settings, model::Files};

pub(crate) struct Stored {
    pub common: Common,
    /// All that name its weights.
    pub graphs: Vec<Arc<Graph>>,
    pub parameters: Vec<ParameterSpec>,
    /// Names it in errors.
    name: String,
    index: Mutex<ParameterIndex>,
    origin: Origin,
}

/// What the cache knows a model by, whose weights are in `index`.
pub(super) fn origin_of(files: &Files, index: &ParameterIndex) -> Origin {
    let path = match files {
        Files::Folder(folder) => Some(folder.as_path()),
        // The first shard, whichever was named.
        Files::Single(_) => index.files().first().map(FileStamp::path),
        Files::OpenGguf(_) => None,
    };
    Origin::new(path, index.files().into())
}

/// The most elements that any value of `graph` has for one token.
pub(super) fn widest_row(graph: &Graph) -> usize {
    let computed = graph.values().filter(|(_, value)| matches!(value.source, Source::Computed(_)));
    computed.map(|(id, _)| graph.width(id)).max().unwrap_or(1)
}

impl Stored {
    pub fn new(
        model: &Model,
        common: Common,
        graphs: Vec<Graph>,
        (index, origin): (ParameterIndex, Origin),
    ) -> Result<Self> {
        let (mut parameters, mut seen) = (Vec::new(), HashSet::new());
        let names = graphs.iter().flat_map(Graph::weights);
        let keys = names.flat_map(|(_, name)| common.recipes.get(&name.key).map_or(vec![&*name.key], Recipe::keys));
        for key in keys.filter(|&key| seen.insert(key)) {
            let own = index.tensor(key).map_err(|error| error.within(model))?;
            parameters.push(ParameterSpec::new(key, own.dtype(), own.shape().into()));
        }
        let graphs = graphs.into_iter().map(Arc::new).collect();
        Ok(Self { common, graphs, parameters, name: model.to_string(), index: Mutex::new(index), origin })
    }

    /// The model's own weights and metadata. Whoever will link it no more may take them, to let go of its files.
    pub fn index(&self) -> MutexGuard<'_, ParameterIndex> {
        lock(&self.index)
    }

    /// Those that its weights and its `functions` decide.
    pub fn facts(&self, functions: &[FunctionSpec], settings: &Settings) -> Result<ModelFacts> {
        let weights = self.weights(&self.graphs, settings.weights, &HashMap::new())?;
        Ok(ModelFacts {
            origin: Some(self.origin.clone()),
            weight_bytes: Weights::byte_len(&weights)?,
            main_encoding: Weights::main_encoding(&weights),
            tolerates_float16: self.common.tolerates_float16,
            ..ModelFacts::of(functions, &[], settings)?
        })
    }

    /// The type that most of its matrices' values are stored in, and the changes of type that loading makes, the
    /// largest first.
    pub fn types(&self, convert_to: Option<WeightType>) -> Result<(String, Vec<(String, String)>)> {
        let (mut stored, mut changes) = (BTreeMap::new(), BTreeMap::new());
        let (weights, Common { recipes, quant_method, .. }) =
            (self.weights(&self.graphs, convert_to, &HashMap::new())?, &self.common);
        for (weight, encoding) in Weights::distinct(&weights).filter(|(weight, _)| weight.shape().len() == 2) {
            let first = recipes.get(weight.key()).map_or(weight.key(), |recipe| recipe.keys()[0]);
            let (dtype, count) = (self.index().tensor(first)?.dtype(), weight.shape().iter().product::<usize>());
            let holds_codes = matches!(dtype, DType::I32 | DType::U8 | DType::F8E4M3 | DType::F8E5M2);
            let (from, to) = (quant_method.filter(|_| holds_codes).unwrap_or(dtype.name()), encoding.to_string());
            *stored.entry(from).or_insert(0) += count;
            if from != to {
                *changes.entry((from.to_owned(), to)).or_insert(0) += count;
            }
        }
        let main = stored.into_iter().max_by_key(|&(_, count)| count).map(|(name, _)| name).unwrap_or_default();
        let mut changes = Vec::from_iter(changes);
        changes.sort_by_key(|&(_, count)| Reverse(count));
        Ok((main.into(), changes.into_iter().map(|(change, _)| change).collect()))
    }

    /// Packs its weights and compiles each graph. The weights of each come back too, for variants of it.
    pub fn compile(&self, linking: &Linking) -> Result<(Vec<Compiled>, Vec<Weights>)> {
        let Linking { backend, options, supplied, keepsakes, progress } = linking;
        let as_asked = |graph: &Arc<Graph>| if options.fuse { Ok(graph.clone()) } else { unfuse(graph).map(Arc::new) };
        let graphs = self.graphs.iter().map(as_asked).collect::<Result<Vec<_>>>()?;
        let weights = self.weights(&graphs, options.weights, supplied)?;
        let weights = Vec::from_iter(weights.into_iter().map(|own| own.kept_in(keepsakes.clone())));
        let compile = |(graph, weights): (&Arc<Graph>, _)| {
            Ok(Compiled(graph.clone(), backend.compile(graph.clone(), weights, options, *progress)?))
        };
        Ok((graphs.iter().zip(&weights).map(compile).collect::<Result<_>>()?, weights))
    }

    /// Those of each graph, found in `supplied` or else in the model's files. None is read yet.
    fn weights(
        &self,
        graphs: &[Arc<Graph>],
        convert_to: Option<WeightType>,
        supplied: &HashMap<String, Tensor>,
    ) -> Result<Vec<Weights>> {
        let find = |key: &str| supplied.get(key).cloned().map_or_else(|| self.index().tensor(key), Ok);
        let weight = |key: &str| {
            let Some(recipe) = self.common.recipes.get(key).cloned() else {
                return Ok(Weight::stored(key, find(key)?));
            };
            let stored = recipe.keys().into_iter().map(|key| Ok((key.to_owned(), find(key)?)));
            let (stored, shape) = (stored.collect::<Result<HashMap<_, _>>>()?, recipe.shape().into());
            Ok(Weight::computed(key, recipe.dtype(), shape, move || recipe.make(&|key| Ok(stored[key].clone()))))
        };
        let mut all = Vec::new();
        for graph in graphs {
            let own = Weights::bind_with(graph, |name| weight(&name.key), convert_to);
            all.push(own.map_err(|error| error.within(&self.name))?.shared_with(&all));
        }
        Ok(all)
    }
}
