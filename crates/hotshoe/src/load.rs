//! From a model's files to an engine that is ready to run. This is the one place that names back ends.

use std::sync::Arc;

use hotshoe_cpu::CpuBackend;
use hotshoe_engine::{Engine, Limits};
use hotshoe_models::{GenerationDefaults, LanguageModel, check_folder};
use hotshoe_runtime::{Backend, BackendKind, CompileOptions, Settings, Weights};
use hotshoe_tensor::{Error, ErrorKind, Result, bail};
use hotshoe_text::Tokenizer;

use crate::{
    Info, Model, Progress, Stage,
    model::{Files, Needs},
    progress::Report,
};

/// The KV cache holds two whole contexts, and at least this many tokens, before live requests take each other's pages.
const MIN_CACHE_TOKENS: usize = 1 << 16;

/// The parts of an open model.
pub(crate) struct Loaded {
    pub engine: Arc<Engine>,
    /// Or the reason why the model has none.
    pub tokenizer: Result<Tokenizer>,
    /// With the tokenizer's end tokens added.
    pub defaults: GenerationDefaults,
    pub info: Info,
}

/// A back end, with the words that [`Info`] describes it in.
struct Device {
    backend: Box<dyn Backend>,
    name: String,
    isa: &'static str,
}

impl Device {
    fn open(kind: BackendKind) -> Result<Self> {
        match kind {
            BackendKind::Cpu => {
                let cpu = CpuBackend::new()?;
                Ok(Self { name: cpu.device(), isa: cpu.isa(), backend: Box::new(cpu) })
            }
            other => bail!(Unavailable, "backend is {other}, but this build has only cpu"),
        }
    }
}

/// The cheap checks come first, so that a mistake is reported before a download or the packing of the weights.
pub(crate) fn load(model: &Model, settings: &Settings, report: Report) -> Result<Loaded> {
    settings.validate()?;
    let device = Device::open(settings.backend)?;
    let files = model.locate(Needs::Weights, report)?;
    let blame = |error: Error| error.within(model);
    let (index, definition, tokenizer);
    if let Files::Folder(folder) = &files {
        check_folder(folder)?;
        index = files.index(settings.mmap)?;
        definition = LanguageModel::from_folder(folder, &index)?;
        tokenizer = Tokenizer::from_folder(folder);
    } else {
        index = files.index(settings.mmap)?;
        definition = LanguageModel::from_gguf(&index).map_err(blame)?;
        tokenizer = Tokenizer::from_gguf(index.metadata()).map_err(blame);
    }
    let LanguageModel { architecture, graph, vocabulary, context, generation: mut defaults } = definition;
    match &tokenizer {
        Ok(tokenizer) => defaults.end_tokens.extend(tokenizer.end_tokens()),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error.clone()),
    }

    let options = CompileOptions::resolve(settings, context)?;
    let weights = Weights::bind(&graph, &index, options.weights).map_err(blame)?;
    let name = &model.to_string();
    let report = |done, total| report(Progress { stage: Stage::Load, name, done, total });
    let program = device.backend.compile(Arc::new(graph), &weights, &options, &report)?;

    let CompileOptions { backend, threads, context, prefill_chunk, .. } = options;
    let cache_tokens = context.saturating_mul(2).max(MIN_CACHE_TOKENS);
    let engine = Engine::new(program, Limits { vocabulary, context, prefill_chunk, cache_tokens });
    let info = Info {
        architecture,
        weights: weights.main_encoding().map(|encoding| encoding.to_string()).unwrap_or_default(),
        backend,
        device: device.name,
        isa: device.isa,
        threads,
        context,
        vocabulary,
        cache: "off",
        cache_path: None,
        cache_reason: Some("weights are packed in memory at each load".into()),
    };
    Ok(Loaded { engine, tokenizer, defaults, info })
}
