//! Reads `tokenizer.json` into the stages of an encoder.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokenizers::{
    AddedToken, DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, Result,
    models::bpe::{Merges, Vocab},
};

use super::{
    encoder::{Encoder, byte_pair_model, parse_merge},
    folder::Vocabulary,
    frame::Frame,
};

/// `padding` and `truncation` are left out: they are whatever the last user set before saving.
#[derive(Deserialize)]
struct File<'a> {
    added_tokens: Option<Vec<AddedToken>>,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    #[serde(borrow)]
    model: &'a RawValue,
    post_processor: Option<PostProcessorWrapper>,
    /// As a `Value`, since the parser of a decoder panics at a fault of syntax.
    decoder: Option<Value>,
}

/// The `model` object. `dropout`, which is for training, is left out.
#[derive(Deserialize)]
struct Model<'a> {
    #[serde(borrow)]
    vocab: &'a RawValue,
    /// Only a byte-pair model has them.
    #[serde(borrow)]
    merges: Option<Vec<&'a RawValue>>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
}

pub(super) fn parse(json: &str) -> Result<Vocabulary> {
    let file: File = serde_json::from_str(json)?;
    let mut encoder = Encoder::new(parse_model(file.model.get()).map_err(|why| format!("model: {why}"))?);
    encoder.normalizer = file.normalizer;
    encoder.pre_tokenizer = file.pre_tokenizer;
    if let Some(post_processor) = file.post_processor {
        encoder.frame = Frame::of(&post_processor)?;
    }
    let decoder = file.decoder.map(DecoderWrapper::deserialize).transpose()?;
    Ok(Vocabulary { added_tokens: file.added_tokens.unwrap_or_default(), ..Vocabulary::new(encoder, decoder) })
}

/// The merges of a byte-pair model, which a built one no longer tells.
pub(super) fn parse_merges(json: &str) -> Result<Option<Merges>> {
    let file: File = serde_json::from_str(json)?;
    serde_json::from_str::<Model>(file.model.get())?.merges.as_deref().map(merge_pairs).transpose()
}

/// Byte-pair models, which are the large ones, are built directly: `ModelWrapper` parses through several copies.
fn parse_model(json: &str) -> Result<ModelWrapper> {
    let model: Model = serde_json::from_str(json)?;
    let Some(merges) = model.merges.filter(|_| model.continuing_subword_prefix.as_deref().is_none_or(str::is_empty))
    else {
        return Ok(serde_json::from_str(json)?);
    };
    let vocabulary: Vocab = serde_json::from_str(model.vocab.get())?;
    let mut builder = byte_pair_model(vocabulary, merge_pairs(&merges)?)?
        .fuse_unk(model.fuse_unk.unwrap_or(false))
        .byte_fallback(model.byte_fallback.unwrap_or(false))
        .ignore_merges(model.ignore_merges.unwrap_or(false));
    if let Some(token) = model.unk_token {
        builder = builder.unk_token(token);
    }
    if let Some(suffix) = model.end_of_word_suffix.filter(|suffix| !suffix.is_empty()) {
        builder = builder.end_of_word_suffix(suffix);
    }
    Ok(builder.build()?.into())
}

fn merge_pairs(merges: &[&RawValue]) -> Result<Merges> {
    let pairs = merges.iter().map(|merge| match merge.get() {
        pair if pair.starts_with('[') => Ok(serde_json::from_str(pair)?),
        text => parse_merge(&serde_json::from_str::<String>(text)?),
    });
    pairs.collect()
}
