//! A model's tokenizer and chat template.

use hotshoe_params::FileReading;
use hotshoe_tensor::Result;
use hotshoe_text::{ChatOptions, EncodeOptions, Encoded, Message};

use crate::{
    Model, Progress,
    model::{Files, Needs},
};

/// Turns text into a model's token ids and back, and conversations into prompts. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Tokenizer(pub(crate) hotshoe_text::Tokenizer);

impl Tokenizer {
    /// Opens the tokenizer of a model. A folder or hub repository need not have weights.
    pub fn load(model: impl Into<Model>) -> Result<Self> {
        Self::load_with_progress(model, &|_| Ok(()))
    }

    /// Like [`Tokenizer::load`], and reports downloads on the calling thread. An error from `progress` ends the load.
    pub fn load_with_progress(model: impl Into<Model>, progress: &dyn Fn(Progress) -> Result<()>) -> Result<Self> {
        let model = model.into();
        let tokenizer = match model.locate(Needs::Tokenizer, progress)? {
            Files::Folder(folder) => hotshoe_text::Tokenizer::from_folder(&folder),
            gguf => hotshoe_text::Tokenizer::from_gguf(gguf.index(FileReading::Mapped)?.metadata())
                .map_err(|error| error.within(model)),
        };
        tokenizer.map(Self)
    }

    /// The token ids of `text`, never padded or truncated.
    pub fn encode(&self, text: &str, options: &EncodeOptions) -> Result<Vec<u32>> {
        self.0.encode(text, *options)
    }

    /// One text or a pair as an encoder takes it. With a `limit` on the total, the longer text loses tokens first.
    pub fn encode_passage(&self, first: &str, second: Option<&str>, limit: Option<usize>) -> Result<Encoded> {
        self.0.encode_passage(first, second, limit)
    }

    /// What an encoder-decoder reads, cut to `limit`. `language` is the text's own for M2M100 and NLLB, and the wanted
    /// one for Marian.
    pub fn encode_source(&self, text: &str, language: Option<&str>, limit: Option<usize>) -> Result<Vec<u32>> {
        self.0.encode_source(text, language, limit)
    }

    /// Text as a decoder writes it, with no special tokens added.
    pub fn encode_target(&self, text: &str) -> Result<Vec<u32>> {
        self.0.encode_target(text)
    }

    /// The token of a language, such as `fr` or `fra_Latn`.
    pub fn language_id(&self, code: &str) -> Result<u32> {
        self.0.language_id(code)
    }

    /// The codes of the languages that have a token.
    pub fn languages(&self) -> Vec<&str> {
        self.0.languages().collect()
    }

    /// The most tokens that the model was meant to take, if the tokenizer's config says.
    pub fn max_length(&self) -> Option<usize> {
        self.0.max_length()
    }

    /// The text of `ids`, with or without special tokens. Bytes that are not UTF-8 become U+FFFD, and ids past the
    /// vocabulary have no text.
    pub fn decode(&self, ids: &[u32], skip_special: bool) -> Result<String> {
        self.0.decode(ids, skip_special)
    }

    /// What a token adds in the middle of a text, which may be part of a character. An unused id adds nothing.
    pub fn token_bytes(&self, id: u32) -> Result<Vec<u8>> {
        self.0.token_bytes(id)
    }

    /// Whether a token is one of the special ones, such as an end token.
    pub fn is_special(&self, id: u32) -> bool {
        self.0.special_text(id).is_some()
    }

    /// The prompt for a conversation. Encode it without adding special tokens: the template has written them.
    pub fn render_chat(&self, messages: &[Message], options: &ChatOptions) -> Result<String> {
        self.0.render_chat(messages, options)
    }

    /// Whether the model comes with a chat template.
    pub fn has_chat_template(&self) -> bool {
        self.0.has_chat_template()
    }

    /// The token that starts a sequence, whether or not [`Tokenizer::encode`] adds it.
    pub fn bos_token(&self) -> Option<u32> {
        self.0.bos_token()
    }

    /// The number of tokens, added ones included. A model may have more logits than this.
    pub fn vocabulary_size(&self) -> usize {
        self.0.vocabulary_size()
    }
}
