//! The kinds of value that a JSON schema allows, by which an argument without quotes is read.

use std::ops::{BitAnd, BitOr};

use serde_json::Value;

/// References may form a loop. A schema that takes more steps than this allows whatever was not looked at.
const MAX_STEPS: usize = 500;

/// A set of JSON's six kinds of value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    /// Their names in a schema. An `integer` counts as a `number`.
    pub const NAMES: [&str; 6] = ["null", "boolean", "number", "string", "array", "object"];
    const ALL: Self = Self(0b11_1111);
    const NONE: Self = Self(0);

    /// The kinds that the argument `key` may have, for a tool with these `parameters`.
    pub fn of_argument(parameters: &Value, key: &str) -> Self {
        let mut walk = Walk { root: parameters, steps: 0 };
        walk.combine(parameters, &|walk, object| {
            // An object that cannot have the key says nothing of its kind.
            let schema =
                object["properties"].get(key).or(object.get("additionalProperties").filter(|it| it.is_object()));
            schema.map(|schema| walk.combine(schema, &|_, schema| Some(Self::stated(schema))).unwrap_or(Self::ALL))
        })
        .unwrap_or(Self::ALL)
    }

    /// Whether the kind of this name is among them.
    pub fn has(self, name: &str) -> bool {
        self & Self::named(name) != Self::NONE
    }

    /// The name of the kind of `value`.
    pub fn name_of(value: &Value) -> &'static str {
        match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        }
    }

    fn named(name: &str) -> Self {
        // Tools that were made from Python's signatures may have its names.
        let name = match name {
            "integer" | "int" | "float" => "number",
            "str" => "string",
            "bool" => "boolean",
            "list" => "array",
            "dict" => "object",
            name => name,
        };
        Self::NAMES.iter().position(|&known| known == name).map_or(Self::ALL, |bit| Self(1 << bit))
    }

    /// What a schema's own `type`, `enum` and `const` leave.
    fn stated(schema: &Value) -> Self {
        let any_of = |list: &[Value], each: fn(&Value) -> Self| list.iter().map(each).fold(Self::NONE, BitOr::bitor);
        let by_name: fn(&Value) -> Self = |name| name.as_str().map_or(Self::ALL, Self::named);
        let by_value: fn(&Value) -> Self = |value| Self::named(Self::name_of(value));
        let mut typed = schema["type"].as_array().map_or(by_name(&schema["type"]), |names| any_of(names, by_name));
        if schema["nullable"] == true {
            typed = typed | Self::named("null");
        }
        let listed = schema["enum"].as_array().map_or(Self::ALL, |values| any_of(values, by_value));
        typed & listed & schema.get("const").map_or(Self::ALL, by_value)
    }
}

struct Walk<'a> {
    root: &'a Value,
    steps: usize,
}

impl<'a> Walk<'a> {
    /// What `own` says of `schema` and of the schemas that it is combined from, if it says anything.
    fn combine(&mut self, schema: &'a Value, own: &dyn Fn(&mut Self, &'a Value) -> Option<Kinds>) -> Option<Kinds> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return None;
        }
        let listed = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        let target = schema["$ref"].as_str().and_then(|path| self.root.pointer(path.strip_prefix('#')?));
        let mut parts = vec![own(self, schema)];
        parts.extend(target.into_iter().chain(listed("allOf")).map(|part| self.combine(part, own)));
        for keyword in ["anyOf", "oneOf"] {
            parts.push(listed(keyword).filter_map(|choice| self.combine(choice, own)).reduce(BitOr::bitor));
        }
        parts.into_iter().flatten().reduce(BitAnd::bitand)
    }
}

impl BitAnd for Kinds {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Kinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
