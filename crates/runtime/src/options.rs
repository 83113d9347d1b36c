//! The one function that turns settings, a model and a machine into what a back end is told.

use std::{fmt, path::PathBuf};

use hotshoe_graph::PAGE_TOKENS;
use hotshoe_tensor::{Result, ensure};

use crate::{
    Activations, BackendKind, CacheFile, CachePlan, GpuSettings, KvCacheType, Machine, ModelFacts, Settings,
    Speculation, TrailRoom, WeightType,
    bounds::{self, Bounds},
    gpu_settings,
};

const DEFAULT_MAX_QUEUED: usize = 1024;

/// Each setting with its default filled in for one model on this machine. `None` means that it does not apply.
///
/// It prints as a line for each.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "a field without docs is the setting of the same name")]
pub struct CompileOptions {
    pub backend: BackendKind,
    pub sampler_backend: Option<BackendKind>,
    /// The name of the device.
    pub device: String,
    /// The instruction set that the kernels use, or a GPU's interface.
    pub isa: &'static str,
    pub weights: Option<WeightType>,
    /// The encoding that most of a language model's weights run in.
    #[doc(hidden)]
    pub main_weights: Option<String>,
    /// Never `Auto`.
    pub activations: Activations,
    /// False on a GPU, which never rounds them.
    pub quantize_activations: bool,
    pub kv_cache: Option<KvCacheType>,
    pub context: Option<usize>,
    pub max_sequences: Option<usize>,
    pub max_queued: Option<usize>,
    pub prefill_chunk: Option<usize>,
    /// The most pages that the KV cache grows to.
    #[doc(hidden)]
    pub kv_pages: Option<usize>,
    /// Once this many hold only prefixes for reuse, it takes those back rather than grow.
    #[doc(hidden)]
    pub spare_pages: Option<usize>,
    #[doc(hidden)]
    pub trails: TrailRoom,
    pub memory_limit: Option<u64>,
    pub threads: usize,
    pub speculation: Option<Speculation>,
    pub fuse: bool,
    pub mmap: bool,
    /// The folder that an entry of either cache lies in.
    pub cache_dir: Option<PathBuf>,
    pub weight_cache_file: Option<CacheFile>,
    pub program_cache_file: Option<CacheFile>,
    pub cache_suffix: Option<String>,
    /// False on the CPU, which has nothing to wait for.
    pub benchmark: bool,
    /// With the adapter's whole name, and with `wait_for_weights` true only where it is honoured.
    pub gpu: Option<GpuSettings>,
    /// The tensors that stay in a GPU's buffers between calls.
    pub external_tensors: Vec<String>,
    /// What the weight cache would use.
    pub weight_cache: CachePlan,
    /// What the program cache would use.
    pub program_cache: CachePlan,
}

impl CompileOptions {
    /// Reads no weight, opens no device and touches no cache. A setting that cannot apply is refused.
    #[doc(hidden)]
    pub fn resolve(settings: &Settings, model: &ModelFacts, machine: &Machine) -> Result<Self> {
        settings.validate_for(machine)?;
        let (is_gpu, language) = (machine.backend == BackendKind::Gpu, model.language.as_ref());
        if language.is_none() {
            refuse_language_settings(settings, model.encoder.is_some())?;
        }
        let memory_limit = settings.memory_limit.or(machine.memory);
        let (limit, weights) = (memory_limit.unwrap_or(u64::MAX), model.weight_bytes);
        let source = if settings.memory_limit.is_some() { "" } else { ", the memory of the device" };
        let too_little = format!("memory_limit is {limit} bytes{source}, but the weights take {weights}");
        ensure!(weights <= limit, OutOfMemory, "{too_little}; raise it, or choose smaller weights");
        let bounds = language
            .map(|language| Bounds::new(settings, language, machine, (limit - weights, &too_little)))
            .transpose()?;

        let packed = model.encoder.map(|encoder| bounds::of_encoder(settings, encoder, machine)).transpose()?;
        let sizes = bounds.as_ref().map(|bounds| [bounds.context, bounds.prefill_chunk]).or(packed);

        let sampler_backend = language.map(|_| settings.sampler_backend.unwrap_or(machine.backend));
        let gpu = is_gpu.then(|| GpuSettings {
            device: Some(machine.device.clone()),
            wait_for_weights: settings.benchmark && settings.gpu.wait_for_weights,
            ..settings.gpu.with_default_threads()
        });
        let weight_cache = CachePlan::for_weights(model.origin.as_ref(), machine, settings)?;
        let program_cache = CachePlan::for_programs(model.origin.as_ref(), machine, settings)?;
        let entry = weight_cache.path().or(program_cache.path());
        Ok(Self {
            backend: machine.backend,
            sampler_backend,
            device: machine.device.clone(),
            isa: machine.isa,
            weights: settings.weights,
            main_weights: model.main_encoding.map(|encoding| encoding.to_string()),
            activations: match settings.activations {
                Activations::Auto if machine.has_float16 && model.tolerates_float16 => Activations::Float16,
                Activations::Auto => Activations::Float32,
                asked => asked,
            },
            quantize_activations: settings.quantize_activations && !is_gpu,
            kv_cache: language.map(|_| settings.kv_cache),
            context: sizes.map(|[context, _]| context),
            max_sequences: bounds.as_ref().map(|bounds| bounds.max_sequences),
            max_queued: sizes.map(|_| settings.max_queued.unwrap_or(DEFAULT_MAX_QUEUED)),
            prefill_chunk: sizes.map(|[_, chunk]| chunk),
            kv_pages: bounds.as_ref().map(|bounds| bounds.kv_pages),
            spare_pages: bounds.as_ref().map(|bounds| bounds.spare_pages),
            trails: bounds.as_ref().map(|bounds| bounds.trails).unwrap_or_default(),
            memory_limit,
            threads: settings.threads.unwrap_or(machine.cores),
            speculation: language.map(|_| settings.speculation.clone()),
            fuse: settings.fuse,
            mmap: settings.mmap,
            cache_dir: entry.as_ref().and_then(|path| path.parent()).map(PathBuf::from),
            weight_cache_file: settings.weight_cache_file.clone(),
            program_cache_file: settings.program_cache_file.clone(),
            cache_suffix: settings.cache_suffix.clone(),
            benchmark: settings.benchmark && is_gpu,
            external_tensors: gpu.as_ref().map(|gpu| external_tensors(gpu, model, sampler_backend)).unwrap_or_default(),
            gpu,
            weight_cache,
            program_cache,
        })
    }

