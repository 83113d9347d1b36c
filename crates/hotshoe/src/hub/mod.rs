//! Downloads models from the Hugging Face hub, into the cache that Python's `huggingface_hub` uses too.
//!
//! This is written on `ureq`, not `hf-hub`: up to 0.5 that crate cannot time out, cancel a download or use the
//! system's certificates, and from 1.0 it brings tokio and 200 more crates.

mod api;
mod cache;
mod download;
mod environment;
mod gguf;
mod http;
mod id;
mod onnx;
mod pipeline;
mod snapshot;

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
};

use hotshoe_models::Lora;
use hotshoe_tensor::{Error, ErrorKind, Result, bail, ensure, error};
use hotshoe_text::Tokenizer;
use serde::Deserialize;

use self::{api::Api, cache::Cache, environment::Environment, id::Id, snapshot::Snapshot};
use crate::Progress;

const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

/// How much of a model to download.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// The tokenizer and its chat template.
    Tokenizer,
    /// The weight files alone, of any architecture.
    Parameters,
    /// All that it takes to run.
    Weights,
    /// A LoRA adapter in PEFT's format.
    Adapter,
}

/// Whether `text` has the form `owner/name` or `owner/name:TAG`.
pub fn is_id(text: &str) -> bool {
    Id::parse(text).is_some()
}

/// Brings what is needed of a model into the cache, and gives its folder or, for an id with a tag, that one file.
///
/// A complete cached copy is used when the hub cannot say what is newest. `progress` is called on this thread many
/// times a second, also while nothing arrives (with a `total` of 0 outside a file); its error ends the download.
pub fn fetch(
    id: &str,
    revision: Option<&str>,
    needs: Needs,
    progress: &dyn Fn(Progress) -> Result<()>,
) -> Result<PathBuf> {
    let id = Id::parse(id).ok_or_else(|| error!(InvalidArgument, "{id:?} is not a hub id such as owner/name"))?;
    let revision = revision.unwrap_or("main");
    ensure!(
        id::is_plain_path(revision),
        InvalidArgument,
        "revision is {revision:?}, but must be a branch, tag or commit"
    );
    let environment = Environment::read()?;
    let cache = Cache::new(&environment.cache, id.repository);

    let cached = Snapshot::cached(&cache, id.repository, revision).and_then(|snapshot| select(&snapshot, &id, needs));
    if environment.offline {
        return cached.map_err(|error| match error.kind() {
            ErrorKind::Unavailable => error!(Unavailable, "{error}, and HF_HUB_OFFLINE forbids downloading; unset it"),
            _ => error,
        });
    }
    if cached.is_ok() && id::is_commit(revision) {
        return cached;
    }

    let api = Api::new(&environment, id.repository, progress);
    let commit = match api.resolve(revision, cached.is_ok())? {
        Ok(commit) => commit,
        Err(error) => return cached.map_err(|_| error),
    };
    let snapshot = match Snapshot::remote(&cache, &api, &commit) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Snapshot::remote(&cache, &api, &api.served_commit(revision)?.ok_or(error)?)?
        }
        other => other?,
    };
    let path = select(&snapshot, &id, needs)?;
    // Last, so that an interrupted update leaves the previous version usable offline.
    cache.set_commit(revision, snapshot.commit())?;
    Ok(path)
}

/// Gets the files that are needed. The weights come last, once the config is known to be one that runs.
fn select(snapshot: &Snapshot, id: &Id, needs: Needs) -> Result<PathBuf> {
    let repository = id.repository;
    if needs == Needs::Adapter {
        ensure!(id.tag.is_none(), InvalidArgument, "the id of an adapter has no tag; give just {repository}");
        snapshot.get(Lora::CONFIG)?;
        Lora::check_folder(snapshot.folder())?;
        return snapshot.get(Lora::WEIGHTS).map(|_| snapshot.folder().to_owned());
    }
    let ggufs = gguf::models(snapshot.names());
    if let Some(tag) = id.tag {
        if onnx::is_model(tag) {
            return onnx::get(snapshot, repository, tag);
        }
        let parts = gguf::choose(&ggufs, repository, tag)?;
        let mut paths = parts.iter().map(|part| snapshot.get(part)).collect::<Result<Vec<_>>>()?;
        return Ok(paths.swap_remove(0));
    }

    let essential = match needs {
        Needs::Tokenizer => vocabulary_files(snapshot).next().unwrap_or(TOKENIZER),
        _ if snapshot.has(SHARD_INDEX) => SHARD_INDEX,
        _ => WEIGHTS,
    };
    if !snapshot.has(essential) && !ggufs.is_empty() {
        bail!(InvalidArgument, "{repository} holds GGUF files; name one of: {}", gguf::choices(&ggufs, repository));
    }
    if needs == Needs::Weights {
        if !snapshot.has(essential) && snapshot.names().any(onnx::is_model) {
            let choices = onnx::choices(snapshot, repository);
            bail!(InvalidArgument, "{repository} has no {essential}, but ONNX files that open as modules: {choices}");
        }
        ensure!(
            snapshot.has(essential) || !snapshot.names().any(|name| name.starts_with("pytorch_model")),
            NotFound,
            "{repository} has no {essential}, only a PyTorch pickle, which could run code; if a pull request adds \
             safetensors, give the revision \"refs/pr/N\", or else save the model with transformers"
        );
        snapshot.get(CONFIG)?;
        hotshoe_models::check_folder(snapshot.folder())?;
    }
    if needs != Needs::Parameters {
        let beside = Tokenizer::FILES.iter().copied().chain([GENERATION_CONFIG]).filter(|name| snapshot.has(name));
        for name in beside.chain(vocabulary_files(snapshot)) {
            snapshot.get(name)?;
        }
    }
    if needs == Needs::Weights {
        pipeline::get(snapshot)?;
    }
    let path = snapshot.get(essential)?;
    if essential == SHARD_INDEX {
        for shard in shard_names(&path)? {
            snapshot.get(&shard)?;
        }
    }
    Ok(snapshot.folder().to_owned())
}

/// `tokenizer.json` or, where the repository has none, the older files that it has.
fn vocabulary_files(snapshot: &Snapshot) -> impl Iterator<Item = &'static str> {
    let names = if snapshot.has(TOKENIZER) { &[TOKENIZER] } else { Tokenizer::OLDER_FILES };
    names.iter().copied().filter(|name| snapshot.has(name))
}

/// The files that a shard index names, each once.
fn shard_names(path: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: HashMap<String, String>,
    }

    let text = fs::read_to_string(path).map_err(|error| Error::io(path, error))?;
    let index: Index = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| error!(Malformed, "{} is not a shard index: {error}", path.display()))?;
    Ok(index.weight_map.into_values().collect())
}
