//! Tensors in each of their encodings. Raw and external data stay where they are in their file.

use std::{collections::HashMap, ptr};

use hotshoe_tensor::{DType, Element, Result, Storage, Tensor, bail, ensure, error};

use super::{
    files::Files,
    proto,
    types::{Packed, element_type},
};
use crate::run::elements;

/// The most bytes that a model's sparse tensors may fill out to, together.
const SPARSE_LIMIT: usize = 2 << 30;

pub(super) struct Tensors<'p> {
    pub files: Files<'p>,
    /// By the address of their message, so that the calls of a function share its constants.
    decoded: HashMap<usize, Tensor>,
    sparse_bytes: usize,
}

impl<'p> Tensors<'p> {
    pub fn new(files: Files<'p>) -> Self {
        Self { files, decoded: HashMap::new(), sparse_bytes: 0 }
    }

    /// [`Packed`] integers are widened to bytes.
    pub fn dense(&mut self, message: &'p proto::Tensor) -> Result<Tensor> {
        self.once(message, |tensors| tensors.decode(message))
    }

    /// A dense tensor with zeros where `message` has no element.
    pub fn sparse(&mut self, message: &'p proto::SparseTensor) -> Result<Tensor> {
        self.once(&message.values, |tensors| tensors.fill_out(message))
    }

    fn once(&mut self, key: &'p proto::Tensor, make: impl FnOnce(&mut Self) -> Result<Tensor>) -> Result<Tensor> {
        let key = ptr::from_ref(key).addr();
        let tensor = self.decoded.get(&key).cloned().map_or_else(|| make(self), Ok)?;
        self.decoded.insert(key, tensor.clone());
        Ok(tensor)
    }

    fn decode(&mut self, message: &proto::Tensor) -> Result<Tensor> {
        ensure!(message.segment.is_none(), Unsupported, "tensors that are split into segments are not supported");
        let packed = Packed::of(message.data_type);
        let dtype = packed.map_or_else(|| element_type(message.data_type.into()), |packed| Ok(packed.dtype))?;
        let (shape, len) = shape_and_len(dtype, &message.dims)?;
        let wanted = packed.map_or(len, |packed| len.div_ceil(8 / packed.bits));
        let mut storage = match (message.is_external, message.raw_data.is_empty()) {
            (true, _) if wanted > 0 => self.files.external(&message.external_data, wanted)?,
            (false, false) => self.files.lent(&message.raw_data)?,
            _ => typed_field(message, dtype),
        };
        let (found, name) = (storage.len(), packed.map_or(dtype.name(), |packed| packed.name));
        ensure!(found == wanted, Malformed, "it has {found} bytes, but {name} of shape {shape:?} takes {wanted}");
        if let Some(packed) = packed {
            storage = widen(storage.bytes(), packed, len)?;
        } else if dtype == DType::Bool && storage.bytes().iter().any(|&byte| byte > 1) {
            storage = collect(storage.bytes(), |byte| u8::from(byte != 0));
        }
        Tensor::from_storage(dtype, &shape, storage)
    }

    fn fill_out(&mut self, message: &proto::SparseTensor) -> Result<Tensor> {
        let (values, indices) = (self.decode(&message.values)?, self.decode(&message.indices)?.dense()?);
        let (dtype, width) = (values.dtype(), values.dtype().block_bytes());
        let (shape, len) = shape_and_len(dtype, &message.dims)?;
        self.sparse_bytes = self.sparse_bytes.saturating_add(len);
        ensure!(
            self.sparse_bytes <= SPARSE_LIMIT,
            Unsupported,
            "with its shape {shape:?} the sparse tensors fill out to more than the limit of {SPARSE_LIMIT} bytes"
        );
        // An index is either a place in row-major order or a row of coordinates.
        let bounds = match (values.shape(), indices.shape()) {
            ([count], [rows]) if count == rows => vec![len / width],
            ([count], &[rows, rank]) if *count == rows && rank == shape.len() && rank > 0 => shape.clone(),
            (values, indices) => bail!(Malformed, "its values have shape {values:?}, but its indices {indices:?}"),
        };
        let (indices, values) = (elements::<i64>(&indices)?, values.bytes()?);
        let storage = Storage::filled(len, |out| {
            for (index, value) in indices.chunks(bounds.len()).zip(values.chunks(width)) {
                let place = index.iter().zip(&bounds).try_fold(0, |place, (&index, &bound)| {
                    usize::try_from(index).ok().filter(|&index| index < bound).map(|index| place * bound + index)
                });
                let place = place.ok_or_else(|| error!(Malformed, "its index {index:?} is outside shape {shape:?}"))?;
                out[place * width..][..width].copy_from_slice(value);
            }
            Ok(())
        })?;
        Tensor::from_storage(dtype, &shape, storage)
    }
}

/// The shape, and the size in bytes.
fn shape_and_len(dtype: DType, dims: &[i64]) -> Result<(Vec<usize>, usize)> {
    let shape: Option<Vec<_>> = dims.iter().map(|&size| usize::try_from(size).ok()).collect();
    let checked = shape.and_then(|shape| dtype.byte_len(&shape).ok().map(|len| (shape, len)));
    checked.ok_or_else(|| error!(Malformed, "it has the impossible shape {dims:?}"))
}

/// The bytes of the field that holds elements of `dtype`. Narrow types, floats too, keep their bits in an int32 each.
fn typed_field(message: &proto::Tensor, dtype: DType) -> Storage {
    match (dtype, dtype.block_bytes()) {
        (DType::F32, _) => Storage::from_vec(message.float_data.clone()),
        (DType::F64, _) => Storage::from_vec(message.double_data.clone()),
        (DType::I64, _) => Storage::from_vec(message.int64_data.clone()),
        (DType::U64, _) => Storage::from_vec(message.uint64_data.clone()),
        (DType::U32, _) => collect(&message.uint64_data, |value| value as u32),
        (_, 1) => collect(&message.int32_data, |bits| bits as u8),
        (_, 2) => collect(&message.int32_data, |bits| bits as u16),
        _ => Storage::from_vec(message.int32_data.clone()),
    }
}

fn collect<T: Copy, U: Element>(values: &[T], map: impl Fn(T) -> U) -> Storage {
    Storage::from_vec(values.iter().copied().map(map).collect())
}

fn widen(bytes: &[u8], Packed { bits, dtype, .. }: Packed, count: usize) -> Result<Storage> {
    Storage::filled(count, |out| {
        for (group, &byte) in out.chunks_mut(8 / bits).zip(bytes) {
            for (place, element) in group.iter_mut().enumerate() {
                let top = byte << (8 - bits * (place + 1));
                *element = if dtype == DType::I8 { (top as i8 >> (8 - bits)) as u8 } else { top >> (8 - bits) };
            }
        }
        Ok(())
    })
}
