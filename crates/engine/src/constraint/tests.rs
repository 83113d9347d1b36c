use hotshoe_tensor::ErrorKind;
use hotshoe_text::{ChatOptions, EncodeOptions, Message, ToolChoice};
use serde_json::{Map, Value, json};

use super::*;

#[rustfmt::skip]
const MARKERS: [&str; 19] = [
    "<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>", "<|channel>",
    "<channel|>", "<|tool_call>", "<tool_call|>", "<|\"|>", "<|tool_call_start|>", "<|tool_call_end|>", "<|start|>",
    "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>",
];
/// What a template has that asks for each of these styles.
const TAGS: &str = "<tool_call><function=<parameter=";
const GEMMA: &str = "<|tool_call>call:";
const PYTHON: &str = "<|tool_call_start|>";
const HARMONY: &str = "{# <|channel|>analysis<|message|> functions. #}";
const SPACE: u32 = 256;
const SPACE_A: u32 = 258;
/// An ordinary token that the model ends with, and the special one.
const ENDS: [u32; 2] = [259, 260];
const LOGITS: usize = 333;

/// Whether the markers are plain text, added tokens or special tokens.
const KINDS: [Option<bool>; 3] = [None, Some(false), Some(true)];

/// A SentencePiece vocabulary of the bytes, "▁", "a", "▁a", "end", "</s>" and perhaps the markers.
fn tokenizer(special: Option<bool>) -> Tokenizer {
    let tokens = (0..256).map(|byte| format!("<0x{byte:02X}>")).chain(["▁", "a", "▁a", "end"].map(String::from));
    let vocabulary: Map<_, _> = tokens.zip(0..).map(|(token, id)| (token, id.into())).collect();
    let markers = special.into_iter().flat_map(|special| MARKERS.map(|marker| (marker, special)));
    let added = [("</s>", true)].into_iter().chain(markers).zip(260..).map(|((content, special), id)| {
        json!({"id": id, "content": content, "special": special,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    });
    let spaces = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
    let file = json!({
        "model": {"type": "BPE", "vocab": vocabulary, "merges": ["▁ a"], "byte_fallback": true},
        "added_tokens": Value::from_iter(added),
        "pre_tokenizer": spaces,
        "decoder": {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}]},
    });
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    Tokenizer::from_folder(folder.path()).unwrap()
}

fn plain(pattern: Pattern) -> Result<Matcher> {
    Constraints::new(&tokenizer(None), LOGITS, &ENDS)
        .matcher(Some(pattern), &ReplyFormat::default())
        .map(Option::unwrap)
}

/// `f` is strict, and `fg` is not.
fn chat(tokenizer: &Tokenizer, template: &str, choice: ToolChoice, pattern: Option<Pattern>) -> Result<Matcher> {
    let x = json!({"properties": {"x": {"$ref": "#/$defs/X"}}, "required": ["x"], "$defs": {"X": {"type": "integer"}}});
    with_parameters(tokenizer, template, choice, pattern, x)
}

fn with_parameters(
    tokenizer: &Tokenizer,
    template: &str,
    choice: ToolChoice,
    pattern: Option<Pattern>,
    parameters: Value,
) -> Result<Matcher> {
    let tools = json!([{"name": "f", "parameters": parameters, "strict": true}, {"name": "fg"}]);
    let options = ChatOptions::default().chat_template(format!("{{{{ tools }}}}{template}")).tool_choice(choice);
    let (_, format) = tokenizer.prepare_chat(&[Message::user("Hi")], &options.tools_json(&tools.to_string())?)?;
    Constraints::new(tokenizer, LOGITS, &ENDS).matcher(pattern, &format).map(Option::unwrap)
}

fn allowed(matcher: &Matcher) -> Vec<u32> {
    let mut logits = [1.5; LOGITS];
    matcher.mask(&mut logits);
    assert!(logits.iter().all(|&logit| logit == 1.5 || logit == f32::NEG_INFINITY));
    (0..LOGITS as u32).filter(|&id| logits[id as usize] == 1.5).collect()
}

