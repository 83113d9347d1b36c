//! What a model asks of its replies, whatever a request's options are.

/// Changes to the logits that depend on the reply so far, such as Whisper's rules for timestamps.
pub trait Rules: Send + Sync {
    /// Comes before all options. A beam gives its log-probabilities in place of logits, as in `transformers`.
    fn apply(&self, reply: &[u32], logits: &mut [f32]);
}

/// When a beam search ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stopping {
    /// As soon as enough beams have ended.
    Early,
    /// Once no open beam would beat them if it ended now.
    #[default]
    Likely,
    /// Once none could beat them at any length.
    Certain,
}

/// The habits of an encoder-decoder.
#[derive(Clone, Debug, Default)]
pub struct Conventions {
    /// The reply starts with these, which add nothing to a beam's score.
    pub opening: Vec<u32>,
    /// Takes the last place of a reply that reaches its limit.
    pub closing: Option<u32>,
    /// Runs of tokens that are never completed.
    pub banned: Vec<Vec<u32>>,
    /// Whether a beam's log-probabilities are made to sum to 1 again after bans and penalties.
    pub renormalizes: bool,
    /// For beam search.
    pub stopping: Stopping,
}

impl Conventions {
    /// The token that must follow a `reply` that may have `max_tokens`.
    pub(crate) fn forced(&self, reply: &[u32], max_tokens: usize) -> Option<u32> {
        self.closing.filter(|_| reply.len() + 1 == max_tokens).or(self.opening.get(reply.len()).copied())
    }

    /// Bans what would complete a run after `tokens`.
    pub(crate) fn ban(&self, tokens: &[u32], logits: &mut [f32]) {
        for (&last, _) in
            self.banned.iter().filter_map(|run| run.split_last()).filter(|(_, begun)| tokens.ends_with(begun))
        {
            logits.get_mut(last as usize).into_iter().for_each(|logit| *logit = f32::NEG_INFINITY);
        }
    }

    pub(crate) fn change_choices(&self) -> bool {
        !self.opening.is_empty() || self.closing.is_some() || !self.banned.is_empty()
    }
}
