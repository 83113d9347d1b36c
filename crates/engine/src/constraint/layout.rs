//! The grammar of a whole reply: any reasoning, then the pattern or calls in the model's style.

use hotshoe_tensor::{Result, ensure, error};
use hotshoe_text::{CallBody, CallFormat, CallStyle, ReasoningFormat, ReplyFormat, Tokenizer};
use llguidance::{api::GrammarWithLexer, regex_to_lark};
use serde_json::{Value, json};

use super::{Pattern, schema};

pub(super) struct Layout {
    /// Lark that refers to the parts by name. Without it, the reply is its one part.
    pub outline: Option<String>,
    pub parts: Vec<Part>,
}

/// A grammar that the caller gave.
pub(super) struct Part {
    /// What errors call it.
    pub subject: String,
    pub grammar: GrammarWithLexer,
}

impl Layout {
    pub fn new(tokenizer: &Tokenizer, pattern: Option<Pattern>, format: &ReplyFormat) -> Result<Self> {
        let mut layout = Self { outline: None, parts: Vec::new() };
        let (mut answers, mut rules) = (Vec::new(), String::new());
        if let Some(pattern) = pattern {
            let text = layout.add(pattern.option().to_owned(), grammar_of(pattern)?);
            answers.extend(format.calls.as_ref().is_none_or(|calls| !calls.required).then_some(text));
        }
        if let Some(calls) = &format.calls {
            let is_free = pattern.is_none() && !calls.required;
            rules += &layout.call_rules(tokenizer, calls, is_free)?;
            if is_free {
                rules += &prose_rules(tokenizer, calls.style);
                answers.push("PROSE? | lead marked".to_owned());
            }
            answers.extend((!is_free || calls.style.bare).then(|| "calls".to_owned()));
        }
        let mut start = "answer";
        if let Some(reasoning) = format.reasoning {
            rules += &reasoning_rules(tokenizer, reasoning);
            start = if reasoning.opened { "reasoning answer" } else { "(opening reasoning)? answer" };
        }
        layout.outline = (!rules.is_empty())
            .then(|| format!("start: {start}\nanswer: {}\n{rules}ANY: /(?s:.*)/\n", answers.join(" | ")));
        Ok(layout)
    }

    /// The outline first, as `llguidance` takes them.
    pub fn grammars(&self) -> Vec<GrammarWithLexer> {
        let outline = self.outline.clone().map(GrammarWithLexer::from_lark);
        outline.into_iter().chain(self.parts.iter().map(|part| part.grammar.clone())).collect()
    }

    /// Adds a part, and gives the Lark that refers to it.
    fn add(&mut self, subject: String, grammar: GrammarWithLexer) -> String {
        let name = format!("part{}", self.parts.len());
        self.parts.push(Part { subject, grammar: GrammarWithLexer { name: Some(name.clone()), ..grammar } });
        format!("@{name}")
    }

