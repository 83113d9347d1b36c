//! The way from ids to text. One token at a time is the only way, so streamed and whole decoding cannot differ.

use std::collections::HashSet;

use hotshoe_tensor::{Result, error, without_panic};
use tokenizers::{
    Decoder, DecoderWrapper,
    decoders::{byte_fallback::ByteFallback, fuse::Fuse, sequence::Sequence, strip::Strip},
    normalizers::Replace,
};

use super::{Tokenizer, sentencepiece::SPACE, tidy::Tidy};

/// How a vocabulary's tokens stand for text.
pub(super) struct Spelling {
    /// With none, tokens are words with spaces between them.
    decoder: Option<DecoderWrapper>,
    /// Each character of a token stands for one byte, as in GPT-2.
    byte_level: bool,
    /// A token such as `<0xE2>` stands for that byte.
    byte_fallback: bool,
    /// Ids that only fill the vocabulary up, and have no text.
    pub unused: HashSet<u32>,
    /// The space before punctuation and English contractions is dropped.
    pub closes_up: bool,
    /// When set, this follows each special token, what comes next starts as a text does, and the whole is trimmed.
    after_special: Option<&'static str>,
}

impl Spelling {
    pub fn new(decoder: Option<DecoderWrapper>) -> Self {
        let has = |wanted| decoder.as_ref().is_some_and(|decoder| has_step(decoder, wanted));
        Self {
            byte_level: has(|step| matches!(step, DecoderWrapper::ByteLevel(_))),
            byte_fallback: has(|step| matches!(step, DecoderWrapper::ByteFallback(_))),
            decoder,
            unused: HashSet::new(),
            closes_up: false,
            after_special: None,
        }
    }

    /// SentencePiece's spelling. `space_prefix` says that encoding puts a space before the text.
    pub fn sentencepiece(space_prefix: bool) -> tokenizers::Result<Self> {
        let mut steps = vec![Replace::new(SPACE, " ")?.into(), ByteFallback::new().into(), Fuse::new().into()];
        steps.extend(space_prefix.then(|| Strip::new(' ', 1, 0).into()));
        Ok(Self::new(Some(Sequence::new(steps).into())))
    }

    /// Marian's and M2M100's, which decode each stretch between special tokens on its own.
    pub fn stretches(after_special: &'static str) -> tokenizers::Result<Self> {
        Ok(Self { after_special: Some(after_special), ..Self::sentencepiece(true)? })
    }

    pub fn is_byte_level(&self) -> bool {
        self.byte_level
    }

    /// The bytes of a token of the model. Many vocabularies drop the space that the `first` token of a text has.
    fn bytes(&self, token: String, first: bool) -> tokenizers::Result<Vec<u8>> {
        if self.byte_level {
            return Ok(token.chars().map(byte_of).collect::<Option<_>>().unwrap_or_else(|| token.into_bytes()));
        }
        if let Some(byte) = fallback_byte(&token).filter(|byte| self.byte_fallback && !byte.is_ascii()) {
            return Ok(vec![byte]);
        }
        // A decoder only takes whole texts, so a later token is decoded behind a stand-in, which is then cut off.
        const STAND_IN: &str = "a";
        let tokens = if first { vec![token] } else { vec![STAND_IN.to_owned(), token] };
        let text = match &self.decoder {
            Some(decoder) => without_panic(|| decoder.decode(tokens))??,
            None => tokens.join(" "),
        };
        Ok(text.strip_prefix(if first { "" } else { STAND_IN }).unwrap_or(&text).into())
    }
}

fn has_step(decoder: &DecoderWrapper, wanted: fn(&DecoderWrapper) -> bool) -> bool {
    match decoder {
        DecoderWrapper::Sequence(sequence) => sequence.get_decoders().iter().any(|step| has_step(step, wanted)),
        step => wanted(step),
    }
}

/// Undoes GPT-2's alphabet, in which visible Latin-1 bytes are themselves and the other 68 count up from U+0100.
fn byte_of(character: char) -> Option<u8> {
    match u32::from(character) {
        code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7F) as u8),
        0x143 => Some(0xAD),
        _ => None,
    }
}

