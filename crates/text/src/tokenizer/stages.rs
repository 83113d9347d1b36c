//! The stages that a tokenizer's class decides, whatever its vocabulary file says.

use tokenizers::{
    ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, Result,
    normalizers::{self, Replace, replace::ReplacePattern},
    pre_tokenizers::{
        metaspace::{Metaspace, PrependScheme},
        sequence::Sequence,
        whitespace::WhitespaceSplit,
    },
};

use super::{
    class::Class, config::Config, decoder::Spelling, encoder::Encoder, folder::Vocabulary, frame::Frame,
    languages::Languages,
};

/// Sets how text is normalized and split, as `transformers` does for the class.
pub(super) fn follow_class(vocabulary: &mut Vocabulary, config: &Config) -> Result<()> {
    let Vocabulary { encoder, spelling, .. } = vocabulary;
    let has_characters = matches!(encoder.model, ModelWrapper::BPE(_)) && !spelling.is_byte_level();
    match config.class {
        Class::Bert | Class::MpNet => {
            if let Some(NormalizerWrapper::BertNormalizer(rules)) = &mut encoder.normalizer {
                rules.lowercase = config.flag("do_lower_case").unwrap_or(rules.lowercase);
                rules.strip_accents = config.flag("strip_accents").or(rules.strip_accents);
                rules.handle_chinese_chars =
                    config.flag("tokenize_chinese_chars").unwrap_or(rules.handle_chinese_chars);
            }
        }
        Class::Roberta | Class::Gpt2 | Class::Whisper => {
            if let Some(PreTokenizerWrapper::ByteLevel(rules)) = &mut encoder.pre_tokenizer {
                rules.add_prefix_space = config.flag("add_prefix_space").unwrap_or(rules.add_prefix_space);
            }
        }
        Class::T5 | Class::XlmRoberta if matches!(encoder.model, ModelWrapper::Unigram(_)) => {
            let is_bare = config.class == Class::XlmRoberta && config.flag("add_prefix_space") == Some(false);
            let spaces = Metaspace::new('▁', if is_bare { PrependScheme::Never } else { PrependScheme::Always }, true);
            encoder.normalizer = encoder.normalizer.take().and_then(character_map);
            encoder.pre_tokenizer = Some(Sequence::new(vec![WhitespaceSplit.into(), spaces.clone().into()]).into());
            *spelling = Spelling::new(Some(spaces.into()));
        }
        Class::Nllb if has_characters => {
            let one_space = Replace::new(ReplacePattern::Regex(" {2,}".into()), " ")?.into();
            let map = encoder.normalizer.take().and_then(character_map);
            encoder.normalizer = map.map(|map| normalizers::Sequence::new(vec![map, one_space]).into());
            encoder.pre_tokenizer = Some(Metaspace::default().into());
            *spelling = Spelling::new(Some(Metaspace::default().into()));
        }
        Class::Llama if has_characters && config.rebuilds_as_llama() => *spelling = rebuild_as_llama(encoder, config)?,
        _ => {}
    }
    Ok(())
}

/// SentencePiece's own step among a normalizer's.
fn character_map(normalizer: NormalizerWrapper) -> Option<NormalizerWrapper> {
    match normalizer {
        NormalizerWrapper::Sequence(steps) => steps.into_iter().find_map(character_map),
        NormalizerWrapper::Precompiled(_) => Some(normalizer),
        _ => None,
    }
}

/// Files from Llama 2's time put a space after every special token. `transformers` replaces their pipeline with
/// one that does so only if `legacy` is set.
fn rebuild_as_llama(encoder: &mut Encoder, config: &Config) -> Result<Spelling> {
    let scheme = match (config.flag("add_prefix_space"), config.flag("legacy")) {
        (Some(false), _) => PrependScheme::Never,
        (_, Some(true)) => PrependScheme::Always,
        _ => PrependScheme::First,
    };
    encoder.normalizer = None;
    encoder.pre_tokenizer = Some(Metaspace::new('▁', scheme, false).into());
    Spelling::sentencepiece(scheme != PrependScheme::Never)
}

/// The special tokens that the class puts around a text.
pub(super) fn frame(encoder: &Encoder, config: &Config, languages: &Languages) -> Result<Frame> {
    let id = |name: &str| {
        let text = config.token(name).unwrap_or_default();
        encoder.id(&text).ok_or_else(|| format!("the vocabulary lacks its {name}, {text:?}"))
    };
    let language = |default| languages.id(config.text("src_lang").unwrap_or(default)).map_err(|why| why.to_string());
    Ok(match config.class {
        Class::Bert => Frame::new(&[id("cls_token")?], &[id("sep_token")?], &[id("sep_token")?]),
        Class::MpNet | Class::Roberta | Class::XlmRoberta => {
            let (start, end) = (id("cls_token")?, id("sep_token")?);
            Frame::new(&[start], &[end, end], &[end])
        }
        Class::T5 => Frame::new(&[], &[id("eos_token")?], &[id("eos_token")?]),
        Class::Marian => Frame::new(&[], &[], &[id("eos_token")?]),
        Class::M2M100 => Frame::new(&[language("en")?], &[], &[id("eos_token")?]),
        Class::Nllb if config.flag("legacy_behaviour") == Some(true) => {
            Frame::new(&[], &[], &[id("eos_token")?, language("eng_Latn")?])
        }
        Class::Nllb => Frame::new(&[language("eng_Latn")?], &[], &[id("eos_token")?]),
        Class::Whisper => {
            let start = ["<|startoftranscript|>", "<|notimestamps|>"].iter().filter_map(|token| encoder.id(token));
            Frame::new(&Vec::from_iter(start), &[], &[id("eos_token")?])
        }
        Class::Gpt2 | Class::Qwen2 | Class::Llama | Class::Other => {
            let added = |name| (config.flag(&format!("add_{name}")) == Some(true)).then(|| id(name)).transpose();
            Frame::around(added("bos_token")?.as_slice(), added("eos_token")?.as_slice())
        }
    })
}
