//! The `tojson` filter of `transformers`, which is Python's `json.dumps`.

use minijinja::{
    Error, State, Value,
    value::{Rest, ValueKind, ValueOrKwargs},
};

use super::{
    Writer,
    filters::{bind, indentation},
    from_json, invalid, repr,
};

struct Style {
    ensure_ascii: bool,
    /// With one, each item is on a line of its own.
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
    sort_keys: bool,
}

impl Default for Style {
    fn default() -> Self {
        let (item_separator, key_separator) = (", ".into(), ": ".into());
        Self { ensure_ascii: false, indent: None, item_separator, key_separator, sort_keys: false }
    }
}

/// `tojson(ensure_ascii=False, indent=None, separators=None, sort_keys=False)`
pub(super) fn tojson(state: &State, value: &Value, arguments: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let style = Style::from_arguments(arguments)?;
    let pay = |fuel| state.consume_fuel(fuel);
    let mut writer = Writer::new(&pay);
    style.write(&mut writer, value)?;
    Ok(writer.text)
}

/// What `tojson` makes of `json` by default.
pub(in crate::chat) fn json_text(json: &serde_json::Value) -> String {
    let mut writer = Writer::new(&|_| Ok(()));
    Style::default().write(&mut writer, &from_json(json)).map_or_else(|_| json.to_string(), |()| writer.text)
}

impl Style {
    fn from_arguments(arguments: Rest<ValueOrKwargs>) -> Result<Self, Error> {
        let [ensure_ascii, indent, separators, sort_keys] =
            bind(arguments, ["ensure_ascii", "indent", "separators", "sort_keys"])?;
        let [ensure_ascii, sort_keys] = [ensure_ascii, sort_keys].map(|flag| flag.is_some_and(|flag| flag.is_true()));
        let mut style = Self { ensure_ascii, sort_keys, ..Self::default() };
        if let Some(indent) = indent {
            style.item_separator = ",".into();
            style.indent = Some(indentation(&indent)?);
        }
        if let Some(separators) = separators {
            let text = |index| Some(separators.get_item_by_index(index).ok()?.as_str()?.to_owned());
            (style.item_separator, style.key_separator) =
                text(0).zip(text(1)).ok_or_else(|| invalid("tojson's separators must be two strings".into()))?;
        }
        Ok(style)
    }

    fn write(&self, writer: &mut Writer, value: &Value) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let (open, close) = match value.kind() {
            ValueKind::Map => ("{", "}"),
            ValueKind::Seq | ValueKind::Iterable => ("[", "]"),
            ValueKind::String => return writer.push(&self.quote(value.as_str().unwrap_or_default())),
            _ => return writer.push(&scalar(value)?),
        };
        let mut items: Box<dyn Iterator<Item = Value>> = Box::new(value.try_iter()?);
        if is_map && self.sort_keys {
            let mut keys: Vec<_> = items.collect();
            keys.sort();
            items = Box::new(keys.into_iter());
        }

        writer.open(open)?;
        let mut is_empty = true;
        for item in items {
            writer.push(if is_empty { "" } else { &self.item_separator })?;
            is_empty = false;
            self.start_line(writer, writer.depth)?;
            if is_map {
                writer.push(&self.quote(&item.as_str().map_or_else(|| scalar(&item), |key| Ok(key.to_owned()))?))?;
                writer.push(&self.key_separator)?;
                self.write(writer, &value.get_item(&item)?)?;
            } else {
                self.write(writer, &item)?;
            }
        }
        if !is_empty {
            self.start_line(writer, writer.depth - 1)?;
        }
        writer.close(close)
    }

    fn start_line(&self, writer: &mut Writer, depth: usize) -> Result<(), Error> {
        let Some(indent) = &self.indent else { return Ok(()) };
        writer.push("\n")?;
        (0..depth).try_for_each(|_| writer.push(indent))
    }

    fn quote(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let escape = |unit| match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        quoted.encode_utf16().map(escape).collect()
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => {
            Ok(repr::float(value.clone().try_into()?).replace("nan", "NaN").replace("inf", "Infinity"))
        }
        kind => Err(invalid(format!("tojson cannot write a value that is {kind}"))),
    }
}