/// Whether a model could write `text`, as it would read it, and then end.
fn accepts(tokenizer: &Tokenizer, matcher: &Matcher, text: &str) -> bool {
    let tokens = tokenizer.encode(&format!("\n{text}"), EncodeOptions::default()).unwrap();
    let mut matcher = matcher.clone();
    tokens[2..].iter().chain(&ENDS[..1]).all(|&id| allowed(&matcher).contains(&id) && matcher.advance(id).is_ok())
}

fn check(tokenizer: &Tokenizer, matcher: &Matcher, good: &[&str], bad: &[&str]) {
    good.iter().for_each(|text| assert!(accepts(tokenizer, matcher, text), "refuses {text}"));
    bad.iter().for_each(|text| assert!(!accepts(tokenizer, matcher, text), "accepts {text}"));
}

#[test]
fn the_mask_keeps_spaces_and_allows_ends_only_after_a_match() {
    let mut matcher = plain(Pattern::Regex("[ab]( a)?")).unwrap();
    assert_eq!(allowed(&matcher), [97, 98, 257]);
    matcher.advance(257).unwrap();
    assert_eq!(allowed(&matcher), [32, SPACE, SPACE_A, ENDS[0], ENDS[1]]);
    assert_eq!(allowed(&matcher.clone().without_end_tokens()), [32, SPACE, SPACE_A]);
    assert!(!matcher.is_finished());
    matcher.advance(SPACE_A).unwrap();
    assert!(matcher.is_finished());

    assert_eq!(allowed(&plain(Pattern::Regex("aa")).unwrap()), [257], "forced text gets no space before it");
    let anything = allowed(&plain(Pattern::Regex("(?s).+")).unwrap());
    assert!(anything.contains(&0xC3) && !anything.contains(&0xFF) && anything.last() == Some(&SPACE_A));
}

