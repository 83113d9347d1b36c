//! `/v1/embeddings`.

use axum::response::Response;
use base64::{Engine, prelude::BASE64_STANDARD};
use hotshoe::{EmbedOptions, Embeddings, Passage};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    ServedModel,
    failure::Outcome,
    fields::{Fields, one_or_many},
    metrics::ModelMetrics,
    reply::json_response,
    work::{Pending, Respond},
};

/// As in OpenAI's API.
pub const MAX_TEXTS: usize = 2048;

pub struct Embed {
    model: String,
    as_base64: bool,
}

/// Typed, since a `Value` would take 18 times the room of each number, and spell it with twice the digits.
#[derive(Serialize)]
struct List<'a> {
    object: &'a str,
    data: Vec<Entry<'a>>,
    model: &'a str,
    usage: Value,
}

#[derive(Serialize)]
struct Entry<'a> {
    object: &'a str,
    index: usize,
    embedding: Vector<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector<'a> {
    Numbers(&'a [f32]),
    /// Of little-endian float32.
    Base64(String),
}

pub fn start(model: &ServedModel, mut fields: Fields) -> Outcome<Pending<Embed>> {
    let encoder = model.encoder()?;
    let passages = one_or_many(fields.require("input")?, Passage::Text, Passage::Tokens)
        .ok_or_else(|| fields.refuse("input", "must be a string, a list of token ids, or a list of either"))?;
    if passages.len() > MAX_TEXTS {
        return Err(fields.refuse("input", format_args!("has {} texts; the limit is {MAX_TEXTS}", passages.len())));
    }
    let as_base64 = fields.choice("encoding_format", &[("float", false), ("base64", true)])?;
    let mut options = EmbedOptions::default();
    options.dimensions = fields.take("dimensions")?;
    options.prompt_name = fields.take("prompt_name")?;
    options.prompt = fields.take("prompt")?;
    options.truncate = fields.flag("truncate")?;
    fields.ignore(&["user"]);
    fields.finish()?;
    Ok(Pending::new(Embed { model: model.id.clone(), as_base64 }, encoder.submit(passages, &options)?))
}

impl Embed {
    fn vector<'a>(&self, row: &'a [f32]) -> Vector<'a> {
        match self.as_base64 {
            true => Vector::Base64(BASE64_STANDARD.encode(Vec::from_iter(row.iter().flat_map(|x| x.to_le_bytes())))),
            false => Vector::Numbers(row),
        }
    }
}

impl Respond for Embed {
    type Answer = Embeddings;

    fn respond(self, Embeddings { vectors, tokens, .. }: Embeddings, metrics: ModelMetrics) -> Outcome<Response> {
        metrics.prompt_tokens.inc_by(tokens as u64);
        let entry = |(index, row)| Entry { object: "embedding", index, embedding: self.vector(row) };
        let data = vectors.as_slice()?.chunks(vectors.shape()[1]).enumerate().map(entry).collect();
        let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
        Ok(json_response(&List { object: "list", data, model: &self.model, usage }))
    }
}
