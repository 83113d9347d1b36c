//! npy, NumPy's file of one array: a header in Python's syntax, then the elements.

pub(crate) mod header;

use std::path::Path;

use hotshoe_tensor::{DType, Memory, Result, Storage, Tensor, bail, ensure, strides};

pub(crate) use self::header::Header;
use crate::{
    Entry, LoadOptions, OpaqueType, ParameterIndex,
    file::{WeightFile, truncated},
    load::Request,
};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// Indexes the array under `key`. As in NumPy, whatever follows it in the file is not read.
pub(crate) fn parse(file: &Storage, key: &str) -> Result<ParameterIndex> {
    let (header, data) = split(file)?;
    let mut index = ParameterIndex::new();
    index.insert(key, header.entry(data)?);
    Ok(index)
}

/// The array of an npy file: read-only if it is mapped, and otherwise the caller's own to write.
///
/// `dtype` names what opaque elements are, and must agree with any others. An error from `interrupt` ends the work.
pub fn load_npy(path: &Path, mmap: bool, dtype: Option<DType>, interrupt: &dyn Fn() -> Result<()>) -> Result<Tensor> {
    let file = WeightFile::open(path, Request { options: LoadOptions::default().mmap(mmap), interrupt })?;
    parse_tensor(&file.contents()?, dtype).map_err(|error| file.blame(error))
}

fn parse_tensor(file: &Storage, dtype: Option<DType>) -> Result<Tensor> {
    let (mut header, data) = split(file)?;
    let (stored, size) = (header.dtype, header.dtype.block_bytes());
    match (header.opaque, dtype) {
        (Some(name), None) => bail!(
            InvalidArgument,
            "the elements are opaque bytes ({name:?}), as NumPy saves bfloat16 and float8; give the dtype that they have"
        ),
        (Some(name), Some(dtype)) => {
            ensure!(
                !dtype.is_quantized() && dtype.block_bytes() == size,
                InvalidArgument,
                "dtype is {dtype}, but must be a type of {size}-byte elements, as the file holds {name:?}"
            );
            header.dtype = dtype;
        }
        (None, Some(dtype)) => ensure!(
            dtype == stored,
            InvalidArgument,
            "dtype is {dtype}, but the file holds {stored}; dtype only names opaque bytes, so cast with to() afterwards"
        ),
        (None, None) => {}
    }
    header.tensor(data)
}

/// The header and the elements.
fn split(file: &Storage) -> Result<(Header, Storage)> {
    let header = Header::parse(file.bytes())?;
    let end = header.len + header.data_len;
    let data = file.slice(header.len..end).map_err(|_| truncated("its data", end, file.len()))?;
    Ok((header, data))
}

impl Header {
    /// An entry that lends `data`, unless its bytes have to be swapped.
    pub(crate) fn entry(self, data: Storage) -> Result<Entry> {
        if self.big_endian || self.opaque.is_some() {
            return self.deferred_entry(move || Ok(data.clone()));
        }
        self.tensor(data).map(Entry::from_tensor)
    }

    /// An entry that calls `data` when its elements are needed. Opaque ones are needed at once.
    pub(crate) fn deferred_entry(self, data: impl Fn() -> Result<Storage> + Send + Sync + 'static) -> Result<Entry> {
        let Some(name) = self.opaque else {
            return Entry::computed(self.dtype, &self.shape.clone(), move || self.tensor(data()?));
        };
        let bytes = self.tensor(data()?)?.contiguous()?.storage()?;
        Ok(Entry::opaque(bytes, OpaqueType { name: name.into(), gguf_id: None, shape: self.shape }))
    }

    /// A view of `data`, or of a copy in our byte order.
    fn tensor(&self, data: Storage) -> Result<Tensor> {
        let data = if self.big_endian { swap_bytes(&data, self.dtype.block_bytes())? } else { data };
        if !self.column_major {
            return Tensor::from_storage(self.dtype, &self.shape, data);
        }
        let transposed: Vec<_> = self.shape.iter().rev().copied().collect();
        let mut strides = strides::row_major(self.dtype, &transposed)?;
        strides.reverse();
        Tensor::strided(self.dtype, &self.shape, &strides, Memory::Host(data), 0)
    }
}

fn swap_bytes(data: &Storage, element_size: usize) -> Result<Storage> {
    fn swap<const N: usize>(from: &[u8], to: &mut [u8]) {
        for (from, to) in from.as_chunks::<N>().0.iter().zip(to.as_chunks_mut::<N>().0) {
            *to = std::array::from_fn(|byte| from[N - 1 - byte]);
        }
    }
    Storage::filled(data.len(), |swapped| {
        match element_size {
            2 => swap::<2>(data.bytes(), swapped),
            4 => swap::<4>(data.bytes(), swapped),
            _ => swap::<8>(data.bytes(), swapped),
        }
        data.release_pages();
        Ok(())
    })
}
