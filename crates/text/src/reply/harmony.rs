//! The format of gpt-oss, in which a reply is a row of messages. The header of each says what it is.
//!
//! ```text
//! <|channel|>analysis<|message|>reasoning<|end|>
//! <|start|>assistant<|channel|>commentary to=functions.name <|constrain|>json<|message|>{"a": 1}
//! ```
//!
//! The prompt has the start of the first header. The answer is in the channel `final`.

use super::call::{Miss, Read, after};

/// Starts a header, before the role.
pub const START: &str = "<|start|>";
/// Comes before the name of the channel.
pub const CHANNEL: &str = "<|channel|>";
/// May come before the type of the content.
pub const CONSTRAIN: &str = "<|constrain|>";
/// Ends a header.
pub const MESSAGE: &str = "<|message|>";
/// Ends a message that another follows.
pub const END: &str = "<|end|>";
/// Comes before the name of the tool, either before or after the channel.
pub const RECIPIENT: &str = "to=";
/// Starts the names of the caller's tools.
pub const FUNCTIONS: &str = "functions.";

pub(super) const MARKERS: [&str; 5] = [START, CHANNEL, CONSTRAIN, MESSAGE, END];

/// Anything longer is prose, and is not held back.
const MAX_HEADER_BYTES: usize = 512;

/// What a message is.
pub(super) enum Header<'a> {
    Reasoning,
    Text,
    Call { name: &'a str },
}

pub(super) fn read_header(text: &str) -> Read<'_, Header<'_>> {
    let starts = [START, CHANNEL, RECIPIENT].map(|marker| after(text, marker));
    if starts.iter().all(|start| *start == Err(Miss::Never)) {
        return Err(Miss::Never);
    }
    let (header, rest) = match text.split_once(MESSAGE) {
        Some((header, rest)) if header.len() <= MAX_HEADER_BYTES && !header.contains(END) => (header, rest),
        None if text.len() < MAX_HEADER_BYTES + MESSAGE.len() => return Err(Miss::Incomplete),
        _ => return Err(Miss::Never),
    };
    let word_after = |marker| {
        let rest = header.rsplit_once(marker)?.1.trim_start();
        rest.split(|character: char| character.is_whitespace() || character == '<').next()
    };
    let recipient = word_after(RECIPIENT).filter(|&recipient| recipient != "assistant");
    let name = recipient.map(|name| name.strip_prefix(FUNCTIONS).unwrap_or(name)).filter(|name| !name.is_empty());
    let header = match name {
        Some(name) => Header::Call { name },
        None if word_after(CHANNEL) == Some("analysis") => Header::Reasoning,
        None => Header::Text,
    };
    Ok((header, rest))
}

/// Whether the unfinished header with which a reply ends has nothing of the reply in it.
pub(super) fn says_nothing(header: &str) -> bool {
    let rest = header.trim();
    let rest = rest.strip_prefix(START).map_or(rest, |role| role.strip_prefix("assistant").unwrap_or(role));
    let is_start = |channel: &str| ["analysis", "commentary", "final"].iter().any(|name| name.starts_with(channel));
    rest.is_empty() || rest.strip_prefix(CHANNEL).is_some_and(is_start)
}
