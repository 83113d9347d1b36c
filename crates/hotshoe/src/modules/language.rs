//! A built-in language model as the definition of a module.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak},
};

use hotshoe_engine::{Decoder, Limits, Variants};
use hotshoe_graph::{Graph, PAGE_TOKENS, Source};
use hotshoe_models::{AdapterTargets, GenerationDefaults, LanguageModel, Recipe, check_folder};
use hotshoe_params::{FileStamp, ParameterIndex};
use hotshoe_runtime::{
    CachePlan, CompileOptions, Definition, FunctionSpec, LanguageFacts, Linked, Linking, ModelFacts, Origin, Weight,
    WeightType, Weights,
};
use hotshoe_tensor::{Tensor, ensure};

use crate::{Instance, Model, ParameterSpec, Result, Settings, Speculation, model::Files};

/// A finding that the weight cache remembers.
const HEAD_IS_COPY: &str = "the head is a copy of the embedding";

pub(crate) struct LanguageDefinition {
    pub architecture: &'static str,
    pub generation: GenerationDefaults,
    pub targets: AdapterTargets,
    /// Those of its engine, once that has linked it.
    pub variants: OnceLock<Weak<Variants>>,
    /// Names it in errors.
    source: String,
    graph: Arc<Graph>,
    vocabulary: usize,
    context: usize,
    long_after: Option<usize>,
    tolerates_float16: bool,
    recipes: HashMap<String, Recipe>,
    functions: Vec<FunctionSpec>,
    parameters: Vec<ParameterSpec>,
    index: Mutex<ParameterIndex>,
    origin: Origin,
}

impl LanguageDefinition {
    /// Reads the config and the headers of the weight files. Where it must know whether the head is a copy of the
    /// embedding it asks `head_is_copy`, and if that does not say so, compares them.
    pub fn open(model: &Model, files: &Files, mmap: bool, head_is_copy: &dyn Fn(&Origin) -> bool) -> Result<Self> {
        if let Files::Folder(folder) = files {
            check_folder(folder)?;
        }
        let index = files.index(mmap)?;
        let path = match files {
            Files::Folder(folder) => Some(folder.as_path()),
            // The first shard, whichever was named.
            Files::Single(_) => index.files().first().map(FileStamp::path),
            Files::OpenGguf(_) => None,
        };
        let origin = Origin::new(path, index.files().into());
        let LanguageModel {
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
        } = match files {
            Files::Folder(folder) => LanguageModel::from_folder_knowing(folder, &index, &|| head_is_copy(&origin))?,
            _ => LanguageModel::from_gguf(&index).map_err(|error| error.within(model))?,
        };
        let origin = if head_is_copy { origin.with_finding(HEAD_IS_COPY) } else { origin };
        let (mut parameters, mut seen) = (Vec::new(), HashSet::new());
        let keys = graph.weights().flat_map(|(_, name)| recipes.get(&name.key).map_or(vec![&*name.key], Recipe::keys));
        for key in keys.filter(|&key| seen.insert(key)) {
            let own = index.tensor(key).map_err(|error| error.within(model))?;
            parameters.push(ParameterSpec { key: key.into(), dtype: own.dtype(), shape: own.shape().into() });
        }
        let (source, graph, index) = (model.to_string(), Arc::new(graph), Mutex::new(index));
        let functions = Decoder::functions(vocabulary, &graph.extras());
        Ok(Self {
            architecture,
            generation,
            targets,
            variants: OnceLock::new(),
            source,
            graph,
            vocabulary,
            context,
            long_after,
            tolerates_float16,
            recipes,
            functions,
            parameters,
            index,
            origin,
        })
    }

    /// [`open`](Self::open), which asks the cache entry that `settings` would use.
    pub fn open_for(model: &Model, files: &Files, settings: &Settings) -> Result<Self> {
        let plan = |origin: &Origin| {
            CachePlan::for_weights(Some(origin), &Instance::new(None, settings)?.backend.machine(), settings)
        };
        Self::open(model, files, settings.mmap, &|origin| plan(origin).is_ok_and(|plan| plan.recalls(HEAD_IS_COPY)))
    }

