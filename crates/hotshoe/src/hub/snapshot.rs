//! The files of one commit, whether they come from the cache alone or from the hub as well.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use hotshoe_tensor::{Result, bail, ensure, error};

use super::{
    api::Api,
    cache::{Cache, Listing},
    download::Download,
    id,
};

pub struct Snapshot<'a> {
    repository: &'a str,
    cache: &'a Cache,
    commit: String,
    folder: PathBuf,
    /// What the commit holds or, where that was never recorded, what is cached of it.
    names: BTreeSet<String>,
    listing: Option<Listing>,
    api: Option<&'a Api<'a>>,
}

impl<'a> Snapshot<'a> {
    /// What the cache holds of `revision`. Whatever it lacks is `Unavailable`.
    pub fn cached(cache: &'a Cache, repository: &'a str, revision: &str) -> Result<Self> {
        let commit = cache.commit(revision).filter(|commit| cache.snapshot(commit).is_dir()).ok_or_else(|| {
            error!(Unavailable, "revision {revision:?} of {repository} is not in {}", cache.folder().display())
        })?;
        Ok(Self::new(cache, repository, &commit, cache.listing(&commit), None))
    }

    pub fn remote(cache: &'a Cache, api: &'a Api, commit: &str) -> Result<Self> {
        let listing = match cache.listing(commit) {
            Some(listing) => listing,
            None => {
                let listing = api.list(commit)?;
                if listing.values().all(|entry| entry.digest().is_some()) {
                    // A read-only cache that holds the files is good enough without their list.
                    cache.set_listing(commit, &listing).ok();
                }
                listing
            }
        };
        Ok(Self::new(cache, api.repository, commit, Some(listing), Some(api)))
    }

    fn new(
        cache: &'a Cache,
        repository: &'a str,
        commit: &str,
        listing: Option<Listing>,
        api: Option<&'a Api>,
    ) -> Self {
        let folder = cache.snapshot(commit);
        let mut names = listing.as_ref().map_or_else(|| files_under(&folder), |files| files.keys().cloned().collect());
        names.retain(|name| id::is_plain_path(name));
        Self { repository, cache, commit: commit.into(), folder, names, listing, api }
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// The path of a complete copy of the file, which is downloaded if need be.
    pub fn get(&self, name: &str) -> Result<PathBuf> {
        let (repository, path) = (self.repository, self.folder.join(name));
        ensure!(self.has(name) || self.listing.is_none(), NotFound, "{repository} has no {name}");
        if self.has(name) && path.is_file() {
            return Ok(path);
        }
        let (Some(api), Some(entry)) = (self.api, self.listing.as_ref().and_then(|files| files.get(name))) else {
            bail!(Unavailable, "{name} of {repository} is not in {}", self.cache.folder().display());
        };
        let digest = entry.digest().ok_or_else(|| api.gated())?;
        Download { api, cache: self.cache, commit: &self.commit, name, entry, digest }.run()?;
        Ok(path)
    }
}

/// The paths of the files in `folder` and below, relative to it.
fn files_under(folder: &Path) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            names.extend(files_under(&entry.path()).iter().map(|inner| format!("{name}/{inner}")));
        } else {
            names.insert(name);
        }
    }
    names
}
