//! The program cache: a few small blobs that a back end keeps between runs, in an entry like that of the weights.

use std::{
    any::Any,
    collections::HashMap,
    sync::{Arc, Mutex},
};

use hotshoe_tensor::{Result, error};

use super::{
    Blob, CachePlan, CacheReport, Failure, Packer, Request,
    entry::Entry,
    key::Place,
    writer::{self, Source},
};
use crate::{
    lock,
    warning::{WarningKind, warn},
};

/// The cache as one module of one context sees it.
pub struct ProgramCache {
    state: Mutex<State>,
    attachment: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
}

struct State {
    /// `None` once the cache is off.
    plan: Option<CachePlan>,
    report: CacheReport,
    /// The name and length of each blob that the entry is known to have.
    stored: Vec<(String, usize)>,
}

/// Blobs that are made already.
struct Ready<'a>(&'a [(&'a str, Vec<u8>)]);

impl ProgramCache {
    /// Touches no file yet.
    pub fn new(plan: CachePlan) -> Self {
        let report = CacheReport::off(plan.reason().unwrap_or_else(|| "no program has been compiled".into()));
        let plan = Some(plan).filter(|plan| !matches!(plan.place, Place::Off(_)));
        Self { state: Mutex::new(State { plan, report, stored: Vec::new() }), attachment: Mutex::default() }
    }

    /// What it has done so far.
    pub fn report(&self) -> CacheReport {
        lock(&self.state).report.clone()
    }

    /// Whether anything is kept.
    pub fn is_on(&self) -> bool {
        lock(&self.state).plan.is_some()
    }

    /// What the module's programs share. The first call reads the entry, and lets `make` build that from its blobs.
    pub fn attachment<T: Any + Send + Sync>(
        &self,
        make: impl FnOnce(&HashMap<String, Vec<u8>>) -> Result<T>,
    ) -> Result<Arc<T>> {
        let mut attachment = lock(&self.attachment);
        if let Some(own) = attachment.clone().and_then(|any| any.downcast().ok()) {
            return Ok(own);
        }
        let blobs = lock(&self.state).attempt(State::load);
        let own = Arc::new(make(&blobs)?);
        *attachment = Some(own.clone());
        Ok(own)
    }

    /// Replaces the entry by `blobs`. They only ever grow, so nothing is written if their lengths are the entry's.
    pub fn store(&self, blobs: Vec<(&str, Vec<u8>)>) {
        lock(&self.state).attempt(|state, plan| state.store(plan, &blobs));
    }
}

impl State {
    /// A failure turns the cache off, and nothing more.
    fn attempt<T: Default>(&mut self, work: impl FnOnce(&mut Self, &CachePlan) -> Result<T, Failure>) -> T {
        let Some(plan) = self.plan.clone() else { return T::default() };
        work(self, &plan).unwrap_or_else(|(Failure::Load(error) | Failure::Cache(error))| {
            warn(
                WarningKind::Cache,
                &format!("the program cache cannot be used, so shaders are compiled anew: {error}"),
            );
            (self.plan, self.report) = (None, CacheReport::off(error.to_string()));
            T::default()
        })
    }

    fn load(&mut self, plan: &CachePlan) -> Result<HashMap<String, Vec<u8>>, Failure> {
        let Some(opened) = plan.store()?.open(&|_, _| Ok(()))? else { return Ok(HashMap::new()) };
        let loaded = Entry::read(opened, plan.key).map_err(Failure::Cache).and_then(|mut entry| {
            let blobs = entry.blobs();
            entry.copy_only();
            let found = entry.load(Request { blobs: &blobs, packer: &Ready(&[]), progress: &|_, _| Ok(()) })?;
            Ok(Vec::from_iter(blobs.into_iter().zip(found.into_iter().flatten())))
        });
        match loaded {
            Ok(all) => {
                self.report = CacheReport { outcome: "hit", path: plan.path(), reason: None };
                self.stored = all.iter().map(|(blob, _)| (blob.name.clone(), blob.len)).collect();
                Ok(all.into_iter().map(|(blob, bytes)| (blob.name, bytes.bytes().to_vec())).collect())
            }
            Err(Failure::Load(error) | Failure::Cache(error)) => {
                self.report.reason = Some(error.to_string());
                self.stored = vec![Default::default()];
                Ok(HashMap::new())
            }
        }
    }

    fn store(&mut self, plan: &CachePlan, ready: &[(&str, Vec<u8>)]) -> Result<(), Failure> {
        let sizes: Vec<_> = ready.iter().map(|(name, bytes)| (name.to_string(), bytes.len())).collect();
        if sizes == self.stored {
            return Ok(());
        }
        let blobs: Vec<_> = sizes.iter().cloned().map(|(name, len)| Blob { name, len }).collect();
        let sources: Vec<_> = blobs.iter().enumerate().map(|(index, blob)| (blob, Source::Packed(index))).collect();
        let request = Request { blobs: &blobs, packer: &Ready(ready), progress: &|_, _| Ok(()) };
        // Whoever has a supplied file locked is about to read or fill it, and a later call tries again.
        if writer::write(plan, plan.store()?, &sources, request)?.is_some() {
            let was_unusable = !self.stored.is_empty() && self.report.outcome != "hit";
            let reason = self.report.reason.take().filter(|_| was_unusable);
            (self.report, self.stored) = (CacheReport { outcome: "built", path: plan.path(), reason }, sizes);
        }
        Ok(())
    }
}

impl CachePlan {
    fn store(&self) -> Result<&super::key::Store, Failure> {
        match &self.place {
            Place::Store(store) => Ok(store),
            Place::Unusable(error) => Err(Failure::Cache(error.clone())),
            Place::Off(reason) => Err(Failure::Cache(error!(Internal, "{reason}"))),
        }
    }
}

impl Packer for Ready<'_> {
    fn pack(&self, index: usize, out: &mut [u8], _: &dyn Fn(usize) -> Result<()>) -> Result<()> {
        out.copy_from_slice(&self.0[index].1);
        Ok(())
    }

    fn spread(&self, count: usize, work: &(dyn Fn(usize) + Sync)) {
        (0..count).for_each(work);
    }
}
