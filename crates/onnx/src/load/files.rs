//! The model's file, and the files beside it that hold its external data.

use std::{
    collections::HashMap,
    path::{Component, Path, PathBuf},
};

use hotshoe_params::{FileReading, FileStamp};
use hotshoe_runtime::Origin;
use hotshoe_tensor::{Error, Result, Storage, ensure, error};
use prost::{Message, bytes::Bytes, decode_length_delimiter};

use super::proto;

pub(super) struct Files<'p> {
    path: &'p Path,
    reading: FileReading<'p>,
    contents: Storage,
    /// By real path.
    external: HashMap<PathBuf, Storage>,
    /// Of each file that has been opened.
    stamps: Vec<FileStamp>,
}

/// Lets the decoder lend out parts of the file in place of copies.
struct Lender(Storage);

impl AsRef<[u8]> for Lender {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl<'p> Files<'p> {
    pub fn open(path: &'p Path, reading: FileReading<'p>) -> Result<Self> {
        let mut stamps = Vec::new();
        let contents = hotshoe_params::read_file(path, reading, &mut stamps)?;
        Ok(Self { path, reading, contents, external: HashMap::new(), stamps })
    }

    /// The model's file, and the external ones that have been read so far.
    pub fn origin(&self) -> Origin {
        Origin::new(Some(self.path), self.stamps.clone()).deriving_weights()
    }

    /// The size of the model's own file.
    pub fn len(&self) -> usize {
        self.contents.len()
    }

    pub fn decode(&self) -> Result<proto::Model> {
        proto::Model::decode(Bytes::from_owner(Lender(self.contents.clone()))).map_err(|cause| {
            match claimed_len(self.contents.bytes()) {
                Some(wanted) => truncated("the model", wanted, self.len()),
                None => error!(Malformed, "this is not an ONNX model, or it is damaged ({cause})"),
            }
        })
    }

    /// The part of the file that [`decode`](Self::decode) lent as `bytes`, which are not empty.
    pub fn lent(&self, bytes: &Bytes) -> Result<Storage> {
        let start = bytes.as_ptr().addr().wrapping_sub(self.contents.bytes().as_ptr().addr());
        self.contents.slice(start..start.saturating_add(bytes.len()))
    }

    /// The `len` bytes that a tensor's `external_data` points to.
    pub fn external(&mut self, entries: &[proto::Pair], len: usize) -> Result<Storage> {
        let find = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key: &str| {
            let text = find(key).unwrap_or("0");
            text.parse::<usize>()
                .map_err(|_| error!(Malformed, "its external data has the {key} `{text}`, not a number"))
        };
        let location = find("location").ok_or_else(|| error!(Malformed, "its external data has no location"))?;
        let (offset, length) = (number("offset")?, number("length")?);
        ensure!(length == len || length == 0, Malformed, "its external data has {length} bytes, but must have {len}");

        let path = self.locate(location)?;
        let contents = match self.external.get(&path) {
            Some(contents) => contents.clone(),
            None => hotshoe_params::read_file(&path, self.reading, &mut self.stamps)?,
        };
        self.external.insert(path, contents.clone());
        let end = offset.saturating_add(len);
        contents.slice(offset..end).map_err(|_| truncated("the tensor", end, contents.len()).within(location))
    }

    /// The real path of `location`, which starts beside the model's path as it was given.
    ///
    /// In the hub's cache both the model and its data are links into one folder of blobs, so a link may lead into the
    /// folder of the model's real path too. It may lead nowhere else: a model must not read its user's other files.
    fn locate(&self, location: &str) -> Result<PathBuf> {
        let outside = || error!(Malformed, "its external data is at `{location}`, outside the model's folder");
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let real = |path: &Path| path.canonicalize().map_err(|error| Error::io(path, error));
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let target = real(&folder.join(location)).map_err(|error| error.within("its external data"))?;
        let is_inside = target.starts_with(real(folder)?)
            || real(self.path)?.parent().is_some_and(|real_folder| target.starts_with(real_folder));
        if is_inside { Ok(target) } else { Err(outside()) }
    }
}

fn truncated(what: &str, wanted: usize, found: usize) -> Error {
    error!(Malformed, "the file is truncated: {what} needs {wanted} bytes, but it has {found}; download it again")
}

/// Where a field ends that runs past the end of `file`, if that starts as a model does, with its IR version.
fn claimed_len(file: &[u8]) -> Option<usize> {
    const IR_VERSION: u8 = 1 << 3;
    const VARINT: usize = 0;
    const DELIMITED: usize = 2;
    let mut rest = Some(file).filter(|file| file.starts_with(&[IR_VERSION]))?;
    loop {
        let (key, value) = (decode_length_delimiter(&mut rest).ok()?, decode_length_delimiter(&mut rest).ok()?);
        match key & 7 {
            VARINT => {}
            DELIMITED if value > rest.len() => return value.checked_add(file.len() - rest.len()),
            DELIMITED => rest = &rest[value..],
            _ => return None,
        }
    }
}
