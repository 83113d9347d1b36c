//! SentencePiece's merge order, for vocabularies that come with scores and no merge list.
//!
//! A ranked merge list cannot stand in for the scores: among pairs of equal score SentencePiece takes the leftmost,
//! and Llama's vocabulary gives all its runs of spaces one score.

use std::{cmp::Ordering, collections::BinaryHeap};

use tokenizers::{Model, Result};

/// The character that stands for a space.
pub(super) const SPACE: &str = "▁";

pub(super) struct SentencePiece {
    /// One for each id.
    pub scores: Vec<f32>,
    /// Stands for a character whose bytes have no tokens.
    pub unknown: Option<u32>,
}

/// Two neighbouring pieces, `text[start..middle]` and `text[middle..end]`, that together spell a token.
struct Pair {
    score: f32,
    start: usize,
    middle: usize,
    end: usize,
}

impl SentencePiece {
    /// Appends the ids of `text`.
    pub fn encode(&self, text: &str, vocabulary: &impl Model, ids: &mut Vec<u32>) -> Result<()> {
        for piece in merge(text, |piece| self.scores.get(vocabulary.token_to_id(piece)? as usize).copied()) {
            match vocabulary.token_to_id(piece) {
                Some(id) => ids.push(id),
                None => ids.extend(self.fall_back(piece, vocabulary)?),
            }
        }
        Ok(())
    }

    /// The ids of a character that is not a token.
    fn fall_back(&self, character: &str, vocabulary: &impl Model) -> Result<Vec<u32>> {
        let bytes: Option<_> =
            character.bytes().map(|byte| vocabulary.token_to_id(&format!("<0x{byte:02X}>"))).collect();
        Ok(bytes.or(self.unknown.map(|id| vec![id])).ok_or_else(|| format!("no token stands for {character:?}"))?)
    }
}

/// From single characters, joins the best pair until no pair spells something that has a score.
pub(super) fn merge(text: &str, score: impl Fn(&str) -> Option<f32>) -> Vec<&str> {
    let pair = |start, middle, end| Some(Pair { score: score(&text[start..end])?, start, middle, end });

    // The pieces, as a linked list over byte offsets. `end_of` is `None` where no piece starts.
    let mut end_of = vec![None; text.len() + 1];
    let mut start_of = vec![None; text.len() + 1];
    let mut pairs = BinaryHeap::new();
    for (start, character) in text.char_indices() {
        let end = start + character.len_utf8();
        (end_of[start], start_of[end]) = (Some(end), Some(start));
        pairs.extend(start_of[start].and_then(|previous| pair(previous, start, end)));
    }

    while let Some(Pair { start, middle, end, .. }) = pairs.pop() {
        let both_still_exist = end_of[start] == Some(middle) && end_of[middle] == Some(end);
        if both_still_exist {
            (end_of[start], end_of[middle], start_of[end]) = (Some(end), None, Some(start));
            pairs.extend(start_of[start].and_then(|previous| pair(previous, start, end)));
            pairs.extend(end_of[end].and_then(|next| pair(start, end, next)));
        }
    }

    let (mut pieces, mut start) = (Vec::new(), 0);
    while let Some(end) = end_of[start] {
        pieces.push(&text[start..end]);
        start = end;
    }
    pieces
}

impl Ord for Pair {
    /// The greatest pair has the highest score and, among equals, lies furthest left.
    fn cmp(&self, other: &Self) -> Ordering {
        // Adding zero turns -0.0, which SentencePiece writes, into 0.0.
        (self.score + 0.0).total_cmp(&(other.score + 0.0)).then(other.start.cmp(&self.start))
    }
}

impl PartialOrd for Pair {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Pair {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Pair {}
