use std::sync::Arc;

use hotshoe_tensor::ErrorKind;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    styles::{CALL_STYLES, REASONING_STYLES},
    *,
};
use crate::{
    ChatOptions, Message, ToolChoice,
    testing::{byte_level, bytes, seeded, with_special},
};

const HERMES: usize = 0;
const MISTRAL_ARGS: usize = 1;
const MISTRAL_LIST: usize = 2;
const LLAMA: usize = 3;
const TAGS: usize = 4;
const GEMMA: usize = 5;
const PYTHON: usize = 6;
const PHI: usize = 7;
const HARMONY: usize = 8;

fn format(style: usize, opened: bool, parallel: bool) -> ReplyFormat {
    let parameters = json!({
        "properties": {
            "s": {"type": "string"},
            "n": {"type": "integer"},
            "o": {"anyOf": [{"$ref": "#/$defs/Code"}, {"type": "null"}]},
            "loop": {"$ref": "#/properties/loop"},
        },
        "$defs": {"Code": {"enum": ["1", "true"]}},
    });
    let tools = [("f", parameters), ("g", Value::Null)];
    let tools = tools.map(|(name, parameters)| Tool { name: name.into(), parameters, strict: false }).into();
    let calls = CallFormat { style: &CALL_STYLES[style], tools, required: false, parallel };
    ReplyFormat {
        reasoning: Some(ReasoningFormat { style: &REASONING_STYLES[if style == HARMONY { 3 } else { 0 }], opened }),
        calls: Some(Arc::new(calls)),
    }
}

fn parse(format: &ReplyFormat, pieces: impl IntoIterator<Item = impl AsRef<str>>, rest: Rest) -> Reply {
    let (mut parser, mut reply) = (Parser::new(format, &[1, 2]), Reply::default());
    for piece in pieces {
        reply.append(&parser.push(piece.as_ref(), Rest::MayFollow));
    }
    reply.append(&parser.push("", rest));
    reply
}

/// The reply that `text` gives, whole and a character at a time.
fn read(format: &ReplyFormat, text: &str, rest: Rest) -> Reply {
    let whole = Parser::new(format, &[1, 2]).push(text, rest);
    assert_eq!(parse(format, text.chars().map(String::from), rest), whole, "{text}");
    whole
}

fn calls(reply: &Reply) -> Vec<String> {
    reply.tool_calls.iter().map(|call| format!("{} {}{}", call.index, call.name, call.arguments)).collect()
}

