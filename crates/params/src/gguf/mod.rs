//! GGUF: a header of typed metadata and tensor descriptions, then aligned data; in one file or split over several.

mod cursor;
pub(crate) mod header;

use std::path::{Path, PathBuf};

use hotshoe_tensor::{Result, Storage, Tensor, bail, ensure, error};

use self::header::{Header, dtype_of};
use crate::{
    Entry, Metadata, OpaqueType, ParameterIndex,
    file::{WeightFile, check_shard_exists, truncated},
    load::Request,
};

pub(crate) const MAGIC: &[u8] = b"GGUF";

pub(crate) const ALIGNMENT_KEY: &str = "general.alignment";
pub(crate) const DEFAULT_ALIGNMENT: u32 = 32;

/// Indexes `file` or, if it is one shard of several, the whole set beside `path`.
pub(crate) fn load(file: &WeightFile, path: Option<&Path>) -> Result<ParameterIndex> {
    let contents = file.contents()?;
    let header = Header::parse(contents.bytes()).map_err(|error| file.blame(error))?;
    let shard = Shard::of(&header.metadata).map_err(|error| file.blame(error))?;
    match path {
        _ if shard.count == 1 => file.adopt(index_file(header, &contents, None), &contents),
        Some(path) => {
            drop(contents);
            load_shards(path, shard, file.request)
        }
        None => {
            Err(file.blame(error!(InvalidArgument, "this is {shard}; give its path, so that the others can be found")))
        }
    }
}

/// A file's place in a split model.
#[derive(Clone, Copy, PartialEq)]
struct Shard {
    /// From 1, as in file names.
    number: u32,
    count: u32,
}

impl Shard {
    fn of(metadata: &Metadata) -> Result<Self> {
        // A file merged from shards keeps the key, with a count of 0.
        let count = metadata.integer::<u16>("split.count")?.unwrap_or(1).max(1);
        let ordinal = metadata.integer::<u16>("split.no")?.unwrap_or(0);
        ensure!(ordinal < count, Malformed, "split.no is {ordinal}, but must be less than split.count, {count}");
        Ok(Self { number: u32::from(ordinal) + 1, count: count.into() })
    }

    fn suffix(self) -> String {
        format!("-{:05}-of-{:05}.gguf", self.number, self.count)
    }

    /// The paths of the whole set, if `path` is named as this shard should be.
    fn siblings(self, path: &Path) -> Option<Vec<PathBuf>> {
        let stem = path.file_name()?.to_str()?.strip_suffix(&self.suffix())?;
        Some(
            (1..=self.count)
                .map(|number| path.with_file_name(stem.to_owned() + &Self { number, ..self }.suffix()))
                .collect(),
        )
    }
}

impl std::fmt::Display for Shard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "shard {} of {}", self.number, self.count)
    }
}

fn load_shards(path: &Path, given: Shard, request: Request) -> Result<ParameterIndex> {
    // The path as given comes first: in the hub's cache, each shard is a link to a file named by its hash.
    let Some(paths) = given.siblings(path).or_else(|| given.siblings(&path.canonicalize().ok()?)) else {
        let (path, suffix) = (path.display(), given.suffix());
        bail!(InvalidArgument, "{path}: this is {given}, so its name must end in {suffix} for the others to be found")
    };
    paths.iter().try_for_each(|shard| check_shard_exists(shard, path))?;

    let mut whole = ParameterIndex::new();
    for (number, path) in (1..).zip(&paths) {
        let file = WeightFile::open(path, request)?;
        let shard = file.index(|contents| {
            let header = Header::parse(contents.bytes())?;
            let (found, wanted) = (Shard::of(&header.metadata)?, Shard { number, ..given });
            ensure!(found == wanted, Malformed, "this is {found}, but its name says {wanted}");
            index_file(header, contents, declared_alignment(&whole.metadata)?)
        })?;
        whole.metadata.merge(shard.metadata);
        whole.files.extend(shard.files);
        for (name, entry) in shard.entries {
            insert_once(&mut whole, name, entry).map_err(|error| file.blame(error))?;
        }
    }

    check_tensor_count(&whole).map_err(|error| error.within(path.display()))?;
    Ok(whole)
}