    /// The rule `calls`, and `marked` for what follows their first marker. In an answer that `is_free`, only strict
    /// tools are held to their schemas.
    fn call_rules(&mut self, tokenizer: &Tokenizer, format: &CallFormat, is_free: bool) -> Result<String> {
        let style = format.style;
        let mut bodies = Vec::new();
        for tool in &format.tools {
            let subject = format!("the schema of the tool {:?}", tool.name);
            let schema = match is_free && !tool.strict {
                true => json!({"type": "object"}),
                false => schema::arguments(&tool.parameters),
            };
            let schema = schema::narrow(&subject, schema)?;
            let value = self.add(subject, GrammarWithLexer::from_json_schema(schema));
            // The lexer takes the longest piece and never goes back. Pieces that are longer than JSON's own would
            // shut out an answer in JSON that starts like a call.
            let object = |key| {
                let pieces = ["{", "\"name\"", ": ", &quoted(&tool.name), ", ", &quoted(key), ": "];
                format!("{} {value} \"}}\"", pieces.map(quoted).join(" "))
            };
            bodies.push(match style.body {
                CallBody::Object { arguments } => object(arguments),
                CallBody::List => object("arguments"),
                CallBody::Named { arguments, .. } => {
                    format!("{} {} {value}", quoted(&tool.name), marker(tokenizer, arguments))
                }
            });
        }

        let (open, close, padding) =
            (marker(tokenizer, style.open), marker(tokenizer, style.close), quoted(style.padding));
        let more = |rule: &str| match style.separator.filter(|_| format.parallel) {
            Some(separator) => format!("({} {rule})*", quoted(separator)),
            None => String::new(),
        };
        let call = format!("{padding} body {padding} {close}");
        let marked = match style.body {
            // Mistral's tokenizers differ in whether a space comes before the list.
            CallBody::List => format!(r#"" "? "[" body {} "]" {close}"#, more("body")),
            _ => format!("{call} {}", more(&format!("{open} {call}"))),
        };
        let first = match tokenizer.token_id(style.open) {
            _ if !style.bare => open,
            Some(_) => format!("{open}?"),
            // Where a marker that can be left out is plain text, the model is unlikely to know it.
            None => String::new(),
        };
        Ok(format!("calls: {first} marked\nmarked: {marked}\nbody: {}\n", bodies.join(" | ")))
    }
}

/// `PROSE`, which is text without a call, and `lead`, which is text up to and including the first call's marker.
fn prose_rules(tokenizer: &Tokenizer, style: &CallStyle) -> String {
    let open = quoted(style.open);
    // Where calls need no marker, an opening brace starts one.
    let unlike_a_call = if style.bare { r#" & ~(/\s*/ "{" ANY)"# } else { "" };
    let lead = match tokenizer.special_id(style.open) {
        Some(id) => format!("lead: PROSE? <[{id}]>"),
        None => format!("lead[lazy]: LEAD\nLEAD: (ANY {open}){unlike_a_call}"),
    };
    format!("{lead}\nPROSE: /(?s:.+)/ & ~(ANY {open} ANY){unlike_a_call}\n")
}

fn grammar_of(pattern: Pattern) -> Result<GrammarWithLexer> {
    let option = pattern.option();
    ensure!(!pattern.source().is_empty(), InvalidArgument, "{option} is empty; leave it out for a free reply");
    Ok(match pattern {
        Pattern::JsonSchema(json) => {
            let schema = serde_json::from_str(json)
                .map_err(|why| error!(InvalidArgument, "{option} is not valid JSON: {why}"))?;
            GrammarWithLexer::from_json_schema(schema::narrow(option, schema)?)
        }
        Pattern::Regex(regex) => {
            let is_whole = (regex.len() - regex.trim_end_matches('\\').len()).is_multiple_of(2);
            ensure!(is_whole, InvalidArgument, "regex ends with a backslash that escapes nothing");
            // \d and \w are ASCII, as in the patterns of a JSON schema.
            GrammarWithLexer::from_lark(format!("start: /{}/", regex_to_lark(regex, "dw")))
        }
        Pattern::Grammar(lark) => GrammarWithLexer::from_lark(lark.to_owned()),
    })
}

/// The rules `opening` and `reasoning`. Markers count in their spelling too, because a reply is parsed as text.
fn reasoning_rules(tokenizer: &Tokenizer, ReasoningFormat { style, .. }: ReasoningFormat) -> String {
    // A lazy piece ends at its first match, even where a pattern could take the same text and more.
    let opening = match tokenizer.special_id(style.open) {
        Some(id) => format!("opening: <[{id}]>"),
        None => format!("opening[lazy]: {}", quoted(style.open)),
    };
    let close = quoted(style.close);
    let closed = match tokenizer.special_id(style.close) {
        Some(id) => format!("closed: THOUGHT <[{id}]>\nTHOUGHT: ANY & ~(ANY {close} ANY)"),
        None => format!("closed[lazy]: ANY {close}"),
    };
    format!("{opening}\nreasoning: closed /\\n{{1,2}}/?\n{closed}\n")
}

/// The Lark for a marker, be it a special token or text.
fn marker(tokenizer: &Tokenizer, text: &str) -> String {
    tokenizer.special_id(text).map_or_else(|| quoted(text), |id| format!("<[{id}]>"))
}

/// `text` as a string of JSON, which is one of Lark as well.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}
