//! A short way through BERT's first stages, for words of plain ASCII.
//!
//! The stages of `tokenizers` track where each byte came from, which is most of their work. BERT's never look across
//! white space, and on ASCII they only lower the case and set punctuation apart.

use tokenizers::{NormalizerWrapper, PreTokenizerWrapper};

pub(super) struct PlainWords {
    lowercase: bool,
    /// For each byte, whether it is visible ASCII that starts no added token.
    is_plain: [bool; 256],
}

/// A part of a text, which can be encoded on its own.
pub(super) enum Stretch<'a> {
    /// Normalized, and split off already.
    Word(&'a str),
    /// For the full stages.
    Other(&'a str),
}

impl PlainWords {
    /// `None` unless the stages are BERT's and every added token is a word of ASCII.
    pub fn new<'a>(
        normalizer: Option<&NormalizerWrapper>,
        pre_tokenizer: Option<&PreTokenizerWrapper>,
        added_tokens: impl Iterator<Item = &'a String>,
    ) -> Option<Self> {
        let (NormalizerWrapper::BertNormalizer(rules), PreTokenizerWrapper::BertPreTokenizer(_)) =
            (normalizer?, pre_tokenizer?)
        else {
            return None;
        };
        let mut is_plain = std::array::from_fn(|byte| (byte as u8).is_ascii_graphic());
        for token in added_tokens {
            let first = token.bytes().next().filter(|_| token.bytes().all(|byte| byte.is_ascii_graphic()))?;
            is_plain[usize::from(first.to_ascii_lowercase())] = false;
            is_plain[usize::from(first.to_ascii_uppercase())] = false;
        }
        Some(Self { lowercase: rules.lowercase, is_plain })
    }

    /// Gives `visit` the stretches of `text` in order.
    pub fn split<E>(&self, text: &str, mut visit: impl FnMut(Stretch) -> Result<(), E>) -> Result<(), E> {
        let normalized = if self.lowercase { text.to_ascii_lowercase() } else { text.to_owned() };
        let (mut visited, mut start) = (0, 0);
        for chunk in normalized.split([' ', '\t', '\n', '\r']) {
            if !chunk.is_empty() && chunk.bytes().all(|byte| self.is_plain[usize::from(byte)]) {
                if !text[visited..start].bytes().all(|byte| byte.is_ascii_whitespace()) {
                    visit(Stretch::Other(&text[visited..start]))?;
                }
                let mut rest = chunk;
                while !rest.is_empty() {
                    let word_end = rest.bytes().position(|byte| byte.is_ascii_punctuation()).unwrap_or(rest.len());
                    let (word, after) = rest.split_at(word_end.max(1));
                    visit(Stretch::Word(word))?;
                    rest = after;
                }
                visited = start + chunk.len();
            }
            start += chunk.len() + 1;
        }
        if visited < text.len() { visit(Stretch::Other(&text[visited..])) } else { Ok(()) }
    }
}
