//! The inputs of encoders: a passage of one or two texts, and the two sides of a translation.

use hotshoe_tensor::{Result, bail, ensure};

use super::{
    EncodeOptions, Tokenizer,
    encoder::Encoder,
    languages::{Languages, Marking},
};

/// A passage as an encoder takes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoded {
    /// The tokens, special ones included.
    pub ids: Vec<u32>,
    /// For each token, which text of a pair it belongs to. All are 0 for a model that is not told.
    pub types: Vec<u32>,
}

/// How a model wants its inputs.
#[derive(Default)]
pub(super) struct Inputs {
    pub max_length: Option<usize>,
    pub truncates_start: bool,
    pub has_types: bool,
    /// Where inputs have a vocabulary of their own, its encoder.
    pub source: Option<Encoder>,
    pub languages: Languages,
}

impl Tokenizer {
    /// The most tokens that the model was meant to take, if the tokenizer's config says.
    pub fn max_length(&self) -> Option<usize> {
        self.0.inputs.max_length
    }

    /// One text or a pair, with special tokens. With a `limit` on the total, the longer text loses tokens first.
    pub fn encode_passage(&self, first: &str, second: Option<&str>, limit: Option<usize>) -> Result<Encoded> {
        let frame = &self.reader().frame;
        let room = room(limit, frame.size(second.is_some()))?;
        let Some(second) = second else {
            let ids = frame.single(self.cut(&self.ids_to_cut(first, room)?, room));
            return Ok(Encoded { types: vec![0; ids.len()], ids });
        };
        // The shares depend on which is longer.
        let first = self.ids_to_cut(first, usize::MAX)?;
        let second = self.ids_to_cut(second, room.max(first.len()))?;
        let [first_room, second_room] = share(room, first.len(), second.len());
        let (ids, mut types) = frame.pair(self.cut(&first, first_room), self.cut(&second, second_room));
        if !self.0.inputs.has_types {
            types.fill(0);
        }
        Ok(Encoded { ids, types })
    }

    /// What an encoder-decoder reads, cut to `limit`. `language` is the one that such a text names: its own for
    /// M2M100 and NLLB, and the wanted one where [`Self::names_target_in_source`].
    pub fn encode_source(&self, text: &str, language: Option<&str>, limit: Option<usize>) -> Result<Vec<u32>> {
        let languages = &self.0.inputs.languages;
        let mut frame = self.reader().frame.clone();
        let ids = self.ids_to_cut(text, limit.unwrap_or(usize::MAX))?;
        if let Some(code) = language {
            let id = languages.id(code)?;
            let written = ids.first().and_then(|&first| languages.code(first));
            if let Some(written) = written.filter(|_| self.names_target_in_source()) {
                bail!(InvalidArgument, "the language is {code:?}, but the text starts with >>{written}<<; give one");
            }
            match frame.before.iter_mut().chain(&mut frame.after).find(|id| languages.code(**id).is_some()) {
                Some(default) => *default = id,
                None => frame.before.push(id),
            }
        }
        Ok(frame.single(self.cut(&ids, room(limit, frame.size(false))?)))
    }

    /// Text as a decoder writes it, with no special tokens added.
    pub fn encode_target(&self, text: &str) -> Result<Vec<u32>> {
        super::encode_with(&self.0.encoder, text, EncodeOptions::default().add_special_tokens(false))
    }

    /// The token of a language. `code` is bare, such as `fr` or `fra_Latn`, or spelled as the token is.
    pub fn language_id(&self, code: &str) -> Result<u32> {
        self.0.inputs.languages.id(code)
    }

    /// The codes that [`Self::language_id`] knows, in the order of their tokens.
    pub fn languages(&self) -> impl Iterator<Item = &str> {
        self.0.inputs.languages.codes()
    }

    /// Whether the wanted language is named at the start of the source, as in Marian, and not at the start of the
    /// decoder's tokens.
    pub fn names_target_in_source(&self) -> bool {
        self.0.inputs.languages.marking == Some(Marking::Arrows)
    }

    /// The encoder of the model's inputs.
    pub(super) fn reader(&self) -> &Encoder {
        self.0.inputs.source.as_ref().unwrap_or(&self.0.encoder)
    }

    /// The tokens of `text` with none added, or enough of them to be [`cut`](Self::cut) to `room`.
    fn ids_to_cut(&self, text: &str, room: usize) -> Result<Vec<u32>> {
        let text = if self.0.inputs.truncates_start { text } else { self.start_that_fills(text, room)? };
        self.encode(text, EncodeOptions::default().add_special_tokens(false))
    }

    fn cut<'a>(&self, ids: &'a [u32], room: usize) -> &'a [u32] {
        let excess = ids.len().saturating_sub(room);
        if self.0.inputs.truncates_start { &ids[excess..] } else { &ids[..ids.len() - excess] }
    }
}

/// What is left of `limit` for text.
fn room(limit: Option<usize>, special: usize) -> Result<usize> {
    let limit = limit.unwrap_or(usize::MAX);
    ensure!(limit >= special, InvalidArgument, "the limit is {limit} tokens, but the special ones need {special}");
    Ok(limit - special)
}

/// Divides `room` between texts of these lengths. The shorter has up to half, and the longer has the rest.
fn share(room: usize, first: usize, second: usize) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    if first <= second { [shorter, room - shorter] } else { [room - shorter, shorter] }
}

#[cfg(test)]
mod tests {
    use tokenizers::{Encoding, Token, TruncationParams, truncate_encodings};

    use super::share;

    #[test]
    fn a_pair_is_cut_as_in_the_tokenizers_library() {
        let text = |length| Encoding::from_tokens(vec![Token::new(0, String::new(), (0, 0)); length], 0);
        for [room, first, second] in (0..1000).map(|case| [case / 100, case / 10 % 10, case % 10]) {
            let params = TruncationParams { max_length: room, ..TruncationParams::default() };
            let (left, right) = truncate_encodings(text(first), Some(text(second)), &params).unwrap();
            let [first_room, second_room] = share(room, first, second);
            assert_eq!([first.min(first_room), second.min(second_room)], [left.len(), right.unwrap().len()]);
        }
    }
}
