//! One reply as it grows: its tokens become text, reasoning and calls, until something ends it.

use hotshoe_tensor::Result;
use hotshoe_text::{Reply as Parts, ReplyStream, TextStream};

use crate::{Chunk, Completion, FinishReason, Request, TokenLogprobs, Usage};

pub(crate) struct Reply {
    stream: Option<ReplyStream>,
    end_tokens: Vec<u32>,
    max_tokens: usize,
    /// Whether its last place is given to an end token, which then does not mean that the model had finished.
    is_closed_by_force: bool,
    /// What has been written. Its reason for finishing holds only once `has_ended`.
    written: Completion,
    has_ended: bool,
}

impl Reply {
    /// A reply to a checked request, of at most `max_tokens`.
    pub fn new(request: &Request, max_tokens: usize) -> Self {
        let Request { prompt, options, end_tokens, tokenizer, format, matcher, .. } = request;
        let stream = tokenizer.map(|tokenizer| {
            let text = TextStream::new(tokenizer, prompt, &options.stop).min_tokens(options.min_tokens);
            ReplyStream::new(if matcher.is_some() { text.verbatim() } else { text }, prompt, format)
        });
        let prompt_tokens = request.source.as_ref().map_or(prompt.len(), |source| source.length);
        let written = Completion {
            text: String::new(),
            reasoning: None,
            tool_calls: Vec::new(),
            token_ids: Vec::new(),
            finish_reason: FinishReason::Length,
            logprobs: options.logprobs.map(|_| Vec::new()),
            usage: Usage { prompt_tokens, ..Usage::default() },
            score: None,
            candidates: Vec::new(),
        };
        let is_closed_by_force = request.conventions.closing.is_some();
        Self { stream, end_tokens: end_tokens.to_vec(), max_tokens, is_closed_by_force, written, has_ended: false }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Adds a token, and gives what that adds to candidate `index` of a stream. A reply of no tokens is pushed `None`.
    /// `is_complete` says that its constraint lets nothing follow the token.
    pub fn push(
        &mut self,
        index: usize,
        token: Option<u32>,
        logprobs: Option<TokenLogprobs>,
        is_complete: bool,
    ) -> Result<Chunk> {
        let met_end_token = token.is_some_and(|token| self.end_tokens.contains(&token));
        self.written.token_ids.extend(token);
        let is_full = self.written.token_ids.len() == self.max_tokens;
        let (mut parts, mut stopped) =
            (Parts::default(), met_end_token && !(is_full && self.is_closed_by_force) || is_complete);
        if let Some(stream) = &mut self.stream {
            if let Some(token) = token.filter(|_| !met_end_token) {
                parts = stream.push(token)?;
            }
            if stopped || is_full || stream.stopped() {
                parts.append(&stream.finish(!stopped));
            }
            stopped |= stream.stopped();
        }
        let Parts { text, reasoning, tool_calls } = parts;
        self.written.text += &text;
        if !reasoning.is_empty() {
            self.written.reasoning.get_or_insert_default().push_str(&reasoning);
        }
        self.written.tool_calls.extend_from_slice(&tool_calls);
        self.has_ended = stopped || is_full;
        if stopped {
            let has_calls = !self.written.tool_calls.is_empty();
            self.written.finish_reason = if has_calls { FinishReason::ToolCalls } else { FinishReason::Stop };
        }
        let logprobs = self.written.logprobs.as_mut().map(|all| {
            all.extend(logprobs.clone());
            Vec::from_iter(logprobs)
        });
        let finish_reason = self.has_ended.then_some(self.written.finish_reason);
        Ok(Chunk {
            index,
            text,
            reasoning,
            tool_calls,
            token_ids: Vec::from_iter(token),
            logprobs,
            finish_reason,
            completion: None,
        })
    }

    /// The first of `replies`, with all of them as its candidates and their tokens in its usage.
    pub fn gather(replies: impl IntoIterator<Item = (Self, Option<f32>)>, cached_tokens: usize) -> Completion {
        let candidate = |(Self { written, .. }, score): (Self, _)| {
            let usage = Usage { completion_tokens: written.token_ids.len(), cached_tokens, ..written.usage };
            Completion { usage, score, ..written }
        };
        let candidates: Vec<_> = replies.into_iter().map(candidate).collect();
        let mut first = candidates[0].clone();
        first.usage.completion_tokens = candidates.iter().map(|candidate| candidate.token_ids.len()).sum();
        Completion { candidates, ..first }
    }
}
