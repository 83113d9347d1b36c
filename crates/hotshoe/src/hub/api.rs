//! The three things that are asked of the hub: a revision's commit, a commit's files, and a file's bytes.

use std::time::Duration;

use hotshoe_tensor::{Error, Result, error};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    cache::{Entry, Listing},
    environment::Environment,
    http::{Attempt, Client, Response, Tick},
    id,
};
use crate::{Progress, Stage};

/// How long to wait for news of a model that is cached already.
const QUICK_DEADLINE: Duration = Duration::from_secs(3);
const MAX_JSON_BYTES: usize = 32 << 20;
/// The hub lists 1,000 files on a page, and allows 100,000 in a repository.
const MAX_PAGES: usize = 200;

const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_SEGMENT.remove(b'/');

/// One repository on the hub.
pub struct Api<'a> {
    pub repository: &'a str,
    environment: &'a Environment,
    client: Client,
    progress: &'a dyn Fn(Progress) -> Result<()>,
}

impl<'a> Api<'a> {
    pub fn new(
        environment: &'a Environment,
        repository: &'a str,
        progress: &'a dyn Fn(Progress) -> Result<()>,
    ) -> Self {
        Self { repository, environment, client: Client::new(environment), progress }
    }

    pub fn report(&self, name: &str, done: u64, total: u64) -> Result<()> {
        (self.progress)(Progress { stage: Stage::Download, name, done, total })
    }

