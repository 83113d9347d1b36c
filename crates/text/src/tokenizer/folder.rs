//! Loads a Hugging Face folder: `tokenizer.json`, and what `transformers` takes from the files beside it.

use std::{collections::BTreeMap, path::Path};

use hotshoe_params::{read_json, read_text};
use hotshoe_tensor::{Error, ErrorKind, Result, bail, error};
use serde_json::{Map, Value};
use tokenizers::{
    AddedToken, ModelWrapper,
    pre_tokenizers::metaspace::{Metaspace, PrependScheme},
};

use super::{
    Parts,
    decoder::Spelling,
    encoder::Encoder,
    tokenizer_json::{self, TokenizerJson},
    turn_ends::{TURN_ENDS, only_ends_a_message},
};
use crate::chat::Templates;

type Object = Map<String, Value>;

/// The special tokens that every tokenizer may have, in the order in which new ones get their ids.
const STANDARD_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

pub(super) fn load(folder: &Path) -> Result<Parts> {
    let path = folder.join("tokenizer.json");
    let malformed = |why| error!(Malformed, "{}: {why}", path.display());
    let json = read_text(&path).map_err(explain_absence)?;
    let TokenizerJson { mut encoder, decoder, mut added_tokens } = tokenizer_json::parse(&json).map_err(malformed)?;
    let mut spelling = Spelling::new(decoder);

    let config = Config::read(folder)?;
    if config.rebuilds_as_llama() && matches!(encoder.model, ModelWrapper::BPE(_)) && !spelling.is_byte_level() {
        spelling = rebuild_as_llama(&mut encoder, &config).map_err(malformed)?;
    }

    added_tokens.extend(config.added_tokens(folder, &added_tokens)?);
    let named_tokens = config.named_tokens(&encoder, &added_tokens);
    for token in named_tokens.iter().map(|(_, token)| token.clone()).chain(config.unnamed_special_tokens()) {
        if !added_tokens.iter().any(|added| added.content == token.content) {
            added_tokens.push(token);
        }
    }
    encoder.add_tokens(added_tokens).map_err(malformed)?;

    let named_tokens: Vec<_> = named_tokens.into_iter().map(|(name, token)| (name, token.content)).collect();
    let id_of = |wanted| named_tokens.iter().find(|(name, _)| name == wanted).and_then(|(_, text)| encoder.id(text));
    let (bos_token, eos_token) = (id_of("bos_token"), id_of("eos_token"));
    let templates = Templates::from_folder(folder, config.get("chat_template"), named_tokens);
    let others = turn_ends(&encoder, &templates).filter(|&id| Some(id) != eos_token);
    let end_tokens = eos_token.into_iter().chain(others).collect();
    Ok(Parts { vocabulary_size: encoder.vocabulary_size(), bos_token, end_tokens, templates, encoder, spelling })
}

/// The well-known ends of a turn that are special tokens here, and that a chat template writes.
fn turn_ends(encoder: &Encoder, templates: &Templates) -> impl Iterator<Item = u32> {
    let is_used =
        |token: &&&str| templates.mention(token) && !only_ends_a_message(token, |other| encoder.id(other).is_some());
    let ids = TURN_ENDS.iter().filter(is_used).filter_map(|token| encoder.id(token));
    ids.filter(|&id| encoder.added_token(id).is_some_and(|token| token.special))
}

fn explain_absence(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => error!(NotFound, "{error}; `save_pretrained` in transformers writes this file"),
        _ => error,
    }
}

/// Files from Llama 2's time put a space after every special token. `transformers` replaces their pipeline with
/// one that does so only if `legacy` is set.
fn rebuild_as_llama(encoder: &mut Encoder, config: &Config) -> tokenizers::Result<Spelling> {
    let flag = |key, default| config.get(key).and_then(Value::as_bool).unwrap_or(default);
    let scheme = match (flag("add_prefix_space", true), flag("legacy", false)) {
        (false, _) => PrependScheme::Never,
        (true, false) => PrependScheme::First,
        (true, true) => PrependScheme::Always,
    };
    encoder.normalizer = None;
    encoder.pre_tokenizer = Some(Metaspace::new('▁', scheme, false).into());
    Spelling::sentencepiece(scheme != PrependScheme::Never)
}

/// `tokenizer_config.json`. Its `add_bos_token` and `add_eos_token` are not read: as in `transformers`, the
/// post-processor in `tokenizer.json` decides.
struct Config {
    values: Object,
    /// From `config.json`.
    model_type: Option<String>,
}

impl Config {
    fn read(folder: &Path) -> Result<Self> {
        let mut values = read_object(&folder.join("tokenizer_config.json"))?;
        // Before configs listed their added tokens, the special ones had a file of their own.
        if values.get("added_tokens_decoder").is_none_or(Value::is_null) {
            values.extend(read_object(&folder.join("special_tokens_map.json"))?);
        }
        let model = read_object(&folder.join("config.json"))?;
        Ok(Self { values, model_type: model.get("model_type").and_then(Value::as_str).map(str::to_owned) })
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.values.get(key).filter(|value| !value.is_null())
    }