    /// The model's own weights and metadata. Whoever will link it no more may take them, to let go of its files.
    pub fn index(&self) -> MutexGuard<'_, ParameterIndex> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds the functions that are for an engine alone: `adapted_step`, and `sample` if it `samples` on the device.
    pub fn for_engine(mut self, samples: bool) -> Self {
        let extras = &self.graph.extras();
        self.functions.push(Decoder::adapted_function(self.vocabulary, extras));
        self.functions.extend(samples.then(|| Decoder::sample_function(extras)));
        self
    }

    /// The sizes in `options`, which were resolved for this model.
    pub fn limits(&self, options: &CompileOptions) -> Limits {
        let size = |size: Option<usize>| size.unwrap_or(1);
        Limits {
            vocabulary: self.vocabulary,
            context: size(options.context),
            prefill_chunk: size(options.prefill_chunk),
            max_sequences: size(options.max_sequences),
            max_queued: size(options.max_queued),
            cache_tokens: size(options.kv_pages) * PAGE_TOKENS,
            spare_pages: size(options.spare_pages),
            window: self.graph.window(),
            trails: options.trails,
            long_after: self.long_after,
        }
    }

    /// Finds each weight in `supplied`, or else in the model's files. None is read yet.
    fn weights(&self, convert_to: Option<WeightType>, supplied: &HashMap<String, Tensor>) -> Result<Weights> {
        let find = |key: &str| supplied.get(key).cloned().map_or_else(|| self.index().tensor(key), Ok);
        let weight = |key: &str| {
            let Some(recipe) = self.recipes.get(key).cloned() else { return Ok(Weight::stored(key, find(key)?)) };
            let stored = recipe.keys().into_iter().map(|key| Ok((key.to_owned(), find(key)?)));
            let (stored, shape) = (stored.collect::<Result<HashMap<_, _>>>()?, recipe.shape().into());
            Ok(Weight::computed(key, recipe.dtype(), shape, move || recipe.make(&|key| Ok(stored[key].clone()))))
        };
        Weights::bind_with(&self.graph, |name| weight(&name.key), convert_to)
            .map_err(|error| error.within(&self.source))
    }
}

impl Definition for LanguageDefinition {
    fn functions(&self) -> &[FunctionSpec] {
        &self.functions
    }

    fn parameters(&self) -> &[ParameterSpec] {
        &self.parameters
    }

    fn facts(&self, settings: &Settings) -> Result<ModelFacts> {
        let (graph, weights) = (&self.graph, self.weights(settings.weights, &HashMap::new())?);
        let computed = graph.values().filter(|(_, value)| matches!(value.source, Source::Computed(_)));
        let language = LanguageFacts {
            context: self.context,
            kv_layers: graph.kv_layers().into(),
            window: graph.window(),
            recurrent_layers: graph.recurrent_layers().into(),
            widest_row: computed.map(|(id, _)| graph.width(id)).max().unwrap_or(1),
            step_arguments: graph.inputs().map(|(name, _)| name.into()).collect(),
        };
        Ok(ModelFacts {
            origin: Some(self.origin.clone()),
            weight_bytes: weights.byte_len()?,
            main_encoding: weights.main_encoding(),
            tolerates_float16: self.tolerates_float16,
            language: Some(language),
            ..ModelFacts::of(&Decoder::functions(self.vocabulary, &graph.extras()), &[], settings)?
        })
    }

    fn link(&self, Linking { backend, options, supplied, keepsakes, progress }: Linking) -> Result<Box<dyn Linked>> {
        let is_plain = options.speculation == Some(Speculation::Off);
        ensure!(is_plain, InvalidArgument, "the setting speculation is for a Generator, not for a module");
        let weights = self.weights(options.weights, &supplied)?.kept_in(keepsakes);
        let program = backend.compile(self.graph.clone(), &weights, options, progress)?;
        let mut decoder = Decoder::new(self.graph.clone(), program, backend.clone(), self.limits(options));
        if self.functions.contains(&Decoder::adapted_function(self.vocabulary, &self.graph.extras())) {
            let variants = Arc::new(Variants::new(self.graph.clone(), &weights, backend.clone(), options));
            self.variants.get_or_init(|| Arc::downgrade(&variants));
            decoder = decoder.with_variants(variants);
        }
        if !self.functions.contains(&Decoder::sample_function(&self.graph.extras())) {
            return Ok(Box::new(decoder));
        }
        let graph = Arc::new(self.graph.with_sampler()?);
        Ok(Box::new(decoder.with_sampling(graph.clone(), backend.compile(graph, &weights, options, progress)?)))
    }
}
