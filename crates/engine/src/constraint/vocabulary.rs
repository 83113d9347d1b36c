//! A tokenizer as `llguidance` sees it.

use std::sync::Arc;

use hotshoe_tensor::{Result, error};
use hotshoe_text::{EncodeOptions, Tokenizer};
use llguidance::{
    ParserFactory, panic_utils,
    toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv},
};

/// Starts the bytes of a token that a grammar can only ask for by name. No UTF-8 text has it.
const SPECIAL: u8 = TokTrie::SPECIAL_TOKEN_MARKER;

/// Forced text is tokenized anew at each step, so longer text than this gets a quicker, rougher cut.
const MAX_ENCODED_BYTES: usize = 512;

struct Vocabulary {
    tokenizer: Tokenizer,
    trie: TokTrie,
}

/// The trie has one id more than the model can choose. It is the only end token that `llguidance` is told of, so
/// that a model may have any number of them, or none.
pub(super) fn factory(tokenizer: &Tokenizer, logits: usize, end_tokens: &[u32]) -> Result<ParserFactory> {
    let count = tokenizer.unpadded_size().min(logits) as u32;
    let spell = |id| match tokenizer.special_text(id) {
        _ if end_tokens.contains(&id) => Ok(Vec::new()),
        Some(name) => Ok([&[SPECIAL], name.as_bytes()].concat()),
        None => tokenizer.token_bytes(id).map(|bytes| if bytes.contains(&SPECIAL) { Vec::new() } else { bytes }),
    };
    let mut tokens = (0..count).map(spell).collect::<Result<Vec<_>>>()?;
    tokens.push([&[SPECIAL], b"<end of reply>".as_slice()].concat());

    let factory = panic_utils::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let trie = TokTrie::from(&TokRxInfo::new(count + 1, count), &tokens);
        ParserFactory::new_simple(&(Arc::new(Vocabulary { tokenizer: tokenizer.clone(), trie }) as TokEnv))
    }));
    let mut factory = factory.map_err(|why| {
        let why = why.to_string();
        error!(Unsupported, "output cannot be constrained with this tokenizer: {}", why.lines().next().unwrap_or(""))
    })?;
    factory.quiet().limits_mut().verbose_errors = false;
    Ok(factory)
}

impl Vocabulary {
    /// The last tokens of `before` and `text` together, if they spell exactly `text`.
    fn encode_after(&self, before: &str, text: &str) -> Option<Vec<u32>> {
        let options = EncodeOptions::default().add_special_tokens(false).parse_special(false);
        let mut tokens = self.tokenizer.encode(&format!("{before}{text}"), options).ok()?;
        let (mut left, mut start) = (text.as_bytes(), tokens.len());
        while !left.is_empty() {
            start = start.checked_sub(1)?;
            left = left.strip_suffix(Some(self.trie.token(tokens[start])).filter(|bytes| !bytes.is_empty())?)?;
        }
        Some(tokens.split_off(start))
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// Where a grammar leaves no choice of text, the model is given the tokens that it would have read it as.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_ENCODED_BYTES);
        // SentencePiece joins a space to the first word of a text, but not to the first of a line.
        let encoded = text.and_then(|text| ["", "\n"].iter().find_map(|before| self.encode_after(before, text)));
        encoded.unwrap_or_else(|| self.trie.greedy_tokenize(bytes))
    }
}