#[test]
fn calls_are_read_in_each_style() {
    let two = [r#"0 f{"x": -1.5e+3}"#, "1 g{}"];
    let cases: [(usize, &str, &str, &[&str]); 9] = [
        (
            HERMES,
            "Sure.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"x\": -1.5e+3}}\n</tool_call>\n\
             <tool_call>{\"name\": \"g\"}</tool_call>\n",
            "Sure.",
            &two,
        ),
        (
            HERMES,
            r#"a <tool_call>{"arguments": {"x": "</tool_call>\u00e9"}, "name": "f"}</tool_call> b"#,
            "a b",
            &[r#"0 f{"x": "</tool_call>\u00e9"}"#],
        ),
        (HERMES, r#"<tool_call>{"name": "h", "arguments": "{\"x\": true}"} "#, "", &[r#"0 h{"x": true}"#]),
        (HERMES, r#"<tool_call>{<tool_call>{"name": "g"}</tool_call>"#, "<tool_call>{", &["0 g{}"]),
        (MISTRAL_ARGS, r#"Hm[TOOL_CALLS]f[ARGS]{"x": -1.5e+3}[TOOL_CALLS]g[CALL_ID]abc[ARGS]{}"#, "Hm", &two),
        (
            MISTRAL_LIST,
            r#"[TOOL_CALLS] [{"name": "f", "arguments": {"x": -1.5e+3}}, {"name": "g", "id": "a"}]"#,
            "",
            &two,
        ),
        (LLAMA, r#" {"name": "f", "parameters": {"x": -1.5e+3}}; {"name": "g", "parameters": {}}"#, "", &two),
        (LLAMA, r#"<|python_tag|>{"type": "function", "name": "g", "parameters": {}}"#, "", &["0 g{}"]),
        (LLAMA, r#"{"name": "g", "parameters": {}} Done."#, " Done.", &["0 g{}"]),
    ];
    for (style, written, text, expected) in cases {
        let reply = read(&format(style, false, true), written, Rest::Ended);
        assert_eq!(calls(&reply), expected, "{written}");
        assert_eq!(reply.text, text, "{written}");
    }
}

#[test]
fn arguments_in_other_notations_become_json() {
    let tags = |pairs: &[(&str, &str)]| {
        let pairs = pairs.iter().map(|(key, value)| format!("<parameter={key}>\n{value}\n</parameter>\n"));
        format!("<tool_call>\n<function=f>\n{}</function>\n</tool_call>", String::from_iter(pairs))
    };
    let python = |calls| format!("<|tool_call_start|>[{calls}]<|tool_call_end|>");
    let gemma = |call: &str| format!("<|tool_call>call:{}<tool_call|>", call.replace('`', CallBody::QUOTE));
    let cases: [(usize, String, &[&str]); 11] = [
        (TAGS, tags(&[]), &["0 f{}"]),
        (TAGS, tags(&[("s", "12"), ("n", " 12 "), ("o", "true")]), &[r#"0 f{"s": "12", "n": 12, "o": "true"}"#]),
        (
            TAGS,
            tags(&[("s", "\n a</function>\n"), ("n", "x"), ("o", "None")]),
            &[r#"0 f{"s": "\n a</function>\n", "n": "x", "o": null}"#],
        ),
        (
            TAGS,
            tags(&[("a b", "[1, 'x']"), ("c", "'x'"), ("d", "1 2"), ("loop", "False")]),
            &[r#"0 f{"a b": [1, "x"], "c": "'x'", "d": "1 2", "loop": false}"#],
        ),
        (
            GEMMA,
            gemma("f{a:`\"}, \\n`,b c:[-1.5e+3,None,{`k:`:true}]}") + &gemma("g{}"),
            &[r#"0 f{"a": "\"}, \\n", "b c": [-1.5e+3, null, {"k:": true}]}"#, "1 g{}"],
        ),
        (GEMMA, gemma(r#"a:b{"x": "y"}"#), &[r#"0 a:b{"x": "y"}"#]),
        (
            PYTHON,
            python("f(x=123456789012345678901234567890, y = (True, .5,),), a.b()"),
            &[r#"0 f{"x": 123456789012345678901234567890, "y": [true, 0.5]}"#, "1 a.b{}"],
        ),
        (
            PYTHON,
            python(r#"f(a='it's', b="\x41\n\d\ud83d\ude42\U0001F642", c="", d={'k': """")"""})"#),
            &[r#"0 f{"a": "it's", "b": "A\n\\d🙂🙂", "c": "", "d": {"k": "\")"}}"#],
        ),
        (
            PHI,
            r#"<|tool_call|>[{"name": "f", "arguments": {"x":1}}, {"name": "g"}]<|/tool_call|>"#.into(),
            &[r#"0 f{"x":1}"#, "1 g{}"],
        ),
        (PHI, r#"<|tool_call|>{"name": "g"}"#.into(), &["0 g{}"]),
        (
            HARMONY,
            r#"<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"x": "<|end|>"}"#.into(),
            &[r#"0 f{"x": "<|end|>"}"#],
        ),
    ];
    for (style, written, expected) in cases {
        let reply = read(&format(style, false, true), &written, Rest::Ended);
        assert_eq!((calls(&reply), reply.text.as_str()), (expected.iter().map(|call| call.to_string()).collect(), ""));
    }
}

#[test]
fn the_header_of_a_message_says_what_it_is() {
    let next = "<|end|><|start|>assistant";
    let thought = format!("<|channel|>analysis<|message|>a\n{next}");
    let broken = "<|channel|>commentary to=functions.f<|message|>{oops";
    let cases: [(bool, String, &str, &str, &[&str]); 8] = [
        (false, format!("{thought}<|channel|>final<|message|>\nb <|e"), "a\n", "\nb <|e", &[]),
        (true, format!("a{next}<|channel|>analysis<|message|>b{next}<|channel|>fin"), "a\n\nb", "", &[]),
        (false, format!("{thought} to=functions.g<|channel|>commentary json<|message|>{{}}"), "a\n", "", &["0 g{}"]),
        (
            false,
            format!("<|channel|>commentary<|message|>b{next}<|channel|>analysis to=a.b<|message|>{{}}<|end|>"),
            "",
            "b",
            &["0 a.b{}"],
        ),
        (
            false,
            "<|channel|>commentary to=assistant<|channel|>final <|constrain|>json<|message|>1".into(),
            "",
            "1",
            &[],
        ),
        (false, broken.into(), "", broken, &[]),
        (false, " tomorrow".into(), "", " tomorrow", &[]),
        (false, "<|channel|>final, I say".into(), "", "<|channel|>final, I say", &[]),
    ];
    for (opened, written, reasoning, text, expected) in cases {
        let reply = read(&format(HARMONY, opened, true), &written, Rest::Ended);
        assert_eq!((reply.reasoning.as_str(), reply.text.as_str()), (reasoning, text), "{written}");
        assert_eq!(calls(&reply), expected, "{written}");
    }
}

#[test]
fn what_only_looks_like_a_call_stays_text() {
    let cases = [
        (HERMES, "a <tool_call>\n{\"name\": \"f\", \"arguments\": {'x': 1}}\n</tool_call>\n"),
        (HERMES, r#"<tool_call>{"name": "f", "arguments": [1]}</tool_call>"#),
        (HERMES, r#"<tool_call>{"name": "f"} and</tool_call>"#),
        (HERMES, r#"<tool_call>{"arguments": {}}</tool_call>"#),
        (HERMES, "1 <tool 2 \n<tool_"),
        (MISTRAL_ARGS, "[TOOL_CALLS]no such thing[ARGS]{}"),
        (MISTRAL_LIST, r#"[TOOL_CALLS][] [TOOL_CALLS][["f", {}]]"#),
        (LLAMA, r#"{"name": "Ann", "parameters": {}}"#),
        (LLAMA, r#"{"name": "f", "age": 3}"#),
        (LLAMA, r#"Write {"name": "f", "parameters": {}}"#),
        (LLAMA, "<|python_tag|>print(1)"),
        (TAGS, "<tool_call><function=f><parameter=s>a</function></tool_call>"),
        (GEMMA, "<|tool_call>call:f{a:word}<tool_call|>"),
        (PYTHON, "<|tool_call_start|>[f(1, a=2)]<|tool_call_end|>"),
        (PYTHON, r"<|tool_call_start|>[f(a='\ud83d')]<|tool_call_end|>"),
        (PYTHON, &format!("<|tool_call_start|>[f(a={}{})]", "[".repeat(101), "]".repeat(101))),
    ];
    for (style, text) in cases {
        assert_eq!(
            read(&format(style, false, true), text, Rest::Ended),
            Reply { text: text.into(), ..Reply::default() }
        );
    }
    let call = "Hi\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"x\": 1.5}}\n</tool_call>";
    for cut in (0..call.len()).map(|length| &call[..length]) {
        assert_eq!(
            read(&format(HERMES, false, true), cut, Rest::CutOff),
            Reply { text: cut.into(), ..Reply::default() }
        );
    }
}

#[test]
fn text_is_held_no_longer_than_it_could_be_a_call() {
    let shown = |style, text| Parser::new(&format(style, false, true), &[]).push(text, Rest::MayFollow).text;
    assert_eq!(shown(HERMES, "a b \n<tool_c"), "a b");
    assert_eq!(shown(HERMES, "<tool_call>{oops"), "<tool_call>{oops");
    assert_eq!(shown(LLAMA, r#"{"na"#), "");
    assert_eq!(shown(LLAMA, r#"{"nat"#), r#"{"nat"#);
}

#[test]
fn reasoning_has_its_own_field() {
    for (opened, written, reasoning, text) in [
        (false, "\n<think>\na\n\nb\n</think>\n\n c", "a\n\nb", " c"),
        (false, "<think>\n\n</think>\n\nc</think>", "", "c</think>"),
        (false, "<think>a </thi", "a </thi", ""),
        (false, " a <think>b</think>", "", " a <think>b</think>"),
        (false, "<thin", "", "<thin"),
        (
            true,
            "\na<tool_call>{\"name\": \"f\"}</tool_call></think>b",
            "a<tool_call>{\"name\": \"f\"}</tool_call>",
            "b",
        ),
        (true, "<think>a</think>b", "a", "b"),
    ] {
        let expected = Reply { text: text.into(), reasoning: reasoning.into(), tool_calls: Vec::new() };
        assert_eq!(read(&format(HERMES, opened, true), written, Rest::Ended), expected);
    }
}

#[test]
fn ids_differ_between_calls_and_between_prompts() {
    let (format, twice) = (format(MISTRAL_ARGS, false, true), "[TOOL_CALLS]f[ARGS]{}".repeat(2));
    let calls =
        [[1], [2]].into_iter().flat_map(|prompt| Parser::new(&format, &prompt).push(&twice, Rest::Ended).tool_calls);
    let ids = std::collections::BTreeSet::from_iter(calls.map(|call| call.id));
    assert_eq!(ids.len(), 4);
    assert!(ids.iter().all(|id| id.len() == 9 && id.chars().all(|digit| digit.is_ascii_alphanumeric())));
}

#[test]
fn any_cut_into_pieces_gives_the_same_reply() {
    #[rustfmt::skip]
    let fragments = vec![
        "<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "<|python_tag|>",
        r#"{"name": "f", "parameters": {"x": [-1.0e-2, "\ud83d\ude42é", false]}}"#, r#"<tool_call>{"name": "g"}"#,
        r#"[TOOL_CALLS][{"name": "f"}"#, r#",{"name": "g"}]"#, "[TOOL_CALLS]f[ARGS]{}", r#"{"name": ""#, "{}",
        "<tool_call><function=f>", "<parameter=o>", "</parameter>", "</function>", "<|tool_call>call:f{", "a:", "<|\"|>",
        "<tool_call|>", "<|tool_call_start|>[f(", "a=", "'", "1", ")]", "<|tool_call_end|>", "<|tool_call|>",
        "<|channel|>analysis", " to=f", "<|message|>", "<|end|>", "<|start|>",
        "f", "é", " ", "\n", ";", "<", "[", "]", "\"", "}", "-",
    ];
    let text = prop::collection::vec(prop::sample::select(fragments), 0..10).prop_map(|parts| parts.concat());
    let cases = (text, prop::collection::vec(1..9usize, 1..6), 0..CALL_STYLES.len(), any::<[bool; 3]>());
    let property = |(text, lengths, style, [opened, parallel, cut_off]): (String, Vec<usize>, usize, [bool; 3])| {
        let (format, rest) = (format(style, opened, parallel), if cut_off { Rest::CutOff } else { Rest::Ended });
        let mut characters = text.chars();
        let pieces = lengths.iter().cycle().map(|&length| String::from_iter(characters.by_ref().take(length)));
        let reply = parse(&format, pieces.take_while(|piece| !piece.is_empty()), rest);
        prop_assert_eq!(&reply, &read(&format, &text, rest));
        prop_assert!(parallel || reply.tool_calls.len() <= 1);
        let is_object = |call: &ToolCall| serde_json::from_str::<Value>(&call.arguments).is_ok_and(|it| it.is_object());
        prop_assert!(reply.tool_calls.iter().all(is_object));
        if style != HARMONY && reply.tool_calls.is_empty() && !opened && !text.trim_start().starts_with("<think>") {
            prop_assert_eq!(reply.text, text);
        }
        Ok(())
    };
    seeded(20_000).run(&cases, property).unwrap();
}

#[test]
fn special_tokens_are_markers_only_in_a_format_that_has_them() {
    let tokenizer = with_special(&["[TOOL_CALLS]", "[ARGS]"]);
    let tokens = [bytes("é"), vec![257], bytes("f"), vec![256, 258], bytes("{}!")].concat();
    let read = |format: &ReplyFormat, stop: &[String]| {
        let mut stream = ReplyStream::new(TextStream::new(&tokenizer, &[], stop), &[], format);
        let mut reply = Reply::default();
        tokens.iter().for_each(|&token| reply.append(&stream.push(token).unwrap()));
        reply.append(&stream.finish(false));
        (calls(&reply).concat(), reply.text, stream.stopped())
    };
    assert_eq!(read(&format(MISTRAL_ARGS, false, true), &[]), ("0 f{}".into(), "é!".into(), false));
    assert_eq!(read(&format(MISTRAL_ARGS, false, false), &[]), ("0 f{}".into(), "é".into(), true));
    assert_eq!(read(&format(MISTRAL_ARGS, false, true), &["[TOOL_CALLS]".into()]), ("".into(), "é".into(), true));
    assert_eq!(read(&ReplyFormat::default(), &[]), ("".into(), "éf{}!".into(), false));
}

#[test]
fn the_template_decides_the_format() {
    let prepare = |template: &str, choice| {
        let options = ChatOptions::default().chat_template(template).tool_choice(choice);
        let options = options.tools_json(r#"[{"function": {"name": "f"}}, {"name": "g"}]"#).unwrap();
        byte_level(&[]).prepare_chat(&[Message::user("Hi")], &options).map(|(_, format)| format)
    };
    for (template, style) in [
        ("{{ tools }}<tool_call>", HERMES),
        ("{{ tools }}[TOOL_CALLS]", MISTRAL_LIST),
        ("{{ tools }}[TOOL_CALLS][ARGS]", MISTRAL_ARGS),
        (r#"{{ tools }}{{ "{\"name\": N, \"parameters\": P}" }}"#, LLAMA),
    ] {
        let format = prepare(template, ToolChoice::Auto).unwrap();
        assert_eq!((format.calls.unwrap().style.name, format.reasoning), (CALL_STYLES[style].name, None));
    }
    for (end, expected) in [("", Some((0, false))), ("<think>\n", Some((0, true))), ("<think></think>\n", None)] {
        let format = prepare(&format!("{{# </think> #}}{{{{ tools }}}}{end}"), ToolChoice::None).unwrap();
        let expected = expected.map(|(style, opened)| ReasoningFormat { style: &REASONING_STYLES[style], opened });
        assert_eq!((format.reasoning, format.calls.is_some()), (expected, false));
    }
    let named = prepare("{{ tools }}<tool_call>", ToolChoice::Function("g".into())).unwrap().calls.unwrap();
    assert_eq!(
        (named.tools.len(), named.tools[0].name.as_str(), named.required, named.parallel),
        (1, "g", true, false)
    );

    for (template, choice, kind, words) in [
        ("<tool_call>", ToolChoice::Auto, ErrorKind::InvalidArgument, "leaves them out"),
        ("{{ tools }}<tool_call><function=", ToolChoice::Auto, ErrorKind::Unsupported, "chat_template"),
        ("{{ tools }}<tool_call>", ToolChoice::Function("h".into()), ErrorKind::InvalidArgument, r#"["f", "g"]"#),
    ] {
        let error = prepare(template, choice).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
}
