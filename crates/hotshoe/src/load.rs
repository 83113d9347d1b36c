//! From a model's files to an engine that is ready to run, in a context of its own.

use std::{
    mem,
    sync::{Arc, OnceLock},
    thread,
};

use hotshoe_engine::{Engine, Functions, Guesses};
use hotshoe_models::GenerationDefaults;
use hotshoe_runtime::Definition;
use hotshoe_tensor::{ErrorKind, Result, ensure, error};
use hotshoe_text::{EncodeOptions, Tokenizer};

use crate::{
    Backend, CompileOptions, Context, Info, Instance, Model, Module, Policy, Progress, Settings, Speculation,
    generator::Base,
    model::{Files, Needs},
    modules::{LanguageDefinition, onnx_files},
    progress::Report,
};

/// The parts of an open model.
pub(crate) struct Loaded {
    pub engine: Arc<Engine>,
    /// Or the reason why the model has none.
    pub tokenizer: Result<Tokenizer>,
    /// With the tokenizer's end tokens added.
    pub defaults: GenerationDefaults,
    pub info: Info,
    pub base: Base,
}

/// Opens `model`, and the draft model if the settings name one.
pub(crate) fn load(model: &Model, settings: &Settings, report: Report) -> Result<Loaded> {
    let plain = settings.clone().speculation(Speculation::Off);
    let Speculation::Draft(name) = &settings.speculation else {
        let guesses = (settings.speculation == Speculation::Lookup).then_some(Guesses::Lookup);
        return load_alone(model, &plain, guesses, report);
    };
    // Its context is its own, and a supplied file holds one model.
    let mut own = plain.clone();
    (own.context, own.weight_cache_file, own.program_cache_file) = (None, None, None);
    let draft = load_alone(&name.into(), &own, None, report).map_err(|error| match error.kind() {
        ErrorKind::NotFound => error.within("speculation must be off, lookup or a draft model"),
        _ => error.within("the draft model"),
    })?;
    let loaded = load_alone(model, &plain, Some(Guesses::Draft(draft.engine)), report)?;
    if let (Ok(ours), Ok(theirs)) = (&loaded.tokenizer, &draft.tokenizer) {
        // Relatives often differ in a few special tokens, which does no harm.
        const SAMPLE: &str = "The 3 quick foxes; they're over the lazy dog.\n  def naïve(x): return 你好";
        let [ours, theirs] = [ours, theirs]
            .map(|tokenizer| tokenizer.encode(SAMPLE, EncodeOptions::default().add_special_tokens(false)).ok());
        ensure!(ours == theirs, InvalidArgument, "speculation is {name:?}, which has another vocabulary than {model}");
    }
    Ok(loaded)
}

/// The cheap checks come first, so that a mistake is reported before a download or the packing of the weights.
fn load_alone(model: &Model, settings: &Settings, guesses: Option<Guesses>, report: Report) -> Result<Loaded> {
    let instance = Instance::new(None, settings)?;
    let files = model.locate(Needs::Weights, report)?;
    ensure!(
        onnx_files(&files).is_empty(),
        Unsupported,
        "{model} is an ONNX model, which opens as a Module; generating text needs safetensors or GGUF weights"
    );
    let definition = LanguageDefinition::open_for(model, &files, settings)?;
    let options = CompileOptions::resolve(settings, &definition.facts(settings)?, &instance.backend.machine())?;
    let (limits, sampler_backend) = (definition.limits(&options), options.sampler_backend.unwrap_or(options.backend));
    let definition = Arc::new(definition.for_engine(sampler_backend == Backend::Gpu));

    let context = Context::new(&instance, &Policy::default())?;
    let module = Module(hotshoe_runtime::Module::new(definition.clone(), model.to_string(), None, None)?);
    let function = |name| module.lookup_function_by_name(name).ok_or_else(|| error!(Internal, "{model} has no {name}"));
    let (step, copy_pages) = (function("step")?, function("copy_pages")?);

    // The tokenizer is built on another thread while a cache entry is verified. Packing waits for its verdict.
    let (metadata, built) = (mem::take(definition.index().metadata_mut()), OnceLock::new());
    let tokenizer = || {
        built.get_or_init(|| match &files {
            Files::Folder(folder) => Tokenizer::from_folder(folder),
            _ => Tokenizer::from_gguf(&metadata).map_err(|error| error.within(model)),
        })
    };
    let check_tokenizer = || match tokenizer() {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.clone()),
        _ => Ok(()),
    };
    thread::scope(|scope| {
        if options.threads > 1 {
            // Without the thread, this one builds it.
            drop(thread::Builder::new().spawn_scoped(scope, tokenizer));
        }
        context.register_modules_with_progress(std::slice::from_ref(&module), &|progress: Progress| {
            if progress.total > 0 {
                check_tokenizer()?;
            }
            report(progress)
        })?;
        check_tokenizer()
    })?;
    let (tokenizer, mut defaults) = (tokenizer().clone(), definition.generation.clone());
    defaults.end_tokens.extend(tokenizer.iter().flat_map(Tokenizer::end_tokens));
    let (stored_weights, converted_weights) = definition.stored_types(options.weights)?;
    // No other context will register this module, so its files can go.
    *definition.index() = Default::default();

    let [cache, programs] = context.0.cache_reports(&step)?;
    let resident = module.lookup_function_by_name("main").filter(|_| options.gpu().external_tensors);
    let adapted = module.lookup_function_by_name("adapted_step").zip(definition.variants.get().cloned());
    let functions = Functions { adapted, step, copy_pages, sample: module.lookup_function_by_name("sample"), resident };
    let info = Info {
        architecture: definition.architecture,
        weights: options.main_weights.unwrap_or_default(),
        stored_weights,
        converted_weights,
        activations: options.activations,
        backend: options.backend,
        sampler_backend,
        device: options.device,
        isa: options.isa,
        threads: options.threads,
        context: limits.context,
        vocabulary: limits.vocabulary,
        cache: cache.outcome,
        cache_path: cache.path,
        cache_reason: cache.reason,
        program_cache: programs.outcome,
        program_cache_path: programs.path,
        program_cache_reason: programs.reason,
        benchmark: options.benchmark,
    };
    let base = Base::new(definition.targets.clone(), files, settings.mmap);
    Ok(Loaded { engine: Engine::new(context.0, functions, limits, guesses), tokenizer, defaults, info, base })
}
