//! The weight cache: what a back end packs is kept in a file, which later loads map.
//!
//! It knows nothing of any back end's layout. A back end names the [`Blob`]s that it wants, and gives a [`Packer`] that
//! makes those which the entry lacks.

mod entry;
mod folder;
mod format;
mod key;
mod name;
mod programs;
mod supplied;
mod system;
mod writer;

use std::{cell::Cell, collections::HashSet, path::PathBuf, sync::Mutex, thread, time::Duration};

use hotshoe_params::FileStamp;
use hotshoe_tensor::{Error, FreshStorage, Result, Storage, error};

use self::{entry::Entry, format::ALIGNMENT, key::Place, writer::Source};
pub use self::{
    folder::{CacheEntry, CacheFolder},
    key::{CachePlan, Origin},
    programs::ProgramCache,
    supplied::CacheFile,
};
use crate::{
    Progress, lock,
    warning::{WarningKind, warn},
};

/// An entry is written again only to grow by at least this fraction, so that odd shapes cannot keep rewriting it.
const LEAST_GROWTH: usize = 4;
/// How often a load looks again at a supplied file that others have locked. They may be about to fill it.
const BUSY_RETRIES: u32 = 8;

/// Bytes that a back end makes from a model's weights.
#[derive(Clone, Debug)]
pub struct Blob {
    /// Within one model and one [layout](crate::Machine::layout), equal names must mean equal bytes.
    pub name: String,
    /// Its size in bytes.
    pub len: usize,
}

/// What a back end lends to the cache.
pub trait Packer {
    /// Writes the blob at `index` to `out`, which is zeroed and aligned to 64. It may tell `progress` its bytes done.
    fn pack(&self, index: usize, out: &mut [u8], progress: &dyn Fn(usize) -> Result<()>) -> Result<()>;

    /// Calls `work` once for each of `0..count`, on as many threads as it has.
    fn spread(&self, count: usize, work: &(dyn Fn(usize) + Sync));
}

/// What the cache has done for one module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheReport {
    /// `hit`, `built` or `off`.
    pub outcome: &'static str,
    /// The entry, if one with a path was used.
    pub path: Option<PathBuf>,
    /// Why the cache is off, or why an entry had to be built again.
    pub reason: Option<String>,
}

/// The cache as one module of one context sees it.
pub struct WeightCache(Mutex<State>);

#[derive(Clone)]
struct State {
    /// `None` once the cache is off.
    plan: Option<CachePlan>,
    report: CacheReport,
    /// The bytes that have come from the entry so far.
    served: usize,
}

/// Why blobs did not come from the cache.
enum Failure {
    /// The weights cannot be packed, or the caller has had enough. The load ends.
    Load(Error),
    /// The load goes on without the cache.
    Cache(Error),
}

/// One call of [`WeightCache::fetch`].
#[derive(Clone, Copy)]
struct Request<'a> {
    blobs: &'a [Blob],
    packer: &'a dyn Packer,
    progress: Progress<'a>,
}

impl CacheReport {
    fn off(reason: impl Into<String>) -> Self {
        Self { outcome: "off", path: None, reason: Some(reason.into()) }
    }
}

impl WeightCache {
    /// Touches no file yet.
    pub fn new(plan: CachePlan) -> Self {
        let report = CacheReport::off(plan.reason().unwrap_or_else(|| "no weights have been packed".into()));
        Self(Mutex::new(State { plan: Some(plan), report, served: 0 }))
    }

    /// What it has done so far.
    pub fn report(&self) -> CacheReport {
        lock(&self.0).report.clone()
    }

    /// The bytes of each blob, aligned to 64: from the entry, which is written first if need be, or else packed in
    /// memory. What is new lies in the order given. Only the errors of `packer` and `progress` come back.
    pub fn fetch(&self, blobs: &[Blob], packer: &dyn Packer, progress: Progress) -> Result<Vec<Storage>> {
        // Steps that pack nothing report 0 of 0, only to look for an interrupt. That must not set the bar back.
        let last = Cell::new((0, 0));
        let progress: Progress = &|done, total| {
            last.set(if total > 0 { (done, total) } else { last.get() });
            progress(last.get().0, last.get().1)
        };
        let (request, mut state) = (Request { blobs, packer, progress }, lock(&self.0).clone());
        let Some(plan) = state.plan.clone().filter(|_| blobs.iter().any(|blob| blob.len > 0)) else {
            return request.in_memory(vec![None; blobs.len()]);
        };
        let found = match state.fetch(&plan, request) {
            Ok(found) => found,
            Err(Failure::Load(error)) => return Err(error),
            Err(Failure::Cache(error)) => {
                warn(
                    WarningKind::Cache,
                    &format!("the weight cache cannot be used, so weights are packed in memory: {error}"),
                );
                (state.plan, state.report) = (None, CacheReport::off(error.to_string()));
                vec![None; blobs.len()]
            }
        };
        state.served += found.iter().flatten().map(Storage::len).sum::<usize>();
        *lock(&self.0) = state;
        request.in_memory(found)
    }
}