fn check_tensor_count(whole: &ParameterIndex) -> Result<()> {
    let found = whole.len();
    let wanted = whole.metadata.integer("split.tensors.count")?.unwrap_or(found);
    ensure!(found == wanted, Malformed, "the shards hold {found} tensors, but split.tensors.count is {wanted}");
    Ok(())
}

/// Lends each tensor of one file its bytes. `inherited` is the alignment that an earlier shard declared.
fn index_file(header: Header, file: &Storage, inherited: Option<u32>) -> Result<ParameterIndex> {
    let data_len = header.data_len()?;
    let padded = |len: usize, alignment: u32| (len as u128).next_multiple_of(alignment.into());
    // Writers declare an alignment in the first shard only. Some pad the later shards to it and some to the default,
    // which the offsets and the file's length tell apart.
    let fits_default = padded(header.len, DEFAULT_ALIGNMENT) + padded(data_len, DEFAULT_ALIGNMENT)
        == file.len() as u128
        && header.tensors.iter().all(|tensor| tensor.range.start.is_multiple_of(DEFAULT_ALIGNMENT as usize));
    let inherited = inherited.filter(|_| !fits_default);
    let alignment = declared_alignment(&header.metadata)?.or(inherited).unwrap_or(DEFAULT_ALIGNMENT);

    let data_start = padded(header.len, alignment);
    let wanted = data_start + data_len as u128;
    // A file with no tensors, such as a vocabulary, may end without padding.
    if wanted > file.len() as u128 && !header.tensors.is_empty() {
        return Err(truncated("its data", wanted, file.len()));
    }

    let mut starts: Vec<_> = header.tensors.iter().map(|tensor| tensor.range.start).collect();
    starts.sort_unstable();
    let mut index = ParameterIndex { metadata: header.metadata, ..ParameterIndex::new() };
    for tensor in header.tensors {
        let (name, offset) = (tensor.name, tensor.range.start);
        ensure!(
            offset.is_multiple_of(alignment as usize),
            Malformed,
            "tensor {name:?} is at offset {offset}, which is not a multiple of the alignment, {alignment}"
        );
        let data = file.slice(data_start as usize..file.len())?;
        let entry = match dtype_of(tensor.code) {
            Some(dtype) => Entry::from_tensor(Tensor::from_storage(dtype, &tensor.shape, data.slice(tensor.range)?)?),
            None => {
                // Its size is not known, so it takes all up to the next tensor, padding included.
                let next = starts.get(starts.partition_point(|&start| start <= offset));
                let end = if tensor.range.is_empty() { offset } else { next.copied().unwrap_or(data.len()) };
                let (name, gguf_id) = (format!("gguf_type_{}", tensor.code), Some(tensor.code));
                Entry::opaque(data.slice(offset..end)?, OpaqueType { name, gguf_id, shape: tensor.shape })
            }
        };
        insert_once(&mut index, name, entry)?;
    }
    Ok(index)
}

fn declared_alignment(metadata: &Metadata) -> Result<Option<u32>> {
    let Some(alignment) = metadata.integer::<u32>(ALIGNMENT_KEY)? else { return Ok(None) };
    ensure!(alignment.is_power_of_two(), Malformed, "{ALIGNMENT_KEY} is {alignment}, but must be a power of two");
    Ok(Some(alignment))
}

fn insert_once(index: &mut ParameterIndex, name: String, entry: Entry) -> Result<()> {
    ensure!(!index.contains(&name), Malformed, "tensor {name:?} appears twice");
    index.entries.insert(name, entry);
    Ok(())
}
