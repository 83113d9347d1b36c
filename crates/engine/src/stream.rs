//! One request, from its prompt to its completion.

use std::{collections::VecDeque, fmt, iter::FusedIterator, sync::Arc};

use hotshoe_tensor::{Result, bail, ensure};
use hotshoe_text::{TextStream, Tokenizer};

use crate::{
    Chunk, Completion, Engine, FinishReason, GenerateOptions, Guesses, TokenLogprobs, Usage,
    chooser::{Choice, Chooser},
    guesser::Guesser,
    sampler::Sampler,
};

/// Asked on the calling thread between ops and while a request waits for its turn. An error ends the request.
pub type Interrupt = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// Everything that an [`Engine`] needs to generate one reply.
pub struct Request<'a> {
    /// The token ids to continue.
    pub prompt: Vec<u32>,
    /// With the model's defaults filled in.
    pub options: &'a GenerateOptions,
    /// The tokens that end a reply.
    pub end_tokens: &'a [u32],
    /// Without one, the reply has no text.
    pub tokenizer: Option<&'a Tokenizer>,
    /// Lets one step give several tokens.
    pub guesses: Option<&'a Guesses>,
    /// Lets the caller abort.
    pub interrupt: Interrupt,
}

/// A reply as it is generated, a [`Chunk`] for each token. The last chunk has the whole [`Completion`].
///
/// The model runs only inside `next`, on the calling thread. Dropping the stream cancels the request, and an error
/// ends it.
#[must_use = "a stream generates nothing until it is read"]
pub struct Stream(Option<Box<Generation>>);

struct Generation {
    engine: Arc<Engine>,
    chooser: Chooser,
    guesser: Option<Guesser>,
    interrupt: Interrupt,
    text_stream: Option<TextStream>,
    end_tokens: Vec<u32>,
    /// The prompt, then the reply.
    tokens: Vec<u32>,
    prompt_tokens: usize,
    /// The length that `tokens` may reach.
    limit: usize,
    /// What the latest step has chosen beyond `tokens`.
    chosen: VecDeque<Result<Choice>>,
    text: String,
    logprobs: Option<Vec<TokenLogprobs>>,
}

impl Engine {
    /// Checks a request. Nothing runs until the stream is read.
    pub fn stream(self: &Arc<Self>, request: Request) -> Result<Stream> {
        let Request { prompt: mut tokens, options, end_tokens, tokenizer, guesses, interrupt } = request;
        let (vocabulary, context) = (self.limits().vocabulary, self.limits().context);
        self.check_open()?;
        options.validate()?;
        if let Some((id, _)) = options.logit_bias.last_key_value().filter(|&(&id, _)| id as usize >= vocabulary) {
            bail!(InvalidArgument, "logit_bias has token id {id}, but ids must be below {vocabulary}");
        }
        let can_stop = tokenizer.is_some() || options.stop.is_empty();
        ensure!(can_stop, InvalidArgument, "stop needs a tokenizer, but this model has none");
        self.check_tokens("the prompt", &tokens)?;
        if options.truncate {
            truncate(&mut tokens, options.max_tokens, context, tokenizer.and_then(Tokenizer::bos_token));
        }
        let prompt_tokens = tokens.len();
        ensure!(
            prompt_tokens < context,
            InvalidArgument,
            "the prompt has {prompt_tokens} tokens, but the context holds {context}, the reply included; \
             shorten the prompt, or set truncate to drop its start"
        );

        let end_tokens = if options.ignore_eos { &[] } else { end_tokens };
        let candidates = tokenizer.map_or(vocabulary, Tokenizer::unpadded_size).min(vocabulary);
        let text_stream = |tokenizer| TextStream::new(tokenizer, &tokens, &options.stop).min_tokens(options.min_tokens);
        Ok(Stream(Some(Box::new(Generation {
            engine: self.clone(),
            chooser: Chooser::new(self, Sampler::new(options, candidates, prompt_tokens, end_tokens)?),
            guesser: guesses.map(|guesses| Guesser::new(guesses, candidates)).transpose()?,
            interrupt,
            text_stream: tokenizer.map(text_stream),
            end_tokens: end_tokens.to_vec(),
            tokens,
            prompt_tokens,
            limit: prompt_tokens.saturating_add(options.max_tokens.unwrap_or(context)).min(context),
            chosen: VecDeque::new(),
            text: String::new(),
            logprobs: options.logprobs.map(|_| Vec::new()),
        }))))
    }
}

/// If `max_tokens` would not fit after `prompt`, drops the prompt's start until they do, or until half the context is
/// free. A start token stays, since models attend to it heavily.
fn truncate(prompt: &mut Vec<u32>, max_tokens: Option<usize>, context: usize, bos_token: Option<u32>) {
    if prompt.len().saturating_add(max_tokens.unwrap_or(0).max(1)) > context {
        let room = max_tokens.unwrap_or(context).min(context / 2).max(1);
        let kept = (context - room).clamp(1, prompt.len());
        let start = usize::from(kept > 1 && prompt.first().copied() == bos_token);
        prompt.drain(start..start + prompt.len() - kept);
    }
}

