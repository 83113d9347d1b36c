//! One sequence, as the scheduler sees it.

use std::sync::Arc;

use crate::{Adapter, Conditions, Source, pages::Held, trails::Trail};

/// A job says what is to run by changing the first four fields, and the scheduler keeps the rest.
#[derive(Default)]
pub(crate) struct Lane {
    pub tokens: Vec<u32>,
    /// The first position whose logits are yet to be read. All after it are wanted too.
    pub next_row: usize,
    /// The most guesses in its next step. It is 0 for a lane that does not speculate.
    pub stride: usize,
    /// The length that `tokens` may reach, which guesses keep within.
    pub limit: usize,
    /// Run after `tokens` if that is cheap. A job that confirms them saves steps.
    pub guesses: Vec<u32>,
    pub adapter: Option<Arc<Adapter>>,
    pub source: Option<Arc<Source>>,
    pub held: Held,
    /// The pages of its source, which are stored all at once.
    pub source_held: Held,
    pub trail: Trail,
    /// Whether it was attached with the rope of a long sequence.
    pub is_long: bool,
    /// Whether it has had a step since `held` was attached.
    pub is_running: bool,
    /// The tokens that were already stored when it had its first step.
    pub reused: Option<usize>,
}

impl Lane {
    /// A lane that wants the logits after all of `tokens`.
    pub fn new(tokens: Vec<u32>, Conditions { source, adapter }: Conditions) -> Self {
        Self {
            next_row: tokens.len().saturating_sub(1),
            limit: tokens.len(),
            tokens,
            adapter,
            source,
            ..Self::default()
        }
    }

    /// Adds a token, and wants the logits after it.
    pub fn push(&mut self, token: u32) {
        self.next_row = self.tokens.len();
        self.tokens.push(token);
    }

    /// Becomes another sequence, which will find its pages in the tree.
    pub fn restart(&mut self, tokens: Vec<u32>) {
        (self.next_row, self.tokens, self.is_running) = (tokens.len() - 1, tokens, false);
    }

    /// Wants no more logits, for now.
    pub fn rest(&mut self) {
        self.next_row = self.tokens.len();
    }

    pub fn is_active(&self) -> bool {
        self.next_row < self.tokens.len()
    }

    /// Whether only its last token is yet to run.
    pub fn is_decoding(&self) -> bool {
        self.held.stored + 1 == self.tokens.len() && self.source_to_encode().is_none()
    }

    /// Its source, until that is stored.
    pub fn source_to_encode(&self) -> Option<&Arc<Source>> {
        self.source.as_ref().filter(|_| self.source_held.stored == 0)
    }

    pub fn adapter_key(&self) -> u64 {
        Adapter::key(self.adapter.as_deref())
    }

    pub fn root(&self) -> u64 {
        self.source.as_ref().map_or(root(self.adapter_key(), self.is_long), |source| source.roots()[1])
    }
}

/// Sequences can share a prefix only if this is the same for both.
pub(crate) fn root(adapter: u64, is_long: bool) -> u64 {
    2 * adapter + u64::from(is_long)
}
