//! Adapters, as the engine tells them apart.

/// A change to the model's weights that some sequences run with.
#[derive(Debug)]
pub struct Adapter {
    /// Above 0, and never used again, since stored keys and values are filed under it.
    pub(crate) id: u64,
}

impl Adapter {
    /// What the pages of a sequence with this adapter, or with none, are filed under.
    pub(crate) fn key(adapter: Option<&Self>) -> u64 {
        adapter.map_or(0, |adapter| adapter.id)
    }

    #[cfg(test)]
    pub(crate) fn for_tests(id: u64) -> std::sync::Arc<Self> {
        std::sync::Arc::new(Self { id })
    }
}
