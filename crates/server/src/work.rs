//! Work that is not done on the thread of all sockets.

use axum::response::Response;
use hotshoe::Invocation;

use crate::{
    failure::{Failure, Outcome},
    metrics::ModelMetrics,
};

/// Runs `work` on another thread. Parsing, tokenizing, compiling a grammar and writing megabytes of JSON all take long
/// enough to hold up every other client.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> Outcome<T> + Send + 'static) -> Outcome<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Failure::bug("a panic while a request was handled"))?
}

/// What a request says about its reply, which comes whole.
pub trait Respond: Send + 'static {
    /// What the model gives.
    type Answer: Clone + Send + Sync + 'static;

    fn respond(self, answer: Self::Answer, metrics: ModelMetrics) -> Outcome<Response>;
}

/// A request that its model is working on. Dropping it, as happens when the client leaves, aborts that work.
pub struct Pending<R: Respond> {
    request: R,
    work: AbortOnDrop<R::Answer>,
}

impl<R: Respond> Pending<R> {
    pub fn new(request: R, work: Invocation<R::Answer>) -> Self {
        Self { request, work: AbortOnDrop(work) }
    }

    pub async fn response(self, metrics: ModelMetrics) -> Outcome<Response> {
        let Self { request, mut work } = self;
        let answer = (&mut work.0).await?;
        aside(move || request.respond(answer, metrics)).await
    }
}

struct AbortOnDrop<T>(Invocation<T>);

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
