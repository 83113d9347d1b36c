//! Borrowed contiguous tensors, for arguments and results that the caller owns.

use std::fmt;

use crate::{DType, Element, Error, Result, Storage, Tensor, ensure, error};

/// A borrowed row-major tensor.
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// Views `data`, which must hold exactly the elements of `shape`.
    pub fn new<T: Element>(data: &'a [T], shape: &'a [usize]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(data))
    }

    /// Views little-endian elements or blocks, which need not be aligned.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self> {
        dtype.check_byte_len(shape, bytes.len())?;
        Ok(Self { dtype, shape, bytes })
    }

    /// How the elements are stored.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements along each axis, outermost first.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The elements' bytes, which may be unaligned.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Whether the elements can be read in place.
    pub fn is_aligned(&self) -> bool {
        self.dtype.is_quantized() || self.bytes.as_ptr().addr().is_multiple_of(self.dtype.block_bytes())
    }

    /// An aligned copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let storage = Storage::filled(self.bytes.len(), |copy| {
            copy.copy_from_slice(self.bytes);
            Ok(())
        })?;
        Tensor::from_storage(self.dtype, self.shape, storage)
    }

    /// The elements. Fails if they are not of type `T` or not aligned for it.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        check_element::<T>(self.dtype)?;
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        bytemuck::try_cast_slice(self.bytes).map_err(|_| unaligned::<T>())
    }
}

/// A mutably borrowed row-major tensor.
pub struct TensorViewMut<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a mut [u8],
}

impl<'a> TensorViewMut<'a> {
    /// Views `data`, which must hold exactly the elements of `shape`.
    pub fn new<T: Element>(data: &'a mut [T], shape: &'a [usize]) -> Result<Self> {
        T::DTYPE.check_byte_len(shape, size_of_val(data))?;
        Ok(Self { dtype: T::DTYPE, shape, bytes: bytemuck::cast_slice_mut(data) })
    }

    /// Views little-endian elements or blocks.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a mut [u8]) -> Result<Self> {
        dtype.check_byte_len(shape, bytes.len())?;
        Ok(Self { dtype, shape, bytes })
    }

    /// How the elements are stored.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements along each axis, outermost first.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The elements' bytes.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    /// The elements. Fails if they are not of type `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        check_element::<T>(self.dtype)?;
        bytemuck::try_cast_slice_mut(self.bytes).map_err(|_| unaligned::<T>())
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorView({}, {:?})", self.dtype, self.shape)
    }
}

impl fmt::Debug for TensorViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorViewMut({}, {:?})", self.dtype, self.shape)
    }
}

fn check_element<T: Element>(dtype: DType) -> Result<()> {
    ensure!(dtype == T::DTYPE, InvalidArgument, "the tensor holds {dtype}, not {}", T::DTYPE);
    Ok(())
}

fn unaligned<T: Element>() -> Error {
    let (dtype, alignment) = (T::DTYPE, align_of::<T>());
    error!(InvalidArgument, "the {dtype} tensor is not aligned to {alignment} bytes; use bytes() or to_f32_vec()")
}
