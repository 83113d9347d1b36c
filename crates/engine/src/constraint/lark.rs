//! Pieces of Lark.

use hotshoe_text::{Tokenizer, marker_parts};
use serde_json::Value;

/// `ANY` is any text, and `BYTES` any bytes. What a terminal leaves out must end in `BYTES`: the lexer then sees at once
/// that nothing can follow, where it would otherwise try each text that the rest of the terminal allows.
pub(super) const WILDCARDS: &str = "ANY: /(?s:.*)/\nBYTES: ~/[^\\s\\S]/\n";

/// The Lark for a marker, be it special tokens or text.
pub(super) fn marker(tokenizer: &Tokenizer, text: &str) -> String {
    let part = |part| tokenizer.special_id(part).map_or_else(|| quoted(part), |id| format!("<[{id}]>"));
    if has_special(tokenizer, text) { Vec::from_iter(marker_parts(text).map(part)).join(" ") } else { quoted(text) }
}

pub(super) fn has_special(tokenizer: &Tokenizer, marker: &str) -> bool {
    marker_parts(marker).any(|part| tokenizer.special_id(part).is_some())
}

/// `text` as a string of JSON, which is one of Lark as well.
pub(super) fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// The part of a terminal that matches any text in which `marker` is not spelled.
pub(super) fn without(marker: &str) -> String {
    format!("~(BYTES {} BYTES)", quoted(marker))
}

/// The rule `closed`, which is any text up to and including `close`. Its spelling counts too, because a reply is
/// parsed as text.
pub(super) fn closed_rule(tokenizer: &Tokenizer, close: &str) -> String {
    match tokenizer.special_id(close) {
        Some(id) => format!("closed: THOUGHT <[{id}]>\nTHOUGHT: ANY & {}\n", without(close)),
        None => format!("closed[lazy]: ANY {}\n", quoted(close)),
    }
}
