//! npz: a zip archive with an npy file for each array, stored or deflated.

use std::{
    io::{Cursor, Read},
    ops::Range,
};

use hotshoe_tensor::{Error, Result, Storage, bail, ensure, error};
use zip::{CompressionMethod, ZipArchive};

use crate::{
    Entry, ParameterIndex,
    npy::{self, Header, header::PREFIX_LEN},
};

/// The start of every zip record. The first one is a member or, in an empty archive, the end of the directory.
pub(crate) const MAGIC: &[u8] = b"PK";
pub(crate) const MAX_MEMBERS: usize = 1 << 20;
/// At its best, deflate spends two bits on 258 bytes.
const MAX_DEFLATE_RATIO: u64 = 1032;

/// Clones share the directory, and each has its own position.
type Archive = ZipArchive<Cursor<File>>;

#[derive(Clone)]
struct File(Storage);

impl AsRef<[u8]> for File {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

struct Member {
    number: usize,
    name: String,
    /// Its bytes in the file.
    range: Range<usize>,
    /// What the directory says it inflates to, if it is compressed.
    inflated_len: Option<u64>,
}

/// Indexes each member under its name, without `.npy`. A compressed one is inflated whenever it is read.
pub(crate) fn parse(file: &Storage) -> Result<ParameterIndex> {
    let mut archive = open(file)?;
    let mut members = Vec::new();
    for number in 0..archive.len() {
        let name = archive.by_index_data(number).and_then(|member| Ok(member.name()?.into_owned()));
        let name = name.map_err(|error| damaged(error).within(format_args!("member {number}")))?;
        ensure!(
            name.rsplit('/').next() != Some("data.pkl"),
            Unsupported,
            "this is a PyTorch checkpoint, which is a pickle; save the model again as safetensors"
        );
        if !name.ends_with('/') {
            members.push(locate(&mut archive, number, &name, file.len()).map_err(|error| blame(&name, error))?);
        }
    }
    check_disjoint(&members)?;

    let mut index = ParameterIndex::new();
    for member in &members {
        let entry = match member.inflated_len {
            Some(len) => deflated_entry(archive.clone(), member, len),
            None => stored_entry(&file.slice(member.range.clone())?),
        };
        let key = member.name.strip_suffix(".npy").unwrap_or(&member.name);
        ensure!(!index.contains(key), Malformed, "two members hold the array {key:?}");
        index.insert(key, entry.map_err(|error| blame(&member.name, error))?);
    }
    Ok(index)
}

fn open(file: &Storage) -> Result<Archive> {
    let start = &file.bytes()[..file.len().min(8)];
    ensure!(!start.starts_with(npy::MAGIC), Malformed, "this is an npy file, not an npz archive; name it *.npy");
    ensure!(
        start.starts_with(MAGIC) || MAGIC.starts_with(start),
        Malformed,
        "this is not an npz archive: it starts with \"{}\", not \"PK\"",
        start.escape_ascii()
    );
    let archive = ZipArchive::new(Cursor::new(File(file.clone()))).map_err(|error| {
        error!(Malformed, "cannot read the directory at its end ({error}); the file is truncated or damaged")
    })?;
    let count = archive.len();
    ensure!(count <= MAX_MEMBERS, Malformed, "the archive has {count} members, over the limit of {MAX_MEMBERS}");
    ensure!(!archive.has_duplicate_names(), Malformed, "two members of the archive have the same name");
    Ok(archive)
}

fn locate(archive: &mut Archive, number: usize, name: &str, file_len: usize) -> Result<Member> {
    let member = archive.by_index_raw(number).map_err(damaged)?;
    ensure!(!member.encrypted(), Unsupported, "it is encrypted; save the archive without a password");
    let (start, len) = (member.data_start().unwrap_or(u64::MAX), member.compressed_size());
    let Some(end) = start.checked_add(len).filter(|&end| end <= file_len as u64) else {
        bail!(Malformed, "its {len} bytes at offset {start} run past the end of the file, at {file_len}")
    };
    let inflated_len = match member.compression() {
        CompressionMethod::Stored => None,
        CompressionMethod::Deflated => Some(member.size()),
        other => bail!(Unsupported, "it is compressed with {other}, but must be stored or deflated, as NumPy does"),
    };
    Ok(Member { number, name: name.into(), range: start as usize..end as usize, inflated_len })
}

/// Members that shared their bytes would let a small file stand for any amount of data.
fn check_disjoint(members: &[Member]) -> Result<()> {
    let mut sorted: Vec<_> = members.iter().collect();
    sorted.sort_by_key(|member| member.range.start);
    for [first, second] in sorted.array_windows() {
        let (end, start) = (first.range.end, second.range.start);
        ensure!(
            end <= start,
            Malformed,
            "member {:?} starts at offset {start}, and so overlaps {:?}, which ends at {end}",
            second.name,
            first.name
        );
    }
    Ok(())
}

fn stored_entry(member: &Storage) -> Result<Entry> {
    let header = Header::parse(member.bytes())?;
    check_len(&header, member.len() as u64)?;
    let data = member.slice(header.len..member.len())?;
    header.entry(data)
}

fn deflated_entry(archive: Archive, member: &Member, inflated_len: u64) -> Result<Entry> {
    let (number, name, deflated_len) = (member.number, member.name.clone(), member.range.len() as u64);
    ensure!(
        inflated_len / MAX_DEFLATE_RATIO <= deflated_len,
        Malformed,
        "it claims to inflate to {inflated_len} bytes, which {deflated_len} bytes cannot"
    );
    let header = read_header(&mut archive.clone().by_index(number).map_err(damaged)?)?;
    check_len(&header, inflated_len)?;
    let len = header.data_len;
    let inflate = move || {
        let mut archive = archive.clone();
        let mut member = archive.by_index(number).map_err(damaged)?;
        read_header(&mut member)?;
        let data = Storage::filled(len, |data| member.read_exact(data).map_err(damaged))?;
        // Reaching the end is also what verifies the checksum.
        ensure!(member.read(&mut [0]).map_err(damaged)? == 0, Malformed, "it inflates past its {inflated_len} bytes");
        Ok(data)
    };
    header.deferred_entry(move || inflate().map_err(|error| blame(&name, error)))
}

/// Reads no further than the header's end.
fn read_header(member: &mut impl Read) -> Result<Header> {
    let mut start = Vec::new();
    member.take(PREFIX_LEN as u64).read_to_end(&mut start).map_err(damaged)?;
    let rest = Header::locate(&start)?.end.saturating_sub(start.len());
    member.take(rest as u64).read_to_end(&mut start).map_err(damaged)?;
    Header::parse(&start)
}

fn check_len(header: &Header, found: u64) -> Result<()> {
    let wanted = (header.len + header.data_len) as u64;
    ensure!(found == wanted, Malformed, "it has {found} bytes, but its header describes {wanted}");
    Ok(())
}

fn damaged(error: impl std::fmt::Display) -> Error {
    error!(Malformed, "it is damaged: {error}")
}

fn blame(name: &str, error: Error) -> Error {
    error.within(format_args!("member {name:?}"))
}
