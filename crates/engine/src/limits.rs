//! The sizes that an engine works within.

use hotshoe_graph::{Capacity, PAGE_TOKENS};
use hotshoe_runtime::TrailRoom;
use hotshoe_tensor::{Result, bail, ensure};

/// The bounds of an [`Engine`](crate::Engine).
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// The width of the logits.
    pub vocabulary: usize,
    /// The most tokens in one sequence.
    pub context: usize,
    /// The most tokens in one step.
    pub prefill_chunk: usize,
    /// The most sequences in one step; at most `prefill_chunk`.
    pub max_sequences: usize,
    /// The most requests beyond `max_sequences`.
    pub max_queued: usize,
    /// The tokens that the KV cache holds for all sequences together; at least `context`.
    pub cache_tokens: usize,
    /// Once this many pages hold only prefixes for reuse, those are taken back before untouched ones are used.
    pub spare_pages: usize,
    /// The most positions that a token sees in a sliding layer, if the model has one.
    pub window: Option<usize>,
    /// At least [what `max_sequences` need](TrailRoom::least). It has slots only if the model is recurrent.
    pub trails: TrailRoom,
    /// A sequence of more tokens than this has another rope at every position.
    pub long_after: Option<usize>,
    /// Those of an encoder-decoder's encoder. `cache_tokens` has room for one source too.
    pub source: Option<SourceLimits>,
}

/// The bounds of a [`Source`](crate::Source).
#[derive(Clone, Copy, Debug)]
pub struct SourceLimits {
    /// Its most positions.
    pub context: usize,
    /// The ids that a text may have.
    pub vocabulary: usize,
    /// The frames and bands that it has, if it is audio.
    pub spectrogram: Option<[usize; 2]>,
}

impl Limits {
    /// How many pages the KV cache has.
    pub fn pages(&self) -> usize {
        // Positions and page ids reach the graph as int32.
        self.cache_tokens.min(i32::MAX as usize).div_ceil(PAGE_TOKENS)
    }

    /// The pages and slots of the engine's state.
    pub fn capacity(&self) -> Capacity {
        Capacity { pages: self.pages(), window_pages: self.trails.window_pages, slots: self.trails.slots }
    }

    pub(crate) fn is_recurrent(&self) -> bool {
        self.trails.slots > 0
    }

    pub(crate) fn is_long(&self, tokens: usize) -> bool {
        self.long_after.is_some_and(|most| tokens > most)
    }

    /// The first page of the sliding layers that the token at `position` sees.
    pub(crate) fn first_window_page(&self, position: usize) -> usize {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window) / PAGE_TOKENS)
    }

    /// Refuses `tokens` unless there are some, and the model knows them all.
    pub fn check_tokens(&self, name: &str, tokens: &[u32]) -> Result<()> {
        check_tokens(name, tokens, self.vocabulary)
    }

    /// Refuses more tokens than a sequence can hold.
    pub fn check_length(&self, name: &str, count: usize) -> Result<()> {
        let context = self.context;
        ensure!(count <= context, InvalidArgument, "{name} has {count} tokens, but the context holds {context}");
        Ok(())
    }
}

/// Refuses `tokens` unless there are some, and all are within the `vocabulary`.
pub fn check_tokens(name: &str, tokens: &[u32], vocabulary: usize) -> Result<()> {
    ensure!(!tokens.is_empty(), InvalidArgument, "{name} is empty, but must have at least 1 token");
    if let Some((index, id)) = tokens.iter().enumerate().find(|&(_, &id)| id as usize >= vocabulary) {
        bail!(InvalidArgument, "{name} has token id {id} at index {index}, but ids must be below {vocabulary}");
    }
    Ok(())
}
