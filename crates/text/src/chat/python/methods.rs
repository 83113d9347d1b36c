//! The methods of Python's strings and lists that `minijinja-contrib` lacks, or has only in part.

use std::collections::BTreeSet;

use minijinja::{
    Error, ErrorKind, State, Value,
    formatting::{self, FormatStyle},
    value::{Kwargs, Tuple, ValueKind, from_args},
};
use minijinja_contrib::pycompat;

use super::{filters::pay_for_fields, invalid};

pub(super) fn call(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let result = match (value.as_str(), value.kind(), method) {
        (Some(text), ..) => string_method(state, text, method, arguments),
        (_, ValueKind::Seq | ValueKind::Map, "copy") => Ok(value.clone()),
        (_, ValueKind::Seq, "index") => {
            let (wanted,): (&Value,) = from_args(arguments)?;
            state.consume_fuel(value.len().unwrap_or(0) as u64)?;
            let position = value.try_iter()?.position(|item| item == *wanted);
            position.map(Value::from).ok_or_else(|| invalid("index: the value is not in the list".into()))
        }
        _ => Err(ErrorKind::UnknownMethod.into()),
    };
    match result {
        Err(error) if error.kind() == ErrorKind::UnknownMethod => {
            pycompat::unknown_method_callback(state, value, method, arguments)
        }
        result => result,
    }
}

pub(super) fn strip<'a>(text: &'a str, characters: Option<&str>) -> &'a str {
    text.trim_matches(stripped(characters))
}

/// Tells what `strip` removes: the given characters, or else what Python counts as white space.
fn stripped(characters: Option<&str>) -> impl Fn(char) -> bool {
    let characters = characters.map(|characters| BTreeSet::from_iter(characters.chars()));
    move |character| match &characters {
        Some(characters) => characters.contains(&character),
        None => character.is_whitespace() || ('\x1C'..='\x1F').contains(&character),
    }
}

fn string_method(state: &State, text: &str, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    state.consume_fuel(text.len() as u64 / 64)?;
    let characters = || {
        let (characters,): (Option<&str>,) = from_args(arguments)?;
        state.consume_fuel(characters.map_or(0, str::len) as u64).map(|()| characters)
    };
    let part = || from_args::<(&str,)>(arguments).map(|(part,)| part);
    Ok(match method {
        "strip" => strip(text, characters()?).into(),
        "lstrip" => text.trim_start_matches(stripped(characters()?)).into(),
        "rstrip" => text.trim_end_matches(stripped(characters()?)).into(),
        "removeprefix" => text.strip_prefix(part()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(part()?).unwrap_or(text).into(),
        "index" => {
            let start = text.find(part()?).ok_or_else(|| invalid("index: the text is not in the string".into()))?;
            text[..start].chars().count().into()
        }
        "format" => {
            let fields = || text.split('{').skip(1).map(|rest| rest.split('}').next().unwrap_or(rest));
            let numbers = fields().filter_map(|field| field.split_once(':')).flat_map(|(_, style)| {
                style.split(|character: char| !character.is_ascii_digit()).filter_map(|digits| digits.parse().ok())
            });
            pay_for_fields(state, fields().count(), numbers.max().unwrap_or(0), arguments)?;
            formatting::format(FormatStyle::StrFormat, text, arguments)?.into()
        }
        "partition" | "rpartition" => {
            let separator = part()?;
            let parts = match method {
                "partition" => {
                    text.split_once(separator).map_or([text, "", ""], |(left, right)| [left, separator, right])
                }
                _ => text.rsplit_once(separator).map_or(["", "", text], |(left, right)| [left, separator, right]),
            };
            Tuple::from(parts.map(Value::from)).into()
        }
        "split" | "rsplit" => {
            let (separator, limit, named): (Option<&str>, Option<i64>, Kwargs) = from_args(arguments)?;
            let (separator, limit) = (separator.or(named.get("sep")?), limit.or(named.get("maxsplit")?));
            named.assert_all_used()?;
            let most_parts = limit.and_then(|limit| usize::try_from(limit).ok()).map_or(usize::MAX, |limit| limit + 1);
            // Paid for in advance: there may be a part for every byte.
            state.consume_fuel(most_parts.min(text.len()) as u64 / 2)?;
            split(text, separator, most_parts, method == "rsplit").into_iter().collect()
        }
        _ => return Err(ErrorKind::UnknownMethod.into()),
    })
}

fn split<'a>(text: &'a str, separator: Option<&str>, most_parts: usize, from_right: bool) -> Vec<&'a str> {
    let mut parts = match separator {
        Some(separator) if from_right => text.rsplitn(most_parts, separator).collect(),
        Some(separator) => text.splitn(most_parts, separator).collect(),
        None => split_at_spaces(text, most_parts, from_right),
    };
    if from_right {
        parts.reverse();
    }
    parts
}

/// The parts in the order found. A run of white space is one separator, and no part is empty.
fn split_at_spaces(mut rest: &str, most_parts: usize, from_right: bool) -> Vec<&str> {
    let is_space = &stripped(None);
    let mut parts = Vec::new();
    loop {
        rest = if from_right { rest.trim_end_matches(is_space) } else { rest.trim_start_matches(is_space) };
        let cut = match from_right {
            true => rest.rsplit_once(is_space).map(|(rest, part)| (part, rest)),
            false => rest.split_once(is_space),
        };
        let Some((part, remainder)) = cut.filter(|_| parts.len() + 1 < most_parts) else { break };
        parts.push(part);
        rest = remainder;
    }
    parts.extend((!rest.is_empty()).then_some(rest));
    parts
}
