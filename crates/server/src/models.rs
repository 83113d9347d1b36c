//! The models that a server offers. A request only ever picks one by its id.

use axum::http::StatusCode;
use hotshoe::{Encoder, Generator, Info, Model, ModelKind, Progress, Result, Settings, Stats, Transcriber};
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};

/// One id that requests may give as their `model`.
#[derive(Clone)]
pub struct ServedModel {
    /// What requests call it.
    pub id: String,
    /// The id of the entry that loaded the runner. Entries that share a runner share their metrics under it.
    pub base: String,
    /// What runs it.
    pub runner: Runner,
    /// One that its generator has loaded.
    pub adapter: Option<String>,
}

/// A loaded model of any kind. Its requests are refused where they would wait for room in its queue.
#[derive(Clone)]
pub enum Runner {
    /// For chat and text completions.
    Generator(Generator),
    /// For embeddings and reranking.
    Encoder(Encoder),
    /// For audio.
    Transcriber(Transcriber),
}

/// Calls a method that all kinds have.
macro_rules! on_any {
    ($runner:expr, $method:ident) => {
        match $runner {
            Runner::Generator(model) => model.$method(),
            Runner::Encoder(model) => model.$method(),
            Runner::Transcriber(model) => model.$method(),
        }
    };
}

impl Runner {
    /// Opens a model as one of `kind`.
    pub fn load(
        model: Model,
        kind: ModelKind,
        settings: &Settings,
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<Self> {
        let runner = match kind {
            ModelKind::Encoder => {
                Self::Encoder(Encoder::load_with_progress(model, settings, progress)?.refusing_when_full())
            }
            ModelKind::Transcriber => {
                Self::Transcriber(Transcriber::load_with_progress(model, settings, progress)?.refusing_when_full())
            }
            _ => Self::Generator(Generator::load_with_progress(model, settings, progress)?.refusing_when_full()),
        };
        on_any!(&runner, tokenizer).map_err(|error| error.within("a served model needs a tokenizer"))?;
        Ok(runner)
    }

    pub(crate) fn info(&self) -> Info {
        on_any!(self, info)
    }

    pub(crate) fn stats(&self) -> Result<Stats> {
        on_any!(self, stats)
    }

    pub(crate) fn close(&self) {
        on_any!(self, close)
    }
}

impl ServedModel {
    pub(crate) fn find<'a>(models: &'a [Self], id: &str) -> Outcome<&'a Self> {
        models.iter().find(|model| model.id == id).ok_or_else(|| {
            let ids = Vec::from_iter(models.iter().map(|model| &model.id));
            let message = format!("this server has the models {ids:?}, and none called {id:?}");
            Failure::new(StatusCode::NOT_FOUND, message).code("model_not_found")
        })
    }

    pub(crate) fn generator(&self) -> Outcome<&Generator> {
        if let Runner::Generator(generator) = &self.runner {
            Ok(generator)
        } else {
            Err(self.is_not("a text generator"))
        }
    }

    pub(crate) fn encoder(&self) -> Outcome<&Encoder> {
        if let Runner::Encoder(encoder) = &self.runner { Ok(encoder) } else { Err(self.is_not("an encoder")) }
    }

    pub(crate) fn transcriber(&self) -> Outcome<&Transcriber> {
        if let Runner::Transcriber(model) = &self.runner { Ok(model) } else { Err(self.is_not("a speech model")) }
    }

    fn is_not(&self, wanted: &str) -> Failure {
        let (found, routes) = match self.runner {
            Runner::Generator(_) => ("a text generator", "/v1/chat/completions and /v1/completions"),
            Runner::Encoder(_) => ("an encoder", "/v1/embeddings and /v1/rerank"),
            Runner::Transcriber(_) => ("a speech model", "/v1/audio/transcriptions and /v1/audio/translations"),
        };
        let complaint = format_args!("{:?} is {found}, for {routes}, but this route needs {wanted}", self.id);
        Failure::field("model", complaint).code("model_not_supported")
    }

    pub(crate) fn to_json(&self, created: u64) -> Value {
        let context = self.runner.info().context;
        json!({"id": self.id, "object": "model", "created": created, "owned_by": "hotshoe", "max_model_len": context})
    }
}
