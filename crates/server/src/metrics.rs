//! What `/metrics` reports.

use axum::http::StatusCode;
use hotshoe::{Error, ErrorKind, Result};
use prometheus::{
    Counter, CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts,
    Registry, TextEncoder, core::Collector, exponential_buckets,
};

use crate::ServedModel;

const MODEL: &[&str] = &["model"];

pub struct Metrics {
    registry: Registry,
    responses: IntCounterVec,
    requests: IntGaugeVec,
    pages: IntGaugeVec,
    preemptions: IntCounterVec,
    tokens: IntCounterVec,
    audio_seconds: CounterVec,
    first_token: HistogramVec,
    next_token: HistogramVec,
}

/// What a request to one model adds to.
pub struct ModelMetrics {
    pub prompt_tokens: IntCounter,
    pub cached_tokens: IntCounter,
    pub generated_tokens: IntCounter,
    pub audio_seconds: Counter,
    pub first_token: Histogram,
    pub next_token: Histogram,
}

impl Metrics {
    pub fn new(models: &[ServedModel]) -> Result<Self> {
        let metrics = Self::register().map_err(internal)?;
        // A series that exists from the start has a rate from the start.
        models.iter().for_each(|model| drop(metrics.of(model)));
        Ok(metrics)
    }

    fn register() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("hotshoe".into()), None)?;
        let counters = |name, help, labels| added(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let states = |name, help| added(&registry, IntGaugeVec::new(Opts::new(name, help), &["model", "state"]));
        let seconds = |name, help, least| {
            let options = HistogramOpts::new(name, help).buckets(exponential_buckets(least, 2.0, 15)?);
            added(&registry, HistogramVec::new(options, MODEL))
        };
        Ok(Self {
            responses: counters("responses_total", "Responses that have begun.", &["route", "status"])?,
            requests: states("requests", "Requests that are running, or waiting in the queue.")?,
            pages: states("kv_pages", "KV pages that are used, cached for reuse, or free.")?,
            preemptions: counters("preemptions_total", "Sequences that gave up their pages to others.", MODEL)?,
            tokens: counters("tokens_total", "Prompt, cached (of those) and generated tokens.", &["model", "kind"])?,
            audio_seconds: added(
                &registry,
                CounterVec::new(Opts::new("audio_seconds_total", "Audio transcribed."), MODEL),
            )?,
            first_token: seconds("time_to_first_token_seconds", "From a request's arrival to its first token.", 0.01)?,
            next_token: seconds("time_per_output_token_seconds", "From one token of a reply to its next.", 0.001)?,
            registry,
        })
    }

    pub fn of(&self, model: &ServedModel) -> ModelMetrics {
        let (base, tokens) = (&[&model.base], |kind| self.tokens.with_label_values(&[model.base.as_str(), kind]));
        ModelMetrics {
            prompt_tokens: tokens("prompt"),
            cached_tokens: tokens("cached"),
            generated_tokens: tokens("generated"),
            audio_seconds: self.audio_seconds.with_label_values(base),
            first_token: self.first_token.with_label_values(base),
            next_token: self.next_token.with_label_values(base),
        }
    }

    pub fn count_response(&self, route: &str, status: StatusCode) {
        self.responses.with_label_values(&[route, status.as_str()]).inc();
    }

    /// In Prometheus's text format, with each model as it is now.
    pub fn report(&self, models: &[ServedModel]) -> Result<String> {
        for ServedModel { base, runner, .. } in models.iter().filter(|model| model.id == model.base) {
            let stats = runner.stats()?;
            for (gauges, state, count) in [
                (&self.requests, "running", stats.running),
                (&self.requests, "waiting", stats.waiting),
                (&self.pages, "used", stats.used_pages),
                (&self.pages, "cached", stats.cached_pages),
                (&self.pages, "free", stats.total_pages - stats.used_pages - stats.cached_pages),
            ] {
                gauges.with_label_values(&[base.as_str(), state]).set(count as i64);
            }
            let preemptions = self.preemptions.with_label_values(&[base]);
            preemptions.inc_by(stats.preemptions.saturating_sub(preemptions.get()));
        }
        TextEncoder.encode_to_string(&self.registry.gather()).map_err(internal)
    }
}

fn added<T: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<T>) -> prometheus::Result<T> {
    metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
}

fn internal(error: prometheus::Error) -> Error {
    Error::new(ErrorKind::Internal, format!("metrics: {error}"))
}
