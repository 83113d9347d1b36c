//! One reply as it grows: its tokens become text, until something ends it.

use hotshoe_tensor::Result;
use hotshoe_text::TextStream;

use crate::{Chunk, Completion, FinishReason, Request, TokenLogprobs, Usage};

pub(crate) struct Reply {
    text_stream: Option<TextStream>,
    end_tokens: Vec<u32>,
    max_tokens: usize,
    /// What has been written. Its reason for finishing holds only once `has_ended`.
    written: Completion,
    has_ended: bool,
}

impl Reply {
    /// A reply to a checked request, of at most `max_tokens`.
    pub fn new(request: &Request, max_tokens: usize) -> Self {
        let Request { prompt, options, end_tokens, tokenizer, .. } = request;
        let text_stream = |tokenizer| TextStream::new(tokenizer, prompt, &options.stop).min_tokens(options.min_tokens);
        let written = Completion {
            text: String::new(),
            token_ids: Vec::new(),
            finish_reason: FinishReason::Length,
            logprobs: options.logprobs.map(|_| Vec::new()),
            usage: Usage { prompt_tokens: prompt.len(), ..Usage::default() },
            score: None,
            candidates: Vec::new(),
        };
        Self {
            text_stream: tokenizer.map(text_stream),
            end_tokens: end_tokens.to_vec(),
            max_tokens,
            written,
            has_ended: false,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Adds a token, and gives what that adds to candidate `index` of a stream. A reply of no tokens is pushed `None`.
    pub fn push(&mut self, index: usize, token: Option<u32>, logprobs: Option<TokenLogprobs>) -> Result<Chunk> {
        let met_end_token = token.is_some_and(|token| self.end_tokens.contains(&token));
        self.written.token_ids.extend(token);
        self.has_ended = met_end_token || self.written.token_ids.len() == self.max_tokens;
        let (mut text, mut met_stop_string) = (String::new(), false);
        if let Some(text_stream) = &mut self.text_stream {
            if let Some(token) = token.filter(|_| !met_end_token) {
                text = text_stream.push(token)?;
            }
            self.has_ended |= text_stream.stopped();
            if self.has_ended {
                text += &text_stream.finish();
            }
            met_stop_string = text_stream.stopped();
        }
        self.written.text += &text;
        if met_end_token || met_stop_string {
            self.written.finish_reason = FinishReason::Stop;
        }
        let logprobs = self.written.logprobs.as_mut().map(|all| {
            all.extend(logprobs.clone());
            Vec::from_iter(logprobs)
        });
        let finish_reason = self.has_ended.then_some(self.written.finish_reason);
        Ok(Chunk { index, text, token_ids: Vec::from_iter(token), logprobs, finish_reason, completion: None })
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
