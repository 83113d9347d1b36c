//! Takes a JSON schema apart into choices that each have one type or one value.

use std::collections::BTreeMap;

use hotshoe_text::Kinds;
use serde_json::Value;

/// The keywords of a schema that say what fits it.
pub(super) type Keywords<'a> = BTreeMap<&'a str, &'a Value>;

/// The error completes the sentence "… cannot be enforced: ".
pub(super) type Enforced<T> = Result<T, String>;

const COMBINING: [&str; 4] = ["$ref", "allOf", "anyOf", "oneOf"];
#[rustfmt::skip]
const ENFORCED: [&str; 19] = [
    "type", "enum", "const", "properties", "additionalProperties", "required", "items", "prefixItems", "minItems",
    "maxItems", "minLength", "maxLength", "pattern", "format", "minimum", "maximum", "exclusiveMinimum",
    "exclusiveMaximum", "multipleOf",
];
/// What `llguidance` enforces in JSON besides. It refuses the standard's other assertions itself.
const JSON_ONLY: [&str; 4] = ["patternProperties", "minProperties", "maxProperties", "additionalItems"];
/// Each keyword of a pair depends on the other in the same schema, so they cannot come from two.
const PAIRS: [[&str; 2]; 2] = [["properties", "additionalProperties"], ["prefixItems", "items"]];

/// For one schema. References may form a loop, and nested choices multiply.
const MAX_STEPS: usize = 2000;

pub(super) enum Choice<'a> {
    Constant(&'a Value),
    /// The name of a type, and keywords that may be for other types too.
    Typed(&'a str, Keywords<'a>),
}

/// The choices of `schema`, whose references lead into `root`. Those of a `oneOf` are taken to exclude one another.
pub(super) fn choices<'a>(root: &'a Value, schema: &'a Value) -> Enforced<Vec<Choice<'a>>> {
    let (mut choices, mut steps) = (Vec::new(), 0);
    // Each entry is the keywords so far, and the schemas that are still to be joined to them.
    let mut open = vec![(Keywords::new(), vec![schema])];
    while let Some((mut keywords, mut parts)) = open.pop() {
        steps += 1;
        if steps > MAX_STEPS {
            return Err("its $ref, allOf, anyOf and oneOf combine in too many ways".into());
        }
        let Some(part) = parts.pop() else {
            choices.extend(by_type(&keywords)?);
            continue;
        };
        if *part == false {
            continue;
        }
        join(&mut keywords, part)?;
        if let Some(path) = part["$ref"].as_str() {
            let target = path.strip_prefix('#').and_then(|pointer| root.pointer(pointer));
            parts.push(target.ok_or_else(|| format!("the $ref {path:?} is not a plain path within the schema"))?);
        }
        parts.extend(part["allOf"].as_array().into_iter().flatten());
        match (part["anyOf"].as_array(), part["oneOf"].as_array()) {
            (None, None) => open.push((keywords, parts)),
            (Some(list), None) | (None, Some(list)) if list.len() <= MAX_STEPS => {
                open.extend(list.iter().rev().map(|choice| (keywords.clone(), [&parts[..], &[choice]].concat())));
            }
            _ => return Err("its anyOf and oneOf combine in too many ways".into()),
        }
    }
    Ok(choices)
}

fn join<'a>(keywords: &mut Keywords<'a>, part: &'a Value) -> Enforced<()> {
    let clash = |keyword| format!("{keyword} is given in several of the parts that {} combine", COMBINING.join(", "));
    for pair in PAIRS {
        if pair.iter().any(|name| keywords.contains_key(name)) && pair.iter().any(|name| part.get(name).is_some()) {
            return Err(clash(pair[0]));
        }
    }
    for (keyword, value) in part.as_object().into_iter().flatten() {
        let keyword = keyword.as_str();
        if JSON_ONLY.contains(&keyword) || keyword == "items" && value.is_array() {
            return Err(format!("the keyword {keyword} is not supported"));
        }
        if ENFORCED.contains(&keyword) && keywords.insert(keyword, value).is_some_and(|other| other != value) {
            return Err(clash(keyword));
        }
    }
    Ok(())
}

fn by_type<'a>(keywords: &Keywords<'a>) -> Enforced<Vec<Choice<'a>>> {
    let types = match keywords.get("type") {
        Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect(),
        Some(name) => Vec::from_iter(name.as_str()),
        None => Kinds::NAMES.to_vec(),
    };
    let listed = keywords.get("enum").copied().and_then(Value::as_array);
    let values = match (keywords.get("const"), listed) {
        (Some(&value), _) => Vec::from_iter(listed.is_none_or(|listed| listed.contains(value)).then_some(value)),
        (None, Some(listed)) => listed.iter().collect(),
        (None, None) => return Ok(types.into_iter().map(|name| Choice::Typed(name, keywords.clone())).collect()),
    };
    if let Some(other) = keywords.keys().find(|keyword| !["type", "enum", "const"].contains(keyword)) {
        return Err(format!("the keyword {other} is not supported beside enum or const"));
    }
    let is_integer = |value: &Value| value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let fits =
        |value: &&Value| types.contains(&Kinds::name_of(value)) || types.contains(&"integer") && is_integer(value);
    Ok(values.into_iter().filter(fits).map(Choice::Constant).collect())
}

/// The value of a keyword that counts something.
pub(super) fn count(keywords: &Keywords, keyword: &str) -> Option<usize> {
    keywords.get(keyword)?.as_f64().map(|count| count as usize)
}
