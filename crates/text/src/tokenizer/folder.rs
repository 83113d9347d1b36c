//! Loads a Hugging Face folder: its vocabulary, and then what `transformers` lays over it.

use std::path::Path;

use hotshoe_params::read_text;
use hotshoe_tensor::{ErrorKind, Result, error};
use tokenizers::{AddedToken, DecoderWrapper, ModelWrapper};

use super::{
    Parts,
    class::Class,
    config::Config,
    decoder::Spelling,
    encoder::Encoder,
    languages::Languages,
    older_files,
    passage::Inputs,
    stages, tokenizer_json,
    turn_ends::{TURN_ENDS, only_ends_a_message},
};
use crate::chat::Templates;

/// What a folder's vocabulary files hold.
pub(super) struct Vocabulary {
    pub encoder: Encoder,
    /// Marian's, for the text that it translates.
    pub source: Option<Encoder>,
    pub spelling: Spelling,
    /// Not yet given to the encoders.
    pub added_tokens: Vec<AddedToken>,
}

impl Vocabulary {
    pub fn new(encoder: Encoder, decoder: Option<DecoderWrapper>) -> Self {
        Self { encoder, source: None, spelling: Spelling::new(decoder), added_tokens: Vec::new() }
    }
}

pub(super) fn load(folder: &Path) -> Result<Parts> {
    let config = Config::read(folder)?;
    let path = folder.join("tokenizer.json");
    let (mut vocabulary, origin) = match read_text(&path) {
        Ok(json) => {
            let vocabulary = tokenizer_json::parse(&json);
            (vocabulary.map_err(|why| error!(Malformed, "{}: {why}", path.display()))?, &*path)
        }
        Err(absence) if absence.kind() == ErrorKind::NotFound => (older_files::read(folder, &config, absence)?, folder),
        Err(error) => return Err(error),
    };
    let malformed = |why| error!(Malformed, "{}: {why}", origin.display());
    stages::follow_class(&mut vocabulary, &config).map_err(malformed)?;
    let Vocabulary { mut encoder, mut source, mut spelling, mut added_tokens } = vocabulary;

    added_tokens.extend(config.added_tokens(folder, &added_tokens)?);
    let named_tokens = config.named_tokens(&encoder, &added_tokens);
    for token in named_tokens.iter().map(|(_, token)| token.clone()).chain(config.unnamed_special_tokens()) {
        if !added_tokens.iter().any(|added| added.content == token.content) {
            added_tokens.push(token);
        }
    }
    if let Some(source) = &mut source {
        source.add_tokens(added_tokens.clone()).map_err(malformed)?;
    }
    encoder.add_tokens(added_tokens).map_err(malformed)?;

    let reader = source.as_mut().unwrap_or(&mut encoder);
    let languages = Languages::of(reader, &config);
    if origin == folder || config.class == Class::Nllb {
        reader.frame = stages::frame(reader, &config, &languages).map_err(malformed)?;
    }
    // `transformers` ignores this key for byte-pair models, where it would spoil the text.
    spelling.closes_up =
        config.flag("clean_up_tokenization_spaces") == Some(true) && !matches!(encoder.model, ModelWrapper::BPE(_));
    let inputs = Inputs {
        max_length: config.max_length(),
        truncates_start: config.text("truncation_side") == Some("left"),
        has_types: config.has_token_types(),
        source,
        languages,
    };

    let named_tokens: Vec<_> = named_tokens.into_iter().map(|(name, token)| (name, token.content)).collect();
    let id_of = |wanted| named_tokens.iter().find(|(name, _)| name == wanted).and_then(|(_, text)| encoder.id(text));
    let (bos_token, eos_token) = (id_of("bos_token"), id_of("eos_token"));
    let templates = Templates::from_folder(folder, config.get("chat_template"), named_tokens);
    let others = turn_ends(&encoder, &templates).filter(|&id| Some(id) != eos_token);
    let end_tokens = eos_token.into_iter().chain(others).collect();
    let vocabulary_size = encoder.vocabulary_size();
    Ok(Parts { vocabulary_size, bos_token, end_tokens, templates, encoder, spelling, inputs })
}

/// The well-known ends of a turn that are special tokens here, and that a chat template writes.
fn turn_ends(encoder: &Encoder, templates: &Templates) -> impl Iterator<Item = u32> {
    let is_used =
        |token: &&&str| templates.mention(token) && !only_ends_a_message(token, |other| encoder.id(other).is_some());
    let ids = TURN_ENDS.iter().filter(is_used).filter_map(|token| encoder.id(token));
    ids.filter(|&id| encoder.added_token(id).is_some_and(|token| token.special))
}
