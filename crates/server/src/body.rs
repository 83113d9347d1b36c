//! A request's body, within the limits on its size, its time and its depth.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use futures_util::StreamExt;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    failure::{Failure, Outcome},
    fields::Fields,
};

/// Templates and grammars recurse as deep as a message or a schema goes.
const MAX_DEPTH: usize = 64;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A body that states too great a length is refused before any of it is read.
pub async fn read(body: Body, most: usize, patience: Duration) -> Outcome<Vec<u8>> {
    let fits = |length: u64| match length <= most as u64 {
        true => Ok(()),
        false => Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the request's body is over {most} bytes"))),
    };
    fits(body.size_hint().lower())?;
    let (mut pieces, mut bytes) = (body.into_data_stream(), Vec::new());
    let reading = async {
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(|why| invalid(format_args!("is broken off: {why}")))?;
            fits((bytes.len() + piece.len()) as u64)?;
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    };
    timeout(patience, reading).await.map_err(|_| Failure::too_slow("body", patience))?
}

pub fn parse(bytes: &[u8]) -> Outcome<Fields> {
    let too_deep = || invalid(format_args!("is nested more than {MAX_DEPTH} deep"));
    match serde_json::from_slice(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)) {
        Ok(value) if depth(&value) > MAX_DEPTH => Err(too_deep()),
        Ok(Value::Object(object)) => Ok(Fields::new(object)),
        Ok(_) => Err(invalid(format_args!("must be a JSON object"))),
        Err(why) if why.to_string().starts_with("recursion limit") => Err(too_deep()),
        Err(why) => Err(invalid(format_args!("is not valid JSON: {why}"))),
    }
}

/// The parser's own limit bounds this recursion.
fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn invalid(complaint: std::fmt::Arguments) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, format!("the request's body {complaint}"))
}
