//! Whether a reply calls tools.

use hotshoe_tensor::{Result, error};
use serde_json::Value;

use super::{describe, parse_json};

/// Whether the model may, must or must not call the tools that it is given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// The model sees the tools, but all that it writes is text.
    None,
    /// The answer is one or more calls, with arguments that fit their schemas.
    Required,
    /// The answer is one call to the tool of this name, with arguments that fit its schema.
    Function(String),
}

impl ToolChoice {
    /// Reads `"auto"`, `"none"`, `"required"`, the name of a tool, or OpenAI's
    /// `{"type": "function", "function": {"name": …}}`.
    pub fn from_json(json: &str) -> Result<Self> {
        match parse_json("tool_choice", json)? {
            Value::Null => Ok(Self::Auto),
            Value::String(word) => Ok(match word.as_str() {
                "auto" => Self::Auto,
                "none" => Self::None,
                "required" => Self::Required,
                _ => Self::Function(word),
            }),
            other => {
                let name = other.get("function").unwrap_or(&other)["name"].as_str();
                name.map(|name| Self::Function(name.to_owned())).ok_or_else(|| {
                    error!(
                        InvalidArgument,
                        "tool_choice is {} that names no function; it must be \"auto\", \"none\", \"required\", \
                         a tool's name or {{\"type\": \"function\", \"function\": {{\"name\": …}}}}",
                        describe(&other)
                    )
                })
            }
        }
    }
}
