//! The models that a server offers. A request only ever picks one by its id.

use axum::http::StatusCode;
use hotshoe::Generator;
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};

/// One id that requests may give as their `model`.
#[derive(Clone)]
pub struct ServedModel {
    /// What requests call it.
    pub id: String,
    /// The id of the entry that loaded the generator. Entries that share a generator share their metrics under it.
    pub base: String,
    /// What runs it.
    pub generator: Generator,
    /// One that the generator has loaded.
    pub adapter: Option<String>,
}

impl ServedModel {
    pub(crate) fn find<'a>(models: &'a [Self], id: &str) -> Outcome<&'a Self> {
        models.iter().find(|model| model.id == id).ok_or_else(|| {
            let ids = Vec::from_iter(models.iter().map(|model| &model.id));
            let message = format!("this server has the models {ids:?}, and none called {id:?}");
            Failure::new(StatusCode::NOT_FOUND, message).code("model_not_found")
        })
    }

    pub(crate) fn to_json(&self, created: u64) -> Value {
        let context = self.generator.info().context;
        json!({"id": self.id, "object": "model", "created": created, "owned_by": "hotshoe", "max_model_len": context})
    }
}
