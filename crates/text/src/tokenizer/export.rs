//! Writes a folder's tokenizer as the `tokenizer.*` keys of a GGUF file: the inverse of `gguf`.
//!
//! GGUF cannot hold a pipeline, only the name of a known one. So the name is found by how the tokenizer behaves, and
//! the result is loaded again and must give the same ids.

use std::{collections::HashMap, path::Path};

use hotshoe_params::{Metadata, read_text};
use hotshoe_tensor::{Error, Result, bail, ensure, error};
use tokenizers::{ModelWrapper, models::bpe::Merges};

use super::{
    EncodeOptions, Parts, Tokenizer,
    decoder::fallback_byte,
    gguf::{TOKEN_ROLES, token_type},
    sentencepiece::SPACE,
    split_rules::SplitRule,
    tokenizer_json,
    turn_ends::TURN_ENDS,
};

/// Pieces of text, among whose combinations any two split rules differ.
#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "hello", " the", "Camel", "ABC", "aaaa", "'s", "'LL", "'", " ", "  ", "     ", "\n", "\n\n", "\r\n", "\t",
    "\u{3000}", "1", "4567", "½", ".", "!?", "(", "/", "$", "`", "_", "====", "。", "é", "e\u{301}", "\u{301}",
    "ﬁ", "你好", "カナ", "한국", "Привет", "हिन्दी", "🙂",
];

/// A tokenizer as GGUF metadata.
#[derive(Debug, Default)]
pub struct GgufTokenizer {
    /// The keys that start with `tokenizer.`.
    pub metadata: Metadata,
    /// What the file lacks, or does otherwise than the folder.
    pub warnings: Vec<String>,
}

impl GgufTokenizer {
    /// Exports the tokenizer of a folder whose model has `size` logits, and ends a reply at `end_tokens` too.
    pub fn from_folder(folder: &Path, size: usize, end_tokens: &[u32]) -> Result<Self> {
        let mut export = Self::default();
        let files = ["tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json"];
        if !files.iter().any(|name| folder.join(name).exists()) {
            export.set("model", "none");
            export.write_end_tokens(end_tokens, |_| false);
            export.warnings.push("the folder has no tokenizer, so the file takes token ids and no text".into());
            return Ok(export);
        }
        let tokenizer = Tokenizer::from_folder(folder)?;
        let path = folder.join(files[0]);
        ensure!(path.exists(), NotFound, "{} is missing; `save_pretrained` in transformers writes it", path.display());
        let merges = tokenizer_json::parse_merges(&read_text(&path)?).map_err(|why| error!(Malformed, "{why}"));
        let written = merges.and_then(|merges| export.write(&tokenizer, merges, size, end_tokens));
        written.map_err(|error| error.within(path.display()))?;
        Ok(export)
    }

    fn write(&mut self, tokenizer: &Tokenizer, merges: Option<Merges>, size: usize, ends: &[u32]) -> Result<()> {
        let parts = &*tokenizer.0;
        let (ModelWrapper::BPE(model), Some(merges)) = (&parts.encoder.model, merges) else {
            bail!(Unsupported, "its model is not BPE, which is the only kind that can be written as GGUF")
        };
        let probes = probes();
        let (tokens, types) = self.vocabulary(parts, size)?;
        if parts.spelling.is_byte_level() {
            let rule = SplitRule::like(parts.encoder.pre_tokenizer.as_ref(), model.ignore_merges, &probes);
            let unknown = || error!(Unsupported, "its pre_tokenizer splits text by a rule that GGUF has no name for");
            self.set("model", "gpt2");
            self.set("pre", rule.ok_or_else(unknown)?);
            self.set("merges", Vec::from_iter(merges.iter().map(|(left, right)| format!("{left} {right}"))));
            if plain_ids(tokenizer, "e\u{301}")? == plain_ids(tokenizer, "é")? {
                self.set("normalizer.nfc", true);
            }
        } else {
            let first = plain_ids(tokenizer, "a")?.first().and_then(|&id| parts.encoder.token(id));
            self.set("model", "llama");
            self.set("pre", "default");
            self.set("scores", scores(&tokens, &merges));
            self.set("add_space_prefix", first.is_some_and(|token| token.starts_with(SPACE)));
        }
        self.write_roles(parts, &tokens, ends)?;
        // By default llama.cpp drops the space before punctuation for some vocabularies.
        self.set("clean_spaces", false);
        self.set("tokens", tokens);
        self.set("token_type", types);
        parts.templates.write_gguf(&mut self.metadata)?;
        self.compare(tokenizer, &probes, size)
    }

