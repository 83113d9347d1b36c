//! `hs.Module`.

use std::path::PathBuf;

use hotshoe::{LoadOptions, ModuleOptions, Settings};
use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    types::{PyDict, PyTuple},
};

use super::{Function, Optional, Results, binding::Slots, function::parameter_spec, instance_of, short_way::ShortWay};
use crate::{
    arguments::Argument,
    error::{Raise, wrong_type},
    interrupt::{self, detached},
    model,
    parameters::{ParameterIndex, ParameterProvider},
    settings,
};

/// Functions and the weights that they need. Register it in contexts, or call it to run its first function.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct Module {
    inner: hotshoe::Module,
    short_way: ShortWay,
}

impl Module {
    pub fn new(inner: hotshoe::Module, settings: Settings) -> Self {
        Self { inner, short_way: ShortWay::private(settings) }
    }

    /// A module that `context` has registered.
    pub fn within(inner: hotshoe::Module, context: &hotshoe::Context) -> Self {
        Self { inner, short_way: ShortWay::within(context) }
    }

    /// The module that an argument holds, unless it is closed.
    pub fn from_argument(argument: Argument) -> PyResult<hotshoe::Module> {
        let Self { inner, short_way } = instance_of::<Self>(argument)?.get();
        short_way.check_open(inner).or_raise(argument.py())?;
        Ok(inner.clone())
    }
}

#[pymethods]
impl Module {
    /// Opens and checks an ONNX file, or any model that `Generator` opens.
    ///
    /// `parameters` is an index, a provider, a path or a list of them, and stands before the model's own files.
    /// `settings`, or its fields as keywords, replace the instance's. `name` defaults to the file's stem, and `scope`,
    /// by which the module picks its provider, to the name.
    #[staticmethod]
    #[pyo3(signature = (model, parameters=None, settings=None, *, name=None, scope=None, revision=None, **keywords))]
    fn load(
        model: &Bound<PyAny>,
        parameters: Optional,
        settings: Optional,
        name: Optional,
        scope: Optional,
        revision: Optional,
        keywords: Option<&Bound<PyDict>>,
    ) -> PyResult<Self> {
        let mut options = ModuleOptions::default();
        options.name = name.map(|name| Argument::new("name", name).text()).transpose()?;
        options.scope = scope.map(|scope| Argument::new("scope", scope).text()).transpose()?;
        if settings.is_some() || keywords.is_some() {
            options.settings = Some(settings::settings(model.py(), settings, keywords)?);
        }
        let sources = parameters.map(Source::list).transpose()?.unwrap_or_default();
        let settings = options.settings.clone().unwrap_or_default();
        model::open(model, revision, |model, progress| {
            let module = hotshoe::Module::load_with_progress(model, &options, progress)?;
            let scope = options.scope.as_deref().unwrap_or(module.name());
            let providers = sources.into_iter().map(|source| source.into_provider(scope, settings.mmap));
            module.with_parameters(&providers.collect::<hotshoe::Result<Vec<_>>>()?)
        })
        .map(|module| Self::new(module, settings))
    }

    /// What a context knows it by.
    #[getter]
    fn name(&self) -> &str {
        self.inner.name()
    }

    /// The key, dtype and shape of each weight.
    #[getter]
    fn parameters<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.inner.parameters().iter().map(|spec| parameter_spec(py, spec)).collect()
    }

    /// Its functions, by ordinal.
    #[getter]
    fn functions(&self) -> Vec<Function> {
        self.inner.functions().into_iter().map(Function).collect()
    }

    /// The function of this name, or None.
    fn lookup_function_by_name(&self, name: &Bound<PyAny>) -> PyResult<Option<Function>> {
        Ok(self.inner.lookup_function_by_name(&Argument::new("name", name).text()?).map(Function))
    }

    /// The function at this place, counting from 0, or None.
    fn lookup_function_by_ordinal(&self, ordinal: &Bound<PyAny>) -> PyResult<Option<Function>> {
        match Argument::new("ordinal", ordinal).count() {
            Ok(ordinal) => Ok(self.inner.lookup_function_by_ordinal(ordinal).map(Function)),
            Err(error) if error.is_instance_of::<PyTypeError>(ordinal.py()) => Err(error),
            Err(_out_of_range) => Ok(None),
        }
    }

    /// Runs the first function, `main`, on this thread, with arrays by position or by name.
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__(&self, args: &Bound<PyTuple>, kwargs: Option<&Bound<PyDict>>) -> PyResult<Results> {
        let py = args.py();
        let has_none = || wrong_type(py, format!("the module {:?} has no function to call", self.name()));
        let main = self.inner.lookup_function_by_ordinal(0).ok_or_else(has_none)?;
        let arguments = Slots::arguments(&main).fill(args, kwargs)?;
        let call = || self.short_way.context(&self.inner)?.call_tensors(&main, &arguments, &interrupt::check);
        Results::new(py, &main, detached(py, call)?)
    }

    /// Frees what calling it has packed. Calls in flight and later ones raise `AbortedError`, as does registering it.
    /// The contexts that have registered it are not affected.
    fn close(&self, py: Python) -> PyResult<()> {
        py.detach(|| hotshoe_cli::catch_panic(|| self.short_way.close())).or_raise(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(&self, py: Python, _kind: Py<PyAny>, _error: Py<PyAny>, _traceback: Py<PyAny>) -> PyResult<()> {
        self.close(py)
    }

    fn __repr__(&self) -> String {
        let functions = self.inner.functions().into_iter().map(|f| format!(" {}{}", f.name(), f.signature()));
        format!("<hotshoe.Module {:?}{}>", self.name(), functions.collect::<Vec<_>>().join(";"))
    }
}

/// One item of `parameters=`.
enum Source {
    Provider(hotshoe::ParameterProvider),
    Index(hotshoe::ParameterIndex),
    Path(PathBuf),
}

impl Source {
    fn list(parameters: &Bound<PyAny>) -> PyResult<Vec<Self>> {
        let parameters = Argument::new("parameters", parameters);
        let wanted = "an hs.ParameterIndex, an hs.ParameterProvider, a path or a list of them";
        Self::one(parameters).map(|source| vec![source]).or_else(|_| parameters.each(wanted, Self::one))
    }

    fn one(source: Argument) -> PyResult<Self> {
        if let Ok(provider) = source.value.cast::<ParameterProvider>() {
            Ok(Self::Provider(provider.get().0.clone()))
        } else if let Ok(index) = source.value.cast::<ParameterIndex>() {
            Ok(Self::Index(index.get().0.clone()))
        } else {
            source.path("an hs.ParameterIndex, an hs.ParameterProvider or a path").map(Self::Path)
        }
    }

    /// An index or a file takes the module's `scope`, so that a misspelt key is an error.
    fn into_provider(self, scope: &str, mmap: bool) -> hotshoe::Result<hotshoe::ParameterProvider> {
        match self {
            Self::Provider(provider) => Ok(provider),
            Self::Index(index) => index.create_provider(scope, None),
            Self::Path(path) => {
                let index = hotshoe::ParameterIndex::new();
                index.load_with_interrupt(path, &LoadOptions::default().mmap(mmap), &interrupt::check)?;
                index.create_provider(scope, None)
            }
        }
    }
}
