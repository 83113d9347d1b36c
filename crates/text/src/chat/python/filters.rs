//! The filters of Jinja that `minijinja` has with other results, or at too low a price.

use minijinja::{
    Error, State, Value,
    value::{Kwargs, Rest, ValueOrKwargs, from_args},
};

use super::{Writer, invalid, repr};

/// The widest indent that is taken as meant.
const MAX_INDENT: i64 = 1024;

/// What Python's `splitlines` cuts at, besides `\r\n`.
const LINE_BREAKS: [char; 10] = ['\n', '\r', '\x0B', '\x0C', '\x1C', '\x1D', '\x1E', '\u{85}', '\u{2028}', '\u{2029}'];

/// The arguments of these `names`, given by position or by name. One that is `none` counts as absent.
pub(super) fn bind<const N: usize>(
    arguments: Rest<ValueOrKwargs>,
    names: [&str; N],
) -> Result<[Option<Value>; N], Error> {
    let arguments = arguments.into_values();
    let (positional, named): (&[Value], Kwargs) = from_args(&arguments)?;
    let mut bound = [const { None }; N];
    for (position, name) in names.into_iter().enumerate() {
        let value = named.get::<Option<Value>>(name)?.or_else(|| positional.get(position).cloned());
        bound[position] = value.filter(|value| !value.is_none());
    }
    named.assert_all_used()?;
    Ok(bound)
}

/// The text of an indent that is given as text or as a number of spaces.
pub(super) fn indentation(width: &Value) -> Result<String, Error> {
    match (width.as_str(), width.as_i64()) {
        (Some(text), _) => Ok(text.to_owned()),
        (_, Some(width @ ..=MAX_INDENT)) => Ok(" ".repeat(width.max(0) as usize)),
        _ => Err(invalid(format!("an indent must be a string or at most {MAX_INDENT}"))),
    }
}

/// `format(*args)`. The engine charges for widths, but not for an argument that is named many times.
pub(super) fn format(state: &mut State, format: &Value, arguments: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let fields = format.as_str().map_or(0, |format| format.matches('%').count());
    pay_for_fields(state, fields, 0, &Rest(arguments.0.clone()).into_values())?;
    minijinja::filters::format(state, format, arguments)
}

/// Pays in advance for `fields` that are each padded to `width` and hold the longest of the `arguments`.
pub(super) fn pay_for_fields(state: &State, fields: usize, width: u64, arguments: &[Value]) -> Result<(), Error> {
    let mut longest = 0;
    for argument in arguments {
        longest = longest.max(repr::str(state, argument)?.len() as u64);
    }
    state.consume_fuel((fields as u64).saturating_mul(longest.saturating_add(width)) / 64)
}

/// `indent(width=4, first=False, blank=False)`
pub(super) fn indent(state: &State, text: &str, arguments: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let [width, first, blank] = bind(arguments, ["width", "first", "blank"])?;
    let [first, blank] = [first, blank].map(|flag| flag.is_some_and(|flag| flag.is_true()));
    let indentation = indentation(&width.unwrap_or(4.into()))?;
    let pay = |fuel| state.consume_fuel(fuel);
    let mut writer = Writer::new(&pay);
    for (index, line) in format!("{text}\n").replace("\r\n", "\n").split_terminator(LINE_BREAKS).enumerate() {
        let is_indented = if index == 0 { first } else { blank || !line.is_empty() };
        for piece in [if index > 0 { "\n" } else { "" }, if is_indented { &indentation } else { "" }, line] {
            writer.push(piece)?;
        }
    }
    Ok(writer.text)
}

/// `join(d="", attribute=None)`
pub(super) fn join(state: &State, items: &Value, arguments: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let [separator, attribute] = bind(arguments, ["d", "attribute"])?;
    let separator = repr::str(state, &separator.unwrap_or_default())?;
    let pay = |fuel| state.consume_fuel(fuel);
    let mut writer = Writer::new(&pay);
    for (index, item) in items.try_iter()?.checked().enumerate() {
        let item = item?;
        let item = attribute.as_ref().map_or(Ok(item.clone()), |attribute| item.get_item(attribute))?;
        writer.push(if index > 0 { &separator } else { "" })?;
        writer.push(&repr::str(state, &item)?)?;
    }
    Ok(writer.text)
}
