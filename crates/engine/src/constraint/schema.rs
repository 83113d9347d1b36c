//! Narrows a JSON schema to the instances that are worth generating.

use hotshoe_tensor::{Result, bail, ensure};
use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

/// The time to compile an object grows with the square of this.
const MAX_PROPERTIES: usize = 1000;

/// Keywords that hold schemas by name, and those that hold one schema or a list of them.
const BY_NAME: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
const NESTED: [&str; 7] =
    ["items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "oneOf", "allOf"];

/// Gives `schema` one optional space after each comma and colon and no other white space, and no keys but those that
/// it lists. A small model that is allowed either may never stop. All that the result accepts, `schema` does too.
pub(super) fn narrow(subject: &str, schema: Value) -> Result<Value> {
    let mut schema = match schema {
        Value::Object(_) => schema,
        Value::Bool(true) => json!({}),
        other => bail!(InvalidArgument, "{subject} is {:.40}, but must be a JSON object", other.to_string()),
    };
    let (mut is_combined, mut most_keys) = (false, 0);
    visit(&mut schema, &mut |schema| {
        is_combined |= combines(schema);
        let listed = schema.get("properties").and_then(Value::as_object).map_or(0, Object::len);
        most_keys = most_keys.max(listed).max(required(schema).len());
    });
    ensure!(
        most_keys <= MAX_PROPERTIES,
        InvalidArgument,
        "{subject} has an object with {most_keys} properties; the limit is {MAX_PROPERTIES}"
    );
    if !is_combined {
        visit(&mut schema, &mut close);
    }

    let mut options = json!({"item_separator": ", ?", "key_separator": ": ?", "whitespace_flexible": false});
    if let Some(given) = schema.get("x-guidance") {
        llguidance::json_merge(&mut options, given);
    }
    schema["x-guidance"] = options;
    Ok(schema)
}

/// The schema for the arguments of a tool, which are an object whether or not its `parameters` say so.
pub(super) fn arguments(parameters: &Value) -> Value {
    let mut schema = if parameters.is_null() { json!({"properties": {}}) } else { parameters.clone() };
    if let Some(schema) = schema.as_object_mut() {
        schema.entry("type").or_insert("object".into());
    }
    schema
}

/// Calls `each` on a schema and on all the schemas in it.
fn visit(schema: &mut Value, each: &mut dyn FnMut(&mut Object)) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| visit(schema, each)),
        Value::Object(schema) => {
            each(schema);
            for (keyword, value) in schema {
                match value {
                    Value::Object(named) if BY_NAME.contains(&keyword.as_str()) => {
                        named.values_mut().for_each(|schema| visit(schema, each));
                    }
                    _ if NESTED.contains(&keyword.as_str()) => visit(value, each),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// Whether several schemas may describe one object, so that a key which one does not list may be another's.
fn combines(schema: &Object) -> bool {
    let count = |keywords: &[&str]| keywords.iter().filter(|&&keyword| schema.contains_key(keyword)).count();
    let own = count(&["properties", "required", "additionalProperties", "minProperties", "items", "prefixItems"]);
    let all_of = schema.get("allOf").and_then(Value::as_array).map_or(0, Vec::len);
    let sources = own.min(1) + all_of + count(&["$ref", "anyOf", "enum", "const"]);
    sources > 1 || count(&["oneOf", "patternProperties"]) > 0
}

fn close(schema: &mut Object) {
    let Some(Value::Object(listed)) = schema.get("properties") else { return };
    let lists_required = required(schema).iter().all(|key| key.as_str().is_some_and(|key| listed.contains_key(key)));
    if lists_required && !schema.contains_key("minProperties") {
        schema.entry("additionalProperties").or_insert(false.into());
    }
}

fn required(schema: &Object) -> &[Value] {
    schema.get("required").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}
