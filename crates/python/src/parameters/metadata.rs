//! Typed metadata values as Python's, and back.

use hotshoe::{MetadataArray, MetadataValue};
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBool, PyBytes, PyFloat, PyInt, PyList, PyString, PyTuple},
};

use crate::{
    arguments::Argument,
    error::{wrong_type, wrong_value},
};

const WANTED: &str = "a str, bytes, bool, int or float, a NumPy scalar or array, or a list of one of these";
/// What the GGUF reader accepts.
const MAX_DEPTH: usize = 8;

/// Declares the conversions from rows of `variant(type): NumPy's name`.
macro_rules! conversions {
    ($($variant:ident($type:ty): $name:literal,)+) => {
        pub fn to_python<'py>(py: Python<'py>, value: &MetadataValue) -> PyResult<Bound<'py, PyAny>> {
            match value {
                $(MetadataValue::$variant(value) => value.into_bound_py_any(py),)+
                MetadataValue::RawString(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
                MetadataValue::Array(array) => Ok(to_list(py, array)?.into_any()),
                other => other.to_string().into_bound_py_any(py),
            }
        }

        fn to_list<'py>(py: Python<'py>, array: &MetadataArray) -> PyResult<Bound<'py, PyList>> {
            match array {
                $(MetadataArray::$variant(values) => PyList::new(py, values),)+
                MetadataArray::RawString(values) => PyList::new(py, values.iter().map(|bytes| PyBytes::new(py, bytes))),
                MetadataArray::Array(arrays) => {
                    PyList::new(py, arrays.iter().map(|array| to_list(py, array)).collect::<PyResult<Vec<_>>>()?)
                }
                _ => Err(wrong_value(py, format!("metadata of type {} has no form in Python", array.type_name()))),
            }
        }

        /// `None` if the type is not known or the value does not fit it.
        fn scalar_as(name: &str, value: &Bound<PyAny>) -> Option<MetadataValue> {
            match name {
                $($name => value.extract::<$type>().ok().map(MetadataValue::$variant),)+
                "bytes" => raw_string(value).map(MetadataValue::RawString),
                _ => None,
            }
        }

        /// `None` if the type is not known or an item does not fit it.
        fn array_as(name: &str, items: &[Bound<PyAny>]) -> Option<MetadataArray> {
            let items = items.iter();
            Some(match name {
                $($name => {
                    MetadataArray::$variant(items.map(|item| item.extract::<$type>().ok()).collect::<Option<_>>()?)
                })+
                "bytes" => MetadataArray::RawString(items.map(raw_string).collect::<Option<_>>()?),
                _ => return None,
            })
        }
    };
}

conversions! {
    U8(u8): "uint8",
    I8(i8): "int8",
    U16(u16): "uint16",
    I16(i16): "int16",
    U32(u32): "uint32",
    I32(i32): "int32",
    U64(u64): "uint64",
    I64(i64): "int64",
    F32(f32): "float32",
    F64(f64): "float64",
    Bool(bool): "bool",
    String(String): "str",
}

/// NumPy's values keep their type. Python's get the one that GGUF's readers expect, or a wider one if they need it.
pub fn from_python(argument: Argument) -> PyResult<MetadataValue> {
    let value = argument.value;
    if is_list(value) {
        return array(argument, 1).map(MetadataValue::Array);
    }
    let kind = Kind::of(value).ok_or_else(|| argument.is_not(WANTED))?;
    let typed = kind.types(&["uint32", "int32", "int64", "uint64"]).into_iter().find_map(|name| scalar_as(name, value));
    typed.ok_or_else(|| does_not_fit(argument))
}

fn array(argument: Argument, depth: usize) -> PyResult<MetadataArray> {
    let (py, name) = (argument.py(), argument.name);
    if depth > MAX_DEPTH {
        return Err(wrong_value(py, format!("{name} is nested past the limit of {MAX_DEPTH} levels")));
    }
    let items = argument.value.try_iter()?.collect::<PyResult<Vec<_>>>()?;
    if !items.is_empty() && items.iter().all(is_list) {
        let arrays = items.iter().map(|item| array(Argument::new(name, item), depth + 1));
        return arrays.collect::<PyResult<_>>().map(MetadataArray::Array);
    }
    let kinds = items.iter().map(|item| Kind::of(item).filter(|_| !is_list(item)));
    let kind = kinds.reduce(|a, b| a?.common(b?)).unwrap_or_else(|| Kind::of(argument.value).or(Some(Kind::Int)));
    let kind =
        kind.ok_or_else(|| wrong_type(py, format!("{name} has mixed or unknown types, but must be {WANTED}")))?;
    let typed = kind.types(&["int32", "int64", "uint64"]).into_iter().find_map(|name| array_as(name, &items));
    typed.ok_or_else(|| does_not_fit(argument))
}

#[derive(PartialEq)]
enum Kind {
    Int,
    /// Wide if float32 would turn it into zero or infinity.
    Float {
        wide: bool,
    },
    Named(String),
}

impl Kind {
    fn of(value: &Bound<PyAny>) -> Option<Self> {
        Some(if value.is_instance_of::<PyString>() {
            Self::Named("str".into())
        } else if value.is_instance_of::<PyBytes>() {
            Self::Named("bytes".into())
        } else if value.is_instance_of::<PyBool>() {
            Self::Named("bool".into())
        } else if value.is_instance_of::<PyInt>() {
            Self::Int
        } else if let Some(dtype) = value.getattr_opt("dtype").ok()? {
            Self::Named(dtype.getattr("name").ok()?.to_string())
        } else {
            let number = value.cast::<PyFloat>().ok()?.value();
            Self::Float { wide: number.is_finite() && number != 0.0 && !(number as f32).is_normal() }
        })
    }

    fn common(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Float { wide: a }, Self::Float { wide: b }) => Some(Self::Float { wide: a || b }),
            (Self::Int, float @ Self::Float { .. }) | (float @ Self::Float { .. }, Self::Int) => Some(float),
            (a, b) => (a == b).then_some(a),
        }
    }

    /// The names of the types to try, in order.
    fn types<'a>(&'a self, integers: &[&'a str]) -> Vec<&'a str> {
        match self {
            Self::Int => integers.into(),
            Self::Float { wide } => vec![if *wide { "float64" } else { "float32" }],
            Self::Named(name) => vec![name],
        }
    }
}

fn is_list(value: &Bound<PyAny>) -> bool {
    let has_axes = || value.getattr_opt("ndim").ok().flatten().is_some_and(|rank| rank.is_truthy().unwrap_or(false));
    value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() || has_axes()
}

fn raw_string(value: &Bound<PyAny>) -> Option<Box<[u8]>> {
    Some(value.cast::<PyBytes>().ok()?.as_bytes().into())
}

fn does_not_fit(argument: Argument) -> PyErr {
    let types = "integers of up to 64 bits, float32, float64, bool and Unicode text";
    wrong_value(argument.py(), format!("{} fits none of the types of metadata, which are {types}", argument.name))
}
