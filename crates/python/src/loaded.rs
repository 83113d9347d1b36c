//! What `hs.Generator`, `hs.Encoder` and `hs.Transcriber` have in common, as their base class.

use hotshoe::{Info, Model, Progress, Result, Settings, Stats};
use pyo3::{PyClass, prelude::*, types::PyDict};

use crate::{error::Raise, interrupt, model, settings, tokenizer::Tokenizer};

/// The methods that the crate's model types have under the same names.
pub trait Handle: Send + Sync + 'static {
    /// Its calls answer Ctrl-C.
    fn open(model: Model, settings: &Settings, progress: &dyn Fn(Progress) -> Result<()>) -> Result<Self>
    where
        Self: Sized;
    fn info(&self) -> Info;
    fn stats(&self) -> Result<Stats>;
    fn tokenizer(&self) -> Result<hotshoe::Tokenizer>;
    fn close(&self);
}

macro_rules! handles {
    ($($type:ty),+) => {
        $(impl Handle for $type {
            fn open(model: Model, settings: &Settings, progress: &dyn Fn(Progress) -> Result<()>) -> Result<Self> {
                Ok(Self::load_with_progress(model, settings, progress)?.with_interrupt(interrupt::check))
            }
            fn info(&self) -> Info {
                self.info()
            }
            fn stats(&self) -> Result<Stats> {
                self.stats()
            }
            fn tokenizer(&self) -> Result<hotshoe::Tokenizer> {
                self.tokenizer()
            }
            fn close(&self) {
                self.close()
            }
        })+
    };
}

handles!(hotshoe::Generator, hotshoe::Encoder, hotshoe::Transcriber);

/// A model that is ready to run. Threads and tasks may share it, and their requests run together.
#[pyclass(module = "hotshoe._hotshoe", subclass, frozen, weakref)]
pub struct LoadedModel(Box<dyn Handle>);

impl LoadedModel {
    /// The constructor of the subclass that `wrap` makes.
    pub fn open<H: Handle + Clone, C: PyClass<BaseType = Self>>(
        model: &Bound<PyAny>,
        revision: Option<&Bound<PyAny>>,
        settings: Option<&Bound<PyAny>>,
        keywords: Option<&Bound<PyDict>>,
        wrap: fn(H) -> C,
    ) -> PyResult<PyClassInitializer<C>> {
        let settings = settings::settings(model.py(), settings, keywords)?;
        let handle = model::open(model, revision, |model, progress| H::open(model, &settings, progress))?;
        Ok(PyClassInitializer::from(Self(Box::new(handle.clone()))).add_subclass(wrap(handle)))
    }
}

#[pymethods]
impl LoadedModel {
    /// Its requests and its KV pages as they are now.
    #[getter]
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let Stats { running, waiting, used_pages, cached_pages, total_pages, steps, step_tokens, preemptions, .. } =
            self.0.stats().or_raise(py)?;
        let fields = (running, waiting, used_pages, cached_pages, total_pages, steps, step_tokens, preemptions);
        crate::class(py, "Stats")?.call1(fields)
    }

    /// The model's tokenizer. A model that has none raises `FileNotFoundError`, and takes only token ids.
    #[getter]
    fn tokenizer(&self, py: Python) -> PyResult<Tokenizer> {
        self.0.tokenizer().map(Tokenizer).or_raise(py)
    }

    /// What was loaded, with every default filled in.
    #[getter]
    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (info, dict) = (self.0.info(), PyDict::new(py));
        dict.set_item("architecture", info.architecture)?;
        dict.set_item("weights", info.weights)?;
        dict.set_item("stored_weights", info.stored_weights)?;
        dict.set_item("converted_weights", info.converted_weights)?;
        dict.set_item("backend", info.backend.name())?;
        dict.set_item("sampler_backend", info.sampler_backend.name())?;
        dict.set_item("activations", info.activations.name())?;
        dict.set_item("device", info.device)?;
        dict.set_item("isa", info.isa)?;
        dict.set_item("threads", info.threads)?;
        dict.set_item("context", info.context)?;
        dict.set_item("vocabulary", info.vocabulary)?;
        dict.set_item("cache", info.cache)?;
        dict.set_item("cache_path", info.cache_path.map(|path| path.into_os_string()))?;
        dict.set_item("cache_reason", info.cache_reason)?;
        dict.set_item("program_cache", info.program_cache)?;
        dict.set_item("program_cache_path", info.program_cache_path.map(|path| path.into_os_string()))?;
        dict.set_item("program_cache_reason", info.program_cache_reason)?;
        dict.set_item("benchmark", info.benchmark)?;
        Ok(dict)
    }

    /// Frees the model. What is in flight, and every later call, raises `AbortedError`.
    fn close(&self, py: Python) -> PyResult<()> {
        py.detach(|| hotshoe_cli::catch_panic(|| self.0.close())).or_raise(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(&self, py: Python, _kind: Py<PyAny>, _error: Py<PyAny>, _traceback: Py<PyAny>) -> PyResult<()> {
        self.close(py)
    }

    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        let (class, Info { architecture, weights, backend, context, .. }) =
            (this.get_type().name()?, this.get().0.info());
        Ok(format!("<hotshoe.{class} {architecture} weights={weights} backend={backend} context={context}>"))
    }
}
