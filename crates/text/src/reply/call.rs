//! Reads a tool call from the start of a text that may not be complete yet.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    format::{CallFormat, Tool},
    notations,
    styles::CallBody,
};

/// Four times what OpenAI allows. Anything longer is prose, and is not held back.
pub(super) const MAX_NAME_BYTES: usize = 256;

/// Why a text does not start with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Miss {
    /// More text may make it one.
    Incomplete,
    Never,
}

/// What was read, and the text after it.
pub(super) type Read<'a, T> = Result<(T, &'a str), Miss>;

pub(super) struct Call {
    pub name: String,
    pub arguments: String,
}

/// A call as JSON. The arguments stay as they were written, so that no number is rounded.
#[derive(Deserialize)]
struct Written<'a> {
    name: String,
    #[serde(borrow, alias = "parameters")]
    arguments: Option<&'a RawValue>,
}

/// Reads what follows the opening marker. `ended` says that the model chose to write no more, which makes up for a
/// closing marker.
pub(super) fn read_marked<'a>(format: &CallFormat, text: &'a str, ended: bool) -> Read<'a, Vec<Call>> {
    let style = format.style;
    let alone = |(call, rest)| (vec![call], rest);
    let (calls, rest) = match style.body {
        CallBody::List if after(text, "{").is_err() => {
            let (list, rest) = json(text, "[")?;
            let objects: Vec<&RawValue> = parse(list)?;
            (objects.iter().map(|object| call(parse(json(object.get(), "{")?.0)?)).collect::<Result<_, _>>()?, rest)
        }
        CallBody::Object { .. } | CallBody::List => {
            let (object, rest) = json(text, "{")?;
            (vec![call(parse(object)?)?], rest)
        }
        CallBody::Tags => alone(notations::tags(&format.tools, text)?),
        CallBody::Braces => alone(notations::braces(text)?),
        CallBody::Python => notations::python(text)?,
        // Such a call is read with the header of its message.
        CallBody::Addressed => return Err(Miss::Never),
        CallBody::Named { id, arguments } => {
            let (name, mut rest) = word(text.trim_start())?;
            match after(rest, id) {
                Ok(id) => rest = word(id)?.1,
                Err(Miss::Incomplete) => return Err(Miss::Incomplete),
                Err(Miss::Never) => {}
            }
            let (object, rest) = json(after(rest, arguments)?, "{")?;
            (vec![Call { name: name.to_owned(), arguments: object.to_owned() }], rest)
        }
    };
    if calls.is_empty() {
        Err(Miss::Never)
    } else if style.close.is_empty() || ended && rest.trim_start().is_empty() {
        Ok((calls, rest))
    } else {
        Ok((calls, after(rest, style.close)?))
    }
}

/// Reads a call that has no marker. To tell it from other JSON, it must have arguments and name one of `tools`.
pub(super) fn read_bare<'a>(tools: &[Tool], text: &'a str) -> Read<'a, Vec<Call>> {
    // Most other JSON shows itself by its first key, and need not be held back.
    let inside = after(text, "{")?;
    let keys = [r#""name""#, r#""type""#, r#""parameters""#, r#""arguments""#];
    if keys.iter().all(|key| after(inside, key) == Err(Miss::Never)) {
        return Err(Miss::Never);
    }
    let (object, rest) = json(text, "{")?;
    let written: Written = parse(object)?;
    let is_call = written.arguments.is_some() && tools.iter().any(|tool| tool.name == written.name);
    if is_call { Ok((vec![call(written)?], rest)) } else { Err(Miss::Never) }
}

fn call(Written { name, arguments }: Written) -> Result<Call, Miss> {
    let arguments = arguments.map_or("{}", RawValue::get);
    // Some models write the arguments as a string of JSON, as OpenAI's API has them.
    let arguments = if arguments.starts_with('"') { parse(arguments)? } else { arguments.to_owned() };
    let is_object = parse::<&RawValue>(&arguments)?.get().starts_with('{');
    if is_object && !name.is_empty() { Ok(Call { name, arguments }) } else { Err(Miss::Never) }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Miss> {
    serde_json::from_str(json).map_err(|_| Miss::Never)
}

/// What follows `marker`, which must come next but for white space.
pub(super) fn after<'a>(text: &'a str, marker: &str) -> Result<&'a str, Miss> {
    let text = text.trim_start();
    text.strip_prefix(marker).ok_or(if marker.starts_with(text) { Miss::Incomplete } else { Miss::Never })
}

/// A name or an id, which ends at white space or at a marker in square brackets.
fn word(text: &str) -> Read<'_, &str> {
    match text.find(|character: char| character.is_whitespace() || character == '[') {
        Some(length @ 1..=MAX_NAME_BYTES) => Ok(text.split_at(length)),
        None if text.len() <= MAX_NAME_BYTES => Err(Miss::Incomplete),
        _ => Err(Miss::Never),
    }
}

/// The JSON object or list that opens with `bracket`.
pub(super) fn json<'a>(text: &'a str, bracket: &str) -> Read<'a, &'a str> {
    after(text, bracket)?;
    let text = text.trim_start();
    // serde_json calls a number that stops at one of these invalid, not incomplete.
    let settled = text.trim_end_matches(['-', '+', '.', 'e', 'E']);
    match serde_json::Deserializer::from_str(settled).into_iter::<&RawValue>().next() {
        Some(Ok(value)) => Ok(text.split_at(value.get().len())),
        Some(Err(error)) if !error.is_eof() => Err(Miss::Never),
        _ => Err(Miss::Incomplete),
    }
}
