//! Python's `str` and `repr`.

use minijinja::{Error, State, Value, value::ValueKind};

use super::Writer;

pub(in crate::chat) fn str(state: &State, value: &Value) -> Result<String, Error> {
    if matches!(value.kind(), ValueKind::String | ValueKind::Undefined) {
        return Ok(value.to_string());
    }
    let pay = |fuel| state.consume_fuel(fuel);
    let mut writer = Writer::new(&pay);
    write_repr(&mut writer, value)?;
    Ok(writer.text)
}

fn write_repr(writer: &mut Writer, value: &Value) -> Result<(), Error> {
    let (open, close) = match value.kind() {
        ValueKind::Map => ("{", "}"),
        ValueKind::Seq if value.is_tuple() => ("(", if value.len() == Some(1) { ",)" } else { ")" }),
        ValueKind::Seq | ValueKind::Iterable => ("[", "]"),
        ValueKind::String => return writer.push(&quote(value.as_str().unwrap_or_default())),
        ValueKind::Number if !value.is_integer() => return writer.push(&float(value.clone().try_into()?)),
        ValueKind::Undefined => return writer.push("Undefined"),
        _ => return writer.push(&value.to_string()),
    };
    writer.open(open)?;
    for (index, item) in value.try_iter()?.checked().enumerate() {
        let item = item?;
        writer.push(if index > 0 { ", " } else { "" })?;
        write_repr(writer, &item)?;
        if value.kind() == ValueKind::Map {
            writer.push(": ")?;
            write_repr(writer, &value.get_item(&item)?)?;
        }
    }
    writer.close(close)
}

pub(super) fn float(number: f64) -> String {
    // Rust picks the same digits, and turns to an exponent at the same sizes; only the spelling differs.
    let text = format!("{number:?}");
    match text.split_once('e') {
        Some((digits, exponent)) if let Ok(exponent) = exponent.parse::<i32>() => format!("{digits}e{exponent:+03}"),
        _ => text.to_lowercase(),
    }
}

fn quote(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut quoted = String::from(quote);
    for character in text.chars() {
        match (character, u32::from(character)) {
            ('\n' | '\r' | '\t' | '\\', _) => quoted.extend(character.escape_default()),
            _ if character == quote => quoted.extend(['\\', quote]),
            _ if is_printable(character) => quoted.push(character),
            (_, code @ ..=0xFF) => quoted += &format!("\\x{code:02x}"),
            (_, code @ ..=0xFFFF) => quoted += &format!("\\u{code:04x}"),
            (_, code) => quoted += &format!("\\U{code:08x}"),
        }
    }
    quoted.push(quote);
    quoted
}

fn is_printable(character: char) -> bool {
    // Rust and Python mean the same by it. Rust also escapes a combining mark, but only at the start of a string.
    matches!(character, ' '..='~') || (!character.is_ascii() && format!(" {character}").escape_debug().count() == 2)
}
