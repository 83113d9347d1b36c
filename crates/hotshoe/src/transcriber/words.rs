//! Groups a window's tokens into words, and gives them times.

use std::ops::Range;

use hotshoe_audio::Attention;
use hotshoe_tensor::Result;

use super::{
    Segment, Transcript, Word,
    job::{Job, seconds},
    languages,
    window::Window,
};

/// Marks that belong to the word after them, and to the word before.
const OPENING: &str = "\"'“‘„«¿¡([{-「『（《";
const CLOSING: &str = "\"'”’».,!?:;…)]}。，！？：；、」』）》";
const SENTENCE_ENDS: [char; 6] = ['.', '!', '?', '。', '！', '？'];
/// The most seconds that count as a typical word's.
const SLOWEST_PACE: f64 = 0.7;

/// A word before it has times.
#[derive(Debug, Default)]
struct Group {
    text: String,
    /// The tokens that are spoken, which its marks are not.
    tokens: Range<usize>,
    is_only_opening: bool,
}

impl Window<'_> {
    /// Gives words to `segments`, which hold the window's first tokens and last `frames`, and fits their times to those.
    pub fn add_words(
        &self,
        segments: &mut [Segment],
        logprobs: &[f32],
        frames: usize,
        so_far: &Transcript,
    ) -> Result<()> {
        let Job { model, tokenizer, .. } = self.job;
        let is_text = |token: &u32| model.vocabulary.is_text(*token);
        let all = segments.iter().flat_map(|segment| &segment.token_ids).copied().zip(logprobs);
        let (text, logprobs): (Vec<u32>, Vec<f32>) = all.filter(|(token, _)| is_text(token)).unzip();
        if text.is_empty() {
            return Ok(());
        }
        let bounds = self.token_bounds(&text, frames, &so_far.language)?;

        let mut first = 0;
        for segment in segments.iter_mut() {
            let spellings = segment.token_ids.iter().copied().filter(is_text).map(|token| tokenizer.token_bytes(token));
            let spellings = spellings.collect::<Result<Vec<_>>>()?;
            let word = |Group { text, tokens, .. }| {
                let tokens = first + tokens.start..first + tokens.end;
                let sum: f32 = logprobs[tokens.clone()].iter().map(|logprob| logprob.exp()).sum();
                Word {
                    start: bounds[tokens.start],
                    end: bounds[tokens.end],
                    text,
                    probability: sum / tokens.len() as f32,
                }
            };
            segment.words = group(&spellings, languages::has_spaces(&so_far.language)).into_iter().map(word).collect();
            first += spellings.len();
        }
        shed_pauses(segments, so_far.segments.last().map_or(0.0, |segment| segment.end));
        Ok(())
    }

    /// When each token of `text` starts, and when the last one ends.
    fn token_bounds(&self, text: &[u32], frames: usize, language: &str) -> Result<Vec<f64>> {
        let Job { model, options, caller, .. } = self.job;
        let instruction = model.vocabulary.instruction(language, options.task, false);
        let mut tokens = [&instruction[..], text, &[model.vocabulary.end]].concat();
        tokens.truncate(model.engine.limits().context);
        let scores = model.engine.align(&self.source, &tokens, &model.vocabulary.alignment_heads, caller)?;
        let attention = Attention { scores: &scores, tokens: tokens.len(), positions: model.shape.positions };
        // A row predicts the token after its own.
        let rows = instruction.len() - 1..tokens.len().min(instruction.len() + text.len());
        let mut starts = attention.starts(rows, (frames / model.stride()).max(1));
        starts.resize(text.len() + 1, starts.last().copied().unwrap_or(0));
        Ok(starts.into_iter().map(|position| seconds(self.seek + position * model.stride())).collect())
    }
}

