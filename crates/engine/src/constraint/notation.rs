//! Turns a tool's JSON schema into Lark for a style whose arguments are not JSON.
//!
//! The lexer takes the longest piece and never goes back. So a key is one piece with the sign that ends it, and a
//! string one piece with its closing marker, unless that is a special token.

use std::{collections::HashMap, ptr};

use hotshoe_text::{CallBody, Kinds, Tokenizer, Tool, is_label};
use serde_json::Value;

use super::{
    choices::{Choice, Enforced, Keywords, choices, count},
    lark::{marker, quoted, without},
    strings,
};

/// The terminals that the rules of all tools share.
pub(super) const TERMINALS: &str = r#"COMMA: /, ?/
INTEGER: /-?(0|[1-9][0-9]*)/
NUMBER: INTEGER /(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?/
KEY: IN_KEY ((IN_KEY | " "){0,62} IN_KEY)?
IN_KEY: /[^\s\x00-\x1F<>{}=,"':()\[\]\\]/
STRING: /"([^"\\\x00-\x1F]|\\["\\bfnrt])*"/ | /'([^'\\\x00-\x1F]|\\['"\\bfnrt])*'/
"#;

const BOUNDS: [&str; 5] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
const END_OF_ARGUMENT: &str = "</parameter>";
const MAX_RULE_BYTES: usize = 4 << 20;

static ANYTHING: Value = Value::Bool(true);

/// How the keys and values of an object are written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pairs {
    /// `"key": value`
    Quoted,
    /// `key:value`, in the order of the alphabet, in which Gemma 4's template lists them.
    Bare,
    /// `key=value`
    Keywords,
    /// `<parameter=key>`, the value on lines of its own, `</parameter>`
    Tags,
}

/// Writes the rules for one tool.
pub(super) struct Notation<'a> {
    tokenizer: &'a Tokenizer,
    body: CallBody,
    tool: &'a Tool,
    /// The schema of the arguments.
    root: &'a Value,
    /// Gives the Lark for a value in JSON that fits a schema.
    json: &'a mut dyn FnMut(Value) -> String,
    /// The rules of all tools so far. Their length makes a new name.
    rules: &'a mut String,
    /// The rule of each schema that was met, which may still be in the making. None fits no value.
    known: HashMap<*const Value, Option<String>>,
}

impl<'a> Notation<'a> {
    pub fn new(
        tokenizer: &'a Tokenizer,
        body: CallBody,
        (tool, root): (&'a Tool, &'a Value),
        json: &'a mut dyn FnMut(Value) -> String,
        rules: &'a mut String,
    ) -> Self {
        Self { tokenizer, body, tool, root, json, rules, known: HashMap::new() }
    }

    /// What stands between the markers of a call.
    pub fn call(mut self) -> Enforced<String> {
        let name = &self.tool.name;
        let (open, end, pairs, close) = match self.body {
            CallBody::Tags => (format!("<function={name}>\n"), '>', Pairs::Tags, "</function>"),
            CallBody::Braces => (format!("call:{name}{{"), '{', Pairs::Bare, "}"),
            _ => (format!("{name}("), '(', Pairs::Keywords, ")"),
        };
        if !is_label(name, end) {
            return Err("its name has a character that cannot be written".into());
        }
        let mut objects = Vec::new();
        for choice in choices(self.root, self.root)? {
            match choice {
                Choice::Typed("object", keywords) => objects.push(self.pairs(&keywords, pairs)?),
                Choice::Constant(_) => {
                    return Err("enum and const are not supported for the arguments as a whole".into());
                }
                Choice::Typed(..) => {}
            }
        }
        if objects.is_empty() {
            return Err("no object fits it".into());
        }
        Ok(format!("{} ({}) {}", quoted(&open), objects.join(" | "), quoted(close)))
    }

    /// Adds a rule, or a terminal if `kind` is in upper case, and gives its name.
    fn define(&mut self, kind: &str, definition: &str) -> Enforced<String> {
        let name = format!("{kind}_{}", self.rules.len());
        *self.rules += &format!("{name}: {definition}\n");
        if self.rules.len() > MAX_RULE_BYTES { Err("its grammar is too large".into()) } else { Ok(name) }
    }