pub(super) fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

impl Tokenizer {
    pub(super) fn used_token(&self, id: u32) -> Option<String> {
        if self.0.spelling.unused.contains(&id) { None } else { self.0.encoder.token(id) }
    }

    /// The bytes of `token`, whose id is `id`.
    pub(super) fn spell(&self, id: u32, token: String, first: bool) -> Result<Vec<u8>> {
        // Added tokens are written plainly even in a byte-level vocabulary.
        if self.0.spelling.byte_level && self.0.encoder.added_token(id).is_some() {
            return Ok(token.into_bytes());
        }
        let bytes = self.0.spelling.bytes(token, first);
        bytes.map_err(|why| error!(Malformed, "the tokenizer cannot decode token {id}: {why}"))
    }
}

/// A text that is being decoded.
pub(crate) struct Decoding {
    tokenizer: Tokenizer,
    skip_special: bool,
    /// The exceptions to `skip_special`.
    pub shown_special: Vec<u32>,
    /// The next token starts a text.
    first: bool,
    tidy: Tidy,
    /// The start of a character whose last bytes are still to come.
    unfinished: Vec<u8>,
}

impl Decoding {
    /// Starts decoding the tokens that follow `earlier`.
    pub fn new(tokenizer: &Tokenizer, earlier: &[u32], skip_special: bool) -> Self {
        let mut decoding = Self {
            tokenizer: tokenizer.clone(),
            skip_special,
            shown_special: Vec::new(),
            first: true,
            tidy: Tidy::default(),
            unfinished: Vec::new(),
        };
        decoding.first = !earlier.iter().any(|&id| decoding.shown_token(id).is_some());
        let Spelling { after_special, closes_up, .. } = tokenizer.0.spelling;
        decoding.tidy = Tidy::new(after_special.is_some(), closes_up, decoding.first);
        decoding
    }

    /// Makes the text exactly the bytes of its tokens, with no space dropped.
    pub fn keep_spaces(&mut self) {
        (self.first, self.tidy) = (false, Tidy::default());
    }

    /// Appends to `text` the characters that `id` completes.
    pub fn push(&mut self, id: u32, text: &mut String) -> Result<()> {
        let Some(token) = self.shown_token(id) else { return Ok(()) };
        let mut bytes = self.tokenizer.spell(id, token, self.first)?;
        self.first = match self.tokenizer.0.spelling.after_special {
            Some(gap) if self.tokenizer.special_text(id).is_some() => {
                bytes.extend(gap.bytes());
                true
            }
            Some(_) => self.first && bytes.is_empty(),
            None => false,
        };
        self.unfinished.extend(bytes);
        let complete = self.unfinished.len() - unfinished_length(&self.unfinished);
        let characters = self.take(complete);
        text.push_str(&self.tidy.push(characters, false));
        Ok(())
    }

    /// Ends the text, giving up on an unfinished character.
    pub fn finish(&mut self, text: &mut String) {
        let characters = self.take(self.unfinished.len());
        text.push_str(&self.tidy.push(characters, true));
    }

    /// Whether `id` is a special token that leaves no text.
    pub fn skips(&self, id: u32) -> bool {
        self.skip_special && self.tokenizer.special_text(id).is_some() && !self.shown_special.contains(&id)
    }

    fn shown_token(&self, id: u32) -> Option<String> {
        if self.skips(id) { None } else { self.tokenizer.used_token(id) }
    }

    /// The first `length` unfinished bytes, as text.
    fn take(&mut self, length: usize) -> String {
        let mut text = String::new();
        for chunk in self.unfinished[..length].utf8_chunks() {
            text.push_str(chunk.valid());
            // SentencePiece marks each bad byte; byte-level decoders mark each bad sequence.
            let bad = chunk.invalid().len();
            let marks = if self.tokenizer.0.spelling.byte_fallback { bad } else { bad.min(1) };
            text.extend(std::iter::repeat_n(char::REPLACEMENT_CHARACTER, marks));
        }
        self.unfinished.drain(..length);
        text
    }
}

/// The number of final bytes that more bytes could turn into a character.
fn unfinished_length(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) { tail.len() } else { 0 }
}
