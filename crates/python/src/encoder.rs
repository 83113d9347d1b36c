//! `hs.Encoder`.

use hotshoe::{Classification, EmbedOptions, Embeddings, Passage, ScoreOptions};
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyDict, PyString},
};

use crate::{
    arguments::{Argument, Optional},
    class,
    error::wrong_value,
    interrupt::detached,
    loaded::LoadedModel,
    modules::Invocation,
    tensor::Tensor,
};

/// A model that reads whole texts, to embed, rerank or classify them. Concurrent calls run together.
///
/// `model` is a hub id or a Hugging Face folder. Any field of `Settings` may be given as a keyword, and wins over
/// `settings`.
#[pyclass(module = "hotshoe", extends = LoadedModel, frozen)]
pub struct Encoder(hotshoe::Encoder);

#[pymethods]
impl Encoder {
    #[new]
    #[pyo3(signature = (model, *, revision=None, settings=None, **keywords))]
    fn new(
        model: &Bound<PyAny>,
        revision: Optional,
        settings: Optional,
        keywords: Option<&Bound<PyDict>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        LoadedModel::open(model, revision, settings, keywords, Self)
    }

    /// A float32 `Tensor` with a row for each text, pooled and normalized as the model's files say.
    ///
    /// `prompt_name` picks one of the model's prompts to put before each text, and `prompt` spells one out.
    /// `dimensions` keeps the first so many. A text that is too long is an error unless `truncate` is set.
    #[pyo3(signature = (texts, prompt_name=None, truncate=false, *, prompt=None, dimensions=None))]
    fn embed(
        &self,
        texts: &Bound<PyAny>,
        prompt_name: Optional,
        truncate: bool,
        prompt: Optional,
        dimensions: Optional,
    ) -> PyResult<Tensor> {
        let (passages, options) = (passages(texts)?, embed_options(prompt_name, truncate, prompt, dimensions)?);
        Ok(Tensor(detached(texts.py(), || self.0.embed(passages, &options))?.vectors))
    }

    /// Starts `embed` in the background, and gives an `Invocation` whose result is its tensor.
    #[pyo3(signature = (texts, prompt_name=None, truncate=false, *, prompt=None, dimensions=None))]
    fn submit(
        &self,
        texts: &Bound<PyAny>,
        prompt_name: Optional,
        truncate: bool,
        prompt: Optional,
        dimensions: Optional,
    ) -> PyResult<Invocation> {
        let (passages, options) = (passages(texts)?, embed_options(prompt_name, truncate, prompt, dimensions)?);
        let request = detached(texts.py(), || self.0.submit(passages, &options))?;
        Ok(Invocation::of_request(request, "an encoder", |py, done: Embeddings| {
            Tensor(done.vectors).into_bound_py_any(py)
        }))
    }

    /// How well each document answers `query`, in the order given. A model with no head compares embeddings.
    #[pyo3(signature = (query, documents, truncate=false))]
    fn rerank(&self, py: Python, query: &Bound<PyAny>, documents: &Bound<PyAny>, truncate: bool) -> PyResult<Vec<f32>> {
        let query = Argument::new("query", query).text()?;
        let documents = Argument::new("documents", documents).each("a list of texts", |document| document.text())?;
        detached(py, || self.0.rerank(&query, documents, &ScoreOptions::default().truncate(truncate)))
    }

    /// A `Classification` for each text or pair of texts.
    #[pyo3(signature = (texts, truncate=false))]
    fn classify<'py>(&self, texts: &Bound<'py, PyAny>, truncate: bool) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, passages) = (texts.py(), passages(texts)?);
        let options = ScoreOptions::default().truncate(truncate);
        let (found, class) = (detached(py, || self.0.classify(passages, &options))?, class(py, "Classification")?);
        let convert = |Classification { label, score, scores, logits, .. }| class.call1((label, score, scores, logits));
        found.into_iter().map(convert).collect()
    }

    /// For each list of token ids, the last hidden states as a float32 `Tensor` with a row for each token.
    fn forward(&self, py: Python, token_ids: &Bound<PyAny>) -> PyResult<Vec<Tensor>> {
        let lists =
            Argument::new("token_ids", token_ids).each("a list of lists of token ids", |ids| ids.token_ids())?;
        Ok(detached(py, || self.0.forward(&lists))?.into_iter().map(Tensor).collect())
    }

    /// The classifier's labels, in the order of its scores. A model without one has none.
    #[getter]
    fn labels(&self) -> &[String] {
        self.0.labels()
    }

    /// The length of an embedding.
    #[getter]
    fn width(&self) -> usize {
        self.0.width()
    }
}

fn passages(texts: &Bound<PyAny>) -> PyResult<Vec<Passage>> {
    Argument::new("texts", texts).each("a list of texts, such as [text]", passage)
}

/// A text, a pair of texts or token ids, which are told apart by their first item.
fn passage(argument: Argument) -> PyResult<Passage> {
    const WANTED: &str = "a str, a pair of them or a list of token ids";
    if argument.value.is_instance_of::<PyString>() {
        return argument.text().map(Passage::Text);
    }
    let items = argument.each(WANTED, |item| Ok(item.value.clone()))?;
    let has_texts = items.first().is_some_and(|first| first.is_instance_of::<PyString>());
    let items = items.into_pyobject(argument.py())?;
    let list = Argument::new(argument.name, &items);
    if !has_texts {
        return list.token_ids().map(Passage::Tokens);
    }
    match <[String; 2]>::try_from(list.each(WANTED, |text| text.text())?) {
        Ok([first, second]) => Ok(Passage::Pair(first, second)),
        Err(texts) => Err(wrong_value(list.py(), format!("{} has {} texts, but a pair has 2", list.name, texts.len()))),
    }
}

fn embed_options(
    prompt_name: Optional,
    truncate: bool,
    prompt: Optional,
    dimensions: Optional,
) -> PyResult<EmbedOptions> {
    let mut options = EmbedOptions::default();
    options.prompt_name = prompt_name.map(|name| Argument::new("prompt_name", name).text()).transpose()?;
    options.prompt = prompt.map(|prompt| Argument::new("prompt", prompt).text()).transpose()?;
    options.dimensions = dimensions.map(|count| Argument::new("dimensions", count).count()).transpose()?;
    options.truncate = truncate;
    Ok(options)
}
