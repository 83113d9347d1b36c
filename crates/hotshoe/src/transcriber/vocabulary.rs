//! Whisper's special tokens, and what a model's files say about decoding.

use std::path::Path;

use hotshoe_params::read_json;
use hotshoe_tensor::{ErrorKind, Result, bail, ensure, error};
use hotshoe_text::Tokenizer;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Task, TranscribeOptions, languages};

/// The logits of an English-only model. A multilingual one has more.
const ENGLISH_ONLY_SIZE: usize = 51_864;

/// Token ids run: text, `end`, the other special tokens, and from `first_timestamp` one for each encoder position.
#[derive(Default)]
pub(super) struct Vocabulary {
    pub end: u32,
    pub start: u32,
    /// Starts the text that came before a window.
    pub previous: u32,
    pub no_speech: u32,
    pub no_timestamps: u32,
    pub first_timestamp: u32,
    /// Each code with its token. An English-only model has none, and is told no task either.
    pub languages: Vec<(String, u32)>,
    pub transcribe: u32,
    pub translate: u32,
    /// Never chosen.
    pub suppressed: Vec<u32>,
    /// Not chosen first.
    pub suppressed_first: Vec<u32>,
    /// The latest position that a window's first timestamp may name.
    pub latest_start: Option<usize>,
    /// The layer and head of each cross-attention that follows the speech.
    pub alignment_heads: Vec<[usize; 2]>,
}

impl Vocabulary {
    /// For the model in `folder`, which gives `size` logits.
    pub fn read(folder: &Path, tokenizer: &Tokenizer, size: usize) -> Result<Self> {
        let id = |name: &str| {
            let id = tokenizer.token_id(&format!("<|{name}|>")).filter(|&id| id as usize + 1 < size);
            id.ok_or_else(|| error!(Malformed, "the tokenizer has no <|{name}|> among the model's {size} tokens"))
        };
        let (start, translate, no_timestamps) = (id("startoftranscript")?, id("translate")?, id("notimestamps")?);
        let configs = Configs::read(folder)?;
        let is_multilingual = configs.get("is_multilingual")?.unwrap_or(size != ENGLISH_ONLY_SIZE);
        let language = |id| {
            let spelling = String::from_utf8(tokenizer.token_bytes(id).ok()?).ok()?;
            Some((spelling.strip_prefix("<|")?.strip_suffix("|>")?.to_owned(), id))
        };
        let languages = Vec::from_iter((start + 1..translate).filter(|_| is_multilingual).filter_map(language));
        let has_languages = !is_multilingual || !languages.is_empty();
        ensure!(has_languages, Malformed, "the model is multilingual, but its tokenizer has no token such as <|en|>");
        let tokens = |key| -> Result<Vec<u32>> {
            let ids: Vec<i64> = configs.get(key)?.unwrap_or_default();
            Ok(ids.into_iter().filter(|id| (0..size as i64).contains(id)).map(|id| id as u32).collect())
        };
        Ok(Self {
            end: id("endoftext")?,
            start,
            previous: id("startofprev")?,
            no_speech: id("nospeech").or_else(|_| id("nocaptions"))?,
            no_timestamps,
            first_timestamp: no_timestamps + 1,
            languages,
            transcribe: id("transcribe")?,
            translate,
            suppressed: tokens("suppress_tokens")?,
            suppressed_first: tokens("begin_suppress_tokens")?,
            latest_start: configs.get("max_initial_timestamp_index")?,
            alignment_heads: configs.alignment_heads()?,
        })
    }

    /// The code of the language, unless it is to be detected. Refuses options that this model cannot follow.
    pub fn known_language(&self, options: &TranscribeOptions) -> Result<Option<&'static str>> {
        let code = options.language.as_deref().map(languages::code).transpose()?;
        if self.languages.is_empty() {
            let code = code.unwrap_or("en");
            ensure!(code == "en", InvalidArgument, "language is {code:?}, but this model knows only English");
            let task = options.task;
            ensure!(task == Task::Transcribe, InvalidArgument, "task is {task}, but this model knows only English");
            return Ok(Some(code));
        }
        if let Some(code) = code.filter(|code| self.language_token(code).is_none()) {
            bail!(InvalidArgument, "language is {code:?}, but this model does not know it");
        }
        Ok(code)
    }

    /// The tokens that tell the model what to write.
    pub fn instruction(&self, language: &str, task: Task, timestamps: bool) -> Vec<u32> {
        let task = if task == Task::Translate { self.translate } else { self.transcribe };
        let choices = self.language_token(language).into_iter().flat_map(|language| [language, task]);
        [self.start].into_iter().chain(choices).chain((!timestamps).then_some(self.no_timestamps)).collect()
    }

    pub fn is_text(&self, token: u32) -> bool {
        token < self.end
    }

    /// The encoder position that a token names, if it is a timestamp.
    pub fn position(&self, token: u32) -> Option<usize> {
        token.checked_sub(self.first_timestamp).map(|position| position as usize)
    }

    fn language_token(&self, code: &str) -> Option<u32> {
        self.languages.iter().find(|(known, _)| known == code).map(|&(_, token)| token)
    }
}

/// `generation_config.json`, and `config.json`, where older models keep the same keys.
struct Configs(Vec<(&'static str, Value)>);

impl Configs {
    fn read(folder: &Path) -> Result<Self> {
        let read = |name| match read_json(&folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            config => Some(config.map(|config| (name, config))),
        };
        ["generation_config.json", "config.json"].into_iter().filter_map(read).collect::<Result<_>>().map(Self)
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let found = self.0.iter().find_map(|(name, config)| Some((name, config.get(key)?)));
        let Some((name, value)) = found else { return Ok(None) };
        serde_json::from_value(value.clone()).map_err(|cause| error!(Malformed, "{name}: {key}: {cause}"))
    }

    /// Where none are named, all heads in the upper half of the decoder.
    fn alignment_heads(&self) -> Result<Vec<[usize; 2]>> {
        let layers: usize = self.get("decoder_layers")?.unwrap_or(4);
        let heads: usize = self.get("decoder_attention_heads")?.unwrap_or(6);
        let named: Vec<[usize; 2]> = self.get("alignment_heads")?.unwrap_or_default();
        // A distilled model may keep its teacher's list, for layers that it does not have.
        if !named.is_empty() && named.iter().all(|&[layer, head]| layer < layers && head < heads) {
            return Ok(named);
        }
        Ok((layers / 2..layers).flat_map(|layer| (0..heads).map(move |head| [layer, head])).collect())
    }
}
