//! Does what some families' templates leave to their caller, so that tools and calls are given to all in one way.

use std::mem;

use hotshoe_tensor::{Result, error};
use serde_json::{Value, json};

use super::{Object, forms::parsed, python::json_text};
use crate::{CallBody, CallStyle};

/// Puts `tools` where a template looks for them that does not read the variable of that name.
pub(super) fn offer_tools(source: &str, tools: &[Value], messages: &mut Vec<Object>, variables: &mut Object) {
    if tools.is_empty() {
        return;
    }
    // SmolLM3.
    if source.contains("xml_tools") {
        variables.entry("xml_tools").or_insert_with(|| tools.into());
    }
    // Phi-4-mini.
    if source.contains("<|tool|>") && source.contains("message['tools']") {
        if messages[0]["role"] != "system" {
            messages.insert(0, crate::Message::system("").0);
        }
        let functions = tools.iter().map(|tool| tool.get("function").unwrap_or(tool).clone()).collect();
        messages[0].entry("tools").or_insert_with(|| json_text(&functions).into());
    }
}

/// The messages, with their calls in a shape of which the template drops nothing.
pub(super) fn replay_calls(source: &str, mut messages: Vec<Object>) -> Result<Vec<Object>> {
    let has_calls = messages.iter().any(|message| message.contains_key("tool_calls"));
    let Some(style) = has_calls.then(|| CallStyle::of_template(source)).flatten() else { return Ok(messages) };
    if style.body == CallBody::Addressed && source.contains("tool_calls[0]") {
        messages.iter_mut().for_each(join_text_to_reasoning);
        return Ok(one_call_each(messages));
    }
    if !source.contains("tool_calls") {
        messages.iter_mut().try_for_each(|message| write_calls(style, message))?;
    }
    Ok(messages)
}

/// Gemma 4's template closes a turn that has both text and calls, and then opens none for the reply to their results.
pub(super) fn open_turn(prompt: String) -> String {
    let follows_results = prompt.ends_with("<turn|>\n") && prompt.contains("<tool_response|>");
    if follows_results { prompt + "<|turn>model\n" } else { prompt }
}

/// gpt-oss's template makes reasoning of the text before a call, and refuses a message that has both.
fn join_text_to_reasoning(message: &mut Object) {
    let parts = message.get("thinking").and_then(Value::as_str).zip(text_of(message));
    if let Some((reasoning, text)) = parts.filter(|(_, text)| !text.is_empty() && message.contains_key("tool_calls")) {
        message["thinking"] = format!("{reasoning}\n\n{text}").trim_start().into();
        message["content"] = "".into();
    }
}

/// Gives each call a message of its own, which its result follows.
fn one_call_each(messages: Vec<Object>) -> Vec<Object> {
    let (mut messages, mut split) = (messages.into_iter().peekable(), Vec::new());
    while let Some(mut message) = messages.next() {
        let calls = message.get("tool_calls").and_then(Value::as_array).filter(|calls| calls.len() > 1);
        let Some(calls) = calls.cloned() else {
            split.push(message);
            continue;
        };
        let mut results = Vec::from_iter(std::iter::from_fn(|| messages.next_if(|next| next["role"] == "tool")));
        for call in calls {
            let answers = |result: &Object| result.get("tool_call_id").is_none_or(|id| *id == call["id"]);
            let result = results.iter().position(answers).map(|index| results.remove(index));
            message.insert("tool_calls".into(), json!([call]));
            split.push(mem::replace(&mut message, crate::Message::assistant("").0));
            split.extend(result);
        }
        split.extend(results);
    }
    split
}

/// Moves a message's calls to the end of its text, as the model would have written them.
fn write_calls(style: &CallStyle, message: &mut Object) -> Result<()> {
    let (Some(Value::Array(calls)), Some(text)) = (message.get("tool_calls"), text_of(message)) else { return Ok(()) };
    let read = |call: &Value| {
        let function = call.get("function").unwrap_or(call);
        let arguments = match &function["arguments"] {
            Value::Null => Object::new(),
            given => given.as_object().cloned().or_else(|| parsed(given))?,
        };
        Some((function["name"].as_str()?.to_owned(), arguments))
    };
    let calls: Vec<_> = calls.iter().map(read).collect::<Option<_>>().ok_or_else(|| {
        error!(InvalidArgument, "each of a message's tool_calls must have a name, and a JSON object as its arguments")
    })?;

    let CallStyle { open, close, padding, .. } = style;
    let object = |name: &str, key: &str, arguments: &Object| json_text(&json!({"name": name, key: arguments}));
    let write = |(name, arguments): &(String, Object)| match style.body {
        CallBody::Object { arguments: key } if style.bare => Some(object(name, key, arguments)),
        CallBody::Object { arguments: key } => {
            Some(format!("{open}{padding}{}{padding}{close}", object(name, key, arguments)))
        }
        CallBody::List => Some(object(name, "arguments", arguments)),
        CallBody::Python => {
            let pairs = Vec::from_iter(arguments.iter().map(|(key, value)| format!("{key}={}", python(value))));
            Some(format!("{name}({})", pairs.join(", ")))
        }
        // Each template that asks for one of these writes its calls itself.
        CallBody::Named { .. } | CallBody::Tags | CallBody::Braces | CallBody::Addressed => None,
    };
    let Some(written) = calls.iter().map(write).collect::<Option<Vec<_>>>() else { return Ok(()) };
    let mut written = written.join(style.separator.unwrap_or("; "));
    if style.body.is_list() {
        written = format!("{open}[{written}]{close}");
    }
    let gap = if text.is_empty() { "" } else { padding };
    message.insert("content".into(), format!("{text}{gap}{written}").into());
    message.shift_remove("tool_calls");
    Ok(())
}

fn python(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(truth) => if *truth { "True" } else { "False" }.into(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(python)).join(", ")),
        Value::Object(object) => {
            let pairs = object.iter().map(|(key, value)| format!("{}: {}", json!(key), python(value)));
            format!("{{{}}}", Vec::from_iter(pairs).join(", "))
        }
        Value::Number(_) | Value::String(_) => json_text(value),
    }
}

/// A message's content, if it is all text.
fn text_of(message: &Object) -> Option<String> {
    match message.get("content") {
        None => Some(String::new()),
        Some(Value::Array(parts)) => parts.iter().map(|part| part["text"].as_str()).collect(),
        Some(content) => content.as_str().map(str::to_owned),
    }
}
