//! Results as the dataclasses of `_completion.py`.

use hotshoe::{Chunk, Completion, TokenLogprobs};
use pyo3::prelude::*;

use crate::class;

pub fn completion(py: Python, completion: Completion) -> PyResult<Bound<PyAny>> {
    let Completion { text, token_ids, finish_reason, logprobs, usage, .. } = completion;
    let usage = class(py, "Usage")?.call1((usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens))?;
    let entry = |entry: TokenLogprobs| class(py, "TokenLogprobs")?.call1((entry.token_id, entry.logprob, entry.top));
    let logprobs = logprobs.map(|entries| entries.into_iter().map(entry).collect::<PyResult<Vec<_>>>()).transpose()?;
    class(py, "Completion")?.call1((text, token_ids, finish_reason.name(), logprobs, usage))
}

pub fn chunk(py: Python, chunk: Chunk) -> PyResult<Bound<PyAny>> {
    let whole = chunk.completion.map(|whole| completion(py, whole)).transpose()?;
    class(py, "Chunk")?.call1((chunk.text, chunk.token_ids, whole))
}
