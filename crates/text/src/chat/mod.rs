//! Conversations to prompts, through a model's Jinja chat template, byte for byte as in `transformers`.

mod forms;
mod gaps;
mod jinja;
mod message;
mod program;
mod python;
mod templates;
mod tool_choice;

use hotshoe_tensor::{Result, bail, ensure, error};
use serde_json::{Map, Value};

pub(crate) use self::templates::Templates;
pub use self::{message::Message, tool_choice::ToolChoice};

type Object = Map<String, Value>;

/// What a chat template is given besides the messages, and which calls the reply may make.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ChatOptions {
    add_generation_prompt: bool,
    chat_template: Option<String>,
    pub(crate) tools: Option<Vec<Value>>,
    template_args: Object,
    pub(crate) tool_choice: ToolChoice,
    pub(crate) parallel_tool_calls: bool,
}

impl Default for ChatOptions {
    fn default() -> Self {
        Self {
            add_generation_prompt: true,
            chat_template: None,
            tools: None,
            template_args: Object::new(),
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: true,
        }
    }
}

impl ChatOptions {
    /// Whether the prompt ends by opening the assistant's turn. On by default.
    #[must_use]
    pub fn add_generation_prompt(self, add_generation_prompt: bool) -> Self {
        Self { add_generation_prompt, ..self }
    }

    /// The Jinja source to use in place of the model's, or the name of one of the model's templates.
    #[must_use]
    pub fn chat_template(self, chat_template: impl Into<String>) -> Self {
        Self { chat_template: Some(chat_template.into()), ..self }
    }

    /// The tools that the model may call: a JSON list of objects, such as OpenAI's function definitions.
    pub fn tools_json(self, json: &str) -> Result<Self> {
        let tools = match parse_json("tools", json)? {
            Value::Null => None,
            Value::Array(tools) => Some(tools),
            other => bail!(InvalidArgument, "tools is {}; it must be a list of objects", describe(&other)),
        };
        for (index, tool) in tools.iter().flatten().enumerate() {
            ensure!(tool.is_object(), InvalidArgument, "tools[{index}] is {}; it must be an object", describe(tool));
        }
        Ok(Self { tools, ..self })
    }

    /// Whether the model may, must or must not call the tools. It does not change the prompt.
    #[must_use]
    pub fn tool_choice(self, tool_choice: ToolChoice) -> Self {
        Self { tool_choice, ..self }
    }

    /// Whether a reply may make several calls. On by default; without it, a reply ends at its first call.
    #[must_use]
    pub fn parallel_tool_calls(self, parallel_tool_calls: bool) -> Self {
        Self { parallel_tool_calls, ..self }
    }

    /// More variables for the template, as a JSON object: `{"enable_thinking": false}`.
    pub fn template_args_json(self, json: &str) -> Result<Self> {
        let template_args = match parse_json("template_args", json)? {
            Value::Null => Object::new(),
            Value::Object(arguments) => arguments,
            other => bail!(InvalidArgument, "template_args is {}; it must be an object", describe(&other)),
        };
        for name in ["messages", "tools", "add_generation_prompt"] {
            let is_free = !template_args.contains_key(name);
            ensure!(is_free, InvalidArgument, "template_args cannot set {name:?}; it has an argument of its own");
        }
        Ok(Self { template_args, ..self })
    }
}

fn parse_json(argument: &str, json: &str) -> Result<Value> {
    serde_json::from_str(json).map_err(|why| error!(InvalidArgument, "{argument} is not valid JSON: {why}"))
}

/// Names the type of a value for an error message, which must not quote a user's text.
fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
