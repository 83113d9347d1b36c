//! Python values as Rust ones, with errors that name the argument, what it is and what it must be.

use std::{path::PathBuf, str::FromStr};

use hotshoe::{Message, Prompt};
use pyo3::{
    exceptions::{PyException, PyOverflowError},
    prelude::*,
    types::{PyBool, PyByteArray, PyBytes, PyDict, PyMapping, PySet, PyString},
};

use crate::error::{Raise, wrong_type, wrong_value};

/// An argument that may be `None`.
pub type Optional<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// A value with the name that the caller knows it by.
#[derive(Clone, Copy)]
pub struct Argument<'a, 'py> {
    pub name: &'a str,
    pub value: &'a Bound<'py, PyAny>,
}

impl<'a, 'py> Argument<'a, 'py> {
    pub fn new(name: &'a str, value: &'a Bound<'py, PyAny>) -> Self {
        Self { name, value }
    }

    pub fn py(self) -> Python<'py> {
        self.value.py()
    }

    pub fn is_not(self, wanted: &str) -> PyErr {
        let found = self.value.get_type().name().map_or_else(|_| "unknown".into(), |name| name.to_string());
        wrong_type(self.py(), format!("{} has type {found}, but must be {wanted}", self.name))
    }

    /// What a conversion gave, or `None` if it failed. It may have run Python code, so Ctrl-C can surface here, and passes.
    fn unless_failed<T>(self, converted: PyResult<T>) -> PyResult<Option<T>> {
        match converted {
            Err(error) if error.is_instance_of::<PyException>(self.py()) => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn as_path(self) -> PyResult<Option<PathBuf>> {
        self.unless_failed(self.value.extract())
    }

    /// `wanted` is all that the argument may be.
    pub fn path(self, wanted: &str) -> PyResult<PathBuf> {
        self.as_path()?.ok_or_else(|| self.is_not(wanted))
    }

    /// A dict with the items of any mapping.
    pub fn mapping(self, wanted: &str) -> PyResult<Bound<'py, PyDict>> {
        if !is_mapping(self.value)? {
            return Err(self.is_not(wanted));
        }
        Ok(self.py().get_type::<PyDict>().call1((self.value,))?.cast_into()?)
    }

    pub fn flag(self) -> PyResult<bool> {
        self.value.extract().map_err(|_| self.is_not("True or False"))
    }

    /// Any integer that is not negative and fits `T`, NumPy's included.
    pub fn count<T: TryFrom<u64>>(self) -> PyResult<T> {
        let out_of_range = || {
            let bits = 8 * size_of::<T>();
            wrong_value(
                self.py(),
                format!("{} is {}, but must be at least 0 and below 2**{bits}", self.name, self.value),
            )
        };
        match self.value.extract::<u64>() {
            Ok(count) if !self.value.is_instance_of::<PyBool>() => T::try_from(count).map_err(|_| out_of_range()),
            Err(error) if error.is_instance_of::<PyOverflowError>(self.py()) => Err(out_of_range()),
            other => self.unless_failed(other).and_then(|_| Err(self.is_not("an int"))),
        }
    }

    pub fn number(self) -> PyResult<f32> {
        self.unless_failed(self.value.extract())?.ok_or_else(|| self.is_not("a number"))
    }

    pub fn text(self) -> PyResult<String> {
        let text = self.value.cast::<PyString>().map_err(|_| self.is_not("a str"))?;
        let not_unicode = |error| wrong_value(self.py(), format!("{} is not valid Unicode: {error}", self.name));
        Ok(text.to_str().map_err(not_unicode)?.to_owned())
    }

    /// An enum from its lower-case name.
    pub fn choice<T: FromStr<Err = hotshoe::Error>>(self) -> PyResult<T> {
        self.text()?.parse().or_raise(self.py())
    }

    /// Reads each item of a list, a tuple, an array or another ordered iterable.
    pub fn each<T>(self, wanted: &str, read: impl Fn(Argument<'_, 'py>) -> PyResult<T>) -> PyResult<Vec<T>> {
        let value = self.value;
        let is_text = value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>();
        if is_text || value.is_instance_of::<PyByteArray>() || value.is_instance_of::<PySet>() || is_mapping(value)? {
            return Err(self.is_not(wanted));
        }
        let items = self.unless_failed(value.try_iter())?.ok_or_else(|| self.is_not(wanted))?.enumerate();
        let read_item = |(index, item): (usize, PyResult<_>)| {
            let item = item?;
            // An item's name is spelt out only for its error.
            let unnamed = self.unless_failed(read(Argument::new("", &item)))?;
            unnamed.map_or_else(|| read(Argument::new(&format!("{}[{index}]", self.name), &item)), Ok)
        };
        items.map(read_item).collect()
    }

    pub fn token_ids(self) -> PyResult<Vec<u32>> {
        self.each("a sequence of token ids", |id| id.count())
    }

    pub fn messages(self) -> PyResult<Vec<Message>> {
        Message::list_from_json(&self.json()?).or_raise(self.py())
    }

    /// Text, token ids, or messages, which are told by their first item.
    pub fn prompt(self) -> PyResult<Prompt> {
        if self.value.is_instance_of::<PyString>() {
            return self.text().map(Prompt::Text);
        }
        let items = self.each("a str, a list of token ids or a list of messages", |item| Ok(item.value.clone()))?;
        let has_messages = match items.first() {
            Some(first) => is_mapping(first)? || is_pydantic(first)?,
            None => false,
        };
        let items = items.into_pyobject(self.py())?;
        let list = Argument::new(self.name, &items);
        if has_messages { list.messages().map(Prompt::Messages) } else { list.token_ids().map(Prompt::Tokens) }
    }

    /// Besides plain data this takes any mapping, and Pydantic models such as the messages of OpenAI's client.
    pub fn json(self) -> PyResult<String> {
        let py = self.py();
        let keywords = PyDict::new(py);
        keywords.set_item("allow_nan", false)?;
        keywords.set_item("default", wrap_pyfunction!(as_plain_data, py)?)?;
        let json = py.import("json")?.call_method("dumps", (self.value,), Some(&keywords));
        json.and_then(|json| json.extract()).map_err(|error| match error.is_instance_of::<PyException>(py) {
            true => wrong_value(py, format!("{} cannot be written as JSON: {}", self.name, error.value(py))),
            false => error,
        })
    }
}