/// The words of tokens with these bytes. Without spaces, each run of tokens that makes whole characters is a word.
fn group(spellings: &[Vec<u8>], has_spaces: bool) -> Vec<Group> {
    let (mut words, mut first) = (Vec::<Group>::new(), 0);
    for end in 1..=spellings.len() {
        let bytes = spellings[first..end].concat();
        let is_unfinished = bytes
            .utf8_chunks()
            .last()
            .is_some_and(|chunk| str::from_utf8(chunk.invalid()).is_err_and(|error| error.error_len().is_none()));
        if is_unfinished && end < spellings.len() {
            continue;
        }
        let (text, tokens) = (String::from_utf8_lossy(&bytes), std::mem::replace(&mut first, end)..end);
        let is_all = |marks: &str| text.trim().chars().all(|mark| marks.contains(mark));
        let is_apart = text.starts_with(' ') || words.is_empty();
        // A straight quote opens after a space, and otherwise closes.
        let opens = is_all(OPENING) && (is_apart || (!has_spaces && !is_all(CLOSING)));
        match words.last_mut() {
            Some(word) if word.is_only_opening => {
                *word = Group { text: [&*word.text, &text].concat(), tokens, is_only_opening: opens };
            }
            Some(word) if !opens && is_all(CLOSING) => word.text += &text,
            Some(word) if has_spaces && !is_apart => {
                word.text += &text;
                word.tokens.end = end;
            }
            _ => words.push(Group { text: text.into_owned(), tokens, is_only_opening: opens }),
        }
    }
    words
}

/// Every moment is aligned to some token, so a word next to a pause takes that in too. This shortens such words, by
/// the measures of OpenAI's code, and makes each segment span its words. The speech before has ended at `spoken_until`.
fn shed_pauses(segments: &mut [Segment], mut spoken_until: f64) {
    let words = segments.iter().flat_map(|segment| &segment.words);
    let mut lengths = Vec::from_iter(words.map(|word| word.end - word.start).filter(|&length| length > 0.0));
    lengths.sort_by(f64::total_cmp);
    let typical = lengths.get(lengths.len() / 2).map_or(0.0, |median| median.min(SLOWEST_PACE));
    let shorten = |word: &mut Word| word.start = word.start.max(word.end - 2.0 * typical);

    let mut starts_sentence = false;
    for Segment { start, end, words, .. } in segments {
        for word in words.iter_mut() {
            if starts_sentence {
                shorten(word);
            }
            starts_sentence = word.text.ends_with(SENTENCE_ENDS);
        }
        if let [first, rest @ ..] = &mut words[..] {
            if first.end - spoken_until > 4.0 * typical {
                shorten(first);
            }
            // Where they are far apart, the model's own timestamps are the better guide.
            if (first.start + 0.5..first.end).contains(start) {
                first.start = start.min(first.end - typical).max(first.start);
            }
            *start = first.start;
            let last = rest.last_mut().unwrap_or(first);
            if (last.start..last.end - 0.5).contains(end) {
                last.end = end.max(last.start + typical).min(last.end);
            }
            (*end, spoken_until) = (last.end, last.end);
        }
        // All times are whole frames, but for the errors of this arithmetic.
        let times = words.iter_mut().flat_map(|word| [&mut word.start, &mut word.end]).chain([start, end]);
        times.for_each(|time| *time = (*time * 100.0).round() / 100.0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// Tokens are parted by bars.
    fn words(tokens: &[u8], has_spaces: bool) -> Vec<(String, Range<usize>)> {
        let spellings = Vec::from_iter(tokens.split(|&byte| byte == b'|').map(<[u8]>::to_vec));
        group(&spellings, has_spaces).into_iter().map(|word| (word.text, word.tokens)).collect()
    }

    #[test]
    fn marks_join_their_words_but_take_no_time() {
        let wanted = [(" \"Well-known,\"", 1..4), (" it's", 5..7), (" 3.5 ?", 7..10)];
        let found = words(b" \"|Well|-|known|,\"| it|'s| 3|.|5| ?", true);
        assert_eq!(found, wanted.map(|(text, tokens)| (text.to_owned(), tokens)));

        let found = words(b"\xe4\xbd|\xa0|\xe3\x80\x8c|\xe5\xa5\xbd|\xe3\x80\x82", false);
        assert_eq!(found, [("你".to_owned(), 0..2), ("「好。".to_owned(), 3..4)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn words_hold_all_the_text_in_order(
            bytes in vec(prop::sample::select(&b"||| a\".(\xe4\xbd\xa0\xff"[..]), 0..24),
            has_spaces: bool,
        ) {
            let found = words(&bytes, has_spaces);
            let text = Vec::from_iter(bytes.into_iter().filter(|&byte| byte != b'|'));
            prop_assert_eq!(found.iter().map(|(text, _)| &**text).collect::<String>(), String::from_utf8_lossy(&text));
            prop_assert!(found.iter().all(|(_, tokens)| !tokens.is_empty()));
            prop_assert!(found.iter().flat_map(|(_, tokens)| [tokens.start, tokens.end]).is_sorted());
        }
    }
}
