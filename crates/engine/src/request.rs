//! A request for a reply: how it is checked, and the ways to run it.

use std::sync::{Arc, mpsc};

use hotshoe_runtime::Invocation;
use hotshoe_tensor::{Result, bail, ensure};
use hotshoe_text::{ReplyFormat, Tokenizer};

use crate::{
    Adapter, Caller, Completion, Conditions, Conventions, Engine, GenerateOptions, Matcher, Rules, Source, Stream,
    check_tokens,
    desk::POLL,
    jobs::{Beams, Generates, Sampling},
    lane::Lane,
    stream::Outlet,
};

/// Everything that an [`Engine`] needs to generate a reply.
pub struct Request<'a> {
    /// The token ids to continue.
    pub prompt: Vec<u32>,
    /// With the model's defaults filled in.
    pub options: &'a GenerateOptions,
    /// The tokens that end a reply.
    pub end_tokens: &'a [u32],
    /// Without one, the reply has no text.
    pub tokenizer: Option<&'a Tokenizer>,
    /// The one that the options name.
    pub adapter: Option<Arc<Adapter>>,
    /// The parts that the reply is sorted into.
    pub format: ReplyFormat,
    /// The constraint that the options and the format put on the reply.
    pub matcher: Option<Matcher>,
    /// What an encoder-decoder writes about. The prompt is then its decoder's.
    pub source: Option<Arc<Source>>,
    /// What changes the logits first.
    pub rules: Option<Arc<dyn Rules>>,
    /// The model's own.
    pub conventions: Conventions,
}

impl<'a> Request<'a> {
    /// A request for token ids alone, which no token ends.
    pub fn new(prompt: Vec<u32>, options: &'a GenerateOptions) -> Self {
        Self {
            prompt,
            options,
            end_tokens: &[],
            tokenizer: None,
            adapter: None,
            format: ReplyFormat::default(),
            matcher: None,
            source: None,
            rules: None,
            conventions: Conventions::default(),
        }
    }

    /// A lane for one of its replies, which wants the logits after `tokens`.
    pub(crate) fn lane(&self, tokens: Vec<u32>) -> Lane {
        Lane::new(tokens, Conditions { source: self.source.clone(), adapter: self.adapter.clone() })
    }
}

/// A request that is fit to run, and has not started.
#[must_use = "nothing runs until it is submitted"]
pub struct Checked {
    engine: Arc<Engine>,
    job: Box<dyn Generates>,
    replies: usize,
}

impl Engine {
    /// Refuses a request that cannot run.
    pub fn check(self: &Arc<Self>, mut request: Request) -> Result<Checked> {
        let (options, tokenizer) = (request.options, request.tokenizer);
        let (vocabulary, context) = (self.limits.vocabulary, self.limits.context);
        self.check_open()?;
        options.validate()?;
        let is_idle = options.searches_beams() || options.length_penalty.is_none_or(|penalty| penalty == 1.0);
        ensure!(is_idle, InvalidArgument, "length_penalty is for beam search; give a beam_size above 1");
        self.limits.check_source(request.source.as_deref())?;
        if let Some((id, _)) = options.logit_bias.last_key_value().filter(|&(&id, _)| id as usize >= vocabulary) {
            bail!(InvalidArgument, "logit_bias has token id {id}, but ids must be below {vocabulary}");
        }
        let can_stop = tokenizer.is_some() || options.stop.is_empty();
        ensure!(can_stop, InvalidArgument, "stop needs a tokenizer, but this model has none");
        self.limits.check_tokens("the prompt", &request.prompt)?;
        if options.truncate {
            truncate(&mut request.prompt, options.max_tokens, context, tokenizer.and_then(Tokenizer::bos_token));
        }
        let prompt_tokens = request.prompt.len();
        ensure!(
            prompt_tokens < context,
            InvalidArgument,
            "the prompt has {prompt_tokens} tokens, but the context holds {context}, the reply included; \
             shorten the prompt, or set truncate to drop its start"
        );

        if options.ignore_eos {
            request.end_tokens = &[];
            request.matcher = request.matcher.map(Matcher::without_end_tokens);
        }
        let candidates = tokenizer.map_or(vocabulary, Tokenizer::unpadded_size).min(vocabulary);
        let max_tokens = options.max_tokens.unwrap_or(context).min(context - prompt_tokens);
        if !request.conventions.opening.is_empty() {
            check_tokens("target_prefix", &request.conventions.opening, candidates)?;
        }
        let job: Box<dyn Generates> = match options.searches_beams() && max_tokens > 0 {
            true => Box::new(Beams::new(&request, candidates, max_tokens)?),
            false => Box::new(Sampling::new(&request, candidates, max_tokens)?),
        };
        Ok(Checked { engine: self.clone(), job, replies: options.n.unwrap_or(1) })
    }

    /// Runs all `requests` and gives their completions in order. The first failure cancels the rest.
    ///
    /// Only enough are queued at a time to keep every step full, so that other callers do not wait for them all.
    pub fn complete_all(&self, requests: Vec<Checked>, caller: &Caller) -> Result<Vec<Completion>> {
        let (count, (tell_ended, ended)) = (requests.len(), mpsc::channel());
        let (mut requests, mut started) = (requests.into_iter(), Vec::new());
        let mut run = || {
            for done in 0..count {
                for request in requests.by_ref().take(done + 2 * self.limits.max_sequences - started.len()) {
                    let invocation = request.submit(&Caller { waits_for_room: true, ..caller.clone() })?;
                    let (index, tell_ended) = (started.len(), tell_ended.clone());
                    invocation.on_done(move || _ = tell_ended.send(index));
                    started.push(invocation);
                }
                let index = loop {
                    (caller.interrupt)()?;
                    if let Ok(index) = ended.recv_timeout(POLL) {
                        break index;
                    }
                };
                started[index].query_status().map_err(|error| error.within(format_args!("prompts[{index}]")))?;
            }
            started.iter().map(Invocation::result).collect::<Result<Vec<_>>>()
        };
        run().inspect_err(|_| self.desk.cancel(&started))
    }
}

impl Checked {
    /// Starts it, and does not wait for its end.
    pub fn submit(self, caller: &Caller) -> Result<Invocation<Completion>> {
        self.engine.start(self.job, caller)
    }

    /// Runs it to its end.
    pub fn complete(self, caller: &Caller) -> Result<Completion> {
        let engine = self.engine.clone();
        engine.desk.wait(&self.submit(caller)?, caller)
    }

    /// Starts it, and gives its chunks as they come.
    pub fn stream(mut self, caller: &Caller) -> Result<Stream> {
        let (engine, outlet) = (self.engine.clone(), Outlet::open(self.replies));
        self.job.stream_to(outlet.clone());
        Ok(Stream::new(engine, self.submit(caller)?, outlet, caller.interrupt.clone()))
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
