//! Checked reads from `config.json` or from GGUF metadata.

use std::{fmt::Display, ops::RangeInclusive, path::Path};

use hotshoe_params::{Metadata, MetadataArray, MetadataValue, read_json};
use hotshoe_tensor::{Error, ErrorKind, Result, bail, error};
use serde_json::{Map, Value};

use crate::name::{Format, Name, Prefix};

/// The largest width, vocabulary or context. Past it, float32 cannot tell neighbouring positions apart.
pub const MAX_SIZE: usize = 1 << 24;
/// How much of a value an error quotes.
const MAX_QUOTED_CHARS: usize = 80;

type Object = Map<String, Value>;

/// One section of a model's configuration.
///
/// A getter gives `None` for a key that is absent or null and has no default, and an error for a value that cannot be.
#[derive(Clone, Debug)]
pub struct Config<'a> {
    source: Source<'a>,
    prefix: Prefix,
    defaults: Object,
    /// The layer whose own values win.
    layer: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
enum Source<'a> {
    /// `section` is `None` where the file lacks it.
    Json {
        file: &'static str,
        section: Option<&'a Object>,
    },
    Gguf(&'a Metadata),
}

impl<'a> Config<'a> {
    pub fn json(file: &'static str, json: &'a Value) -> Result<Self> {
        let Value::Object(object) = json else { bail!(Malformed, "{file} holds {}, not a JSON object", quote(json)) };
        Ok(Self::new(Source::Json { file, section: Some(object) }, Prefix::root(Format::Folder)))
    }

    pub fn gguf(metadata: &'a Metadata) -> Self {
        Self::new(Source::Gguf(metadata), Prefix::root(Format::Gguf))
    }

    fn new(source: Source<'a>, prefix: Prefix) -> Self {
        Self { source, prefix, defaults: Object::new(), layer: None }
    }

    pub fn format(&self) -> Format {
        self.prefix.format
    }

    /// Adds the values, as a JSON object, that `transformers` gives absent keys. Earlier defaults win.
    pub fn with_defaults(&self, json: &str) -> Result<Self> {
        self.with_defaults_for(Format::Folder, json)
    }

    /// [`with_defaults`](Self::with_defaults), for one format and in its spelling.
    pub fn with_defaults_for(&self, format: Format, json: &str) -> Result<Self> {
        let mut defaults: Object = serde_json::from_str(json).map_err(|error| error!(Internal, "defaults: {error}"))?;
        defaults.retain(|_, _| format == self.format());
        defaults.extend(self.defaults.clone());
        Ok(Self { defaults, ..self.clone() })
    }

    /// The config as one layer sees it: a GGUF may list a size for each, and a folder may have a `per_layer_config`.
    pub fn for_layer(&self, number: usize) -> Self {
        Self { layer: Some(number), ..self.clone() }
    }

    /// A subsection, which may be empty; or this section, if the format has no such level.
    pub fn at(&self, name: Name) -> Result<Self> {
        let Some(key) = name.spell(self.format()) else { return Ok(self.clone()) };
        let source = match self.source {
            Source::Json { file, section } => match section.and_then(|section| section.get(key)) {
                Some(Value::Object(object)) => Source::Json { file, section: Some(object) },
                None | Some(Value::Null) => Source::Json { file, section: None },
                Some(_) => return Err(self.invalid(name, "a JSON object")),
            },
            source => source,
        };
        let section = Self::new(source, self.prefix.at(name));
        let defaults = self.default(name).and_then(Value::as_object).filter(|_| section.is_empty());
        Ok(Self { defaults: defaults.cloned().unwrap_or_default(), ..section })
    }

    pub fn is_empty(&self) -> bool {
        match self.source {
            Source::Json { section, .. } => section.is_none_or(Object::is_empty) && self.defaults.is_empty(),
            Source::Gguf(metadata) => metadata.is_empty(),
        }
    }

    pub fn has(&self, name: Name) -> bool {
        self.get(name).is_some()
    }

    pub fn is_list(&self, name: Name) -> bool {
        self.get(name).is_some_and(|value| value.is_array())
    }

