//! Hugging Face folders, and the index file that spreads a model over safetensors shards.

use std::{
    fs,
    path::{Component, Path},
};

use hotshoe_tensor::{Error, Result, bail, ensure, error};
use indexmap::{IndexMap, map::Entry::Vacant};

use crate::{
    Access, FileHandle, ParameterIndex,
    file::{WeightFile, check_shard_exists},
    load::Request,
    read_json, safetensors,
};

const SHARD_INDEX: &str = "model.safetensors.index.json";
const SINGLE_FILE: &str = "model.safetensors";

pub(crate) fn load(folder: &Path, request: Request) -> Result<ParameterIndex> {
    let names = file_names(folder).map_err(|error| Error::io(folder, error))?;
    if names.iter().any(|name| name == SHARD_INDEX) {
        load_shards(&folder.join(SHARD_INDEX), request)
    } else if names.iter().any(|name| name == SINGLE_FILE) {
        WeightFile::open(&folder.join(SINGLE_FILE), request)?.index(safetensors::parse)
    } else {
        Err(no_weights(&names).within(folder.display()))
    }
}

/// Takes each tensor from the shard that `weight_map` names. Whatever else a shard holds is stale, and left out.
pub(crate) fn load_shards(path: &Path, request: Request) -> Result<ParameterIndex> {
    let stamp = FileHandle::open(path, Access::READ).and_then(|file| file.stamp());
    let json = read_json(path)?;
    let weight_map = weight_map(&json).map_err(|error| error.within(path.display()))?;
    let mut shards = IndexMap::new();
    let mut index = ParameterIndex::new();
    for (key, name) in weight_map {
        let shard_path = path.with_file_name(name);
        if let Vacant(slot) = shards.entry(name) {
            check_shard_exists(&shard_path, path)?;
            slot.insert(WeightFile::open(&shard_path, request)?.index(safetensors::parse)?);
        }
        let entry = shards[name].get(key).ok_or_else(|| {
            error!(
                Malformed,
                "{}: there is no tensor {key:?} here, though {} says so",
                shard_path.display(),
                path.display()
            )
        })?;
        index.entries.insert(key.into(), entry.clone());
    }
    index.files.extend(stamp?);
    for shard in shards.into_values() {
        index.metadata.merge(shard.metadata);
        index.files.extend(shard.files);
    }
    Ok(index)
}

/// Pairs of a tensor's name and its shard's.
fn weight_map(json: &serde_json::Value) -> Result<Vec<(&str, &str)>> {
    let Some(map) = json["weight_map"].as_object() else {
        bail!(Malformed, "this is not a shard index, as it has no \"weight_map\" object; give the model's folder")
    };
    let mut pairs = Vec::new();
    for (key, shard) in map {
        let name = shard.as_str().unwrap_or_default();
        let stays_inside =
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(
            !name.is_empty() && stays_inside,
            Malformed,
            "weight_map puts {key:?} in {shard}, which is not a file in its folder"
        );
        pairs.push((key.as_str(), name));
    }
    Ok(pairs)
}

fn file_names(folder: &Path) -> std::io::Result<Vec<String>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<std::io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// Explains what a folder holds in place of the weights wanted.
fn no_weights(names: &[String]) -> Error {
    let find = |endings: &[&str]| {
        names.iter().find(|name| *name != "training_args.bin" && endings.iter().any(|ending| name.ends_with(ending)))
    };
    let lacks = format!("the folder has neither {SINGLE_FILE} nor {SHARD_INDEX}");
    if let Some(name) = find(&[".safetensors"]) {
        error!(NotFound, "{lacks}; it has {name}, so the download may be incomplete")
    } else if let Some(name) = find(&[".gguf"]) {
        error!(NotFound, "{lacks}; to open a GGUF file such as {name}, give its own path")
    } else if let Some(name) = find(&[".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack"]) {
        error!(Unsupported, "{lacks}, and the format of {name} is not supported; save the model again as safetensors")
    } else {
        error!(NotFound, "{lacks}")
    }
}
