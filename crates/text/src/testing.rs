//! Tiny tokenizers for this crate's tests. In each, ids below 256 are the bytes, the given tokens follow, and the
//! special token [`END`] comes last.

use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::Tokenizer;

pub const END: &str = "<end>";

pub fn byte_level(tokens: &[&[u8]]) -> Tokenizer {
    let mut alphabet = Vec::from_iter(ByteLevel::alphabet());
    alphabet.sort_unstable();
    // A byte is its own character where the alphabet has that one; the others take the rest in order.
    let mut spare = alphabet.iter().copied().filter(|&character| character > '\u{FF}');
    let own = |byte| Some(char::from(byte)).filter(|character| alphabet.contains(character));
    let characters: Vec<char> = (0..=255u8).map(|byte| own(byte).or_else(|| spare.next()).unwrap()).collect();

    let longer = tokens.iter().map(|token| token.iter().map(|&byte| characters[usize::from(byte)]).collect());
    let step = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    load(characters.iter().map(char::to_string).chain(longer), &step, &step, &[])
}

pub fn sentencepiece(tokens: &[&str]) -> Tokenizer {
    sentencepiece_with(tokens, &[])
}

/// The bytes, [`END`], and then these special tokens.
pub fn with_special(special: &[&str]) -> Tokenizer {
    sentencepiece_with(&[], special)
}

fn sentencepiece_with(tokens: &[&str], special: &[&str]) -> Tokenizer {
    let decoder = json!({"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]});
    let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>"));
    load(bytes.chain(tokens.iter().map(|token| token.to_string())), &Value::Null, &decoder, special)
}

fn load(tokens: impl Iterator<Item = String>, pre_tokenizer: &Value, decoder: &Value, special: &[&str]) -> Tokenizer {
    let vocabulary: Map<_, _> = tokens.enumerate().map(|(id, token)| (token, id.into())).collect();
    let model = json!({"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": true});
    let file = json!({"model": model, "pre_tokenizer": pre_tokenizer, "decoder": decoder});
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    let config = json!({"eos_token": END, "additional_special_tokens": special});
    std::fs::write(folder.path().join("tokenizer_config.json"), config.to_string()).unwrap();
    Tokenizer::from_folder(folder.path()).unwrap()
}

/// One token for each byte of `text`.
pub fn bytes(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

/// A property-test runner that tries the same cases every time.
pub fn seeded(cases: u32) -> TestRunner {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}
