//! One turn of a conversation.

use hotshoe_tensor::{Result, bail, ensure};
use serde_json::Value;

use super::{Object, describe, parse_json};

/// The names that a model's reasoning goes by, the standard one first.
const REASONING_KEYS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// The types of content part that no text model can take in.
#[rustfmt::skip]
const MEDIA: [&str; 11] = [
    "image", "image_url", "input_image", "audio", "audio_url", "input_audio", "video", "video_url", "input_video",
    "file", "input_file",
];

/// One turn of a conversation, in the shape of OpenAI's chat messages.
#[derive(Clone, Debug, PartialEq)]
pub struct Message(pub(super) Object);

impl Message {
    /// A message of any role.
    pub fn new(role: impl Into<String>, text: impl Into<String>) -> Self {
        Self(Object::from_iter([("role".into(), role.into().into()), ("content".into(), text.into().into())]))
    }

    /// Instructions for the model.
    pub fn system(text: impl Into<String>) -> Self {
        Self::new("system", text)
    }

    /// What the user says.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new("user", text)
    }

    /// What the model said earlier.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new("assistant", text)
    }

    /// Reads a JSON list of messages. Every key reaches the template, but a null one counts as absent,
    /// as does an empty list of `tool_calls`. `content` is a string or a list of parts.
    pub fn list_from_json(json: &str) -> Result<Vec<Self>> {
        match parse_json("messages", json)? {
            Value::Array(messages) => (messages.into_iter().enumerate())
                .map(|(index, message)| Self::from_value(message, &format!("messages[{index}]")))
                .collect(),
            other => bail!(InvalidArgument, "messages is {}; it must be a list of objects", describe(&other)),
        }
    }

    /// Who speaks: usually `system`, `user`, `assistant` or `tool`.
    pub fn role(&self) -> &str {
        self.0.get("role").and_then(Value::as_str).unwrap_or_default()
    }

    fn from_value(message: Value, name: &str) -> Result<Self> {
        let Value::Object(mut fields) = message else {
            bail!(InvalidArgument, "{name} is {}; it must be an object with a role and content", describe(&message));
        };
        let has_content_key = fields.contains_key("content");
        let is_empty_list = |value: &Value| value.as_array().is_some_and(Vec::is_empty);
        fields.retain(|key, value| !(value.is_null() || key == "tool_calls" && is_empty_list(value)));
        match fields.get("role") {
            Some(Value::String(_)) => {}
            Some(other) => bail!(InvalidArgument, "{name}.role is {}; it must be a string", describe(other)),
            None => bail!(InvalidArgument, "{name} has no role, such as \"user\""),
        }
        match fields.get("content") {
            Some(Value::Array(parts)) => check_parts(parts, name)?,
            // Some templates take a tool's result as data.
            Some(other) if !other.is_string() && (fields["role"] == "user" || fields["role"] == "system") => {
                bail!(InvalidArgument, "{name}.content is {}; it must be a string or a list of parts", describe(other));
            }
            None if !has_content_key && fields["role"] == "user" => bail!(InvalidArgument, "{name} has no content"),
            _ => {}
        }

        // Templates differ in the name under which they look for reasoning.
        if let Some(reasoning) = REASONING_KEYS.iter().find_map(|&key| fields.get(key)).cloned() {
            fields = [("thinking".to_owned(), reasoning.clone())].into_iter().chain(fields).collect();
            fields.insert(REASONING_KEYS[0].to_owned(), reasoning);
        }
        Ok(Self(fields))
    }
}

fn check_parts(parts: &[Value], name: &str) -> Result<()> {
    for (index, part) in parts.iter().enumerate() {
        let kind = part["type"].as_str().unwrap_or_default();
        ensure!(
            !MEDIA.contains(&kind),
            Unsupported,
            "{name}.content[{index}] has type {kind:?}; only text is supported"
        );
        // Some templates know a part by its keys, whatever its type.
        if let Some(key) = MEDIA.iter().find(|&&key| !part[key].is_null()) {
            bail!(Unsupported, "{name}.content[{index}] has the key {key:?}; only text is supported");
        }
        let (has_text, found) = (kind != "text" || part["text"].is_string(), describe(&part["text"]));
        ensure!(has_text, InvalidArgument, "{name}.content[{index}].text is {found}; it must be a string");
    }
    Ok(())
}
