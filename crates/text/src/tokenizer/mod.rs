//! Text to token ids and back.

mod class;
mod config;
mod decoder;
mod encoder;
mod export;
mod folder;
mod frame;
mod gguf;
mod languages;
mod older_files;
mod overlong;
mod passage;
mod plain_words;
mod sentencepiece;
mod split_rules;
mod spm;
mod stages;
mod tidy;
mod tokenizer_json;
mod turn_ends;

use std::{fmt, path::Path, sync::Arc};

use hotshoe_params::Metadata;
use hotshoe_tensor::{Result, error, without_panic};

pub(crate) use self::decoder::Decoding;
use self::{decoder::Spelling, encoder::Encoder, passage::Inputs};
pub use self::{export::GgufTokenizer, passage::Encoded};
use crate::chat::{ChatOptions, Message, Templates};

/// A model's vocabulary and chat templates. Clones share them.
#[derive(Clone)]
pub struct Tokenizer(Arc<Parts>);

/// What each source of a tokenizer is read into.
struct Parts {
    encoder: Encoder,
    spelling: Spelling,
    inputs: Inputs,
    vocabulary_size: usize,
    bos_token: Option<u32>,
    end_tokens: Vec<u32>,
    templates: Templates,
}

/// How [`Tokenizer::encode`] treats special tokens. Both options are on by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EncodeOptions {
    add_special_tokens: bool,
    parse_special: bool,
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self { add_special_tokens: true, parse_special: true }
    }
}

impl EncodeOptions {
    /// Whether to add the tokens that the model expects around a text, such as a start token.
    /// Turn it off for a rendered chat, which already has them.
    #[must_use]
    pub fn add_special_tokens(self, add_special_tokens: bool) -> Self {
        Self { add_special_tokens, ..self }
    }

    /// Whether the text of a special token, such as `<|im_end|>`, becomes that token or stays ordinary text.
    #[must_use]
    pub fn parse_special(self, parse_special: bool) -> Self {
        Self { parse_special, ..self }
    }
}

impl Tokenizer {
    /// The files that [`Tokenizer::from_folder`] reads where they are present.
    pub const FILES: &[&str] = &[
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "config.json",
        "chat_template.jinja",
        "chat_template.json",
        "processor_config.json",
        "additional_chat_templates/tool_use.jinja",
    ];

    /// The files that may hold the vocabulary where there is no `tokenizer.json`.
    pub const OLDER_FILES: &[&str] = &[
        "vocab.txt",
        "vocab.json",
        "merges.txt",
        "spiece.model",
        "sentencepiece.bpe.model",
        "source.spm",
        "target.spm",
        "target_vocab.json",
    ];

    /// Loads the tokenizer of a Hugging Face folder. Fails with `NotFound` if it has no vocabulary.
    pub fn from_folder(folder: &Path) -> Result<Self> {
        let parts = without_panic(|| folder::load(folder).map(Arc::new));
        parts.unwrap_or_else(|why| Err(error!(Malformed, "{}: unusable tokenizer: {why}", folder.display()))).map(Self)
    }

    /// Rebuilds the tokenizer that a GGUF file describes. Fails with `NotFound` if it has no vocabulary.
    pub fn from_gguf(metadata: &Metadata) -> Result<Self> {
        let parts = without_panic(|| gguf::load(metadata).map(Arc::new));
        parts.unwrap_or_else(|why| Err(error!(Malformed, "unusable tokenizer: {why}"))).map(Self)
    }

    /// The token ids of `text`, never padded or truncated.
    pub fn encode(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        encode_with(self.reader(), text, options)
    }

    /// The text of `ids`. Bytes that are not UTF-8 become U+FFFD. Ids past the vocabulary have no text: models often
    /// have more logits than tokens.
    pub fn decode(&self, ids: &[u32], skip_special: bool) -> Result<String> {
        let mut decoding = Decoding::new(self, &[], skip_special);
        let mut text = String::new();
        for &id in ids {
            decoding.push(id, &mut text)?;
        }
        decoding.finish(&mut text);
        Ok(text)
    }

    /// One more than the highest token id, added tokens included.
    pub fn vocabulary_size(&self) -> usize {
        self.0.vocabulary_size
    }

    /// [`Self::vocabulary_size`] without the unused ids at the end, with which a GGUF file fills up the model's rows.
    pub fn unpadded_size(&self) -> usize {
        let Parts { vocabulary_size, spelling, end_tokens, .. } = &*self.0;
        let is_used = |id: u32| !spelling.unused.contains(&id) || end_tokens.contains(&id);
        (0..*vocabulary_size as u32).rposition(is_used).map_or(*vocabulary_size, |last| last + 1)
    }

    /// The token that starts a sequence, whether or not `encode` adds it.
    pub fn bos_token(&self) -> Option<u32> {
        self.0.bos_token
    }

    /// The tokens that end a reply, the end-of-sequence token first.
    pub fn end_tokens(&self) -> &[u32] {
        &self.0.end_tokens
    }

    /// Whether the model comes with a chat template. A broken one counts: it fails in [`Tokenizer::render_chat`].
    pub fn has_chat_template(&self) -> bool {
        !self.0.templates.is_empty()
    }

    /// The prompt for a conversation. Encode it without adding special tokens.
    pub fn render_chat(&self, messages: &[Message], options: &ChatOptions) -> Result<String> {
        self.0.templates.render(messages, options)
    }

    /// The text of `id`, if it is a special token.
    pub fn special_text(&self, id: u32) -> Option<&str> {
        self.0.encoder.added_token(id).filter(|token| token.special).map(|token| token.content.as_str())
    }

    /// The token that the vocabulary spells as `token`.
    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.0.encoder.id(token)
    }

    /// The special token whose text is `text`.
    pub fn special_id(&self, text: &str) -> Option<u32> {
        self.token_id(text).filter(|&id| self.special_text(id).is_some())
    }

    /// What `id` adds in the middle of a text, its leading space included. An unused id adds nothing.
    pub fn token_bytes(&self, id: u32) -> Result<Vec<u8>> {
        self.used_token(id).map_or(Ok(Vec::new()), |token| self.spell(id, token, false))
    }

    pub(crate) fn templates(&self) -> &Templates {
        &self.0.templates
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tokenizer").field("vocabulary_size", &self.vocabulary_size()).finish_non_exhaustive()
    }
}

fn encode_with(encoder: &Encoder, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
    without_panic(|| encoder.encode(text, options))
        .unwrap_or_else(|why| Err(why.into()))
        .map_err(|why| error!(InvalidArgument, "the tokenizer cannot encode this text: {why}"))
}
