//! Gives each template the form of message that it was written for.
//!
//! Clients send content as a string, as a list of parts or not at all, and tool arguments as JSON text or as an
//! object. Most templates know one form of each; given another they fail, drop it or print it escaped. No list says
//! which template knows which, so the conversation is tried in each form with markers in place of its text.

use serde_json::{Value, json};

use super::Object;

/// Stands in for a text part. Printing the list of parts escapes the line break, which spoils it.
const TEXT_MARKER: &str = "hotshoe\nmarker";
/// Stands in for a tool argument. Encoding the arguments twice puts a backslash after it.
const ARGUMENT_MARKER: &str = "hotshoe_marker";

/// Changes a message's form, and says whether there was anything to change.
type Change = fn(&mut Object) -> bool;

const CHANGES: [Change; 4] = [fill_in_content, join_parts, parse_arguments, print_arguments];

/// The messages in the form that keeps the most markers whole when `render`ed. The form as given wins a tie, so
/// whatever `transformers` renders properly is left alone.
pub(super) fn best_form(messages: Vec<Object>, render: impl Fn(&[Object]) -> Option<String>) -> Vec<Object> {
    let marked: Vec<_> = messages.iter().map(with_markers).collect();
    let mut plans = vec![Vec::new()];
    for change in CHANGES {
        if marked.iter().any(|message| change(&mut message.clone())) {
            plans.extend(plans.clone().into_iter().map(|plan| [plan, vec![change]].concat()));
        }
    }
    if plans.len() == 1 {
        return messages;
    }
    let score = |plan: &&Vec<Change>| render(&apply(plan, marked.clone())).map(|prompt| whole_markers(&prompt));
    // Of equal scores, `max_by_key` takes the last.
    apply(plans.iter().rev().max_by_key(score).unwrap_or(&plans[0]), messages)
}

fn apply(plan: &[Change], mut messages: Vec<Object>) -> Vec<Object> {
    for message in &mut messages {
        for change in plan {
            change(message);
        }
    }
    messages
}

fn with_markers(message: &Object) -> Object {
    let mut message = message.clone();
    if let Some(Value::Array(parts)) = message.get_mut("content") {
        // With nothing to mark, a template that prints the brackets of an empty list would go unnoticed.
        if parts.is_empty() {
            parts.push(json!({"type": "text", "text": ""}));
        }
        for part in parts.iter_mut().filter(|part| text_of(part).is_some()) {
            part["text"] = TEXT_MARKER.into();
        }
    }
    let marker = json!({"name": ARGUMENT_MARKER});
    for arguments in arguments_of(&mut message) {
        if arguments.is_object() {
            *arguments = marker.clone();
        } else if parsed(arguments).is_some() {
            *arguments = marker.to_string().into();
        }
    }
    message
}

fn whole_markers(prompt: &str) -> usize {
    let arguments = prompt.split(ARGUMENT_MARKER).skip(1).filter(|after| !after.starts_with('\\'));
    // A template that writes the braces of an object itself doubles those of JSON text.
    let doubled = prompt.matches(&format!(r#"{{{{"name":"{ARGUMENT_MARKER}"}}}}"#)).count();
    prompt.matches(TEXT_MARKER).count() + arguments.count() - doubled
}

fn fill_in_content(message: &mut Object) -> bool {
    !message.contains_key("content") && message.insert("content".into(), "".into()).is_none()
}

fn join_parts(message: &mut Object) -> bool {
    let parts = message.get("content").and_then(Value::as_array);
    let text = parts.and_then(|parts| parts.iter().map(text_of).collect::<Option<String>>());
    text.map(|text| message["content"] = text.into()).is_some()
}

fn parse_arguments(message: &mut Object) -> bool {
    change_arguments(message, |arguments| parsed(arguments).map(Value::Object))
}

fn print_arguments(message: &mut Object) -> bool {
    change_arguments(message, |arguments| arguments.is_object().then(|| super::python::json_text(arguments).into()))
}

fn change_arguments(message: &mut Object, change: impl Fn(&Value) -> Option<Value>) -> bool {
    let mut changed = false;
    for arguments in arguments_of(message) {
        if let Some(new) = change(arguments) {
            (*arguments, changed) = (new, true);
        }
    }
    changed
}

fn text_of(part: &Value) -> Option<&str> {
    if part["type"] == "text" { part["text"].as_str() } else { None }
}

/// The arguments of each tool call, which may or may not be wrapped in `function`.
fn arguments_of(message: &mut Object) -> impl Iterator<Item = &mut Value> {
    message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten().filter_map(|call| {
        let path = if call["function"].is_object() { "/function/arguments" } else { "/arguments" };
        call.pointer_mut(path)
    })
}

/// The object that `arguments` holds as JSON text. Clients send an empty string for a call without arguments.
pub(super) fn parsed(arguments: &Value) -> Option<Object> {
    let text = arguments.as_str()?;
    if text.is_empty() { Some(Object::new()) } else { serde_json::from_str(text).ok() }
}
