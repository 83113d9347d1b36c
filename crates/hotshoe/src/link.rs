//! Links a built-in model in a context of its own, and builds its tokenizer meanwhile.

use std::{
    mem,
    sync::{Arc, OnceLock},
    thread,
};

use hotshoe_runtime::Definition;
use hotshoe_tensor::{ErrorKind, Result, error};
use hotshoe_text::Tokenizer;

use crate::{
    CompileOptions, Context, Function, Info, Instance, Model, Module, Policy, Progress, model::Files, modules::Stored,
    progress::Report,
};

/// A model that is ready to run, and holds none of its files open.
pub(crate) struct Ready {
    pub context: Context,
    pub module: Module,
    /// Or the reason why the model has none.
    pub tokenizer: Result<Tokenizer>,
    pub info: Info,
}

impl Ready {
    /// `stored` is that of `definition`, and `options` were resolved for it from the settings of `instance`.
    pub fn link(
        (model, files): (&Model, &Files),
        (definition, stored): (Arc<dyn Definition>, &Stored),
        (instance, options): (&Instance, &CompileOptions),
        report: Report,
    ) -> Result<Self> {
        let context = Context::new(instance, &Policy::default())?;
        let module = Module(hotshoe_runtime::Module::new(definition, model.to_string(), None, None)?);

        // The tokenizer is built on another thread while a cache entry is verified. Packing waits for its verdict.
        let (metadata, built) = (mem::take(stored.index().metadata_mut()), OnceLock::new());
        let tokenizer = || {
            built.get_or_init(|| match files {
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
        let (stored_weights, converted_weights) = stored.types(options.weights)?;
        // No other context will register this module, so its files can go.
        *stored.index() = Default::default();

        let first = module.lookup_function_by_ordinal(0).ok_or_else(|| error!(Internal, "{model} has no function"))?;
        let [cache, programs] = context.0.cache_reports(&first)?;
        let info = Info {
            architecture: stored.common.architecture,
            weights: options.main_weights.clone().unwrap_or_default(),
            stored_weights,
            converted_weights,
            activations: options.activations,
            backend: options.backend,
            sampler_backend: options.sampler_backend.unwrap_or(options.backend),
            device: options.device.clone(),
            isa: options.isa,
            threads: options.threads,
            context: options.context.unwrap_or(stored.common.context),
            vocabulary: stored.common.vocabulary,
            cache: cache.outcome,
            cache_path: cache.path,
            cache_reason: cache.reason,
            program_cache: programs.outcome,
            program_cache_path: programs.path,
            program_cache_reason: programs.reason,
            benchmark: options.benchmark,
        };
        Ok(Self { context, module, tokenizer: tokenizer().clone(), info })
    }

    /// One that the model is known to have.
    pub fn function(&self, name: &str) -> Result<Function> {
        self.module.lookup_function_by_name(name).ok_or_else(|| error!(Internal, "the model has no function {name}"))
    }
}
