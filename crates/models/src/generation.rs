//! The generation options that a model's authors recommend.

use std::slice;

use hotshoe_tensor::Result;
use serde_json::Value;

use crate::{
    config::Config,
    header::Header,
    name::{Format, Name},
};

const END_TOKENS: [Name; 3] = [
    Name::new("eos_token_id", "tokenizer.ggml.eos_token_id"),
    Name::gguf("tokenizer.ggml.eot_token_id"),
    Name::gguf("tokenizer.ggml.eom_token_id"),
];
const START: &str = "decoder_start_token_id";
const TEMPERATURE: Name = Name::new("temperature", "general.sampling.temp");
const TOP_K: Name = Name::new("top_k", "general.sampling.top_k");
const TOP_P: Name = Name::new("top_p", "general.sampling.top_p");
const MIN_P: Name = Name::new("min_p", "general.sampling.min_p");
const PENALTY: Name = Name::new("repetition_penalty", "general.sampling.penalty_repeat");

/// What `transformers` samples with, unless told otherwise.
const SAMPLING_TEMPERATURE: f32 = 1.0;
const SAMPLING_TOP_K: usize = 50;

/// The options that apply where a request gives none. `None` means that an option is off.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GenerationDefaults {
    /// The ids that end a reply, all of them within the vocabulary. The tokenizer may know more.
    pub end_tokens: Vec<u32>,
    /// The most tokens in a reply.
    pub max_tokens: Option<usize>,
    /// `None` is greedy.
    pub temperature: Option<f32>,
    /// Samples from this many of the likeliest tokens.
    pub top_k: Option<usize>,
    /// Samples from the likeliest tokens that together have this probability.
    pub top_p: Option<f32>,
    /// Samples from the tokens with at least this share of the likeliest one's probability.
    pub min_p: Option<f32>,
    /// Weakens the logits of tokens that have occurred.
    pub repetition_penalty: Option<f32>,
    /// Forbids repeating any run of this many tokens.
    pub no_repeat_ngram_size: Option<usize>,
    /// Those of an encoder-decoder for text.
    pub target: Option<TargetDefaults>,
}

/// How an encoder-decoder's authors have it write. Translation and summary lean on these as chat does not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TargetDefaults {
    /// The decoder's first input.
    pub start_token: u32,
    /// Every reply begins with it.
    pub first_token: Option<u32>,
    /// A reply that reaches its limit ends with it.
    pub last_token: Option<u32>,
    /// The fewest tokens in a reply.
    pub min_tokens: usize,
    /// The beams of a search.
    pub beam_size: Option<usize>,
    /// The power of a beam's length that its score is divided by.
    pub length_penalty: Option<f32>,
    /// `true` ends a search once enough beams have ended, `false` once no open one looks better, and none only once no
    /// open one could become better.
    pub early_stopping: Option<bool>,
    /// Runs of tokens that no reply completes.
    pub banned: Vec<Vec<u32>>,
    /// No reply repeats a run of this many tokens of its source. 0 is off.
    pub source_ngram_size: usize,
    /// Whether what bans and penalties leave is made a distribution again.
    pub renormalizes: bool,
}

impl TargetDefaults {
    fn read(model: &Config, config: &Config, vocabulary: usize) -> Result<Self> {
        let token = |config: &Config, key| -> Result<_> {
            let first = |value: &Value| value.get(0).unwrap_or(value).as_u64().filter(|&id| id < vocabulary as u64);
            Ok(config
                .read(Name::folder(key), format_args!("a token id below {vocabulary}"), first)?
                .map(|id| id as u32))
        };
        let mut start = None;
        for (config, key) in [(config, START), (model, START), (config, "bos_token_id"), (model, "pad_token_id")] {
            start = if start.is_none() { token(config, key)? } else { start };
        }
        let count = |key| count(config, Name::folder(key));
        let ids = |value: &Value| serde_json::from_value::<Vec<u32>>(value.clone()).ok().filter(|ids| !ids.is_empty());
        let banned = config.read(Name::folder("bad_words_ids"), "lists of token ids", |lists| {
            lists.as_array()?.iter().map(ids).collect()
        })?;
        let suppressed =
            config.places(Name::folder("suppress_tokens"))?.into_iter().flatten().map(|id| vec![id as u32]);
        let stopping = |value: &Value| value.as_bool().map(Some).or((value == "never").then_some(None));
        let penalty = |value: &Value| value.as_f64().map(|number| number as f32).filter(|number| number.is_finite());
        Ok(Self {
            start_token: model.require(Name::folder(START), |_, _| Ok(start))?,
            first_token: token(config, "forced_bos_token_id")?,
            last_token: token(config, "forced_eos_token_id")?,
            min_tokens: count("min_new_tokens")?.or(count("min_length")?.map(without_start)).unwrap_or(0),
            beam_size: count("num_beams")?.filter(|&beams| beams > 1),
            length_penalty: config.read(Name::folder("length_penalty"), "a finite number", penalty)?,
            early_stopping: config
                .read(Name::folder("early_stopping"), r#"true, false or "never""#, stopping)?
                .unwrap_or(Some(false)),
            banned: suppressed.chain::<Vec<_>>(banned.unwrap_or_default()).collect(),
            source_ngram_size: count("encoder_no_repeat_ngram_size")?.unwrap_or(0),
            renormalizes: config.flag(Name::folder("renormalize_logits"))?,
        })
    }
}

/// A `min_length` or a `max_length` counts the start token.
fn without_start(length: usize) -> usize {
    length.saturating_sub(1)
}

impl GenerationDefaults {
    /// The options come from the generation config, or from the model's if there is none. End tokens come from both.
    pub(crate) fn read(
        model: &Config,
        generation: Option<&Config>,
        (vocabulary, translates): (usize, bool),
    ) -> Result<Self> {
        let config = generation.unwrap_or(model);
        let narrow = |number: f64| number as f32;
        let temperature = config.non_negative(TEMPERATURE)?.map(narrow);
        // GGUF has no `do_sample`, so a temperature stands for it.
        let samples = match config.format() {
            Format::Folder => config.flag(Name::folder("do_sample"))?,
            Format::Gguf => temperature.is_some(),
        };
        let top_k = count(config, TOP_K)?;
        let penalty = config.positive(PENALTY)?;
        let max_length = if translates { count(config, Name::folder("max_length"))? } else { None };
        let is_on = |&count: &usize| count > 0;
        Ok(Self {
            end_tokens: end_tokens([config, model], vocabulary)?,
            max_tokens: count(config, Name::folder("max_new_tokens"))?.or(max_length.map(without_start)).filter(is_on),
            temperature: samples.then(|| temperature.unwrap_or(SAMPLING_TEMPERATURE)),
            top_k: top_k.or(samples.then_some(SAMPLING_TOP_K)).filter(is_on),
            top_p: config.up_to(TOP_P, 1.0)?.map(narrow),
            min_p: config.up_to(MIN_P, 1.0)?.map(narrow),
            repetition_penalty: penalty.map(narrow),
            no_repeat_ngram_size: count(config, Name::folder("no_repeat_ngram_size"))?.filter(is_on),
            target: translates.then(|| TargetDefaults::read(model, config, vocabulary)).transpose()?,
        })
    }

