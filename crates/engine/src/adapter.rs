//! Adapters, as the engine tells them apart.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicI32, Ordering},
    },
};

use hotshoe_graph::{Change, Site};
use hotshoe_runtime::Checkpoint;
use hotshoe_tensor::{Result, Tensor, ensure, error};

use crate::{Engine, Variants, lock};

/// A change to the model's weights that some sequences run with. Its weights are freed with it.
#[derive(Debug)]
pub struct Adapter {
    /// Above 0, and never used again, since stored keys and values are filed under it.
    pub(crate) id: i32,
    /// Closing the engine frees them.
    variants: Weak<Variants>,
}

impl Adapter {
    /// What the pages of a sequence with this adapter, or with none, are filed under.
    pub(crate) fn key(adapter: Option<&Self>) -> u64 {
        adapter.map_or(0, |adapter| adapter.id as u64)
    }

    #[cfg(test)]
    pub(crate) fn for_tests(id: u64) -> Arc<Self> {
        Arc::new(Self { id: id as i32, variants: Weak::new() })
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        self.variants.upgrade().inspect(|variants| variants.remove(self.id));
    }
}

impl Engine {
    /// Packs the `tensors` that `changes` name, on this thread, and then lets requests choose them by `name`.
    ///
    /// Requests that have an earlier adapter of that name keep it.
    pub fn load_adapter(
        &self,
        name: &str,
        (changes, tensors): (HashMap<Site, Change>, Vec<(String, Tensor)>),
        checkpoint: Checkpoint,
    ) -> Result<()> {
        static NEXT_ID: AtomicI32 = AtomicI32::new(1);
        let variants = self.runner.functions.adapted.as_ref().and_then(|(_, variants)| variants.upgrade());
        self.check_open()?;
        let variants = variants.ok_or_else(|| error!(Unsupported, "this model takes no adapters"))?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        variants.add(id, changes, tensors, &|| self.check_open().and_then(|()| checkpoint()))?;
        let adapter = Arc::new(Adapter { id, variants: Arc::downgrade(&variants) });
        // Freeing it takes a while, so that waits until the lock is let go.
        let _replaced = lock(&self.adapters).insert(name.into(), adapter);
        Ok(())
    }

    /// Takes an adapter from later requests. Those that have it keep it.
    pub fn unload_adapter(&self, name: &str) -> Result<()> {
        self.check_open()?;
        let removed = lock(&self.adapters).remove(name);
        ensure!(removed.is_some(), InvalidArgument, "name is {name:?}, but no adapter of that name is loaded");
        Ok(())
    }
}
