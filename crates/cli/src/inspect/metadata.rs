//! Metadata values, whole as JSON and shortened for a table.

use std::fmt::Debug;

use hotshoe::{MetadataArray, MetadataValue};
use serde_json::{Value, json};

use crate::table::grouped;

/// How much of a value a table shows.
const BRIEF_CHARS: usize = 60;
const BRIEF_ITEMS: usize = 8;

/// Defines `to_json` and `array_json`, which take the first `limit` items of each array.
macro_rules! to_json {
    (plain: $($plain:ident),+; floats: $($float:ident),+) => {
        fn to_json(value: &MetadataValue, limit: usize) -> Value {
            match value {
                $(MetadataValue::$plain(one) => json!(one),)+
                $(MetadataValue::$float(one) => float_json(one),)+
                MetadataValue::RawString(bytes) => bytes_json(bytes),
                MetadataValue::Array(array) => array_json(array, limit),
                other => other.to_string().into(),
            }
        }

        fn array_json(array: &MetadataArray, limit: usize) -> Value {
            match array {
                $(MetadataArray::$plain(all) => all.iter().take(limit).map(|one| json!(one)).collect(),)+
                $(MetadataArray::$float(all) => all.iter().take(limit).map(float_json).collect(),)+
                MetadataArray::RawString(all) => all.iter().take(limit).map(|bytes| bytes_json(bytes)).collect(),
                MetadataArray::Array(all) => all.iter().take(limit).map(|array| array_json(array, limit)).collect(),
                other => format!("{other:?}").into(),
            }
        }
    };
}

to_json!(plain: U8, I8, U16, I16, U32, I32, U64, I64, Bool, String; floats: F32, F64);

pub fn json(value: &MetadataValue) -> Value {
    to_json(value, usize::MAX)
}

/// The start of a value, and its size if that is not all of it.
pub fn brief(value: &MetadataValue) -> String {
    match value {
        MetadataValue::String(text) => brief_text(text),
        MetadataValue::RawString(bytes) => brief_bytes(bytes),
        MetadataValue::Array(array) => {
            let shown = to_json(value, BRIEF_ITEMS).to_string();
            if array.len() <= BRIEF_ITEMS && shown.chars().count() <= BRIEF_CHARS {
                return shown;
            }
            let start: String = shown.trim_end_matches(']').chars().take(BRIEF_CHARS).collect();
            format!("{start}… ({} × {})", grouped(array.len() as u128), array.type_name())
        }
        _ => json(value).to_string().replace('"', ""),
    }
}

pub fn brief_bytes(bytes: &[u8]) -> String {
    brief_text(&str::from_utf8(bytes).map_or_else(|_| format!("0x{}", hex(bytes)), str::to_owned))
}

fn brief_text(text: &str) -> String {
    match text.char_indices().nth(BRIEF_CHARS) {
        Some((end, _)) => format!("{}… ({} characters)", &text[..end], grouped(text.chars().count() as u128)),
        None => text.into(),
    }
}

/// A string if the bytes are UTF-8, and otherwise `{"hex": …}`.
pub fn bytes_json(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| json!({"hex": hex(bytes)}), Value::from)
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The shortest digits that give the value back. JSON has no numbers for the values that become strings.
fn float_json(value: &impl Debug) -> Value {
    let digits = format!("{value:?}");
    match digits.parse::<f64>() {
        Ok(number) if number.is_finite() => number.into(),
        _ => digits.replace("inf", "Infinity").into(),
    }
}