    /// The value as `convert` makes it. If that gives `None`, the error says that the value must be `wanted`.
    pub fn read<T>(
        &self,
        name: Name,
        wanted: impl Display,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.get(name).map(|value| convert(&value).ok_or_else(|| self.invalid(name, wanted))).transpose()
    }

    pub fn integer(&self, name: Name, range: RangeInclusive<usize>) -> Result<Option<usize>> {
        self.read(name, format_args!("a whole number from {} to {}", range.start(), range.end()), |value| {
            let value = self
                .layer
                .filter(|_| self.format() == Format::Gguf)
                .and_then(|layer| value.get(layer))
                .unwrap_or(value);
            // Python writes `8192.0` as readily as `8192`.
            let whole = value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0)?;
            Some(whole as usize).filter(|integer| range.contains(integer))
        })
    }

    /// A width or a length.
    pub fn size(&self, name: Name) -> Result<Option<usize>> {
        self.integer(name, 1..=MAX_SIZE)
    }

    /// A number from 0 to `most`.
    pub fn up_to(&self, name: Name, most: f64) -> Result<Option<f64>> {
        let convert = |value: &Value| value.as_f64().filter(|number| (0.0..=most).contains(number));
        self.read(name, format_args!("a number from 0 to {most}"), convert)
    }

    /// A number that is neither negative nor infinite as a float32.
    pub fn non_negative(&self, name: Name) -> Result<Option<f64>> {
        let convert = |value: &Value| value.as_f64().filter(|&number| number >= 0.0 && (number as f32).is_finite());
        self.read(name, "a finite number that is not negative", convert)
    }

    /// A number that is neither 0, negative nor infinite as a float32.
    pub fn positive(&self, name: Name) -> Result<Option<f64>> {
        let convert = |value: &Value| value.as_f64().filter(|&number| number > 0.0 && (number as f32).is_normal());
        self.read(name, "a finite number above 0", convert)
    }

    pub fn boolean(&self, name: Name) -> Result<Option<bool>> {
        self.read(name, "true or false", Value::as_bool)
    }

    /// A switch that is off unless it is set.
    pub fn flag(&self, name: Name) -> Result<bool> {
        self.boolean(name).map(Option::unwrap_or_default)
    }

    /// For each of this many `layers`, whether it is of the first of two `kinds`. A list may have flags in their place.
    pub fn layer_kinds(&self, name: Name, layers: usize, kinds: [&str; 2]) -> Result<Option<Vec<bool>>> {
        let is_first = |kind: &Value| match kind {
            Value::String(kind) => kinds.contains(&kind.as_str()).then(|| kind == kinds[0]),
            flag => flag.as_bool().or(flag.as_u64().map(|number| number != 0)),
        };
        let wanted = format_args!("a list that says {:?} or {:?} for each of the {layers} layers", kinds[1], kinds[0]);
        self.read(name, wanted, |list| {
            list.as_array().filter(|list| list.len() == layers)?.iter().map(is_first).collect()
        })
    }

    /// A list of places, such as layers.
    pub fn places(&self, name: Name) -> Result<Option<Vec<usize>>> {
        self.read(name, "a list of whole numbers", |list| serde_json::from_value(list.clone()).ok())
    }

    /// Whether the class of `transformers` that saved it has a name with this `ending`.
    pub fn names_class(&self, ending: &str) -> Result<bool> {
        let ends = |classes: &Value| {
            Some(classes.as_array()?.iter().filter_map(Value::as_str).any(|class| class.ends_with(ending)))
        };
        self.read(Name::folder("architectures"), "a list of class names", ends).map(Option::unwrap_or_default)
    }

    pub fn text(&self, name: Name) -> Result<Option<String>> {
        self.read(name, "a string", |value| value.as_str().map(String::from))
    }

    /// The meaning of one of the known strings.
    pub fn choice<T: Copy>(&self, name: Name, known: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.get(name) else { return Ok(None) };
        match known.iter().find(|(text, _)| value == *text) {
            Some(&(_, meaning)) => Ok(Some(meaning)),
            None => Err(self.unsupported(name, format_args!("the supported ones are {}", list(known)))),
        }
    }

    /// Applies a getter to a key that must have a value.
    pub fn require<T>(&self, name: Name, get: impl FnOnce(&Self, Name) -> Result<Option<T>>) -> Result<T> {
        get(self, name)?.ok_or_else(|| error!(Malformed, "{}, and the model needs a value", self.describe(name)))
    }

    /// Applies a getter to a key whose null means "none", and not the default.
    pub fn nullable<T>(&self, name: Name, get: impl FnOnce(&Self, Name) -> Result<Option<T>>) -> Result<Option<T>> {
        if self.stored(name) == Some(Value::Null) { Ok(None) } else { get(self, name) }
    }

    /// The error for a value that makes no sense.
    pub fn invalid(&self, name: Name, wanted: impl Display) -> Error {
        error!(Malformed, "{}, but must be {wanted}", self.describe(name))
    }

    /// The error for a value that makes sense but cannot be run.
    pub fn unsupported(&self, name: Name, reason: impl Display) -> Error {
        error!(Unsupported, "{}, but {reason}", self.describe(name))
    }

    fn get(&self, name: Name) -> Option<Value> {
        self.stored(name).filter(|value| !value.is_null()).or_else(|| self.default(name).cloned())
    }

    fn stored(&self, name: Name) -> Option<Value> {
        match self.source {
            Source::Json { section, .. } => {
                let key = name.spell(Format::Folder)?;
                let layers = self.layer.and(section?.get("per_layer_config")).and_then(Value::as_object);
                let own = layers.and_then(|layers| layers.iter().find(|(number, _)| number.parse().ok() == self.layer));
                own.and_then(|(_, own)| own.get(key)).or(section?.get(key)).cloned()
            }
            Source::Gguf(metadata) => metadata.get(&self.prefix.key(name)?).map(to_json),
        }
    }

    fn default(&self, name: Name) -> Option<&Value> {
        self.defaults.get(name.spell(self.format())?)
    }

    /// Says what the key's value is, and where.
    fn describe(&self, name: Name) -> String {
        let place = if let Source::Json { file, .. } = self.source { file } else { "the GGUF metadata" };
        let found = match (self.stored(name), self.default(name)) {
            (Some(value), _) => quote(&value),
            (None, Some(default)) => format!("{default} by default"),
            (None, None) => "missing".to_owned(),
        };
        format!("`{}` in {place} is {found}", self.prefix.key(name).unwrap_or_default())
    }
}