    /// The inverse of [`GenerationDefaults::read`]. The end tokens are the tokenizer's to write.
    pub(crate) fn write(&self, header: &mut Header) {
        let numbers = [
            (TEMPERATURE, self.temperature),
            (TOP_P, self.top_p),
            (MIN_P, self.min_p),
            (PENALTY, self.repetition_penalty),
        ];
        for (name, number) in numbers {
            if let Some(number) = number {
                header.set_general(name, number);
            }
        }
        // A model that samples must say that it has no limit, or it gets the usual one.
        if let Some(top_k) = self.top_k.or(self.temperature.map(|_| 0)) {
            header.set_general(TOP_K, i32::try_from(top_k).unwrap_or(i32::MAX));
        }
        for (name, count) in [("max_new_tokens", self.max_tokens), ("no_repeat_ngram_size", self.no_repeat_ngram_size)]
        {
            if let Some(count) = count {
                header.warn(format!("GGUF has no key for the generation option `{name}`, which is {count}"));
            }
        }
    }
}

/// A count, where -1 is a common way to write 0, "off".
fn count(config: &Config, name: Name) -> Result<Option<usize>> {
    config.read(name, "a whole number, or 0 for off", |value| match value.as_i64()? {
        -1 => Some(0),
        count => count.try_into().ok(),
    })
}

fn end_tokens(configs: [&Config; 2], vocabulary: usize) -> Result<Vec<u32>> {
    let mut tokens: Vec<u32> = Vec::new();
    for config in configs {
        for name in END_TOKENS {
            let ids = config.read(name, "a token id or a list of them", |value| {
                let ids = value.as_array().map_or(slice::from_ref(value), Vec::as_slice);
                ids.iter().map(|id| id.as_i64()).collect::<Option<Vec<_>>>()
            })?;
            // The model cannot produce an id outside its vocabulary, such as -1 for "none".
            let possible = ids.into_iter().flatten().filter_map(|id| u32::try_from(id).ok());
            tokens.extend(possible.filter(|&id| (id as usize) < vocabulary));
        }
    }
    tokens.sort_unstable();
    tokens.dedup();
    Ok(tokens)
}

#[cfg(test)]
mod tests {
    use hotshoe_params::Metadata;

    use super::*;

    #[test]
    fn a_gguf_samples_if_it_has_a_temperature() {
        let mut metadata = Metadata::new();
        metadata.insert("tokenizer.ggml.eos_token_id", 9u32);
        metadata.insert("tokenizer.ggml.eot_token_id", 4i32);
        let read = |metadata: &Metadata| GenerationDefaults::read(&Config::gguf(metadata), None, (10, false));
        let greedy = GenerationDefaults { end_tokens: vec![4, 9], ..Default::default() };
        assert_eq!(read(&metadata).unwrap(), greedy);

        metadata.insert("general.sampling.temp", 0.6f32);
        metadata.insert("general.sampling.top_k", 20i32);
        assert_eq!(read(&metadata).unwrap(), GenerationDefaults { temperature: Some(0.6), top_k: Some(20), ..greedy });

        metadata.insert("general.sampling.temp", f32::NAN);
        assert!(read(&metadata).unwrap_err().to_string().contains("`general.sampling.temp` in the GGUF metadata"));
    }
}
