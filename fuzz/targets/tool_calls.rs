//! A model's reply, read as reasoning, text and calls. The heading is a chat template, which picks the style.

#![no_main]

use std::{collections::HashMap, sync::LazyLock};

use hotshoe_fuzz::{accepted, heading, model};
use hotshoe_text::{ChatOptions, Message, Reply, ReplyStream, TextStream, Tokenizer};
use serde_json::{Map, Value};

const TOOLS: &str = r##"[{"name": "g"}, {"name": "f", "parameters": {"properties": {
    "s": {"type": "string"}, "n": {"type": "integer"}, "o": {"anyOf": [{"$ref": "#/properties/o"}, {"type": "null"}]}
}}}]"##;

static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| Tokenizer::from_folder(&model("chat")).unwrap());
static BYTE_IDS: LazyLock<HashMap<u8, u32>> =
    LazyLock::new(|| (0..256).map(|id| (TOKENIZER.token_bytes(id).unwrap()[0], id)).collect());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((signs, written)) = heading(input).filter(|(signs, _)| !signs.contains("#}")) else { return };
    let options = ChatOptions::default().chat_template(format!("{{#{signs}#}}{{{{ tools is none }}}}"));
    let options = options.tools_json(TOOLS).unwrap().parallel_tool_calls(!input.len().is_multiple_of(3));
    let Some((_, format)) = accepted(TOKENIZER.prepare_chat(&[Message::user("Hi")], &options)) else { return };

    let (mut stream, mut reply) =
        (ReplyStream::new(TextStream::new(&TOKENIZER, &[], &[]), &[], &format), Reply::default());
    for byte in written {
        reply.append(&stream.push(BYTE_IDS[byte]).unwrap());
        if stream.stopped() {
            break;
        }
    }
    reply.append(&stream.finish(input.len().is_multiple_of(2)));
    for (index, call) in reply.tool_calls.iter().enumerate() {
        assert_eq!(call.index, index);
        serde_json::from_str::<Map<String, Value>>(&call.arguments).expect(&call.arguments);
    }
});
