//! Results as the dataclasses of `_completion.py`.

use hotshoe::{Chunk, Completion, FinishReason, TokenLogprobs};
use pyo3::prelude::*;

use crate::class;

pub fn completion(py: Python, whole: Completion) -> PyResult<Bound<PyAny>> {
    let Completion { text, token_ids, finish_reason, logprobs, usage, score, candidates, .. } = whole;
    let usage = class(py, "Usage")?.call1((usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens))?;
    let candidates = candidates.into_iter().map(|candidate| completion(py, candidate)).collect::<PyResult<Vec<_>>>()?;
    let logprobs = entries(py, logprobs)?;
    class(py, "Completion")?.call1((text, token_ids, finish_reason.name(), logprobs, usage, score, candidates))
}

pub fn chunk(py: Python, chunk: Chunk) -> PyResult<Bound<PyAny>> {
    let whole = chunk.completion.map(|whole| completion(py, whole)).transpose()?;
    let (logprobs, finish_reason) = (entries(py, chunk.logprobs)?, chunk.finish_reason.map(FinishReason::name));
    class(py, "Chunk")?.call1((chunk.text, chunk.token_ids, whole, chunk.index, logprobs, finish_reason))
}

fn entries(py: Python, logprobs: Option<Vec<TokenLogprobs>>) -> PyResult<Option<Vec<Bound<PyAny>>>> {
    let entry = |entry: TokenLogprobs| class(py, "TokenLogprobs")?.call1((entry.token_id, entry.logprob, entry.top));
    logprobs.map(|entries| entries.into_iter().map(entry).collect()).transpose()
}
