//! The grammar of a whole reply: any reasoning, then the pattern or calls in the model's style.

use hotshoe_tensor::{Result, ensure, error};
use hotshoe_text::{CallBody, CallFormat, CallStyle, ReasoningFormat, ReplyFormat, Tokenizer, Tool};
use llguidance::{api::GrammarWithLexer, regex_to_lark};
use serde_json::{Value, json};

use super::{
    Pattern, harmony,
    lark::{WILDCARDS, closed_rule, has_special, marker, quoted},
    notation::{self, Notation},
    schema,
};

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
        let is_required = format.calls.as_ref().is_some_and(|calls| calls.required);
        let is_free = pattern.is_none() && !is_required;
        let text =
            pattern.map(|pattern| grammar_of(pattern).map(|grammar| layout.add(pattern.option().into(), grammar)));
        let text = text.transpose()?.filter(|_| !is_required);
        let mut rules = String::new();
        if let Some(calls) = &format.calls {
            rules += &layout.body_rules(tokenizer, calls, is_free)?;
        }

        if let Some(reasoning) = format.reasoning.filter(|reasoning| reasoning.style.is_harmony()) {
            let text = text.or_else(|| is_free.then(|| "PROSE".to_owned())).map(|text| format!("final {text}"));
            let call = format.calls.as_ref().map(|_| if is_free { "remark? body" } else { "body" }.to_owned());
            rules += &harmony::rules(tokenizer, reasoning.opened, &Vec::from_iter(text.into_iter().chain(call)));
        } else if format.calls.is_some() || format.reasoning.is_some() {
            let mut answers = Vec::from_iter(text);
            if let Some(calls) = &format.calls {
                rules += &call_rules(tokenizer, calls);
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
            rules += &format!("start: {start}\nanswer: {}\n", answers.join(" | "));
        }
        layout.outline = (!rules.is_empty()).then(|| rules + WILDCARDS);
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

    /// The rule `body`, which names one tool and gives its arguments. In an answer that `is_free`, only strict tools
    /// are held to their schemas.
    fn body_rules(&mut self, tokenizer: &Tokenizer, format: &CallFormat, is_free: bool) -> Result<String> {
        let (mut bodies, mut rules) = (Vec::new(), notation::TERMINALS.to_owned());
        for tool in &format.tools {
            let schema = match is_free && !tool.strict {
                true => json!({"type": "object"}),
                false => schema::arguments(&tool.parameters),
            };
            bodies.push(self.body(tokenizer, format.style, (tool, &schema), &mut rules)?);
        }
        Ok(format!("{rules}body: {}\n", bodies.join(" | ")))
    }

    fn body(
        &mut self,
        tokenizer: &Tokenizer,
        style: &CallStyle,
        (tool, schema): (&Tool, &Value),
        rules: &mut String,
    ) -> Result<String> {
        let subject = format!("the schema of the tool {:?}", tool.name);
        // A style that does not use this part has the schema checked by it all the same.
        let narrow = GrammarWithLexer::from_json_schema(schema::narrow(&subject, schema.clone())?);
        let value = self.add(subject.clone(), narrow);
        // The lexer takes the longest piece and never goes back. Pieces that are longer than JSON's own would
        // shut out an answer in JSON that starts like a call.
        let object = |key| {
            let pieces = ["{", "\"name\"", ": ", &quoted(&tool.name), ", ", &quoted(key), ": "];
            format!("{} {value} \"}}\"", pieces.map(quoted).join(" "))
        };
        Ok(match style.body {
            CallBody::Object { arguments } => object(arguments),
            CallBody::List => object("arguments"),
            CallBody::Named { arguments, .. } => {
                format!("{} {} {value}", quoted(&tool.name), marker(tokenizer, arguments))
            }
            CallBody::Addressed => harmony::call(tokenizer, &tool.name, &value)?,
            CallBody::Tags | CallBody::Braces | CallBody::Python => {
                let mut json = |mut scalar: Value| {
                    scalar["x-guidance"] = json!({"whitespace_flexible": false});
                    self.add(subject.clone(), GrammarWithLexer::from_json_schema(scalar))
                };
                Notation::new(tokenizer, style.body, (tool, schema), &mut json, rules).call().map_err(|why| {
                    error!(InvalidArgument, "{subject} cannot be enforced in the style of {}: {why}", style.name)
                })?
            }
        })
    }
}

/// The rule `calls`, and `marked` for what follows their first marker.
fn call_rules(tokenizer: &Tokenizer, format: &CallFormat) -> String {
    let style = format.style;
    let (open, close, padding) = (marker(tokenizer, style.open), marker(tokenizer, style.close), quoted(style.padding));
    let more = |rule: &str| match style.separator.filter(|_| format.parallel) {
        Some(separator) => format!("({} {rule})*", quoted(separator)),
        None => String::new(),
    };
    let call = format!("{padding} body {padding} {close}");
    let marked = match style.body.is_list() {
        // Mistral's tokenizers differ in whether a space comes before the list.
        true => format!(r#"" "? "[" body {} "]" {close}"#, more("body")),
        false => format!("{call} {}", more(&format!("{open} {call}"))),
    };
    let first = match tokenizer.token_id(style.open) {
        _ if !style.bare => open,
        Some(_) => format!("{open}?"),
        // Where a marker that can be left out is plain text, the model is unlikely to know it.
        None => String::new(),
    };
    format!("calls: {first} marked\nmarked: {marked}\n")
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

/// The rules `opening` and `reasoning`.
fn reasoning_rules(tokenizer: &Tokenizer, ReasoningFormat { style, .. }: ReasoningFormat) -> String {
    // A lazy piece ends at its first match, even where a pattern could take the same text and more.
    let lazy = if has_special(tokenizer, style.open) { "" } else { "[lazy]" };
    let (opening, closed) = (marker(tokenizer, style.open), closed_rule(tokenizer, style.close));
    format!("opening{lazy}: {opening}\nreasoning: closed /\\n{{1,2}}/?\n{closed}")
}