    /// [`gpu`](field@Self::gpu), for a back end that knows it to be there.
    #[doc(hidden)]
    pub fn gpu(&self) -> &GpuSettings {
        self.gpu.as_ref().unwrap_or(&gpu_settings::DEFAULT)
    }

    /// Each that applies, by name, for people to read.
    #[doc(hidden)]
    pub fn rows(&self) -> Vec<(&'static str, String)> {
        fn text(value: impl ToString) -> Option<String> {
            Some(value.to_string())
        }
        let path = |path: Option<PathBuf>| path.and_then(|path| text(path.display()));
        let file = |file: &Option<CacheFile>| file.as_ref().and(text("<an open file>"));
        let weights = self.weights.and_then(text).or(self.main_weights.clone());
        let mut rows = vec![
            ("backend", text(self.backend)),
            ("sampler_backend", self.sampler_backend.and_then(text)),
            ("device", text(&self.device)),
            ("isa", text(self.isa)),
            ("weights", weights.or(text("as stored"))),
            ("activations", text(self.activations)),
            ("quantize_activations", text(self.quantize_activations)),
            ("kv_cache", self.kv_cache.and_then(text)),
            ("context", self.context.and_then(text)),
            ("max_sequences", self.max_sequences.and_then(text)),
            ("max_queued", self.max_queued.and_then(text)),
            ("prefill_chunk", self.prefill_chunk.and_then(text)),
            ("kv_pages", self.kv_pages.and_then(text)),
            ("spare_pages", self.spare_pages.and_then(text)),
            ("window_pages", Some(self.trails.window_pages).filter(|&pages| pages > 0).and_then(text)),
            ("state_slots", Some(self.trails.slots).filter(|&slots| slots > 0).and_then(text)),
            ("page_tokens", self.kv_pages.and(text(PAGE_TOKENS))),
            ("memory_limit", self.memory_limit.and_then(text)),
            ("threads", text(self.threads)),
            ("speculation", self.speculation.as_ref().and_then(text)),
            ("fuse", text(self.fuse)),
            ("mmap", text(self.mmap)),
            ("cache_dir", path(self.cache_dir.clone())),
            ("weight_cache_file", file(&self.weight_cache_file)),
            ("program_cache_file", file(&self.program_cache_file)),
            ("cache_suffix", self.cache_suffix.clone()),
            ("cache_key", self.weight_cache.key()),
            ("cache_path", path(self.weight_cache.path())),
            ("cache_reason", self.weight_cache.reason()),
        ];
        if let Some(mut gpu) = self.gpu.clone() {
            rows.extend([
                ("program_cache_key", self.program_cache.key()),
                ("program_cache_path", path(self.program_cache.path())),
                ("program_cache_reason", self.program_cache.reason()),
                ("benchmark", text(self.benchmark)),
                ("upload_threads", text(gpu.upload_threads)),
                ("compile_threads", text(gpu.compile_threads)),
            ]);
            rows.extend(gpu.switches_mut().map(|(name, is_on)| match name {
                "external_tensors" => (name, text(format_args!("[{}]", self.external_tensors.join(", ")))),
                _ => (name, text(is_on)),
            }));
        }
        rows.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

fn refuse_language_settings(settings: &Settings, is_encoder: bool) -> Result<()> {
    for (name, is_given) in [
        ("sampler_backend", settings.sampler_backend.is_some()),
        ("context", settings.context.is_some() && !is_encoder),
        ("max_sequences", settings.max_sequences.is_some()),
        ("max_queued", settings.max_queued.is_some() && !is_encoder),
        ("prefill_chunk", settings.prefill_chunk.is_some() && !is_encoder),
        ("speculation", settings.speculation != Speculation::Off),
        ("kv_cache", settings.kv_cache != Settings::default().kv_cache),
    ] {
        let other = if is_encoder { "an encoder" } else { "an ONNX graph" };
        ensure!(!is_given, InvalidArgument, "the setting {name} is for language models, not for {other}");
    }
    Ok(())
}

fn external_tensors(gpu: &GpuSettings, model: &ModelFacts, sampler: Option<BackendKind>) -> Vec<String> {
    let mut names = Vec::new();
    if let Some(language) = &model.language {
        names.push("kv_cache".into());
        names.extend_from_slice(&language.step_arguments);
        names.extend((sampler == Some(BackendKind::Gpu)).then(|| "logits".into()));
    }
    for name in model.tensors.iter().filter(|_| gpu.external_tensors) {
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
    names
}

impl fmt::Display for CompileOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.rows().into_iter().map(|(name, value)| format!("{name}: {value}"))).join("\n"))
    }
}
