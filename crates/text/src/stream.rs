//! Generated tokens to text that is safe to show as it arrives.

use std::mem;

use hotshoe_tensor::Result;

use crate::{Tokenizer, tokenizer::Decoding};

/// Turns generated ids into pieces of text that continue the prompt, without special tokens.
///
/// No piece ends inside a character or holds any part of a stop string that is then met. The work for a token does
/// not grow with the text before it.
pub struct TextStream {
    tokenizer: Tokenizer,
    decoding: Decoding,
    stops: Vec<String>,
    /// Text that may be the start of a stop string.
    held: String,
    /// The number of coming tokens that cannot stop the stream.
    protected_tokens: usize,
    stopped: bool,
}

impl TextStream {
    /// A stream of the tokens that follow `prompt`. It ends at the first of the `stop` strings; one that spells a
    /// special token ends it at that token too.
    pub fn new(tokenizer: &Tokenizer, prompt: &[u32], stop: &[String]) -> Self {
        Self {
            tokenizer: tokenizer.clone(),
            decoding: Decoding::new(tokenizer, prompt, true),
            stops: stop.iter().filter(|stop| !stop.is_empty()).cloned().collect(),
            held: String::new(),
            protected_tokens: 0,
            stopped: false,
        }
    }

    /// Makes a stop string that is complete within the first `count` tokens ordinary text.
    #[must_use]
    pub fn min_tokens(self, count: usize) -> Self {
        Self { protected_tokens: count, ..self }
    }

    /// Keeps the space that SentencePiece drops from the first word after an empty prompt. The text is then exactly
    /// the bytes of its tokens, which is what a constraint holds to a pattern.
    #[must_use]
    pub fn verbatim(mut self) -> Self {
        self.decoding.keep_spaces();
        self
    }

