//! The way from text to ids: cut out added tokens, normalize, split into words, merge each word into tokens.

use std::{collections::HashMap, ops::Range};

use tokenizers::{
    AddedToken, AddedVocabulary, Model, ModelWrapper, NormalizerWrapper, OffsetReferential, OffsetType, PreTokenizer,
    PreTokenizerWrapper, Result,
    models::bpe::{BpeBuilder, Merges, Vocab},
};

use super::{
    EncodeOptions,
    frame::Frame,
    plain_words::{PlainWords, Stretch},
    sentencepiece::SentencePiece,
    spm::Segmenter,
};

/// What turns a word into tokens. For all but the first, the encoder's model only holds the vocabulary.
pub(super) enum Splitter {
    Model,
    /// The scores in a GGUF file.
    Scores(SentencePiece),
    /// A SentencePiece model.
    Pieces(Box<Segmenter>),
}

/// The stages of a `tokenizers` pipeline. They are held apart, and not in a `tokenizers::Tokenizer`, so that
/// `parse_special` can differ between calls on one shared vocabulary. None of them starts a thread.
pub(super) struct Encoder {
    pub normalizer: Option<NormalizerWrapper>,
    pub pre_tokenizer: Option<PreTokenizerWrapper>,
    pub model: ModelWrapper,
    pub splitter: Splitter,
    /// What `add_special_tokens` adds.
    pub frame: Frame,
    added: AddedVocabulary,
    /// The same tokens, set to leave the special ones in the text.
    added_without_special: AddedVocabulary,
    plain_words: Option<PlainWords>,
}

impl Encoder {
    pub fn new(model: ModelWrapper) -> Self {
        Self {
            normalizer: None,
            pre_tokenizer: None,
            model,
            splitter: Splitter::Model,
            frame: Frame::around(&[], &[]),
            added: AddedVocabulary::new(),
            added_without_special: AddedVocabulary::new(),
            plain_words: None,
        }
    }

    /// Adds tokens that are matched whole. Those that the model lacks get the next free ids, and a token that is
    /// added again takes the later flags. Set the normalizer and the pre-tokenizer first.
    pub fn add_tokens(&mut self, tokens: Vec<AddedToken>) -> Result<()> {
        self.added.add_tokens(tokens, &self.model, self.normalizer.as_ref())?;
        self.added_without_special = self.added.clone();
        self.added_without_special.set_encode_special_tokens(true);
        self.plain_words =
            PlainWords::new(self.normalizer.as_ref(), self.pre_tokenizer.as_ref(), self.added.get_vocab().keys());
        Ok(())
    }

    pub fn encode(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        let added = if options.parse_special { &self.added } else { &self.added_without_special };
        let mut ids = if options.add_special_tokens { self.frame.before.clone() } else { Vec::new() };
        match &self.plain_words {
            Some(plain_words) => plain_words.split(text, |stretch| match stretch {
                Stretch::Word(word) => self.split(word, &mut ids),
                Stretch::Other(text) => self.run_stages(text, added, &mut ids),
            })?,
            None => self.run_stages(text, added, &mut ids)?,
        }
        if options.add_special_tokens {
            ids.extend(&self.frame.after);
        }
        Ok(ids)
    }

    fn run_stages(&self, text: &str, added: &AddedVocabulary, ids: &mut Vec<u32>) -> Result<()> {
        let mut words = added.extract_and_normalize(self.normalizer.as_ref(), text);
        if let Some(pre_tokenizer) = &self.pre_tokenizer {
            pre_tokenizer.pre_tokenize(&mut words)?;
        }

        // Text repeats its words. The model's own cache is off, as it is per thread and outlives the model.
        let mut merged = HashMap::<&str, Range<usize>>::new();
        for (word, _, added_tokens) in words.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            let start = ids.len();
            if let Some(tokens) = added_tokens {
                ids.extend(tokens.iter().map(|token| token.id));
            } else if let Some(earlier) = merged.get(word).cloned() {
                ids.extend_from_within(earlier);
            } else {
                self.split(word, ids)?;
                merged.insert(word, start..ids.len());
            }
        }
        Ok(())
    }

    fn split(&self, word: &str, ids: &mut Vec<u32>) -> Result<()> {
        let mut look_up =
            |text: &str| self.model.tokenize(text).map(|found| ids.extend(found.iter().map(|token| token.id)));
        match &self.splitter {
            Splitter::Model => look_up(word),
            Splitter::Pieces(segmenter) => segmenter.pieces(word).iter().try_for_each(|piece| look_up(piece)),
            Splitter::Scores(scores) => scores.encode(word, &self.model, ids),
        }
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.added.token_to_id(token, &self.model)
    }

    /// The token as the vocabulary spells it.
    pub fn token(&self, id: u32) -> Option<String> {
        self.added.simple_id_to_token(id).or_else(|| self.model.id_to_token(id))
    }

    pub fn added_token(&self, id: u32) -> Option<&AddedToken> {
        self.added.get_added_tokens_decoder().get(&id)
    }

    pub fn added_vocabulary(&self) -> HashMap<String, u32> {
        self.added.get_vocab().iter().map(|(token, &id)| (token.clone(), id)).collect()
    }

    /// One more than the highest id. Some vocabularies skip ids.
    pub fn vocabulary_size(&self) -> usize {
        let ids = self.model.get_vocab().into_values().chain(self.added.get_vocab().values().copied());
        ids.max().map_or(0, |id| id as usize + 1)
    }
}

/// Starts a byte-pair model.
pub(super) fn byte_pair_model(vocabulary: Vocab, merges: Merges) -> Result<BpeBuilder> {
    // The builder reports other unknown merges itself, but panics on one that is longer than every token.
    let longest = vocabulary.keys().map(String::len).max().unwrap_or(0);
    if let Some((left, right)) = merges.iter().find(|(left, right)| left.len() + right.len() > longest) {
        return Err(format!("the merge of {left:?} and {right:?} is not in the vocabulary").into());
    }
    Ok(BpeBuilder::new().vocab_and_merges(vocabulary, merges).cache_capacity(0))
}

/// Reads a merge written as `left right`.
pub(super) fn parse_merge(merge: &str) -> Result<(String, String)> {
    // The left token may itself begin with a space.
    let (space, _) = (merge.char_indices().skip(1).find(|&(_, character)| character == ' '))
        .ok_or_else(|| format!("the merge {merge:?} is not two tokens with a space between them"))?;
    Ok((merge[..space].to_owned(), merge[space + 1..].to_owned()))
}
