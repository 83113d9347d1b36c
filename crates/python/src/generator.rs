//! `hs.Generator`.

use std::{path::PathBuf, sync::Arc};

use hotshoe::{Info, Prompt, Stats};
use pyo3::{prelude::*, types::PyDict};

use crate::{
    arguments::Argument,
    completion::completion,
    error::Raise,
    interrupt::{self, detached},
    model,
    modules::Invocation,
    options::{generate_options, score_options},
    session::Session,
    settings,
    stream::Stream,
    tensor::Tensor,
    tokenizer::Tokenizer,
};

/// A language model that is ready to generate. Threads and tasks may share it, and their requests run together.
///
/// `model` is a hub id, a Hugging Face folder, a GGUF file, or an open GGUF file or descriptor. Any field of
/// `Settings` may be given as a keyword, and wins over `settings`.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct Generator(hotshoe::Generator);

#[pymethods]
impl Generator {
    #[new]
    #[pyo3(signature = (model, *, revision=None, settings=None, **keywords))]
    fn new(
        model: &Bound<PyAny>,
        revision: Option<&Bound<PyAny>>,
        settings: Option<&Bound<PyAny>>,
        keywords: Option<&Bound<PyDict>>,
    ) -> PyResult<Self> {
        let settings = settings::settings(model.py(), settings, keywords)?;
        let generator = model::open(model, revision, |model, progress| {
            hotshoe::Generator::load_with_progress(model, &settings, progress)
        })?;
        Ok(Self(generator.with_interrupt(Arc::new(interrupt::check))))
    }

    /// Continues a text or a list of token ids.
    #[pyo3(signature = (prompt, **options))]
    fn generate<'py>(
        &self,
        prompt: &Bound<'py, PyAny>,
        options: Option<&Bound<PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.complete(prompt.py(), Argument::new("prompt", prompt).prompt()?, options)
    }

    /// The assistant's next turn in a conversation, which is a list of dicts with a `role` and a `content`.
    #[pyo3(signature = (messages, **options))]
    fn chat<'py>(&self, messages: &Bound<'py, PyAny>, options: Option<&Bound<PyDict>>) -> PyResult<Bound<'py, PyAny>> {
        self.complete(messages.py(), Argument::new("messages", messages).messages()?.into(), options)
    }

    /// The reply to a text, token ids or messages, a `Chunk` at a time. Leaving the loop cancels the request.
    #[pyo3(signature = (prompt, **options))]
    fn stream(&self, py: Python, prompt: &Bound<PyAny>, options: Option<&Bound<PyDict>>) -> PyResult<Stream> {
        let (prompt, options) = (Argument::new("prompt", prompt).prompt()?, generate_options(options)?);
        detached(py, || self.0.stream(prompt, &options)).map(Stream::new)
    }

    /// The completion of each text, list of token ids or conversation, in order. All are checked before any runs.
    #[pyo3(signature = (prompts, **options))]
    fn generate_batch<'py>(
        &self,
        prompts: &Bound<'py, PyAny>,
        options: Option<&Bound<PyDict>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, options) = (prompts.py(), generate_options(options)?);
        let prompts = Argument::new("prompts", prompts).each("a list of prompts", |prompt| prompt.prompt())?;
        let completions = detached(py, || self.0.generate_batch(prompts, &options))?;
        completions.into_iter().map(|whole| completion(py, whole)).collect()
    }

    /// Starts a request in the background, and gives an `Invocation` whose result is its completion.
    #[pyo3(signature = (prompt, **options))]
    fn submit(&self, py: Python, prompt: &Bound<PyAny>, options: Option<&Bound<PyDict>>) -> PyResult<Invocation> {
        let (prompt, options) = (Argument::new("prompt", prompt).prompt()?, generate_options(options)?);
        detached(py, || self.0.submit(prompt, &options)).map(Invocation::of_request)
    }

    /// For each continuation, which is text or token ids, the log-probability of each of its tokens after the prompt.
    #[pyo3(signature = (prompt, continuations, **options))]
    fn score(
        &self,
        prompt: &Bound<PyAny>,
        continuations: &Bound<PyAny>,
        options: Option<&Bound<PyDict>>,
    ) -> PyResult<Vec<Vec<f32>>> {
        let (py, prompt, options) = (prompt.py(), Argument::new("prompt", prompt).prompt()?, score_options(options)?);
        let wanted = "a list of texts or of lists of token ids";
        let continuations = Argument::new("continuations", continuations).each(wanted, |item| item.prompt())?;
        detached(py, || self.0.score(prompt, continuations, &options))
    }

    /// An empty `Session`.
    #[pyo3(signature = (*, adapter=None))]
    fn session(&self, py: Python, adapter: Option<&Bound<PyAny>>) -> PyResult<Session> {
        let Some(adapter) = adapter else { return Ok(Session(self.0.session())) };
        self.0.session_with_adapter(&Argument::new("adapter", adapter).text()?).map(Session).or_raise(py)
    }

    /// The logits after each token, as a float32 `Tensor` of shape `(len(token_ids), vocabulary)`.
    #[pyo3(signature = (token_ids, *, adapter=None))]
    fn logits(&self, py: Python, token_ids: &Bound<PyAny>, adapter: Option<&Bound<PyAny>>) -> PyResult<Tensor> {
        let token_ids = Argument::new("token_ids", token_ids).token_ids()?;
        let adapter = adapter.map(|adapter| Argument::new("adapter", adapter).text()).transpose()?;
        let logits = || match &adapter {
            Some(adapter) => self.0.logits_with_adapter(&token_ids, adapter),
            None => self.0.logits(&token_ids),
        };
        detached(py, logits).map(Tensor)
    }

    /// Its requests and its KV pages as they are now.
    #[getter]
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let Stats { running, waiting, used_pages, cached_pages, total_pages, steps, step_tokens, preemptions, .. } =
            self.0.stats().or_raise(py)?;
        let fields = (running, waiting, used_pages, cached_pages, total_pages, steps, step_tokens, preemptions);
        crate::class(py, "Stats")?.call1(fields)
    }

    /// Loads a LoRA adapter in PEFT's format, from a folder or a hub id, for the requests that give `adapter=name`.
    ///
    /// An earlier adapter of that name is replaced, except in the requests that have it.
    #[pyo3(signature = (name, path, *, revision=None))]
    fn load_adapter(
        &self,
        py: Python,
        name: &Bound<PyAny>,
        path: &Bound<PyAny>,
        revision: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        let name = Argument::new("name", name).text()?;
        let mut adapter = hotshoe::Model::from(
            path.extract::<PathBuf>().map_err(|_| Argument::new("path", path).is_not("a folder or a hub id"))?,
        );
        if let Some(revision) = revision {
            adapter = adapter.revision(Argument::new("revision", revision).text()?);
        }
        detached(py, || self.0.load_adapter(&name, adapter))
    }

    /// Takes an adapter from later requests. Its memory is freed once no request has it.
    fn unload_adapter(&self, py: Python, name: &Bound<PyAny>) -> PyResult<()> {
        let name = Argument::new("name", name).text()?;
        detached(py, || self.0.unload_adapter(&name))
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

    fn __repr__(&self) -> String {
        let Info { architecture, weights, backend, context, .. } = self.0.info();
        format!("<hotshoe.Generator {architecture} weights={weights} backend={backend} context={context}>")
    }
}

impl Generator {
    fn complete<'py>(
        &self,
        py: Python<'py>,
        prompt: Prompt,
        options: Option<&Bound<PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let options = generate_options(options)?;
        completion(py, detached(py, || self.0.generate(prompt, &options))?)
    }
}
