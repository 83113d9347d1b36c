//! Sends a generation to its client, whole or as server-sent events.

use std::{
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    time::{SystemTime, UNIX_EPOCH},
};

use axum::{
    http::header,
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{StreamExt, stream};
use hotshoe::{Chunk, FinishReason, GenerateOptions, Prompt, TokenLogprobs, Tokenizer, ToolCall};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    failure::{Failure, Outcome},
    fields::Fields,
    generation::Generation,
    work::aside,
};

/// What OpenAI reports for a token that cannot be, since JSON has no infinity.
const LEAST_LOGPROB: f32 = -9999.0;

/// What sets chat completions and text completions apart.
pub trait Dialect: Sized + Send + 'static {
    const ID_PREFIX: &str;
    /// The `object` of a whole reply, and of a chunk.
    const OBJECTS: [&str; 2];

    /// Takes its own fields of a request, and gives the prompts.
    fn take(fields: &mut Fields, options: &mut GenerateOptions, tokenizer: Tokenizer) -> Outcome<(Self, Vec<Prompt>)>;

    /// A choice that has ended.
    fn whole(&mut self, index: usize, choice: Written) -> Outcome<Value>;

    /// What a stream says of a choice before any has a token. Clients expect to meet the choices in order.
    fn opening(_index: usize) -> Option<Value> {
        None
    }

    /// What a choice has gained.
    fn delta(&mut self, index: usize, news: Written) -> Outcome<Value>;
}

/// A run of chunks of one choice.
#[derive(Clone, Default)]
pub struct Written {
    pub text: String,
    pub reasoning: String,
    pub tool_calls: Vec<ToolCall>,
    pub logprobs: Option<Vec<TokenLogprobs>>,
    pub finish_reason: Option<FinishReason>,
}

impl Written {
    fn add(&mut self, chunk: Chunk) {
        self.text += &chunk.text;
        self.reasoning += &chunk.reasoning;
        self.tool_calls.extend(chunk.tool_calls);
        self.finish_reason = chunk.finish_reason;
        if let Some(logprobs) = chunk.logprobs {
            self.logprobs.get_or_insert_default().extend(logprobs);
        }
    }

    /// The log-probabilities without that of the special token that ended the choice, which is no part of its text.
    pub fn shown_logprobs(&self, tokenizer: &Tokenizer) -> Option<&[TokenLogprobs]> {
        let has_stopped = self.finish_reason.is_some_and(|reason| reason != FinishReason::Length);
        match self.logprobs.as_deref() {
            Some([shown @ .., last]) if has_stopped && tokenizer.is_special(last.token_id) => Some(shown),
            all => all,
        }
    }

    fn is_empty(&self) -> bool {
        let has_words = !(self.text.is_empty() && self.reasoning.is_empty() && self.tool_calls.is_empty());
        !has_words && self.logprobs.is_none() && self.finish_reason.is_none()
    }
}

pub struct Reply<D> {
    dialect: D,
    generation: Generation,
    id: String,
    created: u64,
    model: String,
}

impl<D: Dialect> Reply<D> {
    pub fn new(dialect: D, generation: Generation, model: &str) -> Self {
        Self { dialect, generation, id: random_id(D::ID_PREFIX), created: unix_time(), model: model.into() }
    }

    pub async fn whole(mut self) -> Outcome<Response> {
        let mut choices = vec![Written::default(); self.generation.choices()];
        while let Some(chunk) = self.generation.next().await? {
            choices[chunk.index].add(chunk);
        }
        aside(move || {
            let choices = choices.into_iter().enumerate().map(|(index, choice)| self.dialect.whole(index, choice));
            let choices = choices.collect::<Outcome<_>>()?;
            Ok(json_response(&self.envelope(D::OBJECTS[0], choices, Some(self.usage()))))
        })
        .await
    }

    /// The last event is `[DONE]`, or else an error.
    pub fn streamed(self, with_usage: bool) -> Response {
        let chunk = move |reply: &Self, delta| {
            reply.envelope(D::OBJECTS[1], vec![delta], with_usage.then_some(Value::Null)).to_string()
        };
        let openings = (0..self.generation.choices()).filter_map(D::opening).map(|delta| chunk(&self, delta));
        let openings = stream::iter(Vec::from_iter(openings));
        let rest = stream::unfold(Some(self), move |reply| async move {
            let mut reply = reply?;
            Some(match reply.next_delta().await {
                Ok(Some(delta)) => (vec![chunk(&reply, delta)], Some(reply)),
                Ok(None) => {
                    let usage =
                        with_usage.then(|| reply.envelope(D::OBJECTS[1], vec![], Some(reply.usage())).to_string());
                    (usage.into_iter().chain(["[DONE]".into()]).collect(), None)
                }
                Err(failure) => (vec![failure.to_json().to_string()], None),
            })
        });
        let events =
            openings.chain(rest.flat_map(stream::iter)).map(|data| Ok::<_, Infallible>(Event::default().data(data)));
        // Comments keep a proxy from giving up during a long prefill, and the header keeps nginx from buffering.
        ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
    }

    async fn next_delta(&mut self) -> Outcome<Option<Value>> {
        while let Some(chunk) = self.generation.next().await? {
            let (index, mut news) = (chunk.index, Written::default());
            news.add(chunk);
            if !news.is_empty() {
                return self.dialect.delta(index, news).map(Some);
            }
        }
        Ok(None)
    }

    fn envelope(&self, object: &str, choices: Vec<Value>, usage: Option<Value>) -> Value {
        let mut envelope = json!({"id": self.id, "object": object, "created": self.created, "model": self.model});
        envelope["choices"] = choices.into();
        if let Some(usage) = usage {
            envelope["usage"] = usage;
        }
        envelope
    }

    fn usage(&self) -> Value {
        let usage = self.generation.usage();
        json!({
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        })
    }
}

pub fn json_response(value: &impl Serialize) -> Response {
    match serde_json::to_string(value) {
        Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Err(why) => Failure::bug(&why.to_string()).into_response(),
    }
}

pub fn random_id(prefix: &str) -> String {
    let random = || RandomState::new().hash_one(());
    format!("{prefix}-{:016x}{:016x}", random(), random())
}

pub fn finite(logprob: f32) -> f32 {
    logprob.max(LEAST_LOGPROB)
}

pub fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}