    /// The text and type of a token for each of the model's logits.
    fn vocabulary(&mut self, parts: &Parts, size: usize) -> Result<(Vec<String>, Vec<i32>)> {
        let Parts { encoder, spelling, vocabulary_size, .. } = parts;
        for id in size as u32..*vocabulary_size as u32 {
            let Some(token) = encoder.added_token(id) else {
                bail!(Malformed, "it has {vocabulary_size} tokens, but the model has rows for only {size}")
            };
            self.warnings.push(format!("the added token {:?} is left out: the model has no row {id}", token.content));
        }
        let unknown = parts.templates.special_token("unk_token").filter(|_| !spelling.is_byte_level());
        let describe = |id: u32| {
            let Some(text) = encoder.token(id) else { return (format!("[PAD{id}]"), token_type::UNUSED as i32) };
            let kind = match encoder.added_token(id) {
                Some(_) if Some(&*text) == unknown => token_type::UNKNOWN,
                Some(token) if token.special => token_type::CONTROL,
                Some(_) => token_type::USER_DEFINED,
                None if !spelling.is_byte_level() && fallback_byte(&text).is_some() => token_type::BYTE,
                None => token_type::NORMAL,
            };
            (text, kind as i32)
        };
        Ok((0..size as u32).map(describe).unzip())
    }

    /// The ids of the tokens that have a role, and which of them are added to every text.
    fn write_roles(&mut self, parts: &Parts, tokens: &[String], ends: &[u32]) -> Result<()> {
        let Parts { encoder, templates, .. } = parts;
        let id_of =
            |variable: &str| encoder.id(templates.special_token(variable)?).filter(|&id| (id as usize) < tokens.len());
        for (variable, role) in TOKEN_ROLES {
            if let Some(id) = id_of(variable) {
                self.set(&format!("{role}_token_id"), id);
            }
        }
        for (role, added) in [("bos", &encoder.frame.before), ("eos", &encoder.frame.after)] {
            let own = id_of(&format!("{role}_token"));
            match added[..] {
                [] => {}
                [id] if own.is_none_or(|own| own == id) => self.set(&format!("{role}_token_id"), id),
                _ => bail!(Unsupported, "it adds the ids {added:?} to a text, but GGUF can add only the {role}_token"),
            }
            self.set(&format!("add_{role}_token"), !added.is_empty());
        }
        let ends: Vec<_> = ends.iter().copied().filter(|&id| Some(id) != id_of("eos_token")).collect();
        self.write_end_tokens(&ends, |id| tokens.get(id as usize).is_some_and(|text| TURN_ENDS.contains(&&**text)));
        Ok(())
    }

    /// Fills the keys for end tokens that are still free. The well-known ones, which need no key, come last.
    fn write_end_tokens(&mut self, ends: &[u32], is_well_known: impl Fn(u32) -> bool) {
        let mut ends = ends.to_vec();
        ends.sort_by_key(|&id| is_well_known(id));
        for id in ends {
            let keys = ["eos", "eot", "eom"].map(|role| format!("tokenizer.ggml.{role}_token_id"));
            match keys.iter().position(|key| self.metadata.get(key).is_none()) {
                // Readers give the well-known ones their proper roles.
                Some(1..) | None if is_well_known(id) => {}
                Some(free) => drop(self.metadata.insert(&keys[free], id)),
                None => self.warnings.push(format!("token {id} will not end a reply: GGUF names three end tokens")),
            }
        }
    }

    /// Loads the metadata again. Ordinary text must give the same ids; the known differences at its edges are warnings.
    fn compare(&mut self, original: &Tokenizer, probes: &[String], size: usize) -> Result<()> {
        let copy = Tokenizer::from_gguf(&self.metadata)?;
        let agree = |text: &str| Ok::<_, Error>(plain_ids(original, text)? == plain_ids(&copy, text)?);
        for probe in probes {
            let text = format!("a{probe}");
            ensure!(agree(&text)?, Unsupported, "no tokenizer of GGUF gives the same tokens for the text {text:?}");
        }
        if !agree(" a")? {
            self.warnings.push("a text that starts with a space gets one more in a GGUF, as in SentencePiece".into());
        }
        for token in (0..size as u32).filter_map(|id| original.0.encoder.added_token(id)) {
            let token = &token.content;
            if !(agree(&format!("a{token}a"))? && agree(&format!("a {token} a"))?) {
                self.warnings
                    .push(format!("spaces beside added tokens, such as {token:?}, are treated otherwise in a GGUF"));
                break;
            }
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: impl Into<hotshoe_params::MetadataValue>) {
        self.metadata.insert(format!("tokenizer.ggml.{name}"), value);
    }
}

/// SentencePiece joins the pair whose token scores highest, so a token's score is minus the rank of its first merge.
fn scores(tokens: &[String], merges: &Merges) -> Vec<f32> {
    let ranks = merges.iter().enumerate().rev().map(|(rank, (left, right))| (format!("{left}{right}"), rank));
    let first_ranks: HashMap<String, usize> = ranks.collect();
    tokens.iter().map(|token| -(*first_ranks.get(token).unwrap_or(&merges.len()) as f32)).collect()
}

fn plain_ids(tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
    tokenizer.encode(text, EncodeOptions::default().add_special_tokens(false))
}

/// Short texts in which each fragment meets each other one.
pub(super) fn probes() -> Vec<String> {
    let count = FRAGMENTS.len();
    let probe = |(first, second): (usize, usize)| {
        [first, second, (7 * first + 3 * second + 1) % count].map(|index| FRAGMENTS[index]).concat()
    };
    (0..count * count).map(|pair| (pair / count, pair % count)).map(probe).collect()
}
