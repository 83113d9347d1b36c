//! Brings one file into the cache: under a lock, resuming where the last try ended, and checked before it is visible.

use std::{
    fs::{self, File, TryLockError},
    io::{Read, Write},
    path::Path,
    thread,
};

use hotshoe_tensor::{Error, ErrorKind, Result, bail, error};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::{
    api::Api,
    cache::{Cache, Entry, create_parent, unwritable},
    http::{Attempt, TICK},
};

/// The pause, in ticks, after each try in a row that got no further. After the last, the download fails.
const PAUSES: [u32; 3] = [2, 10, 40];

pub struct Download<'a> {
    pub api: &'a Api<'a>,
    pub cache: &'a Cache,
    pub commit: &'a str,
    pub name: &'a str,
    pub entry: &'a Entry,
    pub digest: &'a str,
}

impl Download<'_> {
    pub fn run(&self) -> Result<()> {
        let blob = self.cache.blob(self.digest);
        let partial = blob.with_extension("incomplete");
        let _lock = self.lock(&partial)?;
        if !blob.is_file() {
            create_parent(&partial)?;
            self.complete(&partial)?;
            if !self.is_intact(&partial)? {
                fs::remove_file(&partial).map_err(|error| unwritable(&partial, error))?;
                bail!(Io, "{} of {} arrived damaged and was discarded; try again", self.name, self.api.repository);
            }
            fs::rename(&partial, &blob).map_err(|error| unwritable(&blob, error))?;
        }
        self.cache.link(self.commit, self.name, self.digest)
    }

    fn report(&self, done: u64) -> Result<()> {
        self.api.report(self.name, done.min(self.entry.size), self.entry.size)
    }

    /// Waits for any other process that is downloading the same blob, and shows its progress.
    fn lock(&self, partial: &Path) -> Result<File> {
        let path = self.cache.lock(self.digest);
        create_parent(&path)?;
        let file = File::options().create(true).append(true).open(&path).map_err(|error| unwritable(&path, error))?;
        // Any other error means a file system without locks, where the checksum is the only guard.
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            self.report(length(partial))?;
            thread::sleep(TICK);
        }
        Ok(file)
    }

    /// Appends to `partial` until it has the file's size.
    fn complete(&self, partial: &Path) -> Result<()> {
        let file =
            File::options().create(true).append(true).open(partial).map_err(|error| unwritable(partial, error))?;
        let (mut furthest, mut pauses) = (length(partial), PAUSES.iter());
        while let Err(error) = self.transfer(&file, partial)? {
            if error.kind() != ErrorKind::Unavailable {
                return Err(error);
            }
            let done = length(partial);
            if done > furthest {
                (furthest, pauses) = (done, PAUSES.iter());
            }
            let Some(&ticks) = pauses.next() else {
                let (name, repository, size) = (self.name, self.api.repository, self.entry.size);
                bail!(
                    Unavailable,
                    "{name} of {repository} stopped at {done} of {size} bytes: {error}; the next try resumes"
                );
            };
            for _ in 0..ticks {
                self.report(done)?;
                thread::sleep(TICK);
            }
        }
        file.sync_all().map_err(|error| unwritable(partial, error))
    }

    /// One request for the rest of the file.
    fn transfer(&self, mut file: &File, partial: &Path) -> Attempt<()> {
        let (mut done, size) = (length(partial), self.entry.size);
        if done >= size {
            return Ok(Ok(()));
        }
        let response = match self.api.open(self.commit, self.name, done, &|| self.report(done))? {
            Ok(response) => response,
            Err(error) => return Ok(Err(error)),
        };
        if response.status != 206 {
            File::create(partial).map_err(|error| unwritable(partial, error))?;
            done = 0;
        }
        while done < size {
            match response.chunk(&|| self.report(done))? {
                Ok(Some(chunk)) => {
                    file.write_all(&chunk).map_err(|error| unwritable(partial, error))?;
                    done += chunk.len() as u64;
                }
                Ok(None) => return Ok(Err(error!(Unavailable, "the reply ended early"))),
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(()))
    }

    /// Whether the bytes have the digest that the hub lists: SHA-256 for a large file, else Git's hash of a blob.
    fn is_intact(&self, path: &Path) -> Result<bool> {
        let is_large = self.entry.lfs_sha256.is_some();
        let mut hash = Context::new(if is_large { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY });
        if !is_large {
            hash.update(format!("blob {}\0", self.entry.size).as_bytes());
        }
        let mut file = File::open(path).map_err(|error| Error::io(path, error))?;
        let mut buffer = vec![0; 1 << 20];
        while let length @ 1.. = file.read(&mut buffer).map_err(|error| Error::io(path, error))? {
            hash.update(&buffer[..length]);
            self.report(self.entry.size)?;
        }
        Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>() == self.digest)
    }
}

fn length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}