    /// The commit that a branch or tag points at. With `quick`, a silent network is given up on soon.
    pub fn resolve(&self, revision: &str, quick: bool) -> Attempt<String> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
        }

        let repository = self.repository;
        let path = format!("api/models/{repository}/revision/{}", utf8_percent_encode(revision, ESCAPED_IN_SEGMENT));
        let reply = self.get_json::<Info>(&path, revision, quick.then_some(QUICK_DEADLINE))?;
        Ok(reply.and_then(|(Info { sha }, _)| match id::is_commit(&sha) {
            true => Ok(sha),
            false => Err(error!(Malformed, "{repository}: the hub gives {sha:?} as the commit of {revision:?}")),
        }))
    }

    /// The commit whose files are served for a branch or tag. On a mirror it can be older than the one that
    /// [`resolve`](Self::resolve) gives, and only a file's headers tell it.
    pub fn served_commit(&self, revision: &str) -> Result<Option<String>> {
        let revision = utf8_percent_encode(revision, ESCAPED_IN_SEGMENT).to_string();
        let listing = self.list(&revision)?;
        let Some((name, _)) = listing.iter().min_by_key(|(_, entry)| entry.size) else { return Ok(None) };
        let response = self.client.head(&self.path_of(&revision, name), &|| self.report(self.repository, 0, 0))??;
        Ok(response.header("x-repo-commit").filter(|commit| id::is_commit(commit)).map(str::to_owned))
    }

    pub fn list(&self, commit: &str) -> Result<Listing> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Item {
            r#type: String,
            path: String,
            oid: String,
            #[serde(default)]
            size: u64,
            lfs: Option<LargeFile>,
            xet_hash: Option<String>,
        }
        #[derive(Deserialize)]
        struct LargeFile {
            oid: String,
        }

        let mut listing = Listing::new();
        let mut query = "recursive=true&expand=false".to_owned();
        for _ in 0..MAX_PAGES {
            let path = format!("api/models/{}/tree/{commit}?{query}", self.repository);
            let (items, response) = self.get_json::<Vec<Item>>(&path, commit, None)??;
            for item in items.into_iter().filter(|item| item.r#type == "file") {
                let entry = Entry {
                    size: item.size,
                    blob_id: item.oid,
                    lfs_size: item.lfs.is_some().then_some(item.size),
                    lfs_sha256: item.lfs.map(|file| file.oid),
                    xet_hash: item.xet_hash,
                };
                listing.insert(item.path, entry);
            }
            match response.header("link").and_then(next_page_query) {
                Some(next) => query = next.to_owned(),
                None => return Ok(listing),
            }
        }
        Err(error!(Unsupported, "{}: the list of its files goes on for over {MAX_PAGES} pages", self.repository))
    }

    /// Starts on a file at byte `start`. A server that cannot resume answers 200 and sends all of it.
    pub fn open(&self, commit: &str, name: &str, start: u64, tick: Tick) -> Attempt<Response> {
        let response = self.client.get(&self.path_of(commit, name), start, None, tick)?;
        Ok(response.and_then(|response| self.check(response, &format!("file {name:?}"))))
    }

    /// The error for a model whose owner must grant access first.
    pub fn gated(&self) -> Error {
        let (repository, endpoint) = (self.repository, &self.environment.endpoint);
        error!(
            PermissionDenied,
            "{repository} is gated: ask for access at {endpoint}/{repository}, and {}",
            self.log_in()
        )
    }

    fn path_of(&self, revision: &str, name: &str) -> String {
        format!("{}/resolve/{revision}/{}", self.repository, utf8_percent_encode(name, ESCAPED_IN_PATH))
    }

    fn log_in(&self) -> &'static str {
        match self.environment.token {
            None => "set HF_TOKEN to a token of an account that has access",
            Some(_) => "check that your token (HF_TOKEN, or the stored one) is valid and has access",
        }
    }

    fn get_json<T: DeserializeOwned>(
        &self,
        path: &str,
        revision: &str,
        deadline: Option<Duration>,
    ) -> Attempt<(T, Response)> {
        let (repository, endpoint) = (self.repository, &self.environment.endpoint);
        let tick = || self.report(repository, 0, 0);
        let offline = |error| {
            error!(
                Unavailable,
                "{repository} is not a local path and has to be downloaded, but {error}; check the network"
            )
        };
        let response = self.client.get(path, 0, deadline, &tick)?.map_err(offline);
        let response = match response.and_then(|response| self.check(response, &format!("revision {revision:?}"))) {
            Ok(response) => response,
            Err(error) => return Ok(Err(error)),
        };
        let mut body = Vec::new();
        while body.len() <= MAX_JSON_BYTES {
            match response.chunk(&tick)? {
                Ok(Some(chunk)) => body.extend(chunk),
                Ok(None) => break,
                Err(error) => return Ok(Err(offline(error))),
            }
        }
        Ok(match serde_json::from_slice(&body) {
            Ok(value) => Ok((value, response)),
            Err(error) => Err(error!(Unavailable, "{repository}: {endpoint} does not answer as a hub does ({error})")),
        })
    }

    /// Turns a refusal into an error that says what to do.
    fn check(&self, response: Response, wanted: &str) -> Result<Response> {
        let (repository, endpoint, status) = (self.repository, &self.environment.endpoint, response.status);
        Err(match (status.as_u16(), response.header("x-error-code")) {
            (200 | 206, _) => return Ok(response),
            (_, Some("GatedRepo")) => self.gated(),
            (_, Some("RevisionNotFound" | "EntryNotFound")) => error!(NotFound, "{repository} has no {wanted}"),
            // The hub does not tell strangers a private repository from a missing one.
            (401, _) | (_, Some("RepoNotFound")) => error!(
                NotFound,
                "{repository} is neither a local path nor a model on {endpoint}; if it is private, {}",
                self.log_in()
            ),
            (404, _) => {
                error!(NotFound, "{repository} is not a local path, and {endpoint} has no such model with {wanted}")
            }
            (403, _) => error!(
                PermissionDenied,
                "{repository} is not a local path, and {endpoint} refuses it ({status}); {}",
                self.log_in()
            ),
            _ => error!(Unavailable, "{endpoint} answers {status} for {wanted} of {repository}; try again later"),
        })
    }
}

/// The query in `<URL?QUERY>; rel="next"`. The rest is dropped: a mirror's links lead to the hub that it mirrors.
fn next_page_query(links: &str) -> Option<&str> {
    let link = links.split('<').find(|link| link.contains("rel=\"next\""))?;
    Some(link.split_once('>')?.0.split_once('?')?.1)
}
