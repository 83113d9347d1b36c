//! The routes, and what every request passes on its way to one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Body,
    extract::{MatchedPath, Path, Request, State, rejection::PathRejection},
    http::{HeaderMap, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use hotshoe::{Audio, Result, Task};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::runtime::Handle;

use crate::{
    Rules, ServedModel, audio, body,
    chat::Chat,
    completions::Completions,
    embeddings,
    failure::{Failure, Outcome},
    fields::Fields,
    form,
    generation::Generation,
    log,
    metrics::Metrics,
    options::{Delivery, take_options},
    reply::{Dialect, Reply, json_response, unix_time},
    rerank,
    work::{Pending, Respond, aside},
};

const HEALTH: &str = "/health";

/// What all requests share.
pub struct App {
    pub models: Vec<ServedModel>,
    pub rules: Rules,
    metrics: Metrics,
    started: u64,
}

impl App {
    pub fn new(models: Vec<ServedModel>, rules: Rules) -> Result<Self> {
        Ok(Self { metrics: Metrics::new(&models)?, models, rules, started: unix_time() })
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let no_route = async || Failure::new(StatusCode::NOT_FOUND, "there is no such route; the base URL ends in /v1");
        let no_method = async || Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method");
        Router::new()
            .route("/v1/chat/completions", post(generate::<Chat>))
            .route("/v1/completions", post(generate::<Completions>))
            .route("/v1/embeddings", post(|app, body| answer(app, body, embeddings::start)))
            .route("/v1/rerank", post(|app, body| answer(app, body, rerank::start)))
            .route("/v1/audio/transcriptions", post(|app, request| listen(app, request, Task::Transcribe)))
            .route("/v1/audio/translations", post(|app, request| listen(app, request, Task::Translate)))
            .route("/v1/models", get(list_models))
            .route("/v1/models/{*id}", get(describe_model))
            .route(HEALTH, get(async || json_response(&json!({"status": "ok"}))))
            .route("/metrics", get(report_metrics))
            .fallback(no_route)
            .method_not_allowed_fallback(no_method)
            .layer(middleware::from_fn_with_state(self.clone(), guard))
            .with_state(self.clone())
    }

    /// Counts and logs a response. `route` is the server's own text, since a client's path might hold anything.
    pub fn record(&self, route: &str, status: StatusCode, took: Option<Duration>) {
        self.metrics.count_response(route, status);
        if status != StatusCode::OK || route.starts_with("/v1") {
            let took = took.map_or(String::new(), |took| format!(" {:.3}s", took.as_secs_f64()));
            log(format_args!("{} {route} {}{took}", unix_time(), status.as_u16()));
        }
    }

    fn take_model(&self, fields: &mut Fields) -> Outcome<&ServedModel> {
        ServedModel::find(&self.models, &fields.require::<String>("model")?)
    }

    /// Digests are compared, so that the time tells nothing of the key's length either.
    fn admits(&self, headers: &HeaderMap) -> bool {
        let Some(key) = &self.rules.api_key else { return true };
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token);
        let [ours, theirs] = [key, token.trim()].map(|text| digest(&SHA256, text.as_bytes()));
        ours.as_ref().ct_eq(theirs.as_ref()).into()
    }
}

/// The routes without a socket, for the fuzzer.
pub fn router(models: Vec<ServedModel>, rules: Rules) -> Result<Router> {
    Ok(Arc::new(App::new(models, rules)?).router())
}

/// Checks the key before a byte of the body is read.
async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (arrival, matched) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let route = matched.as_ref().map_or("other", MatchedPath::as_str);
    let response = if route == HEALTH || app.admits(request.headers()) {
        next.run(request).await
    } else {
        let message = "the API key is wrong or missing; send it as `Authorization: Bearer KEY`";
        Failure::new(StatusCode::UNAUTHORIZED, message).code("invalid_api_key").into_response()
    };
    app.record(route, response.status(), Some(arrival.elapsed()));
    response
}

async fn generate<D: Dialect>(State(app): State<Arc<App>>, body: Body) -> Outcome<Response> {
    let bytes = body::read(body, app.rules.max_body_bytes, app.rules.client_timeout).await?;
    let arrival = Instant::now();
    let starting = aside(move || {
        let mut fields = body::parse(&bytes)?;
        let model = app.take_model(&mut fields)?;
        let generator = model.generator()?;
        let (delivery, mut options) = (Delivery::take(&mut fields)?, take_options(&mut fields)?);
        options.adapter.clone_from(&model.adapter);
        let (dialect, prompts) = D::take(&mut fields, &mut options, generator.tokenizer()?)?;
        fields.finish()?;
        let generation = Generation::start(generator, prompts, &options, app.metrics.of(model), arrival)?;
        Ok((Reply::new(dialect, generation, &model.id), delivery))
    });
    match starting.await? {
        (reply, Delivery::Whole) => reply.whole().await,
        (reply, Delivery::Stream { with_usage }) => Ok(reply.streamed(with_usage)),
    }
}

async fn answer<R: Respond>(
    State(app): State<Arc<App>>,
    body: Body,
    start: fn(&ServedModel, Fields) -> Outcome<Pending<R>>,
) -> Outcome<Response> {
    let bytes = body::read(body, app.rules.max_body_bytes, app.rules.client_timeout).await?;
    let starting = aside(move || {
        let mut fields = body::parse(&bytes)?;
        let model = app.take_model(&mut fields)?;
        Ok((start(model, fields)?, app.metrics.of(model)))
    });
    let (pending, metrics) = starting.await?;
    pending.response(metrics).await
}

async fn listen(State(app): State<Arc<App>>, request: Request, task: Task) -> Outcome<Response> {
    let boundary = form::boundary(request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()))?;
    let bytes = body::read(request.into_body(), app.rules.max_audio_bytes, app.rules.client_timeout).await?;
    let starting = aside(move || {
        let (mut fields, file) = Handle::current().block_on(form::parse(bytes, boundary))?;
        let model = app.take_model(&mut fields)?;
        Ok((audio::start(model, fields, Audio::encoded(file).named("file"), task)?, app.metrics.of(model)))
    });
    let (pending, metrics) = starting.await?;
    pending.response(metrics).await
}

async fn list_models(State(app): State<Arc<App>>) -> Response {
    let models = Value::from_iter(app.models.iter().map(|model| model.to_json(app.started)));
    json_response(&json!({"object": "list", "data": models}))
}

async fn describe_model(State(app): State<Arc<App>>, id: Result<Path<String>, PathRejection>) -> Outcome<Response> {
    let Path(id) = id.map_err(|_| Failure::field("model", "is not UTF-8"))?;
    Ok(json_response(&ServedModel::find(&app.models, &id)?.to_json(app.started)))
}

async fn report_metrics(State(app): State<Arc<App>>) -> Outcome<Response> {
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], app.metrics.report(&app.models)?).into_response())
}