    /// A value within a list, an object or the parentheses of a call, or none if no value fits.
    fn value(&mut self, schema: &'a Value) -> Enforced<Option<String>> {
        if let Some(rule) = self.known.get(&ptr::from_ref(schema)) {
            return Ok(rule.clone());
        }
        let choices = choices(self.root, schema)?;
        if choices.is_empty() {
            self.known.insert(schema, None);
            return Ok(None);
        }
        // It is named before it is defined, as it may hold itself.
        let name = self.define("value", &format!("choice_{}", self.rules.len()))?;
        self.known.insert(schema, Some(name.clone()));
        let written = choices.iter().map(|choice| self.choice(choice)).collect::<Enforced<Vec<_>>>()?;
        *self.rules += &format!("{}: {}\n", name.replace("value", "choice"), written.join(" | "));
        Ok(Some(name))
    }

    fn choice(&mut self, choice: &Choice<'a>) -> Enforced<String> {
        let (name, keywords) = match choice {
            Choice::Constant(value) => return self.constant(value),
            Choice::Typed(name, keywords) => (*name, keywords),
        };
        // `llguidance` enforces these keywords on a value of JSON.
        let mut as_json = |own: &[&str], plain: &str| {
            let given = own.iter().filter_map(|&keyword| Some((keyword, (*keywords.get(keyword)?).clone())));
            let given = Vec::from_iter(given);
            if given.is_empty() {
                return plain.to_owned();
            }
            (self.json)(given.into_iter().chain([("type", name.into())]).collect())
        };
        Ok(match name {
            "integer" | "number" => as_json(&BOUNDS, &name.to_uppercase()),
            "string" if self.body != CallBody::Braces => as_json(&strings::KEYWORDS, "STRING"),
            "string" => self.between_quotes(&strings::terminal(keywords)?)?,
            "null" => self.constant(&Value::Null)?,
            "boolean" => format!("({} | {})", self.constant(&true.into())?, self.constant(&false.into())?),
            "array" => format!(r#""[" {} "]""#, self.items(keywords)?),
            "object" => format!(r#""{{" {} "}}""#, self.pairs(keywords, self.inner_pairs())?),
            _ => return Err(format!("the type {name:?} is unknown")),
        })
    }

    fn inner_pairs(&self) -> Pairs {
        if self.body == CallBody::Braces { Pairs::Bare } else { Pairs::Quoted }
    }

    fn constant(&mut self, value: &Value) -> Enforced<String> {
        Ok(match value {
            Value::Null => r#"("null" | "None")"#.into(),
            Value::Bool(true) => r#"("true" | "True")"#.into(),
            Value::Bool(false) => r#"("false" | "False")"#.into(),
            Value::Number(number) => quoted(&number.to_string()),
            Value::String(text) if self.body == CallBody::Braces => {
                self.between_quotes(&literal(text, CallBody::QUOTE)?)?
            }
            Value::String(text) if text.contains(|sign: char| sign.is_control() || "'\\".contains(sign)) => {
                quoted(&quoted(text))
            }
            Value::String(text) => format!("({} | {})", quoted(&quoted(text)), quoted(&format!("'{text}'"))),
            Value::Array(items) => {
                let items = items.iter().map(|item| self.constant(item)).collect::<Enforced<Vec<_>>>()?;
                format!(r#""[" {} "]""#, items.join(" COMMA "))
            }
            Value::Object(object) => {
                let pairs = self.inner_pairs();
                let pair =
                    |(key, value): (&String, _)| Ok(format!("{} {}", self.key(key, pairs)?, self.constant(value)?));
                format!(r#""{{" {} "}}""#, object.iter().map(pair).collect::<Enforced<Vec<_>>>()?.join(" COMMA "))
            }
        })
    }

    /// A string of Gemma 4, whose text matches `terminal`.
    fn between_quotes(&mut self, terminal: &str) -> Enforced<String> {
        let (quote, text) =
            (marker(self.tokenizer, CallBody::QUOTE), format!("{terminal} & {}", without(CallBody::QUOTE)));
        match self.tokenizer.special_id(CallBody::QUOTE) {
            Some(_) => Ok(format!("{quote} {} {quote}", self.define("TEXT", &text)?)),
            None => self.define("TEXT", &format!("{quote} ({text}) {quote}")),
        }
    }

    /// What stands between the brackets of a list.
    fn items(&mut self, keywords: &Keywords<'a>) -> Enforced<String> {
        let (least, mut most) = (count(keywords, "minItems").unwrap_or(0), count(keywords, "maxItems"));
        let others = keywords.get("items").copied().unwrap_or(&ANYTHING);
        let prefix = keywords.get("prefixItems").copied().and_then(Value::as_array).into_iter().flatten();
        // The last of these stands for all the further items.
        let mut first = Vec::new();
        for schema in prefix.chain([others]).take(most.unwrap_or(usize::MAX)) {
            match self.value(schema)? {
                Some(item) => first.push(item),
                None => {
                    most = Some(first.len());
                    break;
                }
            }
        }
        if most.is_some_and(|most| most < least) {
            return Err("no list fits its minItems".into());
        }
        let mut rest = match (first.last(), most.map(|most| most - first.len())) {
            (None, _) | (_, Some(0)) => quoted(""),
            (Some(item), more) => {
                let more = more.map_or(String::new(), |more| more.to_string());
                format!("(COMMA {item}){{{},{more}}}", least.saturating_sub(first.len()))
            }
        };
        for (index, item) in first.iter().enumerate().rev() {
            let (comma, optional) = (if index > 0 { "COMMA" } else { "" }, if index < least { "" } else { "?" });
            rest = self.define("items", &format!("({comma} {item} {rest}){optional}"))?;
        }
        Ok(rest)
    }

    /// The pairs of an object. It gets no keys but those that it lists, unless it says that it may.
    fn pairs(&mut self, keywords: &Keywords<'a>, pairs: Pairs) -> Enforced<String> {
        let get = |keyword| keywords.get(keyword).copied();
        let required =
            Vec::from_iter(get("required").and_then(Value::as_array).into_iter().flatten().flat_map(Value::as_str));
        let others = get("additionalProperties").unwrap_or(&ANYTHING);
        let properties = get("properties").and_then(Value::as_object);
        let mut listed = Vec::from_iter(properties.into_iter().flatten().map(|(key, schema)| (key.as_str(), schema)));
        let unlisted =
            required.iter().filter(|&&key| properties.is_none_or(|properties| !properties.contains_key(key)));
        listed.extend(unlisted.map(|&key| (key, others)));
        if pairs == Pairs::Bare {
            listed.sort_by_cached_key(|(key, _)| key.to_lowercase());
        }

        // From the back: the pairs from some key on, at the start of the object and after another pair.
        let comma = if pairs == Pairs::Tags { "" } else { "COMMA" };
        let (mut at_start, mut after_one) = (quoted(""), quoted(""));
        if (properties.is_none() || get("additionalProperties").is_some())
            && let Some(value) = self.value_of(None, others, pairs)?
        {
            let taken = String::from_iter(listed.iter().map(|(key, _)| format!(" & ~{}", quoted(key))));
            let (before, after) = around_key(pairs);
            let key = self.define("OTHER", &format!("{} (KEY{taken}) {after}", quoted(before)))?;
            after_one = self.define("others", &format!("({comma} {key} {value})*"))?;
            at_start = format!("({key} {value} {after_one})?");
        }
        for &(key, schema) in listed.iter().rev() {
            let is_required = required.contains(&key);
            let pair = match self.value_of(Some(key), schema, pairs)? {
                Some(value) => format!("{} {value}", self.key(key, pairs)?),
                None if is_required => return Err(format!("no value fits the required key {key:?}")),
                None => continue,
            };
            let (or_later, optional) = if is_required { (String::new(), "") } else { (format!(" | {at_start}"), "?") };
            at_start = self.define("first", &format!("{pair} {after_one}{or_later}"))?;
            after_one = self.define("later", &format!("({comma} {pair}){optional} {after_one}"))?;
        }
        Ok(at_start)
    }

    fn key(&mut self, key: &str, pairs: Pairs) -> Enforced<String> {
        let (before, after) = around_key(pairs);
        let written = match pairs {
            Pairs::Quoted => quoted(key).strip_suffix('"').unwrap_or_default().to_owned(),
            Pairs::Bare if !is_label(key, ':') => return Ok(format!(r#"{} ":""#, self.constant(&key.into())?)),
            Pairs::Keywords | Pairs::Tags if !is_label(key, '=') || key.starts_with(')') => {
                return Err(format!("the key {key:?} has a character that cannot be written"));
            }
            _ => format!("{before}{key}"),
        };
        self.define("NAMED", &format!("{} {after}", quoted(&written)))
    }

    /// The value of `key`, or of any key that is not listed.
    fn value_of(&mut self, key: Option<&str>, schema: &'a Value, pairs: Pairs) -> Enforced<Option<String>> {
        if pairs == Pairs::Tags { self.tagged_value(key, schema) } else { self.value(schema) }
    }

    /// A value up to the end of its closing tag. A string has no quotes, so it must not be read as anything else.
    fn tagged_value(&mut self, key: Option<&str>, schema: &'a Value) -> Enforced<Option<String>> {
        let end = quoted(&format!("\n{END_OF_ARGUMENT}\n"));
        let choices = choices(self.root, schema)?;
        let is_free = |choice: &Choice| matches!(choice, Choice::Typed(_, keywords) if keywords.is_empty());
        if choices.iter().any(is_free) {
            return self.define("TEXT", &format!("(ANY & {}) {end}", without(END_OF_ARGUMENT))).map(Some);
        }
        let kinds = Kinds::of_argument(&self.tool.parameters, key.unwrap_or("\0"));
        let readable = [
            ("null", "/null|None/"),
            ("boolean", "/[tT]rue|[fF]alse/"),
            ("number", r"(/[-+.0-9]/ BYTES)"),
            ("array", r#"("[" BYTES)"#),
            ("object", r#"("{" BYTES)"#),
        ];
        let others = readable.iter().filter(|(name, _)| kinds.has(name)).map(|(_, texts)| format!(" & ~{texts}"));
        let only_text = format!("{}{}", without(END_OF_ARGUMENT), String::from_iter(others));

        // A word and a string may start alike, so each is one piece with the tag.
        let (mut whole, mut written) = (Vec::new(), Vec::new());
        for choice in &choices {
            match choice {
                Choice::Typed("string", keywords) => {
                    whole.push(format!("{} & {only_text}", strings::terminal(keywords)?));
                }
                Choice::Constant(Value::String(text)) => {
                    whole.push(format!("{} & {only_text}", literal(text, END_OF_ARGUMENT)?));
                }
                Choice::Typed("null" | "boolean", _) | Choice::Constant(Value::Null | Value::Bool(_)) => {
                    whole.push(self.choice(choice)?);
                }
                _ => written.push(format!("{} {end}", self.choice(choice)?)),
            }
        }
        if !whole.is_empty() {
            written.push(self.define("TEXT", &format!("({}) {end}", whole.join(" | ")))?);
        }
        if written.is_empty() { Ok(None) } else { self.define("tagged", &written.join(" | ")).map(Some) }
    }
}

/// The text before a key, and the Lark after it.
fn around_key(pairs: Pairs) -> (&'static str, &'static str) {
    match pairs {
        Pairs::Quoted => ("\"", r#"/": ?/"#),
        Pairs::Bare => ("", r#"":""#),
        Pairs::Keywords => ("", r#""=""#),
        Pairs::Tags => ("<parameter=", r#"">\n""#),
    }
}

/// The Lark for a constant `text` that is written without escapes before `close`.
fn literal(text: &str, close: &str) -> Enforced<String> {
    if text.contains(close) { Err(format!("a constant has {close}, which ends a string")) } else { Ok(quoted(text)) }
}
