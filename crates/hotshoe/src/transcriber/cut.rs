//! Cuts a window's tokens into segments at their timestamps, as `transformers` does.

use std::ops::Range;

use super::vocabulary::Vocabulary;

/// A segment of a window.
#[derive(Debug, PartialEq)]
pub(super) struct Cut {
    /// Its place among the window's tokens.
    pub tokens: Range<usize>,
    /// In encoder positions. Without an end, it lasts as long as the window.
    pub start: usize,
    pub end: Option<usize>,
}

/// The segments of `tokens`, and the position at which the next window starts if that is before this one's end.
///
/// Two timestamps in a row end one segment and start the next. A last segment that has no end was cut off by the
/// window, so it is left for the next one.
pub(super) fn cut(tokens: &[u32], vocabulary: &Vocabulary) -> (Vec<Cut>, Option<usize>) {
    let position = |index: usize| vocabulary.position(tokens[index]);
    let mut starts =
        Vec::from_iter((1..tokens.len()).filter(|&index| position(index - 1).and(position(index)).is_some()));
    if starts.is_empty() {
        let end = (0..tokens.len()).rev().find_map(position).filter(|&end| end > 0);
        return (vec![Cut { tokens: 0..tokens.len(), start: 0, end }], None);
    }
    starts.insert(0, 0);
    let is_finished = position(tokens.len() - 2).is_none() && position(tokens.len() - 1).is_some();
    starts.extend(is_finished.then_some(tokens.len()));
    let between = |&[first, next]: &[usize; 2]| Cut {
        tokens: first..next,
        start: position(first).unwrap_or(0),
        end: position(next - 1),
    };
    let mut cuts = Vec::from_iter(starts.array_windows().map(between));
    let Some(last) = cuts.last_mut().filter(|_| !is_finished) else { return (cuts, None) };
    last.tokens.end += 1;
    // A window that did not move on would be read for ever.
    let resume = last.end.filter(|&end| end > 0);
    (cuts, resume)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_segment_is_left_for_the_next_window() {
        let cut = |tokens: &[u32]| cut(tokens, &Vocabulary { first_timestamp: 100, ..Vocabulary::default() });
        let segment = |tokens, start, end| Cut { tokens, start, end };
        assert_eq!(cut(&[]), (vec![segment(0..0, 0, None)], None));
        assert_eq!(cut(&[100, 1, 2]), (vec![segment(0..3, 0, None)], None));
        assert_eq!(cut(&[102, 1, 105]), (vec![segment(0..3, 0, Some(5))], None));
        let both = vec![segment(0..3, 2, Some(5)), segment(3..6, 6, Some(9))];
        assert_eq!(cut(&[102, 1, 105, 106, 2, 109]), (both, None));
        assert_eq!(cut(&[102, 1, 105, 106]), (vec![segment(0..4, 2, Some(5))], Some(5)));
        assert_eq!(cut(&[102, 1, 105, 106, 2, 3]), (vec![segment(0..4, 2, Some(5))], Some(5)));
        assert_eq!(cut(&[100, 100]), (vec![segment(0..2, 0, Some(0))], None));
    }
}
