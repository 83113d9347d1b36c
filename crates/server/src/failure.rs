//! Errors in OpenAI's shape.

use std::time::Duration;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use hotshoe::{Error, ErrorKind};
use serde_json::{Value, json};

use crate::reply::json_response;

/// The most characters of a message, which may quote the request.
const MESSAGE_CHARS: usize = 2000;

pub type Outcome<T> = Result<T, Failure>;

/// Why a request gets no reply, or no more of one.
#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    message: String,
    /// The field at fault.
    param: Option<String>,
    code: Option<&'static str>,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl AsRef<str>) -> Self {
        Self { status, message: shortened(message.as_ref()), param: None, code: None }
    }

    /// A 400 for the field `param`. The `complaint` follows its name.
    pub fn field(param: &str, complaint: impl std::fmt::Display) -> Self {
        Self { param: Some(shortened(param)), ..Self::new(StatusCode::BAD_REQUEST, format!("{param} {complaint}")) }
    }

    pub fn too_slow(part: &str, patience: Duration) -> Self {
        let seconds = patience.as_secs_f64();
        Self::new(StatusCode::REQUEST_TIMEOUT, format!("the request's {part} did not arrive within {seconds} seconds"))
    }

    pub fn bug(what: &str) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("a bug in Hotshoe, please report it: {what}"))
    }

    pub fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn to_json(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }

    /// A whole response, for a connection that has no request to answer and is about to close.
    pub fn to_http(&self) -> String {
        let body = self.to_json().to_string();
        let headers = format!("content-type: application/json\r\ncontent-length: {}\r\nconnection: close", body.len());
        format!("HTTP/1.1 {}\r\n{headers}\r\n\r\n{body}", self.status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let failure = |status| Self::new(status, error.to_string());
        match error.kind() {
            InvalidArgument if is_too_long(&error.to_string()) => {
                failure(StatusCode::BAD_REQUEST).code("context_length_exceeded")
            }
            InvalidArgument | Malformed | Unsupported | NotFound => failure(StatusCode::BAD_REQUEST),
            Busy => failure(StatusCode::TOO_MANY_REQUESTS).code("rate_limit_exceeded"),
            Aborted | OutOfMemory | Unavailable => failure(StatusCode::SERVICE_UNAVAILABLE),
            _ => failure(StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.status, json_response(&self.to_json())).into_response();
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "1")),
            StatusCode::REQUEST_TIMEOUT | StatusCode::PAYLOAD_TOO_LARGE => Some((header::CONNECTION, "close")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// Whether this is the refusal of a long prompt or text. Clients look for its code, to shorten what they send.
fn is_too_long(message: &str) -> bool {
    message.contains(" tokens") && message.contains("context holds")
}

fn shortened(text: &str) -> String {
    text.char_indices().nth(MESSAGE_CHARS).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}
