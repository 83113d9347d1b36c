//! SentencePiece's own files and algorithms, for the models that `transformers` hands to that library.

mod character_map;
mod file;

use std::collections::HashMap;

use hotshoe_tensor::{Result, ensure};

pub(super) use self::file::ModelFile;
use self::{
    character_map::CharacterMap,
    file::{model_type, piece_type},
};
use super::sentencepiece::{SPACE, merge};

/// How much worse an unknown character scores than the rarest piece.
const UNKNOWN_PENALTY: f32 = 10.0;

/// Cuts text into pieces. Their ids are another file's business.
pub(super) struct Segmenter {
    /// A text may start with a piece such as `>>fra<<`, as Marian's do.
    pub reads_language: bool,
    character_map: CharacterMap,
    adds_space: bool,
    squeezes_spaces: bool,
    is_unigram: bool,
    falls_back_to_bytes: bool,
    scores: HashMap<String, f32>,
    /// Pieces that are always taken whole, the longest first.
    whole: Vec<String>,
    /// In bytes.
    longest_piece: usize,
    unknown_score: f32,
}

impl Segmenter {
    pub fn new(file: ModelFile) -> Result<Self> {
        let (trainer, normalizer) = (file.trainer.unwrap_or_default(), file.normalizer.unwrap_or_default());
        let kind = trainer.model_type();
        let is_known = [model_type::UNIGRAM, model_type::BPE].contains(&kind);
        ensure!(is_known, Unsupported, "model_type is {kind}, but must be 1 (unigram) or 2 (BPE)");
        ensure!(!trainer.whitespace_as_suffix, Unsupported, "treat_whitespace_as_suffix is not supported");

        let of_type = |kind| file.pieces.iter().filter(move |piece| piece.kind() == kind && !piece.text.is_empty());
        let mut scores: HashMap<_, _> =
            of_type(piece_type::NORMAL).map(|piece| (piece.text.clone(), piece.score)).collect();
        let mut whole: Vec<_> = of_type(piece_type::USER_DEFINED).map(|piece| piece.text.clone()).collect();
        whole.sort_by_key(|piece| std::cmp::Reverse(piece.len()));
        let unknown_score = scores.values().copied().fold(0.0, f32::min) - UNKNOWN_PENALTY;
        if kind == model_type::UNIGRAM {
            // No ordinary piece scores above zero, so these always win.
            scores.extend(whole.iter().map(|piece| (piece.clone(), 0.1 * (piece.len() - 1) as f32)));
        }
        Ok(Self {
            reads_language: false,
            character_map: CharacterMap::parse(&normalizer.character_map)?,
            adds_space: normalizer.add_dummy_prefix(),
            squeezes_spaces: normalizer.remove_extra_whitespaces(),
            is_unigram: kind == model_type::UNIGRAM,
            falls_back_to_bytes: trainer.byte_fallback,
            longest_piece: scores.keys().map(String::len).max().unwrap_or(0),
            unknown_score,
            scores,
            whole,
        })
    }

    pub fn pieces(&self, mut text: &str) -> Vec<String> {
        let mut pieces = Vec::new();
        if let Some(end) = (self.reads_language && text.starts_with(">>")).then(|| text.find("<<")).flatten() {
            pieces.push(text[..end + 2].to_owned());
            text = &text[end + 2..];
        }
        let text = self.normalize(text);
        let found = if self.is_unigram { self.likeliest_pieces(&text) } else { self.merged_pieces(&text) };
        // Unknown characters in a row become one piece, or else their bytes.
        let is_unknown = |piece: &str| !self.scores.contains_key(piece) && self.whole_at(piece).is_none();
        for run in found.chunk_by(|left, right| is_unknown(left) && is_unknown(right)) {
            if self.falls_back_to_bytes && is_unknown(run[0]) {
                pieces.extend(run.concat().bytes().map(|byte| format!("<0x{byte:02X}>")));
            } else {
                pieces.push(run.concat());
            }
        }
        pieces
    }

    fn whole_at(&self, text: &str) -> Option<&str> {
        self.whole.iter().map(String::as_str).find(|piece| text.starts_with(piece))
    }

    fn normalize(&self, mut text: &str) -> String {
        let mut mapped = String::from(if self.adds_space && !text.is_empty() { SPACE } else { "" });
        let mut follows_space = true;
        while !text.is_empty() {
            let whole = self.whole_at(text).map(|piece| (piece, piece.len()));
            let (replacement, length) = whole.unwrap_or_else(|| self.character_map.replace_start(text));
            for character in replacement.chars() {
                match character {
                    ' ' if follows_space && self.squeezes_spaces => {}
                    ' ' => mapped.push_str(SPACE),
                    _ => mapped.push(character),
                }
                follows_space = character == ' ';
            }
            text = &text[length..];
        }
        if self.squeezes_spaces {
            mapped.truncate(mapped.trim_end_matches(SPACE).len());
        }
        mapped
    }

    fn merged_pieces<'a>(&self, mut text: &'a str) -> Vec<&'a str> {
        let score = |piece: &str| self.scores.get(piece).copied();
        let next_whole =
            |text: &str| text.char_indices().find_map(|(at, _)| Some(at..at + self.whole_at(&text[at..])?.len()));
        let mut pieces = Vec::new();
        while let Some(whole) = next_whole(text) {
            pieces.extend(merge(&text[..whole.start], score));
            pieces.push(&text[whole.clone()]);
            text = &text[whole.end..];
        }
        pieces.extend(merge(text, score));
        pieces
    }

    /// Viterbi's algorithm. Sums are rounded as in SentencePiece, since that decides between "aa a" and "a aa".
    fn likeliest_pieces<'a>(&self, text: &'a str) -> Vec<&'a str> {
        // For each end, the score of the best way there and where its last piece starts.
        let mut best: Vec<Option<(f32, usize)>> = vec![None; text.len() + 1];
        for (start, first) in text.char_indices() {
            let so_far = best[start].map_or(0.0, |(score, _)| score);
            let first_end = start + first.len_utf8();
            let ends = first_end..=first_end.max(start + self.longest_piece);
            for (end, best) in ends.zip(&mut best[first_end..]) {
                let known = text.get(start..end).and_then(|piece| self.scores.get(piece).copied());
                let Some(score) = known.or((end == first_end).then_some(self.unknown_score)) else { continue };
                if best.is_none_or(|(other, _)| so_far + score > other) {
                    *best = Some((so_far + score, start));
                }
            }
        }
        let (mut pieces, mut end) = (Vec::new(), text.len());
        while let Some((_, start)) = best[end] {
            pieces.push(&text[start..end]);
            end = start;
        }
        pieces.reverse();
        pieces
    }
}
