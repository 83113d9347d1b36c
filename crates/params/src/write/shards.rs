//! Writes safetensors shards and their index, named as Hugging Face names them.

use std::path::{Path, PathBuf};

use hotshoe_tensor::{Result, bail, ensure};
use serde_json::{Map, json};

use super::{
    Layout, Meter,
    aside::{check_replaceable, remove_if_present},
    safetensors,
};
use crate::{Entry, ParameterIndex, read_json};

const SUFFIX: &str = ".safetensors";
const INDEX_SUFFIX: &str = ".safetensors.index.json";
const DEFAULT_MAX_SHARD_SIZE: u64 = 5_000_000_000;
/// The names have room for five digits.
const MAX_SHARDS: usize = 99_999;

pub(crate) fn is_index_path(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(INDEX_SUFFIX.as_bytes())
}

/// The files of one model, which replace those of the same stem in their folder.
pub(crate) struct ShardSet<'a> {
    stem: String,
    index_path: PathBuf,
    files: Vec<(PathBuf, Layout<'a>)>,
    /// `None` if the model is one plain file.
    index: Option<Layout<'a>>,
    /// The path given, if the shards take its place.
    replaced: Option<PathBuf>,
}

impl<'a> ShardSet<'a> {
    /// `path` is the index, or else the plain file that a model which fits one shard becomes.
    pub(crate) fn of(index: &'a ParameterIndex, path: &Path, max_size: Option<u64>) -> Result<Self> {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let Some(stem) = name.strip_suffix(INDEX_SUFFIX).or(name.strip_suffix(SUFFIX)) else {
            bail!(
                InvalidArgument,
                "to name the shards, the file's name must be UTF-8 and end in {SUFFIX} or {INDEX_SUFFIX}"
            )
        };
        let index_path = path.with_file_name(format!("{stem}{INDEX_SUFFIX}"));
        let mut set = Self { stem: stem.into(), index_path, files: Vec::new(), index: None, replaced: None };
        let groups = group(index, max_size.unwrap_or(DEFAULT_MAX_SHARD_SIZE))?;
        if groups.len() == 1 && !is_index_path(path) {
            set.files.push((path.into(), safetensors::layout(index.iter(), index.metadata())?));
            return Ok(set);
        }

        let mut weight_map = Map::new();
        for (number, group) in (1..).zip(&groups) {
            let name = format!("{stem}-{number:05}-of-{:05}{SUFFIX}", groups.len());
            weight_map.extend(group.iter().map(|&(key, _)| (key.into(), name.as_str().into())));
            set.files.push((path.with_file_name(name), safetensors::layout(group.iter().copied(), index.metadata())?));
        }
        let total_size: u64 = index.iter().map(|(_, entry)| entry.length() as u64).sum();
        let json = json!({"metadata": {"total_size": total_size}, "weight_map": weight_map});
        set.index.insert(Layout::default()).bytes(format!("{json:#}\n").into_bytes());
        set.replaced = (!is_index_path(path)).then(|| path.into());
        Ok(set)
    }

    /// Nothing changes until every file is complete. The old index then goes first and the new one comes last, so at no
    /// moment does an index name a mixture of old and new shards.
    pub(crate) fn write(&self, meter: &Meter) -> Result<()> {
        for path in self.files.iter().map(|(path, _)| path).chain([&self.index_path]).chain(&self.replaced) {
            check_replaceable(path)?;
        }
        let files = self.files.iter().map(|(path, layout)| layout.write_aside(path, meter));
        let files = files.collect::<Result<Vec<_>>>()?;
        let index = self.index.as_ref().map(|layout| layout.write_aside(&self.index_path, meter)).transpose()?;
        let stale = self.stale_shards();

        if let Some(index) = &index {
            index.remove_old()?;
        }
        files.into_iter().try_for_each(|file| file.commit())?;
        index.map_or_else(|| remove_if_present(&self.index_path), |index| index.commit())?;
        self.replaced.iter().chain(&stale).try_for_each(|path| remove_if_present(path))
    }

    /// The shards of this stem that the old index names, and that no new one replaces.
    fn stale_shards(&self) -> Vec<PathBuf> {
        let old = read_json(&self.index_path).unwrap_or_default();
        let names = old["weight_map"].as_object().into_iter().flat_map(Map::values).filter_map(|name| name.as_str());
        let names: std::collections::BTreeSet<_> = names.filter(|name| self.is_shard_name(name)).collect();
        let paths = names.into_iter().map(|name| self.index_path.with_file_name(name));
        paths.filter(|path| self.files.iter().all(|(new, _)| new != path)).collect()
    }

    fn is_shard_name(&self, name: &str) -> bool {
        let numbers = || name.strip_prefix(&self.stem)?.strip_prefix('-')?.strip_suffix(SUFFIX)?.split_once("-of-");
        numbers().is_some_and(|(number, count)| number.parse::<u32>().is_ok() && count.parse::<u32>().is_ok())
    }
}

/// Fills one shard after another, in order. An entry that is larger than `max_size` gets one to itself.
fn group(index: &ParameterIndex, max_size: u64) -> Result<Vec<Vec<(&str, &Entry)>>> {
    ensure!(max_size > 0, InvalidArgument, "max_shard_size is 0, but must be at least 1");
    let (mut groups, mut group, mut size) = (Vec::new(), Vec::new(), 0);
    for (key, entry) in index.iter() {
        let len = entry.length() as u64;
        if size + len > max_size && !group.is_empty() {
            groups.push(std::mem::take(&mut group));
            size = 0;
        }
        group.push((key, entry));
        size += len;
    }
    groups.push(group);
    let count = groups.len();
    ensure!(
        count <= MAX_SHARDS,
        InvalidArgument,
        "max_shard_size is {max_size}, which makes {count} shards, over the limit of {MAX_SHARDS}"
    );
    Ok(groups)
}
