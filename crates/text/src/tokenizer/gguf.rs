//! Rebuilds a tokenizer from the `tokenizer.ggml.*` keys of a GGUF file.

use std::collections::HashSet;

use hotshoe_params::Metadata;
use hotshoe_tensor::{Error, Result, bail, ensure, error};
use tokenizers::{
    AddedToken, NormalizerWrapper, decoders,
    models::{
        bpe::{BpeBuilder, Merges, Vocab},
        wordpiece::WordPiece,
    },
    normalizers::{self, BertNormalizer, NFC, Prepend, Replace},
    pre_tokenizers::{bert::BertPreTokenizer, byte_level::ByteLevel},
};

use super::{
    Parts,
    decoder::Spelling,
    encoder::{Encoder, Splitter, byte_pair_model, parse_merge},
    frame::Frame,
    passage::Inputs,
    sentencepiece::{SPACE, SentencePiece},
    split_rules::SplitRule,
    turn_ends::{TURN_ENDS, TURN_ENDS_IF_CONTROL, only_ends_a_message},
};
use crate::chat::Templates;

/// The values of `tokenizer.ggml.token_type`.
pub(super) mod token_type {
    pub const NORMAL: i64 = 1;
    pub const UNKNOWN: i64 = 2;
    /// Matched whole when special tokens are parsed, and hidden from a reply.
    pub const CONTROL: i64 = 3;
    /// Always matched whole, and shown.
    pub const USER_DEFINED: i64 = 4;
    pub const UNUSED: i64 = 5;
    pub const BYTE: i64 = 6;
}

/// What a chat template and what GGUF call the tokens that have a role. The format itself misspells "separator".
pub(super) const TOKEN_ROLES: [(&str, &str); 6] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("sep_token", "seperator"),
    ("pad_token", "padding"),
    ("mask_token", "mask"),
];

/// What a kind of vocabulary makes of the file.
struct Family {
    encoder: Encoder,
    spelling: Spelling,
    /// The default of `add_bos_token`.
    adds_bos: bool,
}

pub(super) fn load(metadata: &Metadata) -> Result<Parts> {
    let model = metadata.string("tokenizer.ggml.model")?.filter(|&model| model != "none" && model != "no_vocab");
    let (Some(model), Some(tokens)) = (model, metadata.strings("tokenizer.ggml.tokens")?) else {
        bail!(NotFound, "the file has no vocabulary (tokenizer.ggml.model and tokenizer.ggml.tokens)");
    };
    let tokens: Vec<&str> = tokens.iter().map(String::as_str).collect();
    let types = metadata.integers("tokenizer.ggml.token_type")?;
    let mut types = one_per_token("token_type", types, token_type::NORMAL, &tokens)?;

    // Two kinds of vocabulary fix the ids of the unknown, start and end tokens by convention.
    let convention = match model {
        "llama" if tokens.len() > 2 => [0, 1, 2].map(Some),
        "bert" if tokens.len() > 102 => [100, 101, 102].map(Some),
        _ => [None; 3],
    };
    let named = |name| named_token(metadata, name, &tokens);
    let is_bert = model == "bert";
    let unknown = named("unknown")?.or(convention[0]);
    let bos = named("bos")?.or(if is_bert { named("cls")? } else { None }).or(convention[1]);
    let eos = (if is_bert { named("seperator")? } else { None }).or(named("eos")?).or(convention[2]);
    let end_tokens = end_tokens([eos, named("eot")?, named("eom")?], &tokens, &mut types);

    let Family { mut encoder, mut spelling, adds_bos } = match (model, metadata.string("tokenizer.ggml.pre")?) {
        ("gemma4", _) | ("gpt2", Some("gemma4")) => character_pairs(metadata, &tokens, unknown)?,
        ("gpt2", rule) => byte_level(metadata, &tokens, rule)?,
        ("llama", _) => sentencepiece(metadata, &tokens, unknown)?,
        ("bert", _) => word_pieces(metadata, &tokens, &types, unknown)?,
        _ => {
            bail!(Unsupported, "tokenizer.ggml.model is {model:?}; the supported ones are gpt2, llama, gemma4 and bert")
        }
    };
    let is_sentencepiece = matches!(encoder.splitter, Splitter::Scores(_));
    encoder.add_tokens(whole_tokens(metadata, &tokens, &types, is_sentencepiece)?).map_err(malformed)?;
    let before = added_to_text(metadata, "bos", bos, adds_bos)?;
    let after = added_to_text(metadata, if is_bert { "sep" } else { "eos" }, eos, is_bert)?;
    encoder.frame = if is_bert { Frame::new(&before, &after, &after) } else { Frame::around(&before, &after) };
    spelling.unused = (0..).zip(&types).filter(|&(_, &kind)| kind == token_type::UNUSED).map(|(id, _)| id).collect();

    let mut variables = Vec::new();
    for (variable, role) in TOKEN_ROLES {
        let id = match role {
            "bos" => bos,
            "eos" => eos,
            "unknown" => unknown,
            _ => named(role)?,
        };
        variables.extend(id.map(|id| (variable.to_owned(), tokens[id as usize].to_owned())));
    }
    let templates = Templates::from_gguf(metadata, variables);
    let inputs = Inputs { has_types: is_bert, ..Inputs::default() };
    Ok(Parts { encoder, spelling, inputs, vocabulary_size: tokens.len(), bos_token: bos, end_tokens, templates })
}

