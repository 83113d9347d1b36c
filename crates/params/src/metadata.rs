//! The typed key-value pairs that a weight file carries.

use std::{any::type_name, fmt};

use hotshoe_tensor::{Result, error};
use indexmap::IndexMap;

/// Declares the single values and the arrays from rows of `variant(type): name`.
macro_rules! metadata_types {
    ($($(#[$doc:meta])* $variant:ident($type:ty): $name:literal,)+) => {
        /// One value, in the type that the file gave it.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum MetadataValue {
            $(#[doc = concat!("One ", $name, ".")] $(#[$doc])* $variant($type),)+
        }

        /// Values of one type.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum MetadataArray {
            $(#[doc = concat!("Each is one ", $name, ".")] $variant(Vec<$type>),)+
        }

        impl MetadataValue {
            /// The name of the type.
            pub fn type_name(&self) -> &'static str {
                match self { $(Self::$variant(_) => $name,)+ }
            }
        }

        impl MetadataArray {
            /// The number of values.
            pub fn len(&self) -> usize {
                match self { $(Self::$variant(values) => values.len(),)+ }
            }

            /// The name of the type.
            pub fn type_name(&self) -> &'static str {
                match self { $(Self::$variant(_) => $name,)+ }
            }
        }

        $(
            impl From<$type> for MetadataValue {
                fn from(value: $type) -> Self {
                    Self::$variant(value)
                }
            }

            impl From<Vec<$type>> for MetadataValue {
                fn from(values: Vec<$type>) -> Self {
                    Self::Array(MetadataArray::$variant(values))
                }
            }
        )+
    };
}

metadata_types! {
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
    String(String): "string",
    /// It is kept as bytes, so that the file fails only for those who need this value.
    RawString(Box<[u8]>): "string that is not UTF-8",
    Array(MetadataArray): "array",
}

impl From<&str> for MetadataValue {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl MetadataValue {
    fn as_integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(value) => value.into(),
            Self::I8(value) => value.into(),
            Self::U16(value) => value.into(),
            Self::I16(value) => value.into(),
            Self::U32(value) => value.into(),
            Self::I32(value) => value.into(),
            Self::U64(value) => value.into(),
            Self::I64(value) => value.into(),
            _ => return None,
        })
    }

    fn as_array(&self) -> Option<&MetadataArray> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }
}

/// Describes the value briefly, for error messages.
impl fmt::Display for MetadataValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.type_name();
        match (self, self.as_integer()) {
            (_, Some(value)) => write!(f, "the {name} {value}"),
            (Self::F32(value), _) => write!(f, "the {name} {value:?}"),
            (Self::F64(value), _) => write!(f, "the {name} {value:?}"),
            (Self::Bool(value), _) => write!(f, "the {name} {value}"),
            (Self::String(text), _) if text.len() <= 80 => write!(f, "the {name} {text:?}"),
            (Self::Array(array), _) => write!(f, "an array of length {} and type {}", array.len(), array.type_name()),
            _ => write!(f, "a {name}"),
        }
    }
}

impl MetadataArray {
    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn to_integers(&self) -> Option<Vec<i64>> {
        fn widen<T: Copy + TryInto<i64>>(values: &[T]) -> Option<Vec<i64>> {
            values.iter().map(|&value| value.try_into().ok()).collect()
        }
        match self {
            Self::U8(values) => widen(values),
            Self::I8(values) => widen(values),
            Self::U16(values) => widen(values),
            Self::I16(values) => widen(values),
            Self::U32(values) => widen(values),
            Self::I32(values) => widen(values),
            Self::U64(values) => widen(values),
            Self::I64(values) => widen(values),
            _ => self.is_empty().then(Vec::new),
        }
    }
}

/// Typed values by key, in the file's order.
///
/// The typed getters give `None` for an absent key, and an error that names the key for a value of another kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(IndexMap<String, MetadataValue>);

impl Metadata {
    /// No keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of `key`, whatever its type.
    pub fn get(&self, key: &str) -> Option<&MetadataValue> {
        self.0.get(key)
    }

    /// Sets `key`, and gives its earlier value.
    pub fn insert(&mut self, key: impl Into<String>, value: impl Into<MetadataValue>) -> Option<MetadataValue> {
        self.0.insert(key.into(), value.into())
    }

    /// Takes `key` out, and gives its value. The other keys keep their order.
    pub fn remove(&mut self, key: &str) -> Option<MetadataValue> {
        self.0.shift_remove(key)
    }

    /// The keys and values in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &MetadataValue)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// A string.
    #[doc(hidden)]
    pub fn string(&self, key: &str) -> Result<Option<&str>> {
        self.typed(key, "a string", |value| if let MetadataValue::String(text) = value { Some(&**text) } else { None })
    }

    /// An integer of any width whose value fits `T`.
    #[doc(hidden)]
    pub fn integer<T: TryFrom<i128>>(&self, key: &str) -> Result<Option<T>> {
        let wanted = format_args!("an integer that fits {}", type_name::<T>());
        self.typed(key, wanted, |value| value.as_integer()?.try_into().ok())
    }

    /// A float or an integer.
    #[doc(hidden)]
    pub fn float(&self, key: &str) -> Result<Option<f64>> {
        self.typed(key, "a number", |value| match *value {
            MetadataValue::F32(value) => Some(value.into()),
            MetadataValue::F64(value) => Some(value),
            _ => Some(value.as_integer()? as f64),
        })
    }

    /// A bool.
    #[doc(hidden)]
    pub fn boolean(&self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "a bool", |value| if let MetadataValue::Bool(value) = *value { Some(value) } else { None })
    }

    /// An array of strings.
    #[doc(hidden)]
    pub fn strings(&self, key: &str) -> Result<Option<&[String]>> {
        self.typed(key, "an array of strings", |value| match value.as_array()? {
            MetadataArray::String(strings) => Some(strings.as_slice()),
            other => other.is_empty().then_some(&[][..]),
        })
    }

    /// An array of floats or integers.
    #[doc(hidden)]
    pub fn floats(&self, key: &str) -> Result<Option<Vec<f32>>> {
        self.typed(key, "an array of numbers", |value| match value.as_array()? {
            MetadataArray::F32(values) => Some(values.clone()),
            MetadataArray::F64(values) => Some(values.iter().map(|&value| value as f32).collect()),
            other => Some(other.to_integers()?.into_iter().map(|value| value as f32).collect()),
        })
    }

    /// An array of integers of any width.
    #[doc(hidden)]
    pub fn integers(&self, key: &str) -> Result<Option<Vec<i64>>> {
        self.typed(key, "an array of integers that fit i64", |value| value.as_array()?.to_integers())
    }

    /// Adds the keys of `other` that are not here yet.
    pub(crate) fn merge(&mut self, other: Self) {
        for (key, value) in other.0 {
            self.0.entry(key).or_insert(value);
        }
    }

    fn typed<'a, T>(
        &'a self,
        key: &str,
        wanted: impl fmt::Display,
        convert: impl FnOnce(&'a MetadataValue) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        convert(value).map(Some).ok_or_else(|| error!(Malformed, "metadata key {key} is {value}, but must be {wanted}"))
    }
}
