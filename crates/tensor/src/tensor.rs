//! The owning tensor.

use std::{fmt, sync::Arc};

use crate::{DType, Element, Result, Storage, TensorView, blocks, storage::zeroed_vec};

/// A row-major array of one [`DType`]. Clones share its memory.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Arc<[usize]>,
    strides: Arc<[isize]>,
    storage: Storage,
}

impl Tensor {
    /// Takes over `values` without copying them.
    pub fn from_vec<T: Element>(values: Vec<T>, shape: &[usize]) -> Result<Self> {
        Self::from_storage(T::DTYPE, shape, Storage::from_vec(values))
    }

    /// Takes over little-endian elements or blocks. They are copied only if they are not aligned for `dtype`.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        let storage = if dtype.is_quantized() || bytes.as_ptr().addr().is_multiple_of(dtype.block_bytes()) {
            Storage::from_vec(bytes)
        } else {
            Storage::filled(bytes.len(), |aligned| {
                aligned.copy_from_slice(&bytes);
                Ok(())
            })?
        };
        Self::from_storage(dtype, shape, storage)
    }

    /// A tensor over the whole of `storage`, which need not be aligned.
    pub fn from_storage(dtype: DType, shape: &[usize], storage: Storage) -> Result<Self> {
        dtype.check_byte_len(shape, storage.len())?;
        Ok(Self { dtype, shape: shape.into(), strides: row_major_strides(dtype, shape).into(), storage })
    }

    /// How the elements are stored.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements along each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The bytes from one index to the next along each axis, as in NumPy. A block type's last axis steps by blocks.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The size of the elements in bytes.
    pub fn byte_len(&self) -> usize {
        self.storage.len()
    }

    /// The elements in row-major order. The bytes of a tensor from a file may be unaligned.
    pub fn bytes(&self) -> Result<&[u8]> {
        Ok(self.storage.bytes())
    }

    /// The elements in row-major order. Fails if they are not of type `T` or not aligned for it.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.view()?.as_slice()
    }

    /// A copy as `f32`, from a floating-point or block type.
    pub fn to_f32_vec(&self) -> Result<Vec<f32>> {
        blocks::check_decodable(self.dtype)?;
        let mut values = zeroed_vec(self.shape.iter().product())?;
        blocks::decode(self.dtype, self.bytes()?, &mut values)?;
        Ok(values)
    }

    /// Borrows the tensor.
    pub fn view(&self) -> Result<TensorView<'_>> {
        TensorView::from_bytes(self.dtype, &self.shape, self.bytes()?)
    }

    /// Whether the memory belongs to a mapped file or another owner, and so must never be written.
    pub fn is_readonly(&self) -> bool {
        self.storage.is_readonly()
    }

    /// The address of the first element, for other array libraries; valid while any clone lives.
    ///
    /// Unless the tensor [is read-only](Self::is_readonly), they may write through it while no slice or view of the
    /// tensor is in use.
    pub fn data_ptr(&self) -> *mut u8 {
        self.storage.as_mut_ptr()
    }

    /// A hint that the elements will not be read again soon: a mapped file's pages leave this process's resident
    /// memory. The tensor stays readable.
    pub fn release_pages(&self) {
        self.storage.release_pages();
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}, {:?})", self.dtype, self.shape)
    }
}

/// `shape` must have passed [`DType::byte_len`], which rules out overflow.
fn row_major_strides(dtype: DType, shape: &[usize]) -> Vec<isize> {
    let mut strides = vec![0; shape.len()];
    let mut stride = dtype.block_bytes();
    for (axis, &size) in shape.iter().enumerate().rev() {
        strides[axis] = stride as isize;
        stride *= if axis + 1 == shape.len() { size / dtype.block_len() } else { size };
    }
    strides
}
