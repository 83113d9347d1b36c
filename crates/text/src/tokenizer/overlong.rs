//! Texts far longer than a context. Tokenizing takes a hundred times a text's size, so only one end is read.

use hotshoe_tensor::{Result, ensure};

use super::{EncodeOptions, Tokenizer};

/// Up to twice this, a text is simply tokenized.
const FIRST_BYTES: usize = 64 << 10;
/// What the end of a cut text can change is far less than this many tokens.
const MARGIN: usize = 1024;

impl Tokenizer {
    /// Refuses a text whose start already overflows `context`. One that passes may still be too long.
    pub fn refuse_overlong(&self, name: &str, text: &str, context: usize) -> Result<()> {
        let (seen, all) = (self.start_that_fills(text, context)?.len(), text.len());
        ensure!(
            seen == all,
            InvalidArgument,
            "{name} has over {context} tokens in the first {seen} of its {all} bytes, but the context holds {context}; \
             shorten it"
        );
        Ok(())
    }

    /// The tokens of a prompt that will lose its start to fit `context`: its first, then more of its last than fit.
    pub fn encode_to_truncate(&self, text: &str, options: EncodeOptions, context: usize) -> Result<Vec<u32>> {
        let end = self.part_that_fills(text, context, |bytes| &text[text.floor_char_boundary(text.len() - bytes)..])?;
        let mut ids = self.encode(end, options)?;
        if end.len() < text.len()
            && let Some(&first) = self.encode(&text[..text.floor_char_boundary(FIRST_BYTES)], options)?.first()
        {
            ids.insert(0, first);
        }
        Ok(ids)
    }

    /// A start of `text` with well over `count` tokens, or else all of it. Its first `count` are those of the whole.
    pub(super) fn start_that_fills<'a>(&self, text: &'a str, count: usize) -> Result<&'a str> {
        self.part_that_fills(text, count, |bytes| &text[..text.floor_char_boundary(bytes)])
    }

    fn part_that_fills<'a>(&self, text: &'a str, count: usize, part: impl Fn(usize) -> &'a str) -> Result<&'a str> {
        // Few tokens are longer than this, so the first try is seldom in vain, and a text that fits seldom has one.
        let mut bytes = FIRST_BYTES.max(count.saturating_mul(8));
        while bytes < text.len() / 2 {
            if self.encode(part(bytes), EncodeOptions::default())?.len() > count + MARGIN {
                return Ok(part(bytes));
            }
            bytes *= 2;
        }
        Ok(text)
    }
}