impl State {
    /// The blobs that the entry has, after adding those that are worth it.
    fn fetch(&mut self, plan: &CachePlan, request: Request) -> Result<Vec<Option<Storage>>, Failure> {
        let place = match &plan.place {
            Place::Off(_) => return Ok(vec![None; request.blobs.len()]),
            Place::Unusable(error) => return Err(Failure::Cache(error.clone())),
            Place::Store(store) => store,
        };
        // A supplied file is rewritten in place, which cannot be done under what it has already served.
        let is_fixed = place.is_supplied() && self.served > 0;
        for attempt in 1..=BUSY_RETRIES {
            let (mut kept, mut reason) = (Vec::new(), None);
            match place.open(request.progress)?.map(|opened| Entry::read(opened, plan.key)) {
                Some(Ok(mut entry)) => {
                    let missing = request.bytes_without(|blob| entry.has(blob));
                    let grows = !is_fixed && missing * LEAST_GROWTH >= entry.data_len().max(self.served).max(1);
                    let all = if grows { entry.blobs() } else { Vec::new() };
                    if grows && place.is_supplied() {
                        entry.copy_only();
                    }
                    match entry.load(if grows { Request { blobs: &all, ..request } } else { request }) {
                        Ok(found) if grows => kept.extend(all.into_iter().zip(found.into_iter().flatten())),
                        Ok(found) => {
                            if self.report.outcome == "off" {
                                self.report = CacheReport { outcome: "hit", path: plan.path(), reason: None };
                            }
                            return Ok(found);
                        }
                        Err(Failure::Cache(error)) if !is_fixed => reason = Some(error.to_string()),
                        Err(failure) => return Err(failure),
                    }
                }
                _ if is_fixed || request.bytes_without(|_| false) * LEAST_GROWTH < self.served => {
                    return Ok(vec![None; request.blobs.len()]);
                }
                unusable => reason = unusable.and_then(Result::err).map(|error| error.to_string()),
            }
            if let Some(entry) = writer::write(plan, place, &sources(&kept, request.blobs), request)? {
                self.report = CacheReport { outcome: "built", path: plan.path(), reason };
                drop(kept);
                return entry.load(request);
            }
            (request.progress)(0, 0).map_err(Failure::Load)?;
            thread::sleep(Duration::from_millis(5) * attempt);
        }
        let busy =
            error!(Unavailable, "weight_cache_file holds other weights, and a model that is open still uses them");
        Err(Failure::Cache(busy))
    }
}

/// What a new entry holds: all that the old one did, then the rest of `wanted`, each name once.
fn sources<'a>(kept: &'a [(Blob, Storage)], wanted: &'a [Blob]) -> Vec<(&'a Blob, Source<'a>)> {
    let old = kept.iter().map(|(blob, bytes)| (blob, Source::Kept(bytes)));
    let new = wanted.iter().enumerate().map(|(index, blob)| (blob, Source::Packed(index)));
    let mut seen = HashSet::new();
    old.chain(new).filter(|(blob, _)| seen.insert((&blob.name, blob.len))).collect()
}

impl Request<'_> {
    fn bytes_without(self, is_there: impl Fn(&Blob) -> bool) -> usize {
        self.blobs.iter().filter(|blob| !is_there(blob)).map(|blob| blob.len).sum()
    }

    /// Packs the blobs that were not `found` into one allocation.
    fn in_memory(self, found: Vec<Option<Storage>>) -> Result<Vec<Storage>> {
        let (mut ranges, mut end) = (Vec::new(), 0usize);
        for (blob, found) in self.blobs.iter().zip(&found) {
            let start = if found.is_some() { end } else { end.next_multiple_of(ALIGNMENT) };
            end = if found.is_some() { end } else { start + blob.len };
            ranges.push(start..end);
        }
        let mut fresh = FreshStorage::new(end).map_err(|error| error.within("the weights"))?;
        for (index, range) in ranges.iter().enumerate().filter(|&(index, _)| found[index].is_none()) {
            let progress = &|done| (self.progress)((range.start + done) as u64, end as u64);
            progress(0)?;
            self.packer.pack(index, &mut fresh.bytes_mut()[range.clone()], progress)?;
        }
        (self.progress)(end as u64, end as u64)?;
        let storage = fresh.share();
        found.into_iter().zip(ranges).map(|(found, range)| found.map_or_else(|| storage.slice(range), Ok)).collect()
    }
}

impl CachePlan {
    /// A file system stamps changes by a coarse clock, so a second change within its tick would keep the key. Waiting
    /// that tick out before any weight is read makes every later change show.
    pub(crate) fn outwait_clock_tick(&self) {
        thread::sleep(self.files.iter().map(FileStamp::rest_of_tick).max().unwrap_or_default());
    }
}