fn byte_level(metadata: &Metadata, tokens: &[&str], rule: Option<&str>) -> Result<Family> {
    let Some(name) = rule else {
        bail!(Unsupported, "tokenizer.ggml.pre is missing, so how to split text is unknown; convert the model again");
    };
    let rule = SplitRule::named(name)?;
    let model = merging_model(metadata, tokens)?.ignore_merges(rule.whole_words_first).build();

    let mut encoder = Encoder::new(model.map_err(malformed)?.into());
    encoder.normalizer = (metadata.boolean("tokenizer.ggml.normalizer.nfc")? == Some(true)).then(|| NFC.into());
    encoder.pre_tokenizer = Some(rule.pre_tokenizer().map_err(malformed)?);
    Ok(Family { encoder, spelling: Spelling::new(Some(ByteLevel::default().into())), adds_bos: rule.adds_bos })
}

/// Gemma 4's: spelled as SentencePiece is, but merged by rank. The text is not split into words.
fn character_pairs(metadata: &Metadata, tokens: &[&str], unknown: Option<u32>) -> Result<Family> {
    let mut model = merging_model(metadata, tokens)?.byte_fallback(true);
    if let Some(id) = unknown {
        model = model.unk_token(tokens[id as usize].to_owned()).fuse_unk(true);
    }
    let mut encoder = Encoder::new(model.build().map_err(malformed)?.into());
    encoder.normalizer = Some(Replace::new(" ", SPACE).map_err(malformed)?.into());
    Ok(Family { encoder, spelling: Spelling::sentencepiece(false).map_err(malformed)?, adds_bos: true })
}

fn merging_model(metadata: &Metadata, tokens: &[&str]) -> Result<BpeBuilder> {
    let Some(merges) = metadata.strings("tokenizer.ggml.merges")? else {
        bail!(Malformed, "tokenizer.ggml.merges is missing; a byte-pair vocabulary needs it");
    };
    let merges: tokenizers::Result<Merges> = merges.iter().map(|merge| parse_merge(merge)).collect();
    byte_pair_model(vocabulary(tokens)?, merges.map_err(malformed)?).map_err(malformed)
}

/// BERT's. GGUF marks the pieces that start a word, where WordPiece marks those that continue one.
fn word_pieces(metadata: &Metadata, tokens: &[&str], types: &[i64], unknown: Option<u32>) -> Result<Family> {
    let respell = |(&token, &kind): (&&str, &i64)| match token.strip_prefix(SPACE) {
        Some(start) if kind == token_type::NORMAL => start.to_owned(),
        None if kind == token_type::NORMAL && !(token.starts_with('[') && token.ends_with(']')) => format!("##{token}"),
        _ => token.to_owned(),
    };
    let pieces: Vec<String> = tokens.iter().zip(types).map(respell).collect();
    let Some(unknown) = unknown else {
        bail!(Malformed, "tokenizer.ggml.unknown_token_id is missing; a \"bert\" vocabulary needs it");
    };
    let vocabulary = vocabulary(&Vec::from_iter(pieces.iter().map(String::as_str)))?;
    let model = WordPiece::builder().vocab(vocabulary).unk_token(pieces[unknown as usize].clone()).build();

    let lowercase = metadata.boolean("tokenizer.ggml.normalizer.lowercase")?.unwrap_or(true);
    let strip_accents = metadata.boolean("tokenizer.ggml.normalizer.strip_accents")?;
    let mut encoder = Encoder::new(model.map_err(malformed)?.into());
    encoder.normalizer = Some(BertNormalizer::new(true, true, strip_accents, lowercase).into());
    encoder.pre_tokenizer = Some(BertPreTokenizer.into());
    let spelling = Spelling::new(Some(decoders::wordpiece::WordPiece::default().into()));
    Ok(Family { encoder, spelling, adds_bos: true })
}

fn sentencepiece(metadata: &Metadata, tokens: &[&str], unknown: Option<u32>) -> Result<Family> {
    let scores = metadata.floats("tokenizer.ggml.scores")?;
    let scores = one_per_token("scores", scores, 0.0, tokens)?;
    let space_prefix = metadata.boolean("tokenizer.ggml.add_space_prefix")?.unwrap_or(true);

    let model = byte_pair_model(vocabulary(tokens)?, Merges::new()).and_then(|model| model.build());
    let mut encoder = Encoder::new(model.map_err(malformed)?.into());
    // A normalizer sees each stretch between added tokens on its own, so each one gets the prefix.
    let mut steps: Vec<NormalizerWrapper> = vec![Replace::new(" ", SPACE).map_err(malformed)?.into()];
    steps.extend(space_prefix.then(|| Prepend::new(SPACE.to_owned()).into()));
    encoder.normalizer = Some(normalizers::Sequence::new(steps).into());
    encoder.splitter = Splitter::Scores(SentencePiece { scores, unknown });
    Ok(Family { encoder, spelling: Spelling::sentencepiece(space_prefix).map_err(malformed)?, adds_bos: true })
}

