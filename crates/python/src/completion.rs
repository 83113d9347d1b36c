//! Results as the dataclasses of `_completion.py`.

use hotshoe::{Chunk, Completion, FinishReason, TokenLogprobs, ToolCall};
use pyo3::prelude::*;

use crate::class;

pub fn completion(py: Python, whole: Completion) -> PyResult<Bound<PyAny>> {
    let Completion {
        text, reasoning, tool_calls, token_ids, finish_reason, logprobs, usage, score, candidates, ..
    } = whole;
    let usage = class(py, "Usage")?.call1((usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens))?;
    let candidates = candidates.into_iter().map(|candidate| completion(py, candidate)).collect::<PyResult<Vec<_>>>()?;
    let (logprobs, tool_calls) = (entries(py, logprobs)?, calls(py, tool_calls)?);
    class(py, "Completion")?.call1((
        text,
        token_ids,
        finish_reason.name(),
        logprobs,
        usage,
        score,
        candidates,
        reasoning,
        tool_calls,
    ))
}

pub fn chunk(py: Python, chunk: Chunk) -> PyResult<Bound<PyAny>> {
    let whole = chunk.completion.map(|whole| completion(py, whole)).transpose()?;
    let (logprobs, finish_reason) = (entries(py, chunk.logprobs)?, chunk.finish_reason.map(FinishReason::name));
    let tool_calls = calls(py, chunk.tool_calls)?;
    class(py, "Chunk")?.call1((
        chunk.text,
        chunk.token_ids,
        whole,
        chunk.index,
        logprobs,
        finish_reason,
        chunk.reasoning,
        tool_calls,
    ))
}

fn calls(py: Python, calls: Vec<ToolCall>) -> PyResult<Vec<Bound<PyAny>>> {
    calls
        .into_iter()
        .map(|call| class(py, "ToolCall")?.call1((call.id, call.name, call.arguments, call.index)))
        .collect()
}

fn entries(py: Python, logprobs: Option<Vec<TokenLogprobs>>) -> PyResult<Option<Vec<Bound<PyAny>>>> {
    let entry = |entry: TokenLogprobs| class(py, "TokenLogprobs")?.call1((entry.token_id, entry.logprob, entry.top));
    logprobs.map(|entries| entries.into_iter().map(entry).collect()).transpose()
}
