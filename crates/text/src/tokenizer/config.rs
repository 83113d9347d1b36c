//! What `transformers` takes from the files beside a vocabulary.

use std::{collections::BTreeMap, path::Path};

use hotshoe_params::read_json;
use hotshoe_tensor::{ErrorKind, Result, bail, error};
use serde_json::{Map, Value};
use tokenizers::AddedToken;

use super::{class::Class, encoder::Encoder};

type Object = Map<String, Value>;

/// The special tokens that every tokenizer may have, in the order in which new ones get their ids.
const STANDARD_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// `tokenizer_config.json`. Its `add_bos_token` and `add_eos_token` are not read: as in `transformers`, the
/// post-processor in `tokenizer.json` decides.
pub(super) struct Config {
    values: Object,
    pub class: Class,
    /// From `config.json`.
    pub model_type: Option<String>,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut values = read_object(&folder.join("tokenizer_config.json"))?;
        // Before configs listed their added tokens, the special ones had a file of their own.
        if values.get("added_tokens_decoder").is_none_or(Value::is_null) {
            values.extend(read_object(&folder.join("special_tokens_map.json"))?);
        }
        let model = read_object(&folder.join("config.json"))?;
        let model_type = model.get("model_type").and_then(Value::as_str).map(str::to_owned);
        let class = match [&values, &model].iter().find_map(|file| file.get("tokenizer_class")?.as_str()) {
            Some(name) => Class::named(name),
            None => Class::of_model(model_type.as_deref().unwrap_or_default()),
        };
        Ok(Self { values, class, model_type })
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.values.get(key).filter(|value| !value.is_null())
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.as_bool()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    /// The text of a special token such as `eos_token`, which the class supplies where the config does not.
    pub fn token(&self, name: &str) -> Option<String> {
        let given = self.get(name).and_then(|token| parse_token(token, true));
        given.map(|token| token.content).or_else(|| self.class.default_token(name).map(str::to_owned))
    }

    /// `model_max_length`, unless it is the huge number that stands for no limit.
    pub fn max_length(&self) -> Option<usize> {
        let length = self.get("model_max_length").or_else(|| self.get("max_len"))?.as_f64()?;
        (1.0..1e9).contains(&length).then_some(length as usize)
    }

    /// Whether the model is told which text of a pair a token belongs to.
    pub fn has_token_types(&self) -> bool {
        let names = self.get("model_input_names").and_then(Value::as_array);
        names.map_or(self.class == Class::Bert, |names| names.iter().any(|name| name == "token_type_ids"))
    }

    /// Other model types, such as Mistral and Phi-3, name Llama's class too but are loaded as their file says.
    pub fn rebuilds_as_llama(&self) -> bool {
        self.class == Class::Llama && self.model_type.as_deref().is_none_or(|name| name == "llama")
    }

    /// The tokens that the config adds to, or changes among, those `in_file`, in the order of their ids.
    pub fn added_tokens(&self, folder: &Path, in_file: &[AddedToken]) -> Result<Vec<AddedToken>> {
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
    pub fn named_tokens(&self, encoder: &Encoder, added: &[AddedToken]) -> Vec<(String, AddedToken)> {
        let exists = |text: &&str| encoder.id(text).is_some() || added.iter().any(|token| token.content == *text);
        let standard = STANDARD_TOKENS.iter().filter_map(|&name| {
            let token = match self.values.get(name) {
                Some(token) => parse_token(token, true),
                None => self.class.default_token(name).filter(exists).map(|text| AddedToken::from(text, true)),
            };
            Some((name.to_owned(), token?))
        });
        let is_own = |name: &str| name.ends_with("_token") && !STANDARD_TOKENS.contains(&name);
        let extra = self.get("extra_special_tokens").and_then(Value::as_object).into_iter().flatten();
        let own = self.values.iter().filter(|(name, _)| is_own(name)).chain(extra);
        standard.chain(own.filter_map(|(name, token)| Some((name.clone(), parse_token(token, true)?)))).collect()
    }

    pub fn unnamed_special_tokens(&self) -> impl Iterator<Item = AddedToken> {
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
