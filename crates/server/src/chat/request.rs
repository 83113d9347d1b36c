//! The fields that only a chat request has.

use hotshoe::{ChatOptions, GenerateOptions, Message, Tokenizer, ToolChoice};
use serde_json::{Map, Value, json};

use crate::{
    failure::{Failure, Outcome},
    fields::Fields,
    options::take_top_count,
};

const EFFORTS: [&str; 6] = ["none", "minimal", "low", "medium", "high", "xhigh"];
/// What a request that names no effort gets from OpenAI.
const USUAL_EFFORT: &str = "medium";

/// Gives the conversation, and puts the rest into `options`.
pub fn take(fields: &mut Fields, options: &mut GenerateOptions, tokenizer: &Tokenizer) -> Outcome<Vec<Message>> {
    fields.only("modalities", ["text"].as_slice())?;
    fields.only("verbosity", "medium")?;
    for (old, new) in [("functions", "tools"), ("function_call", "tool_choice")] {
        if fields.take::<Value>(old)?.is_some() {
            return Err(fields.refuse(old, format_args!("is not supported; use {new}")).code("unsupported_parameter"));
        }
    }
    options.logprobs = match (fields.flag("logprobs")?, take_top_count(fields, "top_logprobs")?.unwrap_or(0)) {
        (true, count) => Some(count),
        (false, 0) => None,
        (false, _) => return Err(fields.refuse("top_logprobs", "needs logprobs to be true")),
    };
    let (messages, tools) = (take_messages(fields)?, take_tools(fields)?);
    let arguments: Map<_, _> = fields.take("chat_template_kwargs")?.unwrap_or_default();
    let with_effort = |effort: Option<&str>| {
        let asked = effort.map(|effort| json!({"reasoning_effort": effort, "enable_thinking": effort != "none"}));
        let mut all = asked.and_then(|asked| asked.as_object().cloned()).unwrap_or_default();
        all.extend(arguments.clone());
        tools.clone().template_args_json(&Value::from(all).to_string())
    };

    let effort = fields.take::<String>("reasoning_effort")?;
    options.chat = with_effort(effort.as_deref())?;
    if let Some(effort) = effort.filter(|effort| effort != USUAL_EFFORT) {
        if !EFFORTS.contains(&effort.as_str()) {
            return Err(fields.refuse("reasoning_effort", format_args!("must be one of {}", EFFORTS.join(", "))));
        }
        let usual = tokenizer.render_chat(&messages, &with_effort(Some(USUAL_EFFORT))?)?;
        if tokenizer.render_chat(&messages, &options.chat)? == usual {
            let complaint = format_args!("is {effort:?}, but that makes no difference to this model's chat template");
            return Err(fields.refuse("reasoning_effort", complaint).code("unsupported_value"));
        }
    }
    Ok(messages)
}

/// Only text gets through, so nothing is ever fetched.
fn take_messages(fields: &mut Fields) -> Outcome<Vec<Message>> {
    let mut messages: Vec<Value> = fields.require("messages")?;
    if messages.is_empty() {
        return Err(fields.refuse("messages", "is empty, but must have at least one message"));
    }
    for (index, message) in messages.iter_mut().enumerate() {
        let refuse = |path: &str, complaint: &str| Err(Failure::field(&format!("messages[{index}].{path}"), complaint));
        match message["role"].as_str() {
            // OpenAI's newer name for it, which few templates know.
            Some("developer") => message["role"] = "system".into(),
            Some("system" | "user" | "assistant" | "tool") => {}
            _ => return refuse("role", "must be system, developer, user, assistant or tool"),
        }
        if let Some(key) = ["audio", "function_call"].into_iter().find(|&key| !message[key].is_null()) {
            return refuse(key, "is not supported");
        }
        let mut parts = message["content"].as_array().into_iter().flatten().enumerate();
        if let Some((place, part)) = parts.find(|(_, part)| part["type"] != "text") {
            return refuse(&format!("content[{place}].type"), &format!("is {}; only text is supported", part["type"]));
        }
    }
    Ok(Message::list_from_json(&Value::from(messages).to_string())?)
}

fn take_tools(fields: &mut Fields) -> Outcome<ChatOptions> {
    let tools: Vec<Value> = fields.take("tools")?.unwrap_or_default();
    if let Some(index) = tools.iter().position(|tool| tool["type"] != "function" || !tool["function"].is_object()) {
        return Err(fields.refuse(&format!("tools[{index}]"), r#"must be {"type": "function", "function": {…}}"#));
    }
    let choice = fields.take("tool_choice")?.unwrap_or(json!("auto"));
    if !(matches!(choice.as_str(), Some("auto" | "none" | "required")) || choice["type"] == "function") {
        return Err(fields.refuse("tool_choice", "must be auto, none, required or one function"));
    }
    let options = ChatOptions::default()
        .tool_choice(ToolChoice::from_json(&choice.to_string())?)
        .parallel_tool_calls(fields.take("parallel_tool_calls")?.unwrap_or(true));
    // To a template, an empty list is not the same as none.
    Ok(if tools.is_empty() { options } else { options.tools_json(&Value::from(tools).to_string())? })
}