/// Calls `set` for each keyword that is not `None`. One that is not `known` is an error, whatever its value.
pub fn for_each_keyword(
    keywords: Option<&Bound<PyDict>>,
    kind: &str,
    known: &[&str],
    mut set: impl FnMut(Argument) -> PyResult<()>,
) -> PyResult<()> {
    for (name, value) in keywords.into_iter().flatten() {
        let name = name.to_string();
        if !known.contains(&name.as_str()) {
            let message = format!("unknown keyword {name:?}; the {kind} are: {}", known.join(", "));
            return Err(wrong_type(value.py(), message));
        }
        if !value.is_none() {
            set(Argument::new(&name, &value))?;
        }
    }
    Ok(())
}

#[pyfunction]
fn as_plain_data<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    if is_mapping(value)? {
        value.py().get_type::<PyDict>().call1((value,))
    } else if is_pydantic(value)? {
        value.call_method0("model_dump")
    } else {
        Err(Argument::new("a value", value).is_not("a dict, list, str, number, bool or None"))
    }
}

/// A cast would swallow what the check raises.
fn is_mapping(value: &Bound<PyAny>) -> PyResult<bool> {
    value.is_instance(&value.py().get_type::<PyMapping>())
}

fn is_pydantic(value: &Bound<PyAny>) -> PyResult<bool> {
    value.hasattr("model_dump")
}
