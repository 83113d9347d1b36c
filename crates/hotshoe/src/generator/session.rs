//! A sequence that a caller grows, forks and rewinds.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use hotshoe_engine::{Adapter, Pin};
use hotshoe_tensor::{ensure, error, lock};

use super::Generator;
use crate::{Completion, GenerateOptions, Prompt, Result};

/// A sequence of tokens whose keys and values are kept. Clones are the same session; [`fork`](Self::fork) makes another.
///
/// A call that fails or is interrupted changes nothing. Where the KV cache runs out, a session's pages are given to
/// running requests and are computed again when they are needed.
#[derive(Clone)]
pub struct Session {
    generator: Generator,
    adapter: Option<String>,
    state: Arc<Mutex<Arc<State>>>,
}

/// It never changes, so forks share it.
#[derive(Default)]
struct State {
    tokens: Vec<u32>,
    _pin: Option<Pin>,
}

impl Generator {
    /// An empty session.
    pub fn session(&self) -> Session {
        Session { generator: self.clone(), adapter: None, state: Arc::default() }
    }

    /// An empty session that runs with a loaded adapter.
    pub fn session_with_adapter(&self, adapter: &str) -> Result<Session> {
        self.shared.engine.adapter(Some(adapter))?;
        Ok(Session { adapter: Some(adapter.into()), ..self.session() })
    }
}

impl Session {
    /// How many tokens it holds.
    pub fn position(&self) -> usize {
        self.state().tokens.len()
    }

    /// Those tokens.
    pub fn token_ids(&self) -> Vec<u32> {
        self.state().tokens.clone()
    }

    /// Appends text or token ids, and runs them. An empty session takes messages too, and starts text as a prompt does.
    pub fn prefill(&self, more: impl Into<Prompt>) -> Result<()> {
        let (generator, before) = (&self.generator, self.state());
        let (engine, limits) = (&generator.shared.engine, generator.shared.engine.limits());
        let more = match before.tokens.is_empty() {
            true => generator.encode(more.into(), &GenerateOptions::default())?,
            false => generator.encode_continuation(more.into())?,
        };
        if more.is_empty() {
            return engine.check_open();
        }
        let tokens = [&before.tokens[..], &more].concat();
        limits.check_tokens("the prompt", &more)?;
        limits.check_length("the session with the prompt", tokens.len())?;
        engine.prefill(&tokens, self.adapter()?, &generator.caller)?;
        self.replace(&before, tokens)
    }

    /// Generates a reply to what it holds, and appends every token of that. Of several candidates it keeps the first.
    pub fn decode(&self, options: &GenerateOptions) -> Result<Completion> {
        let (before, mut options) = (self.state(), options.clone());
        ensure!(!before.tokens.is_empty(), InvalidArgument, "the session is empty; prefill it before decoding");
        ensure!(!options.truncate, InvalidArgument, "truncate does not apply to a session; rewind it instead");
        let (asked, own) = (options.adapter.take(), &self.adapter);
        let is_own = asked.is_none() || asked == *own;
        ensure!(
            is_own,
            InvalidArgument,
            "a session keeps the adapter that it was made with; make another for this one"
        );
        options.adapter.clone_from(own);
        let reply = self.generator.generate(&before.tokens, &options)?;
        self.replace(&before, [&before.tokens[..], &reply.token_ids].concat()).map(|()| reply)
    }

    /// A session with the same tokens. The two share their pages, and copy one only where they come to differ.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self { state: Arc::new(Mutex::new(self.state())), ..self.clone() }
    }

    /// Keeps only the first `position` tokens.
    pub fn rewind(&self, position: usize) -> Result<()> {
        let before = self.state();
        let count = before.tokens.len();
        let too_far = || error!(InvalidArgument, "position is {position}, but the session holds only {count} tokens");
        self.replace(&before, before.tokens.get(..position).ok_or_else(too_far)?.to_vec())
    }

    fn state(&self) -> Arc<State> {
        lock(&self.state).clone()
    }

    fn adapter(&self) -> Result<Option<Arc<Adapter>>> {
        self.generator.shared.engine.adapter(self.adapter.as_deref())
    }

    /// Makes `tokens` its content, if that is still what it was `before`.
    fn replace(&self, before: &Arc<State>, tokens: Vec<u32>) -> Result<()> {
        let pin = self.generator.shared.engine.pin(&tokens, self.adapter()?.as_deref())?;
        let mut state = lock(&self.state);
        let is_unchanged = Arc::ptr_eq(&state, before);
        ensure!(is_unchanged, Aborted, "another thread changed the session during this call; give each its own fork");
        *state = Arc::new(State { tokens, _pin: Some(pin) });
        Ok(())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("position", &self.position()).finish_non_exhaustive()
    }
}
