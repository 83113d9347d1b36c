//! Reads the vocabulary of a folder that has no `tokenizer.json`. The class says which files hold it.

use std::path::Path;

use hotshoe_params::{read_json, read_text};
use hotshoe_tensor::{Error, ErrorKind, Result, error};
use tokenizers::{
    AddedToken, decoders,
    models::{
        bpe::{Merges, Vocab},
        unigram::Unigram,
        wordlevel::WordLevel,
        wordpiece::WordPiece,
    },
    normalizers::{BertNormalizer, NFC, Precompiled},
    pre_tokenizers::{bert::BertPreTokenizer, byte_level::ByteLevel},
};

use super::{
    class::Class,
    config::Config,
    decoder::Spelling,
    encoder::{Encoder, Splitter, byte_pair_model, parse_merge},
    folder::Vocabulary,
    languages::m2m100_tokens,
    split_rules::SplitRule,
    spm::{ModelFile, Segmenter},
};

/// `absence` is the error that `tokenizer.json` gave.
pub(super) fn read(folder: &Path, config: &Config, absence: Error) -> Result<Vocabulary> {
    let files = Files { folder, config };
    let vocabulary = match config.class {
        Class::Bert | Class::MpNet => files.word_pieces(),
        Class::Gpt2 | Class::Qwen2 | Class::Roberta | Class::Whisper => files.byte_pairs(),
        Class::T5 => files.t5(),
        Class::XlmRoberta | Class::Nllb => files.fairseq(),
        Class::M2M100 => files.m2m100(),
        Class::Marian => files.marian(),
        Class::Llama | Class::Other => {
            return Err(error!(NotFound, "{absence}; `save_pretrained` in transformers writes this file"));
        }
    };
    vocabulary.map_err(|why| match why.downcast::<Error>() {
        Ok(error) if error.kind() == ErrorKind::NotFound => {
            error!(NotFound, "{error}; it is needed where there is no tokenizer.json")
        }
        Ok(error) => *error,
        Err(why) => error!(Malformed, "{}: unusable tokenizer: {why}", folder.display()),
    })
}

struct Files<'a> {
    folder: &'a Path,
    config: &'a Config,
}

