//! The work behind one HTTP request: a stream for each of its prompts, read as one.

use std::{
    future, mem,
    task::{Context, Poll},
    time::Instant,
};

use hotshoe::{Chunk, GenerateOptions, Generator, Prompt, Stream, Usage};
use tokio::runtime::Handle;

use crate::{failure::Outcome, metrics::ModelMetrics};

/// Dropping it cancels what is left.
pub struct Generation {
    /// Those that have not ended, each with the index of its first choice.
    streams: Vec<(usize, Stream)>,
    /// When each choice last had a token.
    latest: Vec<Option<Instant>>,
    /// Until the first token.
    arrival: Option<Instant>,
    metrics: ModelMetrics,
    usage: Usage,
}

impl Generation {
    /// Checks and queues every prompt, which blocks. A prompt's `n` choices are numbered after those of earlier ones.
    pub fn start(
        generator: &Generator,
        prompts: Vec<Prompt>,
        options: &GenerateOptions,
        metrics: ModelMetrics,
        arrival: Instant,
    ) -> Outcome<Self> {
        let (each, mut streams) = (options.n.unwrap_or(1), Vec::new());
        for prompt in prompts {
            streams.push((streams.len() * each, generator.stream(prompt, options)?));
        }
        let latest = vec![None; streams.len() * each];
        Ok(Self { streams, latest, arrival: Some(arrival), metrics, usage: Usage::default() })
    }

    pub fn choices(&self) -> usize {
        self.latest.len()
    }

    /// Of the prompts that have ended.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The next chunk of any choice, with its `index` counted over all prompts.
    pub async fn next(&mut self) -> Outcome<Option<Chunk>> {
        let chunk = future::poll_fn(|context| self.poll_next(context)).await.transpose()?;
        Ok(chunk.inspect(|chunk| self.count(chunk)))
    }

    fn poll_next(&mut self, context: &mut Context) -> Poll<Option<hotshoe::Result<Chunk>>> {
        let mut place = 0;
        while let Some((first, stream)) = self.streams.get_mut(place) {
            match stream.poll_next(context) {
                Poll::Pending => place += 1,
                Poll::Ready(None) => drop(self.streams.remove(place)),
                Poll::Ready(Some(mut next)) => {
                    next.iter_mut().for_each(|chunk| chunk.index += *first);
                    return Poll::Ready(Some(next));
                }
            }
        }
        if self.streams.is_empty() { Poll::Ready(None) } else { Poll::Pending }
    }

    fn count(&mut self, chunk: &Chunk) {
        let (now, metrics) = (Instant::now(), &self.metrics);
        if let Some(arrival) = self.arrival.take() {
            metrics.first_token.observe((now - arrival).as_secs_f64());
        }
        if let Some(latest) = self.latest[chunk.index].replace(now) {
            metrics.next_token.observe((now - latest).as_secs_f64());
        }
        metrics.generated_tokens.inc_by(chunk.token_ids.len() as u64);
        if let Some(usage) = chunk.completion.as_ref().map(|completion| completion.usage) {
            metrics.prompt_tokens.inc_by(usage.prompt_tokens as u64);
            metrics.cached_tokens.inc_by(usage.cached_tokens as u64);
            self.usage.prompt_tokens += usage.prompt_tokens;
            self.usage.cached_tokens += usage.cached_tokens;
            self.usage.completion_tokens += usage.completion_tokens;
        }
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        let streams = mem::take(&mut self.streams);
        streams.iter().for_each(|(_, stream)| stream.invocation().abort());
        // Dropping a stream may wait for the engine's current op, which the thread of all sockets must not.
        if let Some(runtime) = Handle::try_current().ok().filter(|_| !streams.is_empty()) {
            runtime.spawn_blocking(move || drop(streams));
        }
    }
}
