//! `/v1/rerank`, in Cohere's shape.

use axum::response::Response;
use hotshoe::ScoreOptions;
use serde_json::{Value, json};

use crate::{
    ServedModel,
    embeddings::MAX_TEXTS,
    failure::Outcome,
    fields::{Field, Fields},
    metrics::ModelMetrics,
    reply::{json_response, random_id},
    work::{Pending, Respond},
};

/// Each pair holds the query again, so a request's work would otherwise grow with the square of its size.
const MAX_QUERY_BYTES: usize = 16 << 20;

pub struct Rerank {
    top_n: usize,
    /// If the reply is to repeat them.
    documents: Option<Vec<String>>,
}

pub fn start(model: &ServedModel, mut fields: Fields) -> Outcome<Pending<Rerank>> {
    let (encoder, query) = (model.encoder()?, fields.require::<String>("query")?);
    let documents = fields.require::<Vec<Value>>("documents")?.into_iter().map(text).collect::<Option<Vec<_>>>();
    let documents = documents.filter(|documents| (1..=MAX_TEXTS).contains(&documents.len())).ok_or_else(|| {
        fields.refuse("documents", format_args!("must be 1 to {MAX_TEXTS} strings, or objects with only a text"))
    })?;
    if query.len() * documents.len() > MAX_QUERY_BYTES {
        let (bytes, count) = (query.len(), documents.len());
        let complaint =
            format_args!("has {bytes} bytes for each of {count} documents; the limit is {MAX_QUERY_BYTES} in all");
        return Err(fields.refuse("query", complaint));
    }
    let top_n = fields.take("top_n")?.unwrap_or(documents.len());
    if top_n == 0 {
        return Err(fields.refuse("top_n", "is 0, but must be at least 1"));
    }
    let request = Rerank { top_n, documents: fields.flag("return_documents")?.then(|| documents.clone()) };
    let options = ScoreOptions::default().truncate(fields.flag("truncate")?);
    fields.ignore(&["priority", "user"]);
    fields.finish()?;
    Ok(Pending::new(request, encoder.submit_rerank(&query, documents, &options)?))
}

impl Respond for Rerank {
    type Answer = Vec<f32>;

    /// The best come first, and equals stay in the order given.
    fn respond(self, scores: Vec<f32>, _: ModelMetrics) -> Outcome<Response> {
        let mut ranked = Vec::from_iter(scores.into_iter().enumerate());
        ranked.sort_by(|(_, left), (_, right)| right.total_cmp(left));
        let results = ranked.into_iter().take(self.top_n).map(|(index, score)| {
            let mut result = json!({"index": index, "relevance_score": score});
            if let Some(documents) = &self.documents {
                result["document"] = json!({"text": documents[index]});
            }
            result
        });
        Ok(json_response(&json!({"id": random_id("rerank"), "results": Value::from_iter(results)})))
    }
}

fn text(document: Value) -> Option<String> {
    match document {
        Value::Object(mut fields) if fields.len() == 1 => String::from_value(fields.swap_remove("text")?),
        document => String::from_value(document),
    }
}