/// The strings of a table for [`Config::choice`].
pub fn list<T>(known: &[(&str, T)]) -> String {
    known.iter().map(|&(text, _)| text).collect::<Vec<_>>().join(", ")
}

pub fn quote(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// A value of a type that no key takes becomes its description, which every getter refuses.
fn to_json(value: &MetadataValue) -> Value {
    match *value {
        MetadataValue::U8(number) => number.into(),
        MetadataValue::I8(number) => number.into(),
        MetadataValue::U16(number) => number.into(),
        MetadataValue::I16(number) => number.into(),
        MetadataValue::U32(number) => number.into(),
        MetadataValue::I32(number) => number.into(),
        MetadataValue::U64(number) => number.into(),
        MetadataValue::I64(number) => number.into(),
        MetadataValue::F32(number) if number.is_finite() => number.into(),
        MetadataValue::F64(number) if number.is_finite() => number.into(),
        MetadataValue::Bool(flag) => flag.into(),
        MetadataValue::String(ref text) => text.as_str().into(),
        MetadataValue::Array(MetadataArray::Bool(ref flags)) => flags.as_slice().into(),
        MetadataValue::Array(MetadataArray::I32(ref sizes)) => sizes.as_slice().into(),
        MetadataValue::Array(MetadataArray::U32(ref sizes)) => sizes.as_slice().into(),
        _ => value.to_string().into(),
    }
}

/// A JSON file that need not exist.
pub fn read_optional(path: &Path) -> Result<Option<Value>> {
    match read_json(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