    fn class(&self) -> Option<&str> {
        self.get("tokenizer_class")?.as_str().map(|class| class.trim_end_matches("Fast"))
    }

    /// Other model types, such as Mistral and Phi-3, name Llama's class too but are loaded as their file says.
    fn rebuilds_as_llama(&self) -> bool {
        self.class() == Some("LlamaTokenizer") && self.model_type.as_deref().is_none_or(|name| name == "llama")
    }

    /// The token that the tokenizer's class uses for `name` when the config has no such key.
    fn default_token(&self, name: &str) -> Option<&'static str> {
        match (self.class().or(self.model_type.as_deref())?, name) {
            ("GPT2Tokenizer" | "gpt2", "bos_token" | "eos_token" | "unk_token") => Some("<|endoftext|>"),
            ("Qwen2Tokenizer" | "qwen2" | "qwen3", "eos_token" | "unk_token" | "pad_token") => Some("<|endoftext|>"),
            ("LlamaTokenizer", "bos_token") => Some("<s>"),
            ("LlamaTokenizer", "eos_token") => Some("</s>"),
            ("LlamaTokenizer", "unk_token") => Some("<unk>"),
            _ => None,
        }
    }

    /// The tokens that the config adds to, or changes among, those `in_file`, in the order of their ids.
    fn added_tokens(&self, folder: &Path, in_file: &[AddedToken]) -> Result<Vec<AddedToken>> {
        let mut by_id = BTreeMap::new();
        if let Some(listed) = self.get("added_tokens_decoder") {
            let path = folder.join("tokenizer_config.json");
            let malformed = |found| error!(Malformed, "{}: added_tokens_decoder has {found}", path.display());
            for (id, token) in listed.as_object().ok_or_else(|| malformed(format!("{listed}, not an object")))? {
                let entry = id.parse::<u64>().ok().zip(parse_token(token, false));
                by_id.extend([entry.ok_or_else(|| malformed(format!("{id:?}: {token}, not an id and a token")))?]);
            }
        } else {
            let path = folder.join("added_tokens.json");
            let named = STANDARD_TOKENS.iter().filter_map(|name| parse_token(self.get(name)?, true));
            let special: Vec<_> = named.chain(self.unnamed_special_tokens()).collect();
            for (text, id) in read_object(&path)? {
                let Some(id) = id.as_u64() else {
                    bail!(Malformed, "{}: {text:?} has {id}, not an id", path.display())
                };
                if !in_file.iter().any(|token| token.content == text) {
                    let is_special = special.iter().any(|token| token.content == text);
                    by_id.insert(id, AddedToken::from(text, is_special));
                }
            }
        }
        Ok(by_id.into_values().collect())
    }

    /// The special tokens that a chat template can use by name, such as `bos_token` or `image_token`.
    fn named_tokens(&self, encoder: &Encoder, added: &[AddedToken]) -> Vec<(String, AddedToken)> {
        let exists = |text: &&str| encoder.id(text).is_some() || added.iter().any(|token| token.content == *text);
        let standard = STANDARD_TOKENS.iter().filter_map(|&name| {
            let token = match self.values.get(name) {
                Some(token) => parse_token(token, true),
                None => self.default_token(name).filter(exists).map(|text| AddedToken::from(text, true)),
            };
            Some((name.to_owned(), token?))
        });
        let is_own = |name: &str| name.ends_with("_token") && !STANDARD_TOKENS.contains(&name);
        let extra = self.get("extra_special_tokens").and_then(Value::as_object).into_iter().flatten();
        let own = self.values.iter().filter(|(name, _)| is_own(name)).chain(extra);
        standard.chain(own.filter_map(|(name, token)| Some((name.clone(), parse_token(token, true)?)))).collect()
    }

    fn unnamed_special_tokens(&self) -> impl Iterator<Item = AddedToken> {
        let lists = ["extra_special_tokens", "additional_special_tokens"].map(|key| self.get(key)?.as_array());
        let tokens = lists.into_iter().flatten().find(|list| !list.is_empty());
        tokens.into_iter().flatten().filter_map(|token| parse_token(token, true))
    }
}

/// Reads a token that is written as its text, or as an object with `content` and any of the flags.
fn parse_token(value: &Value, always_special: bool) -> Option<AddedToken> {
    let flag = |name: &str| value.get(name).and_then(Value::as_bool);
    let special = always_special || flag("special") == Some(true);
    Some(AddedToken {
        content: value.get("content").unwrap_or(value).as_str()?.to_owned(),
        single_word: flag("single_word").unwrap_or(false),
        lstrip: flag("lstrip").unwrap_or(false),
        rstrip: flag("rstrip").unwrap_or(false),
        normalized: flag("normalized").unwrap_or(!special),
        special,
    })
}

/// The object in a JSON file; empty if there is no such file.
fn read_object(path: &Path) -> Result<Object> {
    match read_json(path) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => bail!(Malformed, "{}: the file must hold a JSON object", path.display()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Object::new()),
        Err(error) => Err(error),
    }
}
