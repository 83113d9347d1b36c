//! Configuration files, as editors and Python write them.

use std::{io::Read, path::Path};

use hotshoe_tensor::{Error, Result, ensure, error};
use serde_json::Value;

use crate::{Access, file::refuse_lfs_pointer, handle::open_regular};

/// Several times the largest tokenizer files.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// Reads UTF-8 text, or UTF-16 that starts with a byte-order mark. The mark is dropped; line endings are kept.
pub fn read_text(path: &Path) -> Result<String> {
    decode(read_bytes(path)?).map_err(|error| error.within(path.display()))
}

/// Reads a file that is no larger than text may be, such as a SentencePiece model.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut file = open_regular(path, Access::READ)?;
    let len = file.metadata().map_err(|error| Error::io(path, error))?.len();
    ensure!(
        len <= MAX_TEXT_BYTES,
        Malformed,
        "{}: the file has {len} bytes, over the limit of {MAX_TEXT_BYTES} for text",
        path.display()
    );
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(|error| Error::io(path, error))?;
    refuse_lfs_pointer(&bytes).map(|()| bytes).map_err(|error| error.within(path.display()))
}

/// Reads JSON through [`read_text`]. Python's bare `Infinity`, `-Infinity` and `NaN` become null.
pub fn read_json(path: &Path) -> Result<Value> {
    let text = read_text(path)?;
    ensure!(!text.trim().is_empty(), Malformed, "{}: the file is empty, but should hold JSON", path.display());
    serde_json::from_str(&text).or_else(|_| serde_json::from_str(&null_non_finite(&text))).map_err(|error| {
        let hint = if error.is_eof() { "; the file looks truncated, so download it again" } else { "" };
        error!(Malformed, "{}: invalid JSON: {error}{hint}", path.display())
    })
}

fn decode(mut bytes: Vec<u8>) -> Result<String> {
    match bytes.as_slice() {
        [0xff, 0xfe, units @ ..] => return decode_utf16(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => return decode_utf16(units, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, ..] => drop(bytes.drain(..3)),
        _ => {}
    }
    String::from_utf8(bytes).map_err(|error| {
        error!(Malformed, "the text is not UTF-8 (at byte {}); save it as UTF-8", error.utf8_error().valid_up_to())
    })
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, odd_byte) = bytes.as_chunks();
    match char::decode_utf16(pairs.iter().copied().map(unit)).collect() {
        Ok(text) if odd_byte.is_empty() => Ok(text),
        _ => Err(error!(Malformed, "the text starts as UTF-16 but is not valid UTF-16; save it as UTF-8")),
    }
}

/// Replaces Python's words for non-finite numbers, outside strings.
fn null_non_finite(json: &str) -> String {
    let mut strict = String::with_capacity(json.len());
    let (mut rest, mut in_string, mut escaped) = (json, false, false);
    while let Some(character) = rest.chars().next() {
        if !in_string
            && let Some(after) = ["Infinity", "-Infinity", "NaN"].iter().find_map(|word| rest.strip_prefix(word))
        {
            strict.push_str("null");
            rest = after;
            continue;
        }
        in_string ^= character == '"' && !escaped;
        escaped = in_string && character == '\\' && !escaped;
        strict.push(character);
        rest = &rest[character.len_utf8()..];
    }
    strict
}
