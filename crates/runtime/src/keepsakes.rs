//! What one module keeps from one of its programs to the next, and from one run to the next.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use crate::{
    CachePlan, CompileOptions, ProgramCache, WeightCache, lock,
    warning::{WarningKind, warn},
};

/// Clones share it.
#[derive(Clone)]
pub struct Keepsakes {
    pub(crate) weights: Arc<WeightCache>,
    pub(crate) programs: Arc<ProgramCache>,
    /// The same for modules whose weights of the same key are the same.
    pub(crate) identity: Option<u128>,
    warned: Arc<Mutex<HashSet<String>>>,
}

impl Keepsakes {
    /// `has_own_weights` says that none of the module's weights comes from a provider.
    pub(crate) fn new(options: &CompileOptions, has_own_weights: bool) -> Self {
        let plan =
            if has_own_weights { options.weight_cache.clone() } else { CachePlan::off("a provider supplies weights") };
        if options.gpu.as_ref().is_some_and(|gpu| gpu.share_weights) {
            plan.outwait_clock_tick();
        }
        Self::with(plan, options.program_cache.clone())
    }

    fn with(weights: CachePlan, programs: CachePlan) -> Self {
        let (identity, warned) = (weights.identity(), Arc::default());
        Self {
            weights: Arc::new(WeightCache::new(weights)),
            programs: Arc::new(ProgramCache::new(programs)),
            identity,
            warned,
        }
    }

    /// The same, for weights that are not the module's own.
    pub(crate) fn without_weights(&self) -> Self {
        Self { programs: self.programs.clone(), warned: self.warned.clone(), ..Self::default() }
    }

    /// Tells the user, once for the module, of ops that a GPU leaves to the CPU.
    pub fn warn_of_fallback(&self, message: &str) {
        if lock(&self.warned).insert(message.into()) {
            warn(WarningKind::Fallback, message);
        }
    }
}

/// Keeps nothing in any file.
impl Default for Keepsakes {
    fn default() -> Self {
        Self::with(CachePlan::off("these weights have no cache"), CachePlan::off("these programs have no cache"))
    }
}
