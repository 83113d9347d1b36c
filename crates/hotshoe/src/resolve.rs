//! Settings as they would apply to one model on this machine.

use std::{collections::HashMap, fmt, path::PathBuf, sync::Arc};

use hotshoe_runtime::{CachePlan, Definition, default_threads};

use crate::{
    Backend, CacheFile, Instance, KvCacheType, Model, Progress, Result, Settings,
    model::Needs,
    modules::{LanguageDefinition, onnx_files, open_files},
};

/// Each setting with its default filled in, and what the weight cache would use. `None` means that it does not apply.
///
/// It prints as a line for each.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "a field without docs is the setting of the same name")]
pub struct CompileOptions {
    pub backend: Backend,
    /// The name of the device.
    pub device: String,
    /// The instruction set that the kernels use.
    pub isa: &'static str,
    /// The type asked for, or else the one that most of a language model's weights are stored in.
    pub weights: Option<String>,
    pub quantize_activations: bool,
    pub kv_cache: Option<KvCacheType>,
    pub context: Option<usize>,
    pub prefill_chunk: Option<usize>,
    pub threads: usize,
    pub fuse: bool,
    pub mmap: bool,
    pub cache_dir: Option<PathBuf>,
    pub weight_cache_file: Option<CacheFile>,
    pub cache_suffix: Option<String>,
    /// What the weight cache's entry must bear to be used.
    pub cache_key: Option<String>,
    /// Where that entry is or would be.
    pub cache_path: Option<PathBuf>,
    /// Why the cache is off, if it is.
    pub cache_reason: Option<String>,
}

/// Gives [`Settings`] the method `resolve`.
pub trait Resolve: sealed::Sealed {
    /// The settings as they would apply to `model`, which is downloaded if it is a hub id. It packs no weights and
    /// writes no cache.
    fn resolve(&self, model: impl Into<Model>) -> Result<CompileOptions> {
        self.resolve_with_progress(model, &|_| Ok(()))
    }

    /// Like [`resolve`](Self::resolve), and reports a download on the calling thread. Its error ends the work.
    fn resolve_with_progress(
        &self,
        model: impl Into<Model>,
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<CompileOptions>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for crate::Settings {}
}

impl Resolve for Settings {
    fn resolve_with_progress(
        &self,
        model: impl Into<Model>,
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<CompileOptions> {
        let (model, instance) = (model.into(), Instance::new(None, self)?);
        let files = model.locate(Needs::Weights, progress)?;
        let (mut language, mut stored) = (None, None);
        // Mapped whatever `mmap` says, and with no head compared, so that only the headers are read.
        let definition: Arc<dyn Definition> = if onnx_files(&files).is_empty() {
            let definition = LanguageDefinition::open(&model, &files, true, &|_| true)?;
            let options = language.insert(definition.resolve(self)?.0);
            stored = definition.weights(options, &HashMap::new())?.main_encoding();
            Arc::new(definition)
        } else {
            open_files(&model, &files, &Settings::default())?
        };
        definition.options(self)?;
        let plan = definition.origin().map(|origin| CachePlan::new(origin, &*instance.backend, self)).transpose()?;
        let cache_path = plan.as_ref().and_then(CachePlan::path);
        Ok(CompileOptions {
            backend: self.backend,
            device: instance.device.0,
            isa: instance.device.1,
            weights: self.weights.map(|weights| weights.to_string()).or(stored.map(|stored| stored.to_string())),
            quantize_activations: self.quantize_activations,
            kv_cache: language.as_ref().map(|options| options.kv_cache),
            context: language.as_ref().map(|options| options.context),
            prefill_chunk: language.as_ref().map(|options| options.prefill_chunk),
            threads: self.threads.unwrap_or_else(default_threads),
            fuse: self.fuse,
            mmap: self.mmap,
            cache_dir: cache_path.as_ref().and_then(|path| path.parent()).map(PathBuf::from),
            weight_cache_file: self.weight_cache_file.clone(),
            cache_suffix: self.cache_suffix.clone(),
            cache_key: plan.as_ref().and_then(CachePlan::key),
            cache_path,
            cache_reason: plan.as_ref().and_then(CachePlan::reason),
        })
    }
}

impl fmt::Display for CompileOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn text(value: impl ToString) -> Option<String> {
            Some(value.to_string())
        }
        let path = |path: &Option<PathBuf>| path.as_ref().and_then(|path| text(path.display()));
        let rows = [
            ("backend", text(self.backend)),
            ("device", text(&self.device)),
            ("isa", text(self.isa)),
            ("weights", self.weights.clone()),
            ("quantize_activations", text(self.quantize_activations)),
            ("kv_cache", self.kv_cache.and_then(text)),
            ("context", self.context.and_then(text)),
            ("prefill_chunk", self.prefill_chunk.and_then(text)),
            ("threads", text(self.threads)),
            ("fuse", text(self.fuse)),
            ("mmap", text(self.mmap)),
            ("cache_dir", path(&self.cache_dir)),
            ("weight_cache_file", self.weight_cache_file.as_ref().and(text("<an open file>"))),
            ("cache_suffix", self.cache_suffix.clone()),
            ("cache_key", self.cache_key.clone()),
            ("cache_path", path(&self.cache_path)),
            ("cache_reason", self.cache_reason.clone()),
        ];
        let lines = rows.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}", value?)));
        f.write_str(&Vec::from_iter(lines).join("\n"))
    }
}
