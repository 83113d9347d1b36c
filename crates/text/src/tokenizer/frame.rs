//! The special tokens that go around a text, or around a pair of texts.

use tokenizers::{Encoding, PostProcessor, PostProcessorWrapper, Result, Token};

/// In [`Frame::pair`], the places of the two texts.
const FIRST: u32 = u32::MAX;
const SECOND: u32 = u32::MAX - 1;

#[derive(Clone)]
pub(super) struct Frame {
    pub before: Vec<u32>,
    pub after: Vec<u32>,
    /// Ids and places, each with its token type.
    pair: Vec<(u32, u32)>,
}

impl Frame {
    /// A pair has `between` in its middle, and is of type 1 after that.
    pub fn new(before: &[u32], between: &[u32], after: &[u32]) -> Self {
        let first = [before, &[FIRST], between].concat().into_iter().map(|id| (id, 0));
        let second = [&[SECOND], after].concat().into_iter().map(|id| (id, 1));
        Self { before: before.to_vec(), after: after.to_vec(), pair: first.chain(second).collect() }
    }

    /// Each text of a pair is framed as if it were alone.
    pub fn around(before: &[u32], after: &[u32]) -> Self {
        Self::new(before, &[after, before].concat(), after)
    }

    /// What a post-processor does, found by giving it texts of one token.
    pub fn of(post_processor: &PostProcessorWrapper) -> Result<Self> {
        let text = |place, kind| Encoding::from_tokens(vec![Token::new(place, String::new(), (0, 0))], kind);
        let single = post_processor.process(text(FIRST, 0), None, true)?;
        let [before, after] = single.get_ids().split(|&id| id == FIRST).collect::<Vec<_>>()[..] else {
            return Err("post_processor: its template must hold the text exactly once".into());
        };
        let pair = post_processor.process(text(FIRST, 0), Some(text(SECOND, 1)), true)?;
        let pair = pair.get_ids().iter().copied().zip(pair.get_type_ids().iter().copied()).collect();
        Ok(Self { before: before.to_vec(), after: after.to_vec(), pair })
    }

    /// The number of tokens that are added to one text, or to a pair.
    pub fn size(&self, is_pair: bool) -> usize {
        match is_pair {
            true => self.pair.iter().filter(|(id, _)| ![FIRST, SECOND].contains(id)).count(),
            false => self.before.len() + self.after.len(),
        }
    }

    pub fn single(&self, text: &[u32]) -> Vec<u32> {
        [&self.before, text, &self.after].concat()
    }

    /// The ids of a pair, and their types.
    pub fn pair(&self, first: &[u32], second: &[u32]) -> (Vec<u32>, Vec<u32>) {
        let (mut ids, mut types) = (Vec::new(), Vec::new());
        for &(id, kind) in &self.pair {
            match id {
                FIRST => ids.extend(first),
                SECOND => ids.extend(second),
                _ => ids.push(id),
            }
            types.resize(ids.len(), kind);
        }
        (ids, types)
    }
}
