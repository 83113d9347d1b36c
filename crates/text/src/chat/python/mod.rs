//! Makes values print and behave as in Python, where `minijinja` on its own does not.

mod filters;
mod json;
mod methods;
mod repr;

use minijinja::{Environment, Error, ErrorKind, State, Value, value::ValueKind};
use serde_json::Value as Json;

pub(super) use self::{json::json_text, repr::str};
use super::Object;

/// How deep lists and dicts may nest: a little more than `serde_json` lets in.
pub(super) const MAX_DEPTH: usize = 144;

pub(super) fn install(environment: &mut Environment) {
    environment.set_formatter(|output, state, value| match value.as_str() {
        Some(text) => Ok(output.write_str(text)?),
        None => Ok(output.write_str(&repr::str(state, value)?)?),
    });
    environment.set_unknown_method_callback(methods::call);
    environment.add_filter("string", |state: &State, value: &Value| repr::str(state, value));
    environment.add_filter("trim", |state: &State, value: &Value, characters: Option<&str>| {
        state.consume_fuel(characters.map_or(0, str::len) as u64)?;
        Ok(methods::strip(&repr::str(state, value)?, characters).to_owned())
    });
    environment.add_filter("format", filters::format);
    environment.add_filter("indent", filters::indent);
    environment.add_filter("join", filters::join);
    environment.add_filter("tojson", json::tojson);
    // To Jinja, whatever has a length and items is a sequence.
    environment.add_test("sequence", |value: &Value| is_collection(value));
    environment.add_test("iterable", |value: &Value| is_collection(value));
}

fn is_collection(value: &Value) -> bool {
    use ValueKind::{Iterable, Map, Seq, String, Undefined};
    matches!(value.kind(), String | Seq | Map | Iterable | Undefined)
}

pub(super) fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::from(()),
        Json::Bool(truth) => Value::from(*truth),
        Json::Number(number) => number.as_i128().map_or_else(|| Value::from(number.as_f64()), Value::from),
        Json::String(text) => Value::from(text.as_str()),
        Json::Array(items) => items.iter().map(from_json).collect(),
        Json::Object(object) => from_json_object(object),
    }
}

pub(super) fn from_json_object(object: &Object) -> Value {
    Value::from_pairs(object.iter().map(|(key, value)| (key.as_str(), from_json(value))))
}

pub(super) fn invalid(why: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, why)
}

/// Text that is paid for as it grows: a value that holds one list many times over is small, but its text is not.
struct Writer<'a> {
    text: String,
    /// Spends the given amount of fuel.
    pay: &'a dyn Fn(u64) -> Result<(), Error>,
    depth: usize,
}

impl<'a> Writer<'a> {
    fn new(pay: &'a dyn Fn(u64) -> Result<(), Error>) -> Self {
        Self { text: String::new(), pay, depth: 0 }
    }

    fn push(&mut self, text: &str) -> Result<(), Error> {
        (self.pay)(1 + text.len() as u64 / 64)?;
        self.text.push_str(text);
        Ok(())
    }

    fn open(&mut self, bracket: &str) -> Result<(), Error> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(invalid(format!("a value is nested more than {MAX_DEPTH} deep")));
        }
        self.push(bracket)
    }

    fn close(&mut self, bracket: &str) -> Result<(), Error> {
        self.depth -= 1;
        self.push(bracket)
    }
}
