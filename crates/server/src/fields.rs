//! Takes a JSON object apart. Whatever nobody takes is an error, so no field is ignored by accident.

use std::fmt::Display;

use serde_json::{Map, Value};

use crate::failure::{Failure, Outcome};

/// The fields that are left of an object. A null one counts as absent.
pub struct Fields {
    /// Empty, or the path to the object and a dot.
    prefix: String,
    left: Map<String, Value>,
}

/// What a field can hold.
pub trait Field: Sized {
    const WANTED: &str;
    fn from_value(value: Value) -> Option<Self>;
}

macro_rules! fields {
    ($($type:ty, $wanted:literal, |$value:ident| $read:expr;)+) => {
        $(impl Field for $type {
            const WANTED: &str = $wanted;
            fn from_value($value: Value) -> Option<Self> {
                $read
            }
        })+
    };
}

fields! {
    bool, "true or false", |value| value.as_bool();
    f32, "a number", |value| value.as_f64().map(|number| number as f32);
    usize, "a whole number that is not negative", |value| whole(&value).and_then(|number| number.try_into().ok());
    i128, "a whole number", |value| whole(&value);
    String, "a string", |value| if let Value::String(text) = value { Some(text) } else { None };
    Vec<Value>, "a list", |value| if let Value::Array(items) = value { Some(items) } else { None };
    Map<String, Value>, "an object", |value| if let Value::Object(fields) = value { Some(fields) } else { None };
    Value, "anything", |value| Some(value);
}

/// Some languages write every number with a fraction.
fn whole(value: &Value) -> Option<i128> {
    let exact = value.as_number()?.as_i128();
    exact.or_else(|| value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i128))
}

/// The items of a string, a list of token ids, or a list of either. An empty list is none of these.
pub fn one_or_many<T>(value: Value, text: fn(String) -> T, tokens: fn(Vec<u32>) -> T) -> Option<Vec<T>> {
    let one = |value| match value {
        Value::String(string) => Some(text(string)),
        ids => serde_json::from_value(ids).ok().map(tokens),
    };
    match value {
        Value::Array(items) if !items.first()?.is_number() => items.into_iter().map(one).collect(),
        value => Some(vec![one(value)?]),
    }
}

impl Fields {
    pub fn new(object: Map<String, Value>) -> Self {
        Self { prefix: String::new(), left: object }
    }

    pub fn take<T: Field>(&mut self, name: &str) -> Outcome<Option<T>> {
        let value = self.left.swap_remove(name).filter(|value| !value.is_null());
        let read = |value| T::from_value(value).ok_or_else(|| self.refuse(name, format_args!("must be {}", T::WANTED)));
        value.map(read).transpose()
    }

    pub fn require<T: Field>(&mut self, name: &str) -> Outcome<T> {
        self.take(name)?.ok_or_else(|| self.refuse(name, "is missing").code("missing_required_parameter"))
    }

    /// A switch that is off unless it is given.
    pub fn flag(&mut self, name: &str) -> Outcome<bool> {
        self.take(name).map(Option::unwrap_or_default)
    }

    /// What the named one of `choices` stands for. The first is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Outcome<T> {
        let Some(given) = self.take::<String>(name)? else { return Ok(choices[0].1) };
        choices.iter().find(|choice| choice.0 == given).map(|choice| choice.1).ok_or_else(|| {
            let names = Vec::from_iter(choices.iter().map(|choice| choice.0)).join(", ");
            self.refuse(name, format_args!("is {given:?}, but must be one of: {names}")).code("unsupported_value")
        })
    }

    pub fn object(&mut self, name: &str) -> Outcome<Option<Self>> {
        Ok(self.take(name)?.map(|left| Self { prefix: format!("{}{name}.", self.prefix), left }))
    }

    /// Drops fields that cannot change the answer.
    pub fn ignore(&mut self, names: &[&str]) {
        names.iter().for_each(|&name| drop(self.left.swap_remove(name)));
    }

    /// Refuses a field that is not supported, unless it has the value that asks for nothing.
    pub fn only(&mut self, name: &str, neutral: impl Into<Value>) -> Outcome<()> {
        let neutral = neutral.into();
        match self.take::<Value>(name)? {
            Some(value) if value != neutral => {
                Err(self.refuse(name, format_args!("is supported only as {neutral}")).code("unsupported_value"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses whatever is left.
    pub fn finish(self) -> Outcome<()> {
        match self.left.iter().find(|(_, value)| !value.is_null()) {
            Some((name, _)) => Err(self.refuse(name, "is not supported; leave it out").code("unsupported_parameter")),
            None => Ok(()),
        }
    }

    pub fn refuse(&self, name: &str, complaint: impl Display) -> Failure {
        Failure::field(&format!("{}{name}", self.prefix), complaint)
    }
}
