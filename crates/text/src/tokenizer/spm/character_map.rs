//! SentencePiece's normalization rules, which are mostly NFKC.
//!
//! `tokenizers` reads them too, but takes the shortest rule within a grapheme. SentencePiece takes the longest, which
//! matters for a letter with two accents.

use hotshoe_tensor::{Result, error};

/// Stored as the trie's size in bytes, the trie, and the replacements, each of which ends in a zero.
#[derive(Default)]
pub struct CharacterMap {
    /// A double-array trie over bytes, as the library Darts-clone lays it out.
    units: Vec<u32>,
    replacements: String,
}

impl CharacterMap {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let parsed = || {
            let (size, rest) = bytes.split_first_chunk()?;
            let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
            let units = trie.as_chunks().0.iter().map(|&unit| u32::from_le_bytes(unit)).collect();
            Some(Self { units, replacements: str::from_utf8(replacements).ok()?.to_owned() })
        };
        let map = if bytes.is_empty() { Some(Self::default()) } else { parsed() };
        map.ok_or_else(|| error!(Malformed, "the normalization rules (precompiled_charsmap) are damaged"))
    }

    /// What the start of `text` becomes, and how many bytes that start has.
    pub fn replace_start<'a>(&'a self, text: &'a str) -> (&'a str, usize) {
        let character = &text[..text.ceil_char_boundary(1)];
        let rule = self.rules(text).filter(|&(_, length)| text.is_char_boundary(length)).last();
        rule.unwrap_or((character, character.len()))
    }

    /// The replacement and length of each rule that matches at the start of `text`, the shortest first.
    fn rules(&self, text: &str) -> impl Iterator<Item = (&str, usize)> {
        const IS_VALUE: u32 = 1 << 31;
        const HAS_VALUE: u32 = 1 << 8;
        let children = |unit: u32| ((unit >> 10) << ((unit & (1 << 9)) >> 6)) as usize;
        let mut base = self.units.first().map_or(0, |&root| children(root));
        let path = text.bytes().map_while(move |byte| {
            let index = base ^ usize::from(byte);
            let unit = *self.units.get(index).filter(|&&unit| unit & (IS_VALUE | 0xFF) == u32::from(byte))?;
            base = index ^ children(unit);
            Some(self.units.get(base).filter(|_| unit & HAS_VALUE != 0).map(|value| (value & !IS_VALUE) as usize))
        });
        path.zip(1..).filter_map(|(start, length)| Some((self.replacements.get(start?..)?.split('\0').next()?, length)))
    }
}
