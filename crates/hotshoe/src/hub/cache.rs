//! One repository's folder in the cache, laid out as `huggingface_hub` does it.
//!
//! ```text
//! .locks/models--OWNER--NAME/DIGEST.lock   held by whoever downloads that blob
//! models--OWNER--NAME/
//!     refs/REVISION                        the commit that a branch or tag last pointed at
//!     trees/COMMIT.json                    every file of the commit, downloaded or not
//!     blobs/DIGEST                         a file's bytes; DIGEST.incomplete until they are checked
//!     snapshots/COMMIT/FILE                a link to the blob
//! ```

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use hotshoe_tensor::{Error, Result, error};
use serde::{Deserialize, Serialize};

use super::id;

const TREE_FORMAT: u32 = 1;

/// The files of a commit, by path.
pub type Listing = BTreeMap<String, Entry>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub size: u64,
    /// Git's SHA-1 of the file or, for a large file, of its pointer.
    pub blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xet_hash: Option<String>,
}

impl Entry {
    /// The digest that names the file's blob. The hub blanks it out for those who may not read the file.
    pub fn digest(&self) -> Option<&str> {
        let (digest, bytes) = self.lfs_sha256.as_ref().map_or((&self.blob_id, 20), |sha256| (sha256, 32));
        id::is_digest(digest, bytes).then_some(digest)
    }
}

#[derive(Serialize, Deserialize)]
struct Tree {
    format_version: u32,
    files: Listing,
}

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, digest: &str) -> PathBuf {
        self.folder.join("blobs").join(digest)
    }

    pub fn lock(&self, digest: &str) -> PathBuf {
        self.locks.join(digest).with_extension("lock")
    }

    /// The commit that `revision` meant when the hub was last asked.
    pub fn commit(&self, revision: &str) -> Option<String> {
        if id::is_commit(revision) {
            return Some(revision.into());
        }
        let commit = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| id::is_commit(commit))
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        replace(&self.folder.join("refs").join(revision), commit.as_bytes())
    }

    pub fn listing(&self, commit: &str) -> Option<Listing> {
        let tree: Tree = serde_json::from_slice(&fs::read(self.tree(commit)).ok()?).ok()?;
        (tree.format_version == TREE_FORMAT).then_some(tree.files)
    }

    pub fn set_listing(&self, commit: &str, listing: &Listing) -> Result<()> {
        let tree = Tree { format_version: TREE_FORMAT, files: listing.clone() };
        replace(&self.tree(commit), &serde_json::to_vec(&tree).map_err(|error| error!(Internal, "{error}"))?)
    }

    /// Makes a blob appear in a snapshot as `name`.
    pub fn link(&self, commit: &str, name: &str, digest: &str) -> Result<()> {
        let path = self.snapshot(commit).join(name);
        create_parent(&path)?;
        if path.is_symlink() && !path.exists() {
            fs::remove_file(&path).ok();
        }
        #[cfg(unix)]
        let linked = {
            let up = "../".repeat(name.split('/').count() + 1);
            std::os::unix::fs::symlink(format!("{up}blobs/{digest}"), &path)
        };
        #[cfg(not(unix))]
        let linked = fs::hard_link(self.blob(digest), &path);
        match linked {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                // The file system has no links.
                fs::rename(self.blob(digest), &path).map_err(|error| unwritable(&path, error))
            }
            _ => Ok(()),
        }
    }

    fn tree(&self, commit: &str) -> PathBuf {
        self.folder.join("trees").join(commit).with_extension("json")
    }
}

pub fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(|error| unwritable(parent, error)))
}

pub fn unwritable(path: &Path, error: io::Error) -> Error {
    let error = Error::io(path, error);
    Error::new(error.kind(), format!("cannot write {error}; HF_HOME chooses another folder for downloads"))
}

/// Writes a small file so that a reader sees all of it or none.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    create_parent(path)?;
    // Not a `NamedTempFile` as such, which only its owner could read.
    let written = tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |aside| fs::File::create_new(aside));
    let replaced = written.and_then(|mut aside| {
        io::Write::write_all(&mut aside, bytes)?;
        aside.persist(path).map(drop).map_err(|error| error.error)
    });
    replaced.map_err(|error| unwritable(path, error))
}
