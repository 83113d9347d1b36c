//! Reads the calls whose arguments are not written as JSON.

use serde_json::Value;

use super::{
    Kinds, Tool,
    call::{Call, Miss, Read, after},
    literal::{self, items, label, optional},
};

/// [`super::CallBody::Tags`]
pub(super) fn tags<'a>(tools: &[Tool], text: &'a str) -> Read<'a, Call> {
    let (name, mut text) = label(after(text, "<function=")?, '>')?;
    let parameters = tools.iter().find(|tool| tool.name == name).map_or(&Value::Null, |tool| &tool.parameters);
    let mut written = Vec::new();
    while let Some(inside) = optional(text, "<parameter=")? {
        let (key, rest) = label(inside, '>')?;
        let (value, rest) = rest.split_once("</parameter>").ok_or(Miss::Incomplete)?;
        let value = value.strip_prefix('\n').unwrap_or(value);
        written.push((key, value.strip_suffix('\n').unwrap_or(value)));
        text = rest;
    }
    let rest = after(text, "</function>")?;
    let pairs = written.into_iter().map(|(key, value)| (key, typed(value, Kinds::of_argument(parameters, key))));
    Ok((Call { name: name.to_owned(), arguments: literal::object(&Vec::from_iter(pairs)) }, rest))
}

/// The JSON for a value without quotes. Where a string is allowed, it is one unless it spells exactly a value of
/// another kind that is allowed too.
fn typed(text: &str, kinds: Kinds) -> String {
    let may_be_text = kinds.has("string");
    let ended = format!("{text}\0");
    let is_bare = !text.starts_with(|first: char| first.is_whitespace() || first == '(');
    let fits = |json: &str| match json.as_bytes()[0] {
        b'"' => false,
        b'n' => kinds.has("null"),
        b't' | b'f' => kinds.has("boolean"),
        b'[' => kinds.has("array"),
        b'{' => kinds.has("object"),
        _ => kinds.has("number"),
    };
    match literal::value(&ended, 1) {
        Ok((json, rest)) if !may_be_text && rest.trim_start() == "\0" => json,
        Ok((json, "\0")) if is_bare && fits(&json) => json,
        _ => Value::from(text).to_string(),
    }
}

/// [`super::CallBody::Braces`]
pub(super) fn braces(text: &str) -> Read<'_, Call> {
    let text = after(text, "call:")?;
    let (name, inside) = label(text, '{')?;
    let (arguments, rest) = literal::value(&text[text.len() - inside.len() - 1..], 0)?;
    Ok((Call { name: name.to_owned(), arguments }, rest))
}

/// [`super::CallBody::Python`]
pub(super) fn python(text: &str) -> Read<'_, Vec<Call>> {
    items(after(text, "[")?, "]", |text| {
        let (name, inside) = label(text, '(')?;
        let (pairs, rest) = items(inside, ")", |text| {
            let (key, rest) = label(text, '=')?;
            literal::value(rest, 1).map(|(value, rest)| ((key, value), rest))
        })?;
        Ok((Call { name: name.to_owned(), arguments: literal::object(&pairs) }, rest))
    })
}
