//! Reads a value in Python's or Gemma 4's notation, both of which take JSON too, and writes it as JSON.

use serde_json::{Number, Value};

use super::{
    CallBody,
    call::{MAX_NAME_BYTES, Miss, Read, after},
};

/// Less than `serde_json` reads, so that a call can be replayed within a list of messages.
const MAX_DEPTH: usize = 100;

/// No name or key without quotes has one of these.
const NOT_IN_LABELS: [char; 9] = ['\n', '<', '>', '{', '}', '=', ',', '"', '\''];

/// Whether `text` is read as itself where it stands without quotes, as a name or a key, before the character `end`.
pub fn is_label(text: &str, end: char) -> bool {
    label(&format!("{text}{end}"), end) == Ok((text, ""))
}

/// A name or key without quotes, and what follows the `end` after it.
pub(super) fn label(text: &str, end: char) -> Read<'_, &str> {
    let text = text.trim_start();
    match text.find(|character| character == end || NOT_IN_LABELS.contains(&character)) {
        Some(length @ 1..=MAX_NAME_BYTES) => {
            Ok((text[..length].trim_ascii_end(), text[length..].strip_prefix(end).ok_or(Miss::Never)?))
        }
        None if text.len() <= MAX_NAME_BYTES => Err(Miss::Incomplete),
        _ => Err(Miss::Never),
    }
}

/// What follows `marker` if that comes next, and nothing if something else does.
pub(super) fn optional<'a>(text: &'a str, marker: &str) -> Result<Option<&'a str>, Miss> {
    match after(text, marker) {
        Err(Miss::Never) => Ok(None),
        found => found.map(Some),
    }
}

/// The items between commas up to `close`. A comma may follow the last.
pub(super) fn items<'a, T>(mut text: &'a str, close: &str, item: impl Fn(&'a str) -> Read<'a, T>) -> Read<'a, Vec<T>> {
    let mut items = Vec::new();
    loop {
        if let Some(rest) = optional(text, close)? {
            return Ok((items, rest));
        }
        let (next, rest) = item(text)?;
        items.push(next);
        match optional(rest, ",")? {
            Some(rest) => text = rest,
            None => return Ok((items, after(rest, close)?)),
        }
    }
}

/// The JSON object of these keys, and of values that are JSON already.
pub(super) fn object(pairs: &[(impl AsRef<str>, String)]) -> String {
    let pairs = pairs.iter().map(|(key, value)| format!("{}: {value}", Value::from(key.as_ref())));
    format!("{{{}}}", Vec::from_iter(pairs).join(", "))
}

/// The value that `text` starts with, which lies within `depth` others.
pub(super) fn value(text: &str, depth: usize) -> Read<'_, String> {
    if depth > MAX_DEPTH {
        return Err(Miss::Never);
    }
    if let Some((string, rest)) = string(text)? {
        return Ok((Value::from(string).to_string(), rest));
    }
    let text = text.trim_start();
    if let Some(inside) = text.strip_prefix('{') {
        let (pairs, rest) = items(inside, "}", |text| {
            let (key, rest) = match string(text)? {
                Some((key, rest)) => (key, after(rest, ":")?),
                None => label(text, ':').map(|(key, rest)| (key.to_owned(), rest))?,
            };
            value(rest, depth + 1).map(|(value, rest)| ((key, value), rest))
        })?;
        return Ok((object(&pairs), rest));
    }
    for (open, close) in [('[', "]"), ('(', ")")] {
        if let Some(inside) = text.strip_prefix(open) {
            let (values, rest) = items(inside, close, |text| value(text, depth + 1))?;
            return Ok((format!("[{}]", values.join(", ")), rest));
        }
    }
    let is_outside = |character: char| !character.is_ascii_alphanumeric() && !"+-.".contains(character);
    let (word, rest) = text.split_at(text.find(is_outside).ok_or(Miss::Incomplete)?);
    Ok((scalar(word).ok_or(Miss::Never)?, rest))
}

fn scalar(word: &str) -> Option<String> {
    Some(match word {
        "null" | "None" => "null".into(),
        "true" | "True" => "true".into(),
        "false" | "False" => "false".into(),
        // A number of JSON stays as it was written, so that it is not rounded.
        _ if serde_json::from_str::<serde::de::IgnoredAny>(word).is_ok() => word.into(),
        _ if word.contains('.') => Number::from_f64(word.parse().ok()?)?.to_string(),
        _ => return None,
    })
}

/// The string that comes next and what follows it, or nothing if something else does.
fn string(text: &str) -> Result<Option<(String, &str)>, Miss> {
    if let Some(inside) = optional(text, CallBody::QUOTE)? {
        let (string, rest) = inside.split_once(CallBody::QUOTE).ok_or(Miss::Incomplete)?;
        return Ok(Some((string.to_owned(), rest)));
    }
    for quote in [r#"""""#, "'''", "\"", "'"] {
        if let Some(inside) = optional(text, quote)? {
            return escaped(inside, quote).map(Some);
        }
    }
    Ok(None)
}

/// The characters of a string with backslash escapes, up to the `quote` that closes it.
fn escaped<'a>(mut text: &'a str, quote: &str) -> Read<'a, String> {
    let mut units = Vec::new();
    loop {
        // LFM2's templates do not escape an apostrophe, so its models may not either.
        if let Some(rest) = text.strip_prefix(quote)
            && (quote != "'" || !rest.chars().next().ok_or(Miss::Incomplete)?.is_alphanumeric())
        {
            return Ok((String::from_utf16(&units).map_err(|_| Miss::Never)?, rest));
        }
        let mut characters = text.chars();
        let mut next = || characters.next().ok_or(Miss::Incomplete);
        let code = match next()? {
            '\\' => match next()? {
                sign @ ('\\' | '\'' | '"' | '/') => sign.into(),
                letter @ ('x' | 'u' | 'U') => {
                    let digits = if letter == 'x' {
                        2
                    } else if letter == 'u' {
                        4
                    } else {
                        8
                    };
                    (0..digits).try_fold(0, |code, _| Ok((code << 4) | next()?.to_digit(16).ok_or(Miss::Never)?))?
                }
                other => "abtnvfr".find(other).map_or_else(
                    // As in Python, an unknown escape keeps its backslash.
                    || {
                        units.push(b'\\'.into());
                        other.into()
                    },
                    |place| 7 + place as u32,
                ),
            },
            character => u32::from(character),
        };
        // JSON writes a character past U+FFFF as two escapes.
        match u16::try_from(code) {
            Ok(unit) => units.push(unit),
            Err(_) => units.extend_from_slice(char::from_u32(code).ok_or(Miss::Never)?.encode_utf16(&mut [0; 2])),
        }
        text = characters.as_str();
    }
}