fn vocabulary(tokens: &[&str]) -> Result<Vocab> {
    let mut vocabulary = Vocab::with_capacity(tokens.len());
    for (id, &token) in (0..).zip(tokens).filter(|(_, token)| !token.is_empty()) {
        if let Some(earlier) = vocabulary.insert(token.to_owned(), id) {
            bail!(Malformed, "tokenizer.ggml.tokens has {token:?} twice, as {earlier} and {id}");
        }
    }
    Ok(vocabulary)
}

/// The tokens that are cut out of a text before it is split and merged.
fn whole_tokens(
    metadata: &Metadata,
    tokens: &[&str],
    types: &[i64],
    is_sentencepiece: bool,
) -> Result<Vec<AddedToken>> {
    // Phi-3's markers swallow the white space after them. GGUF has no key for that, so the kind of model must tell.
    let name = metadata.string("general.name")?.unwrap_or_default().to_lowercase();
    // Phi-4 has the same architecture, and another kind of vocabulary.
    let has_phi3_layers = metadata.string("general.architecture")? == Some("phi3");
    let is_phi3 = name.contains("phi-3") || name.contains("phi3") || has_phi3_layers && is_sentencepiece;
    let swallows_space = |token| is_phi3 && !["<unk>", "<s>", "<|endoftext|>"].contains(&token);

    let whole = tokens.iter().zip(types).filter_map(|(&token, &kind)| {
        let special = matches!(kind, token_type::CONTROL | token_type::UNKNOWN);
        (special || kind == token_type::USER_DEFINED)
            .then(|| AddedToken::from(token, special).normalized(false).rstrip(swallows_space(token)))
    });
    Ok(whole.collect())
}

/// The `named` end tokens, then the well-known ones, which become control tokens if the converter missed that.
fn end_tokens(named: [Option<u32>; 3], tokens: &[&str], types: &mut [i64]) -> Vec<u32> {
    let is_within_turn = |id: u32| only_ends_a_message(tokens[id as usize], |other| tokens.contains(&other));
    let mut ends: Vec<u32> = named.into_iter().flatten().collect();
    for ((id, token), kind) in (0..).zip(tokens).zip(types) {
        let is_end =
            TURN_ENDS.contains(token) || (*kind == token_type::CONTROL && TURN_ENDS_IF_CONTROL.contains(token));
        if is_end && !is_within_turn(id) {
            *kind = token_type::CONTROL;
            ends.push(id);
        }
    }
    let mut seen = HashSet::new();
    ends.retain(|&id| seen.insert(id) && !is_within_turn(id));
    ends
}

fn named_token(metadata: &Metadata, name: &str, tokens: &[&str]) -> Result<Option<u32>> {
    let key = format!("tokenizer.ggml.{name}_token_id");
    // Some converters write -1, signed or not, for a token that the model lacks.
    let Some(id) = metadata.integer::<i64>(&key)?.filter(|&id| id != -1 && id != i64::from(u32::MAX)) else {
        return Ok(None);
    };
    match u32::try_from(id) {
        Ok(id) if (id as usize) < tokens.len() => Ok(Some(id)),
        _ => bail!(Malformed, "{key} is {id}, but the vocabulary has {} tokens", tokens.len()),
    }
}

/// The start or end token, if the file has it added to every text.
fn added_to_text(metadata: &Metadata, name: &str, id: Option<u32>, default: bool) -> Result<Vec<u32>> {
    let key = format!("tokenizer.ggml.add_{name}_token");
    let wanted = metadata.boolean(&key)?;
    ensure!(id.is_some() || wanted != Some(true), Malformed, "{key} is set, but there is no {name}_token_id");
    Ok(id.filter(|_| wanted.unwrap_or(default)).into_iter().collect())
}

fn one_per_token<T: Clone>(name: &str, values: Option<Vec<T>>, default: T, tokens: &[&str]) -> Result<Vec<T>> {
    let mut values = values.unwrap_or_else(|| vec![default; tokens.len()]);
    let (found, wanted) = (values.len(), tokens.len());
    ensure!(found >= wanted, Malformed, "tokenizer.ggml.{name} has {found} entries for {wanted} tokens");
    values.truncate(wanted);
    Ok(values)
}

fn malformed(why: tokenizers::Error) -> Error {
    error!(Malformed, "the vocabulary is inconsistent: {why}")
}
