//! The grammar of a reply that is a row of messages, as gpt-oss writes it.

use hotshoe_tensor::{Result, ensure};
use hotshoe_text::{
    Tokenizer,
    harmony::{CHANNEL, CONSTRAIN, END, FUNCTIONS, MESSAGE, RECIPIENT, START},
    is_label,
};

use super::lark::{closed_rule, marker, quoted, without};

/// The rules from `start`: any reasoning, then one of the `answers`, which may use `final` and `remark`.
pub(super) fn rules(tokenizer: &Tokenizer, opened: bool, answers: &[String]) -> String {
    let [start, channel, constrain, message] = [START, CHANNEL, CONSTRAIN, MESSAGE].map(|text| marker(tokenizer, text));
    let reasoning = if opened { "ended".to_owned() } else { format!(r#"({channel} "analysis" {message} ended)?"#) };
    format!(
        r#"start: {reasoning} ({})
ended: closed {start} "assistant"
final: {channel} "final" content
remark: {channel} "commentary" {message} ended
content: (" json" | " "? {constrain} "json")? {message}
PROSE: ANY & {}
{}"#,
        answers.join(" | "),
        without(END),
        closed_rule(tokenizer, END),
    )
}

/// A message to the tool `name`. Models put it after the channel, and their template before.
pub(super) fn call(tokenizer: &Tokenizer, name: &str, arguments: &str) -> Result<String> {
    ensure!(
        is_label(name, '<') && !name.contains(char::is_whitespace),
        InvalidArgument,
        "the tool {name:?} cannot be called in this model's style; name it with letters, digits, '_', '-' and '.'"
    );
    let recipient = format!("{} {}", quoted(&format!(" {RECIPIENT}{FUNCTIONS}")), quoted(name));
    let channel = format!(r#"{} "commentary""#, marker(tokenizer, CHANNEL));
    Ok(format!("({channel} {recipient} | {recipient} {channel}) content {arguments}"))
}
