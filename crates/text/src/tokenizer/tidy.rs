//! What `transformers` does to a whole decoded text, done here a piece at a time.

use std::mem;

/// `clean_up_tokenization_spaces`: each of these loses its spaces, in this order.
const CLOSED_UP: [&str; 10] = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];

/// Holds back text that later text could change.
#[derive(Default)]
pub(super) struct Tidy {
    /// If the text is trimmed, the white space at its end so far.
    trailing: Option<String>,
    /// Nothing but white space has come yet.
    at_start: bool,
    /// For each of [`CLOSED_UP`], the start of a possible match.
    partial: Vec<String>,
}

impl Tidy {
    pub fn new(trims: bool, closes_up: bool, at_start: bool) -> Self {
        let partial = vec![String::new(); if closes_up { CLOSED_UP.len() } else { 0 }];
        Self { trailing: trims.then(String::new), at_start, partial }
    }

    /// Takes more text, and gives what is now certain. With `is_last`, that is all that remains.
    pub fn push(&mut self, mut text: String, is_last: bool) -> String {
        if let Some(trailing) = &mut self.trailing {
            let new = if self.at_start { text.trim_start() } else { &text };
            self.at_start &= new.is_empty();
            let (words, spaces) = new.split_at(new.trim_end().len());
            let certain = if words.is_empty() { String::new() } else { mem::take(trailing) + words };
            trailing.push_str(spaces);
            text = certain;
        }
        for (pattern, partial) in CLOSED_UP.iter().zip(&mut self.partial) {
            text.insert_str(0, partial);
            let tail = text.split(pattern).last().unwrap_or_default();
            let held = (1..pattern.len()).rfind(|&length| !is_last && tail.ends_with(&pattern[..length]));
            *partial = text.split_off(text.len() - held.unwrap_or(0));
            text = text.replace(pattern, pattern.trim());
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn pieces_are_tidied_as_their_whole() {
        let cases = (prop::collection::vec("( |  |'|n|t|s|ve|[.é]){0,3}", 0..10), any::<bool>());
        let property = |(pieces, trims): (Vec<String>, bool)| {
            let whole = if trims { pieces.concat().trim().to_owned() } else { pieces.concat() };
            let wanted = CLOSED_UP.iter().fold(whole, |text, pattern| text.replace(pattern, pattern.trim()));
            let mut tidy = Tidy::new(trims, true, true);
            let text: String = pieces.into_iter().map(|piece| tidy.push(piece, false)).collect();
            prop_assert_eq!(text + &tidy.push(String::new(), true), wanted);
            Ok(())
        };
        seeded(2000).run(&cases, property).unwrap();
    }
}