impl Files<'_> {
    fn word_pieces(&self) -> tokenizers::Result<Vocabulary> {
        let lines = read_text(&self.folder.join("vocab.txt"))?;
        let vocabulary: Vocab = lines.lines().map(|line| line.trim_end().to_owned()).zip(0..).collect();
        let unknown = self.unknown_in(&vocabulary, "vocab.txt")?;
        let mut encoder = Encoder::new(WordPiece::builder().vocab(vocabulary).unk_token(unknown).build()?.into());
        encoder.normalizer = Some(BertNormalizer::default().into());
        encoder.pre_tokenizer = Some(BertPreTokenizer.into());
        Ok(Vocabulary::new(encoder, Some(decoders::wordpiece::WordPiece::default().into())))
    }

    fn byte_pairs(&self) -> tokenizers::Result<Vocabulary> {
        let vocabulary = self.ids("vocab.json")?;
        let lines = read_text(&self.folder.join("merges.txt"))?;
        let lines = lines.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
        let model = lines.map(parse_merge).collect::<Result<_, _>>().and_then(|merges| {
            // The builder checks the merges against the vocabulary.
            byte_pair_model(vocabulary, merges)?.build()
        });
        let mut encoder = Encoder::new(model.map_err(|why| format!("merges.txt: {why}"))?.into());
        encoder.pre_tokenizer = Some(ByteLevel::new(false, true, true).into());
        if self.config.class == Class::Qwen2 {
            encoder.normalizer = Some(NFC.into());
            encoder.pre_tokenizer = Some(SplitRule::named("qwen2")?.pre_tokenizer()?);
        }
        // RoBERTa's mask stands for a word with the space before it.
        let mask = self.config.token("mask_token").filter(|mask| encoder.id(mask).is_some());
        let added_tokens = Vec::from_iter(mask.map(|mask| AddedToken::from(mask, true).lstrip(true)));
        Ok(Vocabulary { added_tokens, ..Vocabulary::new(encoder, Some(ByteLevel::default().into())) })
    }

    /// The sentinels `<extra_id_N>` follow the pieces, the highest first.
    fn t5(&self) -> tokenizers::Result<Vocabulary> {
        const MOST_SENTINELS: u64 = 100_000;
        let file = ModelFile::read(&self.folder.join("spiece.model"))?;
        let count = self.config.get("extra_ids").and_then(|count| count.as_u64()).unwrap_or(100);
        if count > MOST_SENTINELS {
            return Err(format!("extra_ids is {count}, but must be at most {MOST_SENTINELS}").into());
        }
        let sentinels = Vec::from_iter((0..count).rev().map(|number| format!("<extra_id_{number}>")));
        let pieces = file.scored_pieces().chain(sentinels.iter().map(|token| (token.clone(), 0.0)));
        let encoder = Encoder::new(Unigram::from(pieces.collect(), Some(2), false)?.into());
        with_character_map(encoder, &file, sentinels)
    }

    /// Fairseq puts four special tokens in the place of SentencePiece's three, so each piece's id is one higher.
    fn fairseq(&self) -> tokenizers::Result<Vocabulary> {
        let file = ModelFile::read(&self.folder.join("sentencepiece.bpe.model"))?;
        let token = |name| self.config.token(name).unwrap_or_default();
        let special = ["bos_token", "pad_token", "eos_token", "unk_token"].map(|name| (token(name), 0.0));
        let pieces = special.into_iter().chain(file.scored_pieces().skip(3));
        if self.config.class == Class::XlmRoberta {
            let model = Unigram::from(pieces.chain([(token("mask_token"), 0.0)]).collect(), Some(3), false)?;
            return with_character_map(Encoder::new(model.into()), &file, Vec::new());
        }
        let pieces: Vec<String> = pieces.map(|(piece, _)| piece).collect();
        let vocabulary: Vocab = pieces.iter().cloned().zip(0..).collect();
        let merges = implied_merges(&pieces, &vocabulary);
        let model = byte_pair_model(vocabulary, merges)?.unk_token(token("unk_token")).fuse_unk(true).build()?;
        // NLLB's languages come before its mask, unless the config gives the ids.
        let listed = self.config.unnamed_special_tokens().map(|token| token.content).chain([token("mask_token")]);
        let added = if self.config.get("added_tokens_decoder").is_some() { Vec::new() } else { listed.collect() };
        with_character_map(Encoder::new(model.into()), &file, added)
    }

    fn m2m100(&self) -> tokenizers::Result<Vocabulary> {
        let encoder = self.piece_encoder("sentencepiece.bpe.model", "vocab.json")?;
        let added_tokens = m2m100_tokens(self.config).map(|token| AddedToken::from(token, true)).collect();
        Ok(Vocabulary { encoder, source: None, spelling: Spelling::stretches("")?, added_tokens })
    }

    fn marian(&self) -> tokenizers::Result<Vocabulary> {
        let is_separate = self.config.flag("separate_vocabs") == Some(true);
        let source = self.piece_encoder("source.spm", "vocab.json")?;
        let encoder = self.piece_encoder("target.spm", if is_separate { "target_vocab.json" } else { "vocab.json" })?;
        Ok(Vocabulary { encoder, source: Some(source), spelling: Spelling::stretches(" ")?, added_tokens: Vec::new() })
    }

    /// An encoder whose pieces come from the SentencePiece file `model`, and their ids from the JSON file `ids`.
    fn piece_encoder(&self, model: &str, ids: &str) -> tokenizers::Result<Encoder> {
        let segmenter = Segmenter::new(ModelFile::read(&self.folder.join(model))?);
        let mut segmenter = segmenter.map_err(|error| error.within(self.folder.join(model).display()))?;
        segmenter.reads_language = self.config.class == Class::Marian;
        let vocabulary = self.ids(ids)?;
        let unknown = self.unknown_in(&vocabulary, ids)?;
        let mut encoder = Encoder::new(WordLevel::builder().vocab(vocabulary).unk_token(unknown).build()?.into());
        encoder.splitter = Splitter::Pieces(Box::new(segmenter));
        Ok(encoder)
    }

    fn ids(&self, name: &str) -> tokenizers::Result<Vocab> {
        let ids = serde_json::from_value(read_json(&self.folder.join(name))?);
        Ok(ids.map_err(|why| format!("{name} must map tokens to ids: {why}"))?)
    }

    fn unknown_in(&self, vocabulary: &Vocab, file: &str) -> tokenizers::Result<String> {
        let unknown = self.config.token("unk_token").unwrap_or_default();
        if !vocabulary.contains_key(&unknown) {
            return Err(format!("{file} lacks the unk_token, {unknown:?}").into());
        }
        Ok(unknown)
    }
}

/// The class sets the remaining stages.
fn with_character_map(mut encoder: Encoder, file: &ModelFile, special: Vec<String>) -> tokenizers::Result<Vocabulary> {
    if !file.character_map().is_empty() {
        encoder.normalizer = Some(Precompiled::from(file.character_map())?.into());
    }
    let added_tokens = special.into_iter().map(|token| AddedToken::from(token, true)).collect();
    Ok(Vocabulary { added_tokens, ..Vocabulary::new(encoder, None) })
}

/// Each way to join two pieces into a third. SentencePiece lists its pieces in the order of their merges.
fn implied_merges(pieces: &[String], vocabulary: &Vocab) -> Merges {
    let halves = pieces.iter().flat_map(|piece| piece.char_indices().skip(1).map(|(cut, _)| piece.split_at(cut)));
    let known = halves.filter(|(left, right)| vocabulary.contains_key(*left) && vocabulary.contains_key(*right));
    known.map(|(left, right)| (left.to_owned(), right.to_owned())).collect()
}
