//! Modules, which belong to no context yet, and their functions.

use std::{fmt, sync::Arc};

use hotshoe_params::Provider;
use hotshoe_tensor::{Result, bail, ensure};

use crate::{Definition, FunctionSpec, ParameterSpec, Settings, Signature};

/// What a context can register.
#[derive(Clone)]
pub enum Module {
    /// Functions and their weights.
    Model(Arc<ModelModule>),
    /// Weights for the models that are registered after it.
    Parameters(Arc<[Provider]>),
}

/// A model, with what its user chose for it.
#[derive(Clone)]
pub struct ModelModule {
    pub(crate) name: String,
    /// Of the provider that holds weights for this model alone.
    pub(crate) scope: String,
    /// These replace the context's.
    pub(crate) settings: Option<Settings>,
    pub(crate) definition: Arc<dyn Definition>,
    /// Asked in order, after the context's and before the model's files.
    pub(crate) providers: Vec<Provider>,
}

impl Module {
    /// A model's module. Its scope is its name unless one is given.
    pub fn new(
        definition: Arc<dyn Definition>,
        name: String,
        scope: Option<String>,
        settings: Option<Settings>,
    ) -> Result<Self> {
        ensure!(!name.is_empty(), InvalidArgument, "name is empty, but a module must have one");
        let scope = scope.unwrap_or_else(|| name.clone());
        Ok(Self::Model(Arc::new(ModelModule { name, scope, settings, definition, providers: Vec::new() })))
    }

    /// Another module, which takes from `providers` the weights that its context does not supply.
    pub fn with_providers(&self, providers: impl Iterator<Item = Provider>) -> Result<Self> {
        let Self::Model(model) = self else { bail!(InvalidArgument, "{} has no weights to replace", self.name()) };
        let mut model = ModelModule::clone(model);
        for provider in providers {
            let (found, own) = (provider.scope(), &model.scope);
            let fits = found == own || found.is_empty();
            ensure!(fits, InvalidArgument, "a provider's scope is {found:?}, but must be {own:?} or \"\"");
            model.providers.push(provider);
        }
        model.providers.sort_by_key(|provider| provider.scope().is_empty());
        Ok(Self::Model(Arc::new(model)))
    }

    /// What a context knows it by.
    pub fn name(&self) -> &str {
        match self {
            Self::Model(model) => &model.name,
            Self::Parameters(_) => "io_parameters",
        }
    }

    /// The weights that providers may replace.
    pub fn parameters(&self) -> &[ParameterSpec] {
        match self {
            Self::Model(model) => model.definition.parameters(),
            Self::Parameters(_) => &[],
        }
    }

    /// The function at this place, counting from 0.
    pub fn function(&self, ordinal: usize) -> Option<Function> {
        let Self::Model(model) = self else { return None };
        (ordinal < model.definition.functions().len()).then(|| Function { model: model.clone(), ordinal })
    }

    /// Every function, by ordinal.
    pub fn functions(&self) -> impl Iterator<Item = Function> {
        (0..).map_while(|ordinal| self.function(ordinal))
    }
}

/// One function of a module. Any context in which that module is registered can run it.
#[derive(Clone)]
pub struct Function {
    pub(crate) model: Arc<ModelModule>,
    pub(crate) ordinal: usize,
}

impl Function {
    /// Its name within its module.
    pub fn name(&self) -> &str {
        &self.spec().name
    }

    /// The name of its module.
    pub fn module_name(&self) -> &str {
        &self.model.name
    }

    /// Its place in its module, counting from 0.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// What it takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.spec().signature
    }

    fn spec(&self) -> &FunctionSpec {
        &self.model.definition.functions()[self.ordinal]
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.model, &other.model) && self.ordinal == other.ordinal
    }
}

impl Eq for Function {}

/// Prints `module.function`.
impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.module_name(), self.name())
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function({self}{})", self.signature())
    }
}
