//! A built-in language model as the definition of a module.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use hotshoe_engine::{Decoder, Limits};
use hotshoe_graph::{Graph, PAGE_TOKENS};
use hotshoe_models::{GenerationDefaults, LanguageModel, check_folder};
use hotshoe_params::{FileStamp, ParameterIndex};
use hotshoe_runtime::{
    CachePlan, CompileOptions, Definition, FunctionSpec, Linked, Linking, Origin, Weight, Weights, common_options,
};
use hotshoe_tensor::Tensor;

use crate::{Instance, Model, ParameterSpec, Result, Settings, model::Files};

/// The KV cache holds two whole contexts, and at least this many tokens, before live requests take each other's pages.
const MIN_CACHE_TOKENS: usize = 1 << 16;
/// A finding that the weight cache remembers.
const HEAD_IS_COPY: &str = "the head is a copy of the embedding";

pub(crate) struct LanguageDefinition {
    pub architecture: &'static str,
    pub generation: GenerationDefaults,
    /// Names it in errors.
    source: String,
    graph: Arc<Graph>,
    vocabulary: usize,
    context: usize,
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
        let LanguageModel { architecture, graph, vocabulary, context, generation, head_is_copy } = match files {
            Files::Folder(folder) => LanguageModel::from_folder_knowing(folder, &index, &|| head_is_copy(&origin))?,
            _ => LanguageModel::from_gguf(&index).map_err(|error| error.within(model))?,
        };
        let origin = if head_is_copy { origin.with_finding(HEAD_IS_COPY) } else { origin };
        let (mut parameters, mut seen) = (Vec::new(), HashSet::new());
        for key in graph.weights().map(|(_, name)| &name.key).filter(|&key| seen.insert(key)) {
            let own = index.tensor(key).map_err(|error| error.within(model))?;
            parameters.push(ParameterSpec { key: key.clone(), dtype: own.dtype(), shape: own.shape().into() });
        }
        let (source, graph, index) = (model.to_string(), Arc::new(graph), Mutex::new(index));
        let functions = Decoder::functions(vocabulary);
        Ok(Self { architecture, generation, source, graph, vocabulary, context, functions, parameters, index, origin })
    }

    /// [`open`](Self::open), which asks the cache entry that `settings` would use.
    pub fn open_for(model: &Model, files: &Files, settings: &Settings) -> Result<Self> {
        let plan = |origin: &Origin| CachePlan::new(origin, &*Instance::new(None, settings)?.backend, settings);
        Self::open(model, files, settings.mmap, &|origin| plan(origin).is_ok_and(|plan| plan.recalls(HEAD_IS_COPY)))
    }

    /// The model's own weights and metadata. Whoever will link it no more may take them, to let go of its files.
    pub fn index(&self) -> MutexGuard<'_, ParameterIndex> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `settings` with every default filled in.
    pub fn resolve(&self, settings: &Settings) -> Result<(CompileOptions, Limits)> {
        let options = CompileOptions::resolve(settings, self.context)?;
        let CompileOptions { context, prefill_chunk, .. } = options;
        let cache_tokens = context.saturating_mul(2).max(MIN_CACHE_TOKENS);
        Ok((options, Limits { vocabulary: self.vocabulary, context, prefill_chunk, cache_tokens }))
    }

    /// Finds each weight in `supplied`, or else in the model's files. None is read yet.
    pub fn weights(&self, options: &CompileOptions, supplied: &HashMap<String, Tensor>) -> Result<Weights> {
        let find = |key: &str| supplied.get(key).cloned().map_or_else(|| self.index().tensor(key), Ok);
        Weights::bind_with(&self.graph, |name| Ok(Weight::stored(&name.key, find(&name.key)?)), options.weights)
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

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }

    fn link(&self, linking: Linking) -> Result<Box<dyn Linked>> {
        let (options, limits) = self.resolve(linking.settings)?;
        let weights = self.weights(&options, &linking.supplied)?.cached_in(linking.cache);
        let program = linking.backend.compile(self.graph.clone(), &weights, &options, linking.progress)?;
        Ok(Box::new(Decoder::new(self.graph.clone(), program, limits)))
    }

    fn options(&self, settings: &Settings) -> Result<Vec<(&'static str, String)>> {
        let (options, limits) = self.resolve(settings)?;
        let own = [
            ("kv_cache", options.kv_cache.to_string()),
            ("context", options.context.to_string()),
            ("prefill_chunk", options.prefill_chunk.to_string()),
            ("kv_pages", limits.pages().to_string()),
            ("page_tokens", PAGE_TOKENS.to_string()),
        ];
        Ok(common_options(settings).into_iter().chain(own).collect())
    }
}