impl Generation {
    fn next_chunk(&mut self) -> Result<Chunk> {
        self.engine.check_open()?;
        let mut chunk = Chunk { text: String::new(), token_ids: Vec::new(), completion: None };
        let mut met_end_token = false;
        if self.tokens.len() < self.limit {
            let token = self.next_token()?;
            chunk.token_ids.push(token);
            met_end_token = self.end_tokens.contains(&token);
            if let Some(text_stream) = self.text_stream.as_mut().filter(|_| !met_end_token) {
                chunk.text = text_stream.push(token)?;
            }
        }
        let is_last = met_end_token || self.met_stop_string() || self.tokens.len() == self.limit;
        if let Some(text_stream) = self.text_stream.as_mut().filter(|_| is_last) {
            chunk.text += &text_stream.finish();
        }
        self.text += &chunk.text;
        if is_last {
            let stopped = met_end_token || self.met_stop_string();
            chunk.completion = Some(self.complete(if stopped { FinishReason::Stop } else { FinishReason::Length }));
        }
        Ok(chunk)
    }

    /// The token goes through the model only when the one after it is wanted.
    fn next_token(&mut self) -> Result<u32> {
        let (token, logprobs) = match self.chosen.pop_front() {
            Some(choice) => choice?,
            None => return self.step().and_then(|()| self.next_token()),
        };
        self.tokens.push(token);
        if let Some(all) = &mut self.logprobs {
            all.extend(logprobs);
        }
        Ok(token)
    }

    /// Chooses at least one token. The first is not held up by guessing.
    fn step(&mut self) -> Result<()> {
        let known = self.tokens.len();
        if let Some(guesser) = self.guesser.as_mut().filter(|_| known > self.prompt_tokens) {
            let room = (self.limit - known).min(self.engine.limits().prefill_chunk) - 1;
            guesser.extend(&mut self.tokens, room, &*self.interrupt)?;
        }
        let guessed = self.tokens.len() - known;
        self.chosen.extend(self.chooser.choose(&self.tokens, guessed, &*self.interrupt)?);
        self.tokens.truncate(known);
        self.guesser.iter_mut().for_each(|guesser| guesser.learn(guessed, self.chosen.len() - 1));
        Ok(())
    }

    fn met_stop_string(&self) -> bool {
        self.text_stream.as_ref().is_some_and(TextStream::stopped)
    }

    fn complete(&mut self, finish_reason: FinishReason) -> Completion {
        let token_ids = self.tokens[self.prompt_tokens..].to_vec();
        let usage = Usage {
            prompt_tokens: self.prompt_tokens,
            completion_tokens: token_ids.len(),
            cached_tokens: self.chooser.sequence.cached_tokens(),
        };
        let (text, logprobs) = (std::mem::take(&mut self.text), self.logprobs.take());
        Completion { text, token_ids, finish_reason, logprobs, usage }
    }
}

impl Stream {
    /// Generates the rest of the reply and gives all of it. Fails if the stream has already ended.
    pub fn finish(self) -> Result<Completion> {
        for chunk in self {
            if let Some(completion) = chunk?.completion {
                return Ok(completion);
            }
        }
        bail!(InvalidArgument, "the stream has already ended; its completion came with its last chunk")
    }
}

impl Iterator for Stream {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        let mut generation = self.0.take()?;
        let chunk = generation.next_chunk();
        if chunk.as_ref().is_ok_and(|chunk| chunk.completion.is_none()) {
            self.0 = Some(generation);
        }
        Some(chunk)
    }
}

impl FusedIterator for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("ended", &self.0.is_none()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::truncate;

    #[test]
    fn truncation_keeps_the_end_and_the_start_token() {
        let kept = |tokens: u32, max_tokens, bos_token| {
            let mut prompt = Vec::from_iter(0..tokens);
            truncate(&mut prompt, max_tokens, 8, bos_token);
            prompt
        };
        assert_eq!(kept(7, None, None), [0, 1, 2, 3, 4, 5, 6]);
        assert_eq!(kept(6, Some(2), None), [0, 1, 2, 3, 4, 5]);
        assert_eq!(kept(7, Some(2), None), [1, 2, 3, 4, 5, 6]);
        assert_eq!(kept(20, Some(2), Some(0)), [0, 15, 16, 17, 18, 19]);
        assert_eq!(kept(20, None, Some(1)), [16, 17, 18, 19]);
        assert_eq!(kept(20, Some(usize::MAX), None), [16, 17, 18, 19]);
        assert_eq!(kept(3, Some(100), Some(0)), [0, 1, 2]);
    }
}
