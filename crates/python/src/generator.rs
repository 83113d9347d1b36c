//! `hs.Generator`.

use hotshoe::Prompt;
use pyo3::{prelude::*, types::PyDict};

use crate::{
    arguments::Argument,
    completion::completion,
    error::Raise,
    interrupt::detached,
    loaded::LoadedModel,
    modules::Invocation,
    options::{generate_options, score_options},
    session::Session,
    stream::{Source, Stream},
    tensor::Tensor,
};

/// A language model that is ready to generate. Threads and tasks may share it, and their requests run together.
///
/// `model` is a hub id, a Hugging Face folder, a GGUF file, or an open GGUF file or descriptor. Any field of
/// `Settings` may be given as a keyword, and wins over `settings`.
#[pyclass(module = "hotshoe", extends = LoadedModel, frozen)]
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
    ) -> PyResult<PyClassInitializer<Self>> {
        LoadedModel::open(model, revision, settings, keywords, Self)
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
    #[pyo3(signature = (messages, tools=None, tool_choice=None, template_args=None, **options))]
    fn chat<'py>(
        &self,
        messages: &Bound<'py, PyAny>,
        tools: Option<&Bound<PyAny>>,
        tool_choice: Option<&Bound<PyAny>>,
        template_args: Option<&Bound<PyAny>>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let options = options.cloned().unwrap_or_else(|| PyDict::new(messages.py()));
        for (name, value) in [("tools", tools), ("tool_choice", tool_choice), ("template_args", template_args)] {
            options.set_item(name, value)?;
        }
        self.complete(messages.py(), Argument::new("messages", messages).messages()?.into(), Some(&options))
    }

    /// The reply to a text, token ids or messages, a `Chunk` at a time. Leaving the loop cancels the request.
    #[pyo3(signature = (prompt, **options))]
    fn stream(&self, py: Python, prompt: &Bound<PyAny>, options: Option<&Bound<PyDict>>) -> PyResult<Stream> {
        let (prompt, options) = (Argument::new("prompt", prompt).prompt()?, generate_options(options)?);
        Stream::new(py, Source::Reply(detached(py, || self.0.stream(prompt, &options))?))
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
        Ok(Invocation::of_request(detached(py, || self.0.submit(prompt, &options))?, "a generator", completion))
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
        let mut adapter = hotshoe::Model::from(Argument::new("path", path).path("a folder or a hub id")?);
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
