//! A `multipart/form-data` body, as the fields that a JSON body would have, and one file.

use std::convert::Infallible;

use axum::{body::Bytes, http::StatusCode};
use futures_util::stream;
use multer::Multipart;
use serde_json::{Map, Value};

use crate::{
    failure::{Failure, Outcome},
    fields::Fields,
};

const FILE: &str = "file";
/// A form has no types. These fields are text whatever they spell, and any other may be a number or a switch.
const TEXTS: &[&str] = &["model", "language", "prompt"];
const MAX_PARTS: usize = 64;
const MAX_FIELD_BYTES: usize = 64 << 10;

/// The boundary between a form's parts. It is looked for before the body is read.
pub fn boundary(content_type: Option<&str>) -> Outcome<String> {
    multer::parse_boundary(content_type.unwrap_or_default()).map_err(|_| {
        let message = "the request's body must be multipart/form-data with a boundary, as `curl -F` sends it";
        Failure::new(StatusCode::BAD_REQUEST, message)
    })
}

/// The fields, and the bytes of `file`. Those called `name[]` make up the list `name`, and an empty one is absent.
///
/// All of the body is at hand, so this never waits.
pub async fn parse(body: Vec<u8>, boundary: String) -> Outcome<(Fields, Bytes)> {
    let mut parts = Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    let (mut fields, mut file) = (Map::new(), None);
    while let Some((index, part)) = parts.next_field_with_idx().await.map_err(malformed)? {
        if index == MAX_PARTS {
            return Err(malformed(format_args!("it has over {MAX_PARTS} parts")));
        }
        let name = part.name().ok_or_else(|| malformed("a part has no name"))?.to_owned();
        let bytes = part.bytes().await.map_err(malformed)?;
        let is_repeated = if name == FILE {
            file.replace(bytes).is_some()
        } else if let Some(name) = name.strip_suffix("[]") {
            let (item, list) = (value(name, &bytes)?, fields.entry(name).or_insert(Value::Array(Vec::new())));
            list.as_array_mut().map(|list| list.push(item)).is_none()
        } else {
            fields.insert(name.clone(), value(&name, &bytes)?).is_some()
        };
        if is_repeated {
            return Err(Failure::field(&name, "is given twice"));
        }
    }
    let file = file.ok_or_else(|| Failure::field(FILE, "is missing").code("missing_required_parameter"))?;
    Ok((Fields::new(fields), file))
}

fn value(name: &str, bytes: &[u8]) -> Outcome<Value> {
    let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_FIELD_BYTES);
    let text =
        text.ok_or_else(|| Failure::field(name, format_args!("must be up to {MAX_FIELD_BYTES} bytes of UTF-8")))?;
    // Python's `requests` spells a switch with a capital.
    let (number, switch) = (text.parse().map(Value::Number), text.to_ascii_lowercase().parse().map(Value::Bool));
    Ok(match text {
        "" => Value::Null,
        _ if TEXTS.contains(&name) => text.into(),
        _ => number.or(switch).unwrap_or_else(|_| text.into()),
    })
}

fn malformed(why: impl std::fmt::Display) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, format!("the request's body is not a valid form: {why}"))
}