#[test]
fn a_schema_keeps_its_order_and_is_compact() {
    let definitions = [("A", json!({"properties": {"b": {"$ref": "#/$defs/B"}}})), ("B", json!({"enum": [1, 2]}))];
    for order in [[0, 1], [1, 0]] {
        let schema = json!({
            "$defs": Value::from_iter(order.map(|index| definitions[index].clone())),
            "type": "object",
            "properties": {"z": {"type": "null"}, "a": {"$ref": "#/$defs/A", "description": "any"}},
            "required": ["a", "z"],
        });
        let good = [r#"{"z": null, "a": {"b": 2}}"#, r#"{"z":null,"a":{}}"#];
        let bad = [
            r#"{"a": {}, "z": null}"#,
            r#"{"z": null, "a": {"b": 3}}"#,
            r#"{"z":  null, "a": {}}"#,
            r#"{"z": null, "a": {}, "c": 1}"#,
            r#"{"z": null, "a": {}} "#,
        ];
        check(&tokenizer(None), &plain(Pattern::JsonSchema(&schema.to_string())).unwrap(), &good, &bad);
    }
    let both =
        r#"{"allOf": [{"properties": {"a": {}}, "required": ["a"]}, {"properties": {"b": {}}, "required": ["b"]}]}"#;
    check(&tokenizer(None), &plain(Pattern::JsonSchema(both)).unwrap(), &[r#"{"a": 1, "b": 2}"#], &[r#"{"a": 1}"#]);
}

#[test]
fn a_pattern_starts_after_the_reasoning() {
    for tokenizer in KINDS.map(tokenizer) {
        let matcher = |template, pattern| chat(&tokenizer, template, ToolChoice::None, Some(pattern)).unwrap();
        let good = ["12", "<think>\nhm < 3\n</think>\n\n12", "<think></think>1"];
        let bad = ["<think>hm", "<think>a</think>b</think>1", "<think>a</think>", "hm</think>1"];
        check(&tokenizer, &matcher("{# <think> #}", Pattern::Regex(r"^\d+$")), &good, &bad);
        check(
            &tokenizer,
            &matcher("<think>", Pattern::Grammar("start: \"(\" start? \")\"")),
            &["hm</think>(())"],
            &["()"],
        );
        check(&tokenizer, &matcher("<think></think>", Pattern::Regex("1")), &["1"], &["<think></think>1"]);
        let long = "<think>more than twelve</think>\nshort";
        check(&tokenizer, &matcher("{# <think> #}", Pattern::Regex("(?s).{1,12}")), &[long], &["<think>a"]);
    }
}

#[test]
fn a_required_or_strict_call_is_in_the_style_of_the_model() {
    let hermes =
        |name, arguments| format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {arguments}}}\n</tool_call>");
    let list = |name, arguments| format!(r#"[TOOL_CALLS] [{{"name": "{name}", "arguments": {arguments}}}]"#);
    let named = |name, arguments| format!("[TOOL_CALLS]{name}[ARGS]{arguments}");
    let llama = |name, arguments| format!(r#"{{"name": "{name}", "parameters": {arguments}}}"#);
    let styles: [(_, &dyn Fn(&'static str, &'static str) -> String); 4] =
        [("<tool_call>", &hermes), ("[TOOL_CALLS]", &list), ("[TOOL_CALLS][ARGS]", &named), ("<|python_tag|>", &llama)];
    let schema =
        Pattern::JsonSchema(r#"{"properties": {"name": {"type": "string"}, "n": {"const": 1}}, "required": ["n"]}"#);
    let answers = [r#"{"name": "Ann", "n": 1}"#, r#"{"name": "f", "n": 1}"#, r#"{"name":"fgh","n":1}"#, r#"{"n": 1}"#];
    for tokenizer in KINDS.map(tokenizer) {
        for (template, call) in styles {
            let (f, fg, wrong) = (call("f", r#"{"x": 12}"#), call("fg", "{}"), call("f", r#"{"x": true}"#));
            let matcher = |choice, pattern| chat(&tokenizer, template, choice, pattern).unwrap();
            let bad = [&wrong, &call("g", "{}"), &call("fg", r#"{"x": 1}"#), "", answers[0]];
            check(&tokenizer, &matcher(ToolChoice::Required, Some(schema)), &[&f, &fg], &bad);
            check(&tokenizer, &matcher(ToolChoice::Function("fg".into()), None), &[&fg], &[&f, &fg.repeat(2)]);
            let either = matcher(ToolChoice::Auto, Some(schema));
            check(&tokenizer, &either, &[&f, &fg], &[&wrong, r#"{"name": "f", "n": 2}"#]);
            check(&tokenizer, &either, &answers, &[]);
            let after_text = |call: &str| format!("a <{}{call}", if call.starts_with('{') { template } else { "" });
            let good = [&f, &after_text(&f), &call("fg", r#"{"x": 1}"#), "a < [b] {", ""];
            check(&tokenizer, &matcher(ToolChoice::Auto, None), &good, &[&wrong, &after_text(&wrong)]);
        }
        let two = [hermes("fg", "{}"), hermes("f", r#"{"x": 1}"#)].join("\n");
        let matcher = chat(&tokenizer, "<tool_call><think>", ToolChoice::Required, None).unwrap();
        check(&tokenizer, &matcher, &[&format!("hm</think>\n\n{two}")], &[&two]);
        let matcher = chat(&tokenizer, "<tool_call><think>", ToolChoice::Auto, None).unwrap();
        check(&tokenizer, &matcher, &[&format!("hm</think>\n\n{two}"), "hm</think>\n\nNo."], &["hm"]);
    }
}

/// A call in one of the three styles that are not JSON. For Gemma 4, a backtick stands for its quote.
fn written(template: &str, name: &str, pairs: &[(&str, &str)]) -> String {
    let join = |pair: fn(&(&str, &str)) -> String, comma| Vec::from_iter(pairs.iter().map(pair)).join(comma);
    match template {
        TAGS => {
            let pairs = join(|(key, value)| format!("<parameter={key}>\n{value}\n</parameter>\n"), "");
            format!("<tool_call>\n<function={name}>\n{pairs}</function>\n</tool_call>")
        }
        GEMMA => {
            let pairs = join(|(key, value)| format!("{key}:{value}"), ",").replace('`', "<|\"|>");
            format!("<|tool_call>call:{name}{{{pairs}}}<tool_call|>")
        }
        _ => format!(
            "<|tool_call_start|>[{name}({})]<|tool_call_end|>",
            join(|(key, value)| format!("{key}={value}"), ", ")
        ),
    }
}

#[test]
fn a_call_that_is_not_json_is_required_or_strict_too() {
    for tokenizer in KINDS.map(tokenizer) {
        for template in [TAGS, GEMMA, PYTHON] {
            let call = |name, pairs: &[_]| written(template, name, pairs);
            let (f, fg, wrong) = (call("f", &[("x", "12")]), call("fg", &[]), call("f", &[("x", "true")]));
            let loose = call("fg", &[("x", "[1.5, None]"), ("y z", "{}")]);
            let matcher = |choice| chat(&tokenizer, template, choice, None).unwrap();
            let bad = [&wrong, &loose, &call("f", &[]), &call("f", &[("x", "1"), ("x", "1")]), &call("g", &[]), ""];
            check(&tokenizer, &matcher(ToolChoice::Required), &[&f, &fg], &bad);
            check(&tokenizer, &matcher(ToolChoice::Auto), &[&format!("a <{f}"), &loose, "a"], &[&wrong]);
        }
        let matcher = chat(&tokenizer, "{# <channel|> #}", ToolChoice::None, Some(Pattern::Regex("1"))).unwrap();
        check(&tokenizer, &matcher, &["1", "<|channel>thought\nhm\n<channel|>1"], &["<|channel>thought\nhm"]);
    }
}

#[test]
fn a_schema_is_enforced_in_each_notation() {
    let list = json!({"type": "array", "prefixItems": [{"const": 1}], "items": {"type": "null"}, "minItems": 2, "maxItems": 3});
    let map = json!({"type": "object", "properties": {"b": {"const": 1}, "a": {"const": 2}}, "additionalProperties": {"type": "null"}});
    let either = json!({"type": ["string", "integer", "null"], "maxLength": 2, "minimum": 10});
    let long = json!({"type": ["string", "array"], "maxLength": 100_000});
    #[rustfmt::skip]
    let cases: [(&str, Value, &[&str], &[&str]); 17] = [
        (TAGS, long.clone(), &["a</parameter", "[1]"], &["a</parameter>b", "[a"]),
        (GEMMA, long, &["`a<|\"|`"], &["`a`b`"]),
        (TAGS, json!({"type": "string"}), &["", "a\n</p>\n", "12", "None"], &["a</parameter>b"]),
        (TAGS, json!({"type": "string", "pattern": r"\d/", "maxLength": 4}), &["a1/b"], &["a", "aa1/b"]),
        (TAGS, json!({"type": "string", "format": "date-time"}), &["2024-02-29T10:00:00Z"], &["2024-02-30T10:00:00Z"]),
        (TAGS, either.clone(), &["ab", "No", "None", "null", "123"], &["abc", "5"]),
        (TAGS, json!({"enum": ["a", "ab", true, 3]}), &["a", "ab", "True", "3"], &["b", "false", "\"a\""]),
        (TAGS, json!({"type": "array", "items": {"type": "string"}}), &[r#"["</p>", "\n"]"#], &["[1]"]),
        (GEMMA, json!({"type": "string"}), &["``", "`a\"<|\n`"], &["\"a\"", "`a`b`"]),
        (GEMMA, json!({"type": "string", "pattern": "^a|b$", "minLength": 1}), &["`a`", "`b`"], &["`ba`", "``"]),
        (GEMMA, either.clone(), &["`5`", "null", "10"], &["5", "`abc`"]),
        (GEMMA, map.clone(), &["{}", "{a:2,b:1}", "{b:1,ab:null,c:null}"], &["{b:1,a:2}", "{a:null}", "{,b:1}", "{c:1}"]),
        (GEMMA, json!({"const": {"a,": ["b"]}}), &["{`a,`:[`b`]}"], &["{}"]),
        (PYTHON, either, &["\"5\"", "None", "10"], &["5", "\"abc\""]),
        (PYTHON, map, &[r#"{"b": 1, "a":2, "c": None}"#], &[r#"{"a": None}"#]),
        (PYTHON, list, &["[1, None]", "[1,null,None]"], &["[1]", "[None, None]", "[1, None, None, None]"]),
        (PYTHON, json!({"type": ["string", "array"], "items": {"$ref": "#/properties/x"}}), &[r#"['a\'', [["b"]]]"#], &["[1]"]),
    ];
    for tokenizer in KINDS.map(tokenizer) {
        for (template, schema, good, bad) in &cases {
            let parameters = json!({"properties": {"x": schema}});
            let matcher = with_parameters(&tokenizer, template, ToolChoice::Required, None, parameters).unwrap();
            let call = |value: &str| written(template, "f", &[("x", value)]);
            good.iter().for_each(|value| check(&tokenizer, &matcher, &[&call(value)], &[]));
            bad.iter().for_each(|value| check(&tokenizer, &matcher, &[], &[&call(value)]));
        }
    }
    let doubling = Value::from_iter((0..40).map(|n| {
        let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
        (n.to_string(), if n < 39 { json!({"anyOf": [next, next]}) } else { json!({}) })
    }));
    for (template, parameters, words) in [
        (GEMMA, json!({"patternProperties": {"a": {}}}), "style of Gemma 4: the keyword patternProperties"),
        (TAGS, json!({"properties": {"x": {"type": "string", "format": "ipv6"}}}), r#"the format "ipv6""#),
        (PYTHON, json!({"properties": {"a=b": {}}}), r#"the key "a=b""#),
        (PYTHON, json!({"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}), "several of the parts"),
        (PYTHON, json!({"properties": {"x": {"uniqueItems": true}}}), "uniqueItems"),
        (TAGS, json!({"properties": {"x": {"oneOf": [{"type": "integer"}, {"type": "number"}]}}}), "oneOf"),
        (GEMMA, json!({"$ref": "#/$defs/0", "$defs": doubling}), "too many ways"),
    ] {
        let error = with_parameters(&tokenizer(None), template, ToolChoice::Required, None, parameters).err();
        let error = error.unwrap_or_else(|| panic!("no error has {words}")).to_string();
        assert!(error.contains(r#"the tool "f" cannot be enforced"#) && error.contains(words), "{error}");
    }
}

#[test]
fn a_reply_of_messages_is_constrained_after_its_reasoning() {
    let next = "<|end|><|start|>assistant";
    let thought = format!("<|channel|>analysis<|message|>hm <{next}");
    let call = |name, json| format!("<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{json}");
    let (f, wrong) = (call("f", r#"{"x": 1}"#), call("f", r#"{"x": true}"#));
    let fg = " to=functions.fg<|channel|>commentary json<|message|>{}";
    let (one, two) = ("<|channel|>final<|message|>1", "<|channel|>final<|message|>2");
    for tokenizer in KINDS.map(tokenizer) {
        let matcher = |choice, pattern| chat(&tokenizer, HARMONY, choice, pattern).unwrap();
        let [then_f, then_one, then_two] = [f.as_str(), one, two].map(|answer| format!("{thought}{answer}"));
        check(&tokenizer, &matcher(ToolChoice::Required, None), &[&f, fg, &then_f], &[&wrong, one, &thought]);
        let pattern = Some(Pattern::Regex("1"));
        check(&tokenizer, &matcher(ToolChoice::None, pattern), &[one, &then_one], &[&then_two, &f, "1"]);
        check(&tokenizer, &matcher(ToolChoice::Auto, pattern), &[&then_one, &then_f], &[two]);
        let remark = format!("<|channel|>commentary<|message|>So.{next}{f}");
        check(
            &tokenizer,
            &matcher(ToolChoice::Auto, None),
            &[&then_two, &remark],
            &[&wrong, &format!("{one}{next}{wrong}")],
        );
    }
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name() {
    for (pattern, words) in [
        (Pattern::JsonSchema(r#"{"items": {"uniqueItems": true}}"#), r#"not supported: ["uniqueItems"]"#),
        (Pattern::JsonSchema(r##"{"$ref": "#/$defs/Gone"}"##), "Gone"),
        (Pattern::JsonSchema(r##"{"$ref": "#"}"##), "json_schema cannot"),
        (Pattern::JsonSchema(r#"{"type": "integer", "minimum": 2, "maximum": 1}"#), "minimum"),
        (Pattern::JsonSchema("{"), "json_schema is not valid JSON"),
        (Pattern::JsonSchema("[]"), "must be a JSON object"),
        (Pattern::Regex("a(?=b)"), "look-around"),
        (Pattern::Regex("a\\"), "backslash"),
        (Pattern::Regex(""), "regex is empty"),
        (Pattern::Grammar("start: other"), "other"),
    ] {
        let error = plain(pattern).err().unwrap_or_else(|| panic!("{pattern:?} is accepted"));
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(words), "{error}");
    }
    let error = chat(&tokenizer(None), "<tool_call>", ToolChoice::Required, Some(Pattern::Regex("("))).err().unwrap();
    assert!(error.to_string().starts_with("regex cannot be enforced"), "{error}");
    let error = Pattern::one_of(Some("{}"), None, Some("")).unwrap_err();
    assert!(error.to_string().starts_with("json_schema and grammar are both given"), "{error}");
}

/// Without their limits, these would run for hours or overflow the stack.
#[test]
fn a_costly_pattern_works_or_is_refused() {
    let chain =
        |count: usize, link: &dyn Fn(usize, usize) -> String| String::from_iter((0..count).map(|n| link(n, n + 1)));
    let references = chain(7000, &|n, next| format!(r##""{n}":{{"$ref":"#/$defs/{next}"}},"##));
    let references = format!(r##"{{"$ref":"#/$defs/0","$defs":{{{references}"7000":{{}}}}}}"##);
    let rules = format!("start:a0\n{}a18000:\"a\"", chain(18000, &|n, next| format!("a{n}:a{next}\n")));
    let doubling = format!("start:a0\n{}a60:\"a\"", chain(60, &|n, next| format!("a{n}:a{next} a{next}\n")));
    let wide = format!(r#"{{"properties":{{{}"a":{{}}}}}}"#, chain(20000, &|n, _| format!(r#""{n}":{{}},"#)));
    let product =
        format!(r#"{{"allOf":[{}{{}}]}}"#, r#"{"anyOf":[{"required":["a"]},{"required":["b"]}]},"#.repeat(40));
    let (deep, long) = ("(".repeat(100_000), "a".repeat(MAX_SOURCE_BYTES + 1));
    for pattern in [
        Pattern::JsonSchema(&references),
        Pattern::JsonSchema(&wide),
        Pattern::JsonSchema(&product),
        Pattern::JsonSchema(r#"{"type": "array", "minItems": 1000000000, "items": {"const": 1}}"#),
        Pattern::JsonSchema(r#"{"type": "string", "minLength": 1000000000}"#),
        Pattern::JsonSchema(r#"{"type": "number", "multipleOf": 1e-300, "maximum": 1e300}"#),
        Pattern::Grammar(&rules),
        Pattern::Grammar(&doubling),
        Pattern::Grammar("start: \"a\"{2000000000}"),
        Pattern::Regex("((a{1000}){1000}){1000}"),
        Pattern::Regex("((a?){1000}){1000}b"),
        Pattern::Regex("[ab]*a[ab]{500}"),
        Pattern::Regex(&deep),
        Pattern::Regex(&long),
    ] {
        let outcome = plain(pattern).and_then(|mut matcher| {
            (0..8).try_for_each(|_| if matcher.is_finished() { Ok(()) } else { matcher.advance(allowed(&matcher)[0]) })
        });
        assert!(outcome.err().is_none_or(|error| error.kind() == ErrorKind::InvalidArgument));
    }
}
