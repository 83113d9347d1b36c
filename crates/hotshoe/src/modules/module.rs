//! The public module.

use std::fmt;

use super::open::open;
use crate::{Function, Instance, Model, ParameterProvider, ParameterSpec, Progress, Result, Settings};

/// How to open a [`Module`]. Start from the default and chain what differs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModuleOptions {
    /// What a context knows it by. By default the file's stem, or the name of the folder or repository.
    pub name: Option<String>,
    /// The scope of the provider that holds weights for it alone. By default its name.
    pub scope: Option<String>,
    /// Used in place of the instance's.
    pub settings: Option<Settings>,
}

impl ModuleOptions {
    /// Sets [`name`](field@Self::name).
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets [`scope`](field@Self::scope).
    #[must_use]
    pub fn scope(self, scope: impl Into<String>) -> Self {
        Self { scope: Some(scope.into()), ..self }
    }

    /// Sets [`settings`](field@Self::settings).
    #[must_use]
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings: Some(settings), ..self }
    }
}

/// Functions and the weights that they need, or a source of weights. Any number of contexts can register one.
///
/// An ONNX file has the one function `main`. A language model has two:
///
/// - `main(token_ids: int32[tokens]) -> logits: float32[tokens, vocabulary]` runs one sequence from its start, and
///   keeps nothing.
/// - `step(tokens, positions, page_starts, page_table, logit_rows) -> logits: float32[logit_rows, vocabulary]` runs
///   the next tokens of any number of sequences, laid end to end, against the context's KV cache. All five are int32
///   vectors. Token `i` is at `positions[i]` of a sequence whose pages are listed from `page_table[page_starts[i]]` on,
///   and `logit_rows` picks the tokens whose logits are wanted.
#[derive(Clone)]
pub struct Module(pub(crate) hotshoe_runtime::Module);

impl Module {
    /// Opens and checks an ONNX file, or any model that [`Generator`](crate::Generator) opens. Its weights are read
    /// when a context registers it.
    pub fn load(model: impl Into<Model>, options: &ModuleOptions) -> Result<Self> {
        Self::load_with_progress(model, options, &|_| Ok(()))
    }

    /// Like [`Module::load`], and reports a download on the calling thread. An error from `progress` ends it.
    pub fn load_with_progress(
        model: impl Into<Model>,
        options: &ModuleOptions,
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<Self> {
        let (model, ModuleOptions { name, scope, settings }) = (model.into(), options.clone());
        settings.iter().try_for_each(Settings::validate)?;
        let definition = open(&model, &settings.clone().unwrap_or_default(), progress)?;
        hotshoe_runtime::Module::new(definition, name.unwrap_or_else(|| model.stem()), scope, settings).map(Self)
    }

    /// Another module of the same model, whose weights come from `providers` where its context supplies none.
    ///
    /// Those with the module's scope are asked first, in order, and then those with the scope `""`. Any other scope is
    /// an error.
    pub fn with_parameters(&self, providers: &[ParameterProvider]) -> Result<Self> {
        self.0.with_providers(providers.iter().map(|provider| provider.0.clone())).map(Self)
    }

    /// What a context knows it by.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The weights that providers may replace.
    pub fn parameters(&self) -> &[ParameterSpec] {
        self.0.parameters()
    }

    /// Its functions, by ordinal.
    pub fn functions(&self) -> Vec<Function> {
        self.0.functions().collect()
    }

    /// The function of this name, if there is one.
    pub fn lookup_function_by_name(&self, name: &str) -> Option<Function> {
        self.0.functions().find(|function| function.name() == name)
    }

    /// The function at this place, counting from 0, if there is one.
    pub fn lookup_function_by_ordinal(&self, ordinal: usize) -> Option<Function> {
        self.0.function(ordinal)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// A module named `io_parameters`, with no functions, that supplies weights to the modules registered after it.
///
/// Each weight is read once, at registration: from the first provider with the module's scope, else from the first with
/// the scope `""`, else from the model's own files. A wrong size, shape or dtype is an error, and so is a key in the
/// module's own scope that it does not use. Bare bytes and splats of the right size take the weight's type.
pub fn create_io_parameters_module(_instance: &Instance, providers: &[ParameterProvider]) -> Module {
    Module(hotshoe_runtime::Module::Parameters(providers.iter().map(|provider| provider.0.clone()).collect()))
}
