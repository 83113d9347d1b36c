//! From a model's files to an engine that is ready to run, in a context of its own.

use std::{path::PathBuf, sync::Arc};

use hotshoe_engine::{Engine, Functions, Guesses, SourceLimits};
use hotshoe_models::GenerationDefaults;
use hotshoe_runtime::Definition;
use hotshoe_tensor::{ErrorKind, Result, ensure};
use hotshoe_text::{EncodeOptions, Tokenizer};

use crate::{
    Backend, CompileOptions, Info, Instance, Model, ModelKind, Settings, Speculation, generator::Base, link::Ready,
    model::Files, modules::LanguageDefinition, progress::Report,
};

/// The parts of an open model.
#[cfg_attr(not(feature = "audio"), expect(dead_code))]
pub(crate) struct Loaded {
    pub engine: Arc<Engine>,
    /// Or the reason why the model has none.
    pub tokenizer: Result<Tokenizer>,
    /// With the tokenizer's end tokens added.
    pub defaults: GenerationDefaults,
    pub info: Info,
    pub base: Base,
    /// Where its other files are.
    pub folder: Option<PathBuf>,
    pub speech: Option<SpeechShape>,
}

/// The sizes of a model that hears.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "audio"), expect(dead_code))]
pub(crate) struct SpeechShape {
    /// Of the spectrogram of one window.
    pub bands: usize,
    pub frames: usize,
    /// What the encoder makes of those.
    pub positions: usize,
}

/// Opens `model`, and the draft model if the settings name one.
pub(crate) fn load(model: &Model, settings: &Settings, kind: ModelKind, report: Report) -> Result<Loaded> {
    let plain = settings.clone().speculation(Speculation::Off);
    let Speculation::Draft(name) = &settings.speculation else {
        let guesses = (settings.speculation == Speculation::Lookup).then_some(Guesses::Lookup);
        return load_alone((model, kind), &plain, guesses, report);
    };
    // Its context is its own, and a supplied file holds one model.
    let mut own = plain.clone();
    (own.context, own.weight_cache_file, own.program_cache_file) = (None, None, None);
    let draft = load_alone((&name.into(), kind), &own, None, report).map_err(|error| match error.kind() {
        ErrorKind::NotFound => error.within("speculation must be off, lookup or a draft model"),
        _ => error.within("the draft model"),
    })?;
    ensure!(
        draft.engine.limits().source.is_none(),
        Unsupported,
        "speculation is {name:?}, but an encoder-decoder can be no draft model"
    );
    let loaded = load_alone((model, kind), &plain, Some(Guesses::Draft(draft.engine)), report)?;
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
fn load_alone(
    (model, kind): (&Model, ModelKind),
    settings: &Settings,
    guesses: Option<Guesses>,
    report: Report,
) -> Result<Loaded> {
    let instance = Instance::new(None, settings)?;
    let files = model.locate_built_in(report)?;
    let definition = LanguageDefinition::open_for((model, kind), &files, settings, report)?;
    let options = CompileOptions::resolve(settings, &definition.facts(settings)?, &instance.backend.machine())?;
    let limits = definition.limits(&options);
    let has_draft = matches!(guesses, Some(Guesses::Draft(_)));
    ensure!(
        limits.source.is_none() || !has_draft,
        Unsupported,
        "{model} is an encoder-decoder, which takes no draft model"
    );
    let definition = Arc::new(definition.for_engine(options.sampler_backend == Some(Backend::Gpu)));
    let ready = Ready::link((model, &files), (definition.clone(), &definition.stored), (&instance, &options), report)?;

    let optional = |name| ready.module.lookup_function_by_name(name);
    let functions = Functions {
        step: ready.function("step")?,
        copy_pages: ready.function("copy_pages")?,
        adapted: optional("adapted_step").zip(definition.variants.get().cloned()),
        sample: optional("sample"),
        resident: optional("main").filter(|_| options.gpu().external_tensors),
        encode: optional("encode"),
        align: optional("align").zip(definition.step().kv_layers().first().map(|layer| layer.head_dim)),
    };
    let (Ready { context, tokenizer, info, .. }, mut defaults) = (ready, definition.generation.clone());
    defaults.end_tokens.extend(tokenizer.iter().flat_map(Tokenizer::end_tokens));
    let speech = limits.source.and_then(|SourceLimits { context, spectrogram, .. }| {
        spectrogram.map(|[frames, bands]| SpeechShape { bands, frames, positions: context })
    });
    let folder = if let Files::Folder(folder) = &files { Some(folder.clone()) } else { None };
    let base = Base::new(definition.targets.clone(), files, settings.mmap);
    Ok(Loaded {
        engine: Engine::new(context.0, functions, limits, guesses),
        tokenizer,
        defaults,
        info,
        base,
        folder,
        speech,
    })
}
