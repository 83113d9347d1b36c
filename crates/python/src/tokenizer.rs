//! `hs.Tokenizer`.

use hotshoe::{ChatOptions, EncodeOptions};
use pyo3::prelude::*;

use crate::{arguments::Argument, interrupt::detached, model, options::with_chat_option};

/// Turns text into a model's token ids and back, and conversations into prompts.
#[pyclass(module = "hotshoe", frozen)]
pub struct Tokenizer(pub hotshoe::Tokenizer);

#[pymethods]
impl Tokenizer {
    /// Opens the tokenizer of a model. A folder or hub repository need not have weights.
    #[staticmethod]
    #[pyo3(signature = (model, *, revision=None))]
    fn load(model: &Bound<PyAny>, revision: Option<&Bound<PyAny>>) -> PyResult<Self> {
        model::open(model, revision, |model, progress| hotshoe::Tokenizer::load_with_progress(model, progress))
            .map(Self)
    }

    /// The token ids of `text`. Without `parse_special`, the spelling of a special token stays ordinary text.
    #[pyo3(signature = (text, add_special_tokens=true, parse_special=true))]
    fn encode(
        &self,
        py: Python,
        text: &Bound<PyAny>,
        add_special_tokens: bool,
        parse_special: bool,
    ) -> PyResult<Vec<u32>> {
        let text = Argument::new("text", text).text()?;
        let options = EncodeOptions::default().add_special_tokens(add_special_tokens).parse_special(parse_special);
        detached(py, || self.0.encode(&text, &options))
    }

    /// The ids and token types of one text or a pair. With a `limit` on the total, the longer text is cut first.
    #[pyo3(signature = (text, pair=None, *, limit=None))]
    fn encode_passage(
        &self,
        text: &Bound<PyAny>,
        pair: Option<&Bound<PyAny>>,
        limit: Option<&Bound<PyAny>>,
    ) -> PyResult<(Vec<u32>, Vec<u32>)> {
        let (py, text) = (text.py(), Argument::new("text", text).text()?);
        let pair = pair.map(|pair| Argument::new("pair", pair).text()).transpose()?;
        let limit = limit.map(|limit| Argument::new("limit", limit).count()).transpose()?;
        let encoded = detached(py, || self.0.encode_passage(&text, pair.as_deref(), limit))?;
        Ok((encoded.ids, encoded.types))
    }

    /// What an encoder-decoder reads. `language` is the text's own for M2M100 and NLLB, and the wanted one for Marian.
    #[pyo3(signature = (text, language=None, *, limit=None))]
    fn encode_source(
        &self,
        text: &Bound<PyAny>,
        language: Option<&Bound<PyAny>>,
        limit: Option<&Bound<PyAny>>,
    ) -> PyResult<Vec<u32>> {
        let (py, text) = (text.py(), Argument::new("text", text).text()?);
        let language = language.map(|code| Argument::new("language", code).text()).transpose()?;
        let limit = limit.map(|limit| Argument::new("limit", limit).count()).transpose()?;
        detached(py, || self.0.encode_source(&text, language.as_deref(), limit))
    }

    /// Text as a decoder writes it, with no special tokens added.
    fn encode_target(&self, py: Python, text: &Bound<PyAny>) -> PyResult<Vec<u32>> {
        let text = Argument::new("text", text).text()?;
        detached(py, || self.0.encode_target(&text))
    }

    /// The token of a language, such as `fr` or `fra_Latn`.
    fn language_id(&self, py: Python, code: &Bound<PyAny>) -> PyResult<u32> {
        let code = Argument::new("code", code).text()?;
        detached(py, || self.0.language_id(&code))
    }

    /// The text of `ids`. Bytes that are not UTF-8 become U+FFFD, and ids past the vocabulary have no text.
    #[pyo3(signature = (ids, skip_special_tokens=false))]
    fn decode(&self, py: Python, ids: &Bound<PyAny>, skip_special_tokens: bool) -> PyResult<String> {
        let ids = Argument::new("ids", ids).token_ids()?;
        detached(py, || self.0.decode(&ids, skip_special_tokens))
    }

    /// The prompt for a conversation, as `transformers` renders it. Encode it with `add_special_tokens=False`.
    #[pyo3(signature = (messages, tools=None, add_generation_prompt=true, chat_template=None, template_args=None))]
    fn render_chat(
        &self,
        messages: &Bound<PyAny>,
        tools: Option<&Bound<PyAny>>,
        add_generation_prompt: bool,
        chat_template: Option<&Bound<PyAny>>,
        template_args: Option<&Bound<PyAny>>,
    ) -> PyResult<String> {
        let mut options = ChatOptions::default().add_generation_prompt(add_generation_prompt);
        for (name, value) in [("tools", tools), ("chat_template", chat_template), ("template_args", template_args)] {
            if let Some(value) = value {
                options = with_chat_option(options, Argument::new(name, value))?;
            }
        }
        let (py, messages) = (messages.py(), Argument::new("messages", messages).messages()?);
        detached(py, || self.0.render_chat(&messages, &options))
    }

    /// The number of tokens, added ones included. A model may have more logits than this.
    #[getter]
    fn vocabulary_size(&self) -> usize {
        self.0.vocabulary_size()
    }

    /// The most tokens that the model was meant to take, if the tokenizer's config says.
    #[getter]
    fn max_length(&self) -> Option<usize> {
        self.0.max_length()
    }

    /// The codes of the languages that have a token.
    #[getter]
    fn languages(&self) -> Vec<&str> {
        self.0.languages()
    }

    /// Whether the model comes with a chat template.
    #[getter]
    fn has_chat_template(&self) -> bool {
        self.0.has_chat_template()
    }

    fn __repr__(&self) -> String {
        format!("<hotshoe.Tokenizer with {} tokens>", self.0.vocabulary_size())
    }
}