    /// Makes text of the special tokens that spell one of `markers`.
    pub(crate) fn showing<'a>(mut self, markers: impl Iterator<Item = &'a str>) -> Self {
        self.decoding.shown_special = markers.filter_map(|marker| self.tokenizer.special_id(marker)).collect();
        self
    }

    /// Takes the next token, and gives the text that is now safe to show.
    pub fn push(&mut self, token: u32) -> Result<String> {
        if self.stopped {
            return Ok(String::new());
        }
        let searched = self.held.len();
        self.decoding.push(token, &mut self.held)?;
        if self.protected_tokens > 0 {
            self.protected_tokens -= 1;
        } else if self.is_hidden_stop(token) {
            let rest = self.finish();
            self.stopped = true;
            return Ok(rest);
        } else if self.cut_at_stop(searched) {
            return Ok(mem::take(&mut self.held));
        }
        let undecided = self.held.split_off(self.start_of_possible_stop());
        Ok(mem::replace(&mut self.held, undecided))
    }

    /// Whether a stop string was met. It and what followed it were dropped.
    pub fn stopped(&self) -> bool {
        self.stopped
    }

    /// Gives what was held back, once no more tokens will come. An unfinished character becomes U+FFFD.
    pub fn finish(&mut self) -> String {
        if !self.stopped {
            let searched = self.held.len();
            self.decoding.finish(&mut self.held);
            self.cut_at_stop(searched);
        }
        mem::take(&mut self.held)
    }

    fn is_hidden_stop(&self, token: u32) -> bool {
        let text = self.tokenizer.special_text(token).filter(|_| self.decoding.skips(token));
        text.is_some_and(|text| self.stops.iter().any(|stop| stop == text))
    }

    /// Stops at the earliest stop string that ends after the first `searched` held bytes, if there is one.
    fn cut_at_stop(&mut self, searched: usize) -> bool {
        let starts = self.stops.iter().filter_map(|stop| {
            let from = self.held.ceil_char_boundary((searched + 1).saturating_sub(stop.len()));
            Some(from + self.held[from..].find(stop)?)
        });
        if let Some(start) = starts.min() {
            self.held.truncate(start);
            self.stopped = true;
        }
        self.stopped
    }

    /// Where the longest tail of the held text begins that more text could turn into a stop string.
    fn start_of_possible_stop(&self) -> usize {
        let could_grow = |tail: &str| self.stops.iter().any(|stop| stop.len() > tail.len() && stop.starts_with(tail));
        let mut starts = self.held.char_indices().map(|(start, _)| start);
        starts.find(|&start| could_grow(&self.held[start..])).unwrap_or(self.held.len())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{END, byte_level, bytes, seeded, sentencepiece};

    fn pieces(mut stream: TextStream, tokens: &[u32]) -> (Vec<String>, bool) {
        let mut pieces: Vec<_> = tokens.iter().map(|&token| stream.push(token).unwrap()).collect();
        pieces.push(stream.finish());
        (pieces, stream.stopped())
    }

    fn stream(tokenizer: &Tokenizer, stop: &[&str]) -> TextStream {
        TextStream::new(tokenizer, &[], &Vec::from_iter(stop.iter().map(|stop| stop.to_string())))
    }

    #[test]
    fn a_character_is_held_until_its_last_byte() {
        for tokenizer in [byte_level(&[]), sentencepiece(&[])] {
            assert_eq!(pieces(stream(&tokenizer, &[]), &bytes("a🙂")).0, ["a", "", "", "", "🙂", ""]);
        }
    }

    #[test]
    fn an_unfinished_character_is_marked_at_the_end() {
        let cut = &bytes("a🙂")[..3];
        assert_eq!(pieces(stream(&byte_level(&[]), &[]), cut).0, ["a", "", "", "\u{FFFD}"]);
        assert_eq!(pieces(stream(&sentencepiece(&[]), &[]), cut).0, ["a", "", "", "\u{FFFD}\u{FFFD}"]);
    }

    #[test]
    fn only_a_possible_start_of_a_stop_is_held() {
        let tokenizer = byte_level(&[]);
        let (shown, stopped) = pieces(stream(&tokenizer, &["END"]), &bytes("aENxEENDb"));
        assert_eq!(shown, ["a", "", "", "ENx", "", "E", "", "", "", ""]);
        assert!(stopped);

        let (shown, stopped) = pieces(stream(&tokenizer, &["END"]), &bytes("aEN"));
        assert_eq!(shown, ["a", "", "", "EN"]);
        assert!(!stopped);
    }

    #[test]
    fn text_before_a_stop_inside_a_token_is_kept() {
        let tokenizer = byte_level(&[b"?\nmore"]);
        assert_eq!(pieces(stream(&tokenizer, &["\n"]), &[256]), (vec!["?".into(), String::new()], true));
    }

    #[test]
    fn stops_wait_for_min_tokens() {
        let tokenizer = byte_level(&[]);
        let text = |stop, count| pieces(stream(&tokenizer, stop).min_tokens(count), &bytes("xabyabz")).0.concat();
        assert_eq!(text(&["ab"], 2), "x");
        assert_eq!(text(&["ab"], 3), "xaby");
        assert_eq!(text(&["ab"], 6), "xabyabz");
        // The first "a" is still held for the longer stop when the protection ends.
        assert_eq!(text(&["a", "abc"], 2), "xaby");
    }

    #[test]
    fn special_tokens_are_hidden_but_can_be_stops() {
        let tokenizer = byte_level(&[]);
        let tokens = [u32::from(b'a'), 256, u32::from(b'b'), 9999];
        assert_eq!(pieces(stream(&tokenizer, &[]), &tokens).0.concat(), "ab");
        let (shown, stopped) = pieces(stream(&tokenizer, &[END, "ab"]), &tokens);
        assert_eq!((shown.concat().as_str(), stopped), ("a", true));
    }

    #[test]
    fn a_leading_space_is_kept_after_a_prompt() {
        let tokenizer = sentencepiece(&["▁one", "▁two"]);
        let text = |prompt| pieces(TextStream::new(&tokenizer, prompt, &[]), &[257, 256]).0.concat();
        assert_eq!(text(&[256]), " two one");
        assert_eq!(text(&[]), "two one");
        assert_eq!(text(&[258]), "two one", "the prompt is only a special token");
    }

    const FRAGMENTS: [&[u8]; 8] = [b"a", b"b", b"ab", b"aab", b"\xC3", b"\xA9a", b"b\xF0\x9F", b"\x99\x82\xC3"];

    #[test]
    fn any_tokens_stream_as_their_bytes_cut_at_the_first_stop() {
        let tokenizer = byte_level(&[b"ab", b"aab", b"\xA9a", b"b\xF0\x9F", b"\x99\x82\xC3"]);
        let ids = [97, 98, 256, 257, 0xC3, 258, 259, 260];
        let cases = (prop::collection::vec(0..ids.len(), 0..24), prop::collection::vec("[abé🙂]{1,4}", 0..3));
        let property = |(choices, stops): (Vec<usize>, Vec<String>)| {
            let text_of = |count| {
                let bytes: Vec<u8> = choices[..count].iter().flat_map(|&choice| FRAGMENTS[choice]).copied().collect();
                String::from_utf8_lossy(&bytes).into_owned()
            };
            let cut = (0..=choices.len()).map(text_of).find_map(|text| {
                let start = stops.iter().filter_map(|stop| text.find(stop)).min()?;
                Some(text[..start].to_owned())
            });
            let tokens: Vec<u32> = choices.iter().map(|&choice| ids[choice]).collect();
            prop_assert_eq!(tokenizer.decode(&tokens, true).unwrap(), text_of(choices.len()));

            let (shown, stopped) = pieces(TextStream::new(&tokenizer, &[], &stops), &tokens);
            prop_assert_eq!(stopped, cut.is_some());
            prop_assert_eq!(shown.concat(), cut.unwrap_or_else(|| text_of(choices.len())));
            Ok(())
        };
        seeded(2000).run(&cases, property).unwrap();
    }
}
