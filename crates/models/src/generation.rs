//! The generation options that a model's authors recommend.

use std::slice;

use hotshoe_tensor::Result;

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
}

impl GenerationDefaults {
    /// The options come from the generation config, or from the model's if there is none. End tokens come from both.
    pub(crate) fn read(model: &Config, generation: Option<&Config>, vocabulary: usize) -> Result<Self> {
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
        let is_on = |&count: &usize| count > 0;
        Ok(Self {
            end_tokens: end_tokens([config, model], vocabulary)?,
            max_tokens: count(config, Name::folder("max_new_tokens"))?.filter(is_on),
            temperature: samples.then(|| temperature.unwrap_or(SAMPLING_TEMPERATURE)),
            top_k: top_k.or(samples.then_some(SAMPLING_TOP_K)).filter(is_on),
            top_p: config.up_to(TOP_P, 1.0)?.map(narrow),
            min_p: config.up_to(MIN_P, 1.0)?.map(narrow),
            repetition_penalty: penalty.map(narrow),
            no_repeat_ngram_size: count(config, Name::folder("no_repeat_ngram_size"))?.filter(is_on),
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
        let read = |metadata: &Metadata| GenerationDefaults::read(&Config::gguf(metadata), None, 10);
        let greedy = GenerationDefaults { end_tokens: vec![4, 9], ..Default::default() };
        assert_eq!(read(&metadata).unwrap(), greedy);

        metadata.insert("general.sampling.temp", 0.6f32);
        metadata.insert("general.sampling.top_k", 20i32);
        assert_eq!(read(&metadata).unwrap(), GenerationDefaults { temperature: Some(0.6), top_k: Some(20), ..greedy });

        metadata.insert("general.sampling.temp", f32::NAN);
        assert!(read(&metadata).unwrap_err().to_string().contains("`general.sampling.temp` in the GGUF metadata"));
    }
}
