//! `/v1/chat/completions`.

mod request;

use hotshoe::{FinishReason, GenerateOptions, Prompt, Tokenizer, ToolCall};
use serde_json::{Value, json};

use crate::{
    failure::Outcome,
    fields::Fields,
    reply::{Dialect, Written, finite},
};

pub struct Chat {
    tokenizer: Tokenizer,
}

impl Dialect for Chat {
    const ID_PREFIX: &str = "chatcmpl";
    const OBJECTS: [&str; 2] = ["chat.completion", "chat.completion.chunk"];

    fn take(fields: &mut Fields, options: &mut GenerateOptions, tokenizer: Tokenizer) -> Outcome<(Self, Vec<Prompt>)> {
        let messages = request::take(fields, options, &tokenizer)?;
        Ok((Self { tokenizer }, vec![Prompt::Messages(messages)]))
    }

    fn whole(&mut self, index: usize, choice: Written) -> Outcome<Value> {
        let content = (choice.tool_calls.is_empty() || !choice.text.is_empty()).then_some(&choice.text);
        let message = json!({"role": "assistant", "content": content, "refusal": null});
        self.choice(index, &choice, ("message", message), call)
    }

    fn opening(index: usize) -> Option<Value> {
        Some(json!({"index": index, "delta": {"role": "assistant"}, "logprobs": null, "finish_reason": null}))
    }

    fn delta(&mut self, index: usize, news: Written) -> Outcome<Value> {
        let mut delta = json!({});
        // As in a whole reply, the content stays null only beside calls.
        let ends_without_calls = news.finish_reason.is_some_and(|reason| reason != FinishReason::ToolCalls);
        if !news.text.is_empty() || ends_without_calls && news.tool_calls.is_empty() {
            delta["content"] = news.text.as_str().into();
        }
        self.choice(index, &news, ("delta", delta), |tool_call| {
            let mut numbered = call(tool_call);
            numbered["index"] = tool_call.index.into();
            numbered
        })
    }
}

impl Chat {
    /// Adds the reasoning and the calls to `message`, and puts it under `key`.
    fn choice(
        &self,
        index: usize,
        written: &Written,
        (key, mut message): (&str, Value),
        call: fn(&ToolCall) -> Value,
    ) -> Outcome<Value> {
        if !written.reasoning.is_empty() {
            message["reasoning_content"] = written.reasoning.as_str().into();
        }
        if !written.tool_calls.is_empty() {
            message["tool_calls"] = written.tool_calls.iter().map(call).collect();
        }
        let finish_reason = written.finish_reason.map(FinishReason::name);
        Ok(json!({"index": index, key: message, "logprobs": self.logprobs(written)?, "finish_reason": finish_reason}))
    }

    fn logprobs(&self, written: &Written) -> Outcome<Value> {
        let token = |id, logprob| {
            let bytes = self.tokenizer.token_bytes(id)?;
            Outcome::Ok(json!({"token": String::from_utf8_lossy(&bytes), "logprob": finite(logprob), "bytes": bytes}))
        };
        let Some(entries) = written.shown_logprobs(&self.tokenizer) else { return Ok(Value::Null) };
        let content = entries.iter().map(|entry| {
            let mut chosen = token(entry.token_id, entry.logprob)?;
            chosen["top_logprobs"] =
                entry.top.iter().map(|&(id, logprob)| token(id, logprob)).collect::<Outcome<_>>()?;
            Ok(chosen)
        });
        Ok(json!({"content": content.collect::<Outcome<Value>>()?, "refusal": null}))
    }
}

fn call(call: &ToolCall) -> Value {
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}})
}
