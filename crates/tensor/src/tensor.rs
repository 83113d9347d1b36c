//! The owning tensor.

use std::{fmt, sync::Arc};

use crate::{
    DType, Device, DeviceMemory, Element, Result, Storage, TensorView, bail, blocks, ensure,
    storage::zeroed_vec,
    strides::{self, Walk},
};

/// The most axes of a tensor, as in NumPy.
const MAX_RANK: usize = 64;

/// The bytes under a tensor.
#[derive(Clone)]
pub enum Memory {
    /// In this process.
    Host(Storage),
    /// On another device.
    Device(Arc<dyn DeviceMemory>),
}

/// An array of one [`DType`], with any strides and on any device. Clones share its memory.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Arc<[usize]>,
    strides: Arc<[isize]>,
    memory: Memory,
    /// Of the first element within `memory`, which holds all elements.
    offset: usize,
    byte_len: usize,
    contiguous: bool,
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

    /// A row-major tensor over the whole of `storage`, which need not be aligned.
    pub fn from_storage(dtype: DType, shape: &[usize], storage: Storage) -> Result<Self> {
        dtype.check_byte_len(shape, storage.len())?;
        Self::from_memory(dtype, shape, Memory::Host(storage))
    }

    /// A row-major tensor over the first bytes of `memory`.
    pub fn from_memory(dtype: DType, shape: &[usize], memory: Memory) -> Result<Self> {
        Self::strided(dtype, shape, &strides::row_major(dtype, shape)?, memory, 0)
    }

    /// A tensor whose first element is `offset` bytes into `memory`. Strides count bytes, and may be zero or negative.
    pub fn strided(dtype: DType, shape: &[usize], strides: &[isize], memory: Memory, offset: usize) -> Result<Self> {
        ensure!(shape.len() <= MAX_RANK, InvalidArgument, "a tensor has at most {MAX_RANK} axes, not {}", shape.len());
        let (extent, byte_len) = (strides::extent(dtype, shape, strides)?, dtype.byte_len(shape)?);
        let size = match &memory {
            Memory::Host(storage) => storage.len(),
            Memory::Device(memory) => memory.byte_len(),
        };
        ensure!(
            offset.checked_add_signed(extent.start).is_some()
                && offset.checked_add_signed(extent.end).is_some_and(|end| end <= size),
            InvalidArgument,
            "a {dtype} tensor of shape {shape:?} and strides {strides:?}, at offset {offset}, leaves its {size} bytes"
        );
        let contiguous = byte_len == 0 || Walk::new(dtype, shape, strides).is_dense();
        Ok(Self { dtype, shape: shape.into(), strides: strides.into(), memory, offset, byte_len, contiguous })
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

    /// Where the elements are.
    pub fn device(&self) -> Device {
        match &self.memory {
            Memory::Host(_) => Device::Cpu,
            Memory::Device(memory) => memory.device(),
        }
    }

    /// The memory that holds the elements, and the offset of the first one in it.
    pub fn memory(&self) -> (&Memory, usize) {
        (&self.memory, self.offset)
    }

    /// The size of the elements in bytes, were they side by side.
    pub fn byte_len(&self) -> usize {
        self.byte_len
    }

    /// Whether the elements lie side by side in row-major order. Strides that are never taken do not count.
    pub fn is_contiguous(&self) -> bool {
        self.contiguous
    }

    /// Exactly the elements of a contiguous CPU tensor, which keep their owner alive.
    pub fn storage(&self) -> Result<Storage> {
        self.dense_host()?.slice(self.offset..self.offset + self.byte_len)
    }

    /// The elements of a contiguous CPU tensor. They may be unaligned.
    pub fn bytes(&self) -> Result<&[u8]> {
        Ok(&self.dense_host()?.bytes()[self.offset..][..self.byte_len])
    }

    /// The elements of a contiguous CPU tensor. Fails if they are not of type `T` or not aligned for it.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.view()?.as_slice()
    }

    /// Borrows a contiguous CPU tensor.
    pub fn view(&self) -> Result<TensorView<'_>> {
        TensorView::from_bytes(self.dtype, &self.shape, self.bytes()?)
    }

    /// Fills `out` with what would lie from byte `start` on if this CPU tensor were contiguous.
    ///
    /// Both ends must fall between elements, or blocks.
    pub fn read_bytes(&self, start: usize, out: &mut [u8]) -> Result<()> {
        let (size, end) = (self.dtype.block_bytes(), start.saturating_add(out.len()));
        let whole = start.is_multiple_of(size) && end.is_multiple_of(size) && end <= self.byte_len;
        ensure!(whole, InvalidArgument, "bytes {start}..{end} are no whole elements of {self:?}");
        let memory = self.host()?.bytes();
        if !out.is_empty() {
            Walk::new(self.dtype, &self.shape, &self.strides).gather(memory, self.offset, start / size, out);
        }
        Ok(())
    }

    /// This tensor if it is on the CPU, and otherwise a copy there of a GPU's.
    pub fn on_host(&self) -> Result<Self> {
        let Memory::Device(memory) = &self.memory else { return Ok(self.clone()) };
        self.check_contiguous()?;
        Self::from_storage(
            self.dtype,
            &self.shape,
            Storage::filled(self.byte_len, |out| memory.read(self.offset, out))?,
        )
    }

    /// This CPU tensor if it is contiguous, and otherwise a copy that is.
    pub fn contiguous(&self) -> Result<Self> {
        if self.contiguous {
            return Ok(self.clone());
        }
        Self::from_storage(self.dtype, &self.shape, Storage::filled(self.byte_len, |out| self.read_bytes(0, out))?)
    }

    /// This CPU tensor if it is contiguous and aligned for its dtype, and otherwise a copy that is.
    pub fn dense(&self) -> Result<Self> {
        let tensor = self.contiguous()?;
        let view = tensor.view()?;
        if view.is_aligned() { Ok(tensor.clone()) } else { view.to_tensor() }
    }

    /// The same elements of a contiguous tensor, in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        self.check_contiguous()?;
        self.dtype.check_byte_len(shape, self.byte_len)?;
        Self::strided(self.dtype, shape, &strides::row_major(self.dtype, shape)?, self.memory.clone(), self.offset)
    }

    /// A row-major copy as `f32`, from a floating-point or block type on the CPU.
    pub fn to_f32_vec(&self) -> Result<Vec<f32>> {
        blocks::check_decodable(self.dtype)?;
        let mut values = zeroed_vec(self.shape.iter().product())?;
        blocks::decode(self.dtype, self.contiguous()?.bytes()?, &mut values)?;
        Ok(values)
    }

    /// Whether the memory's owner forbids writing it.
    pub fn is_readonly(&self) -> bool {
        match &self.memory {
            Memory::Host(storage) => storage.is_readonly(),
            Memory::Device(memory) => memory.is_readonly(),
        }
    }

    /// The address of the first element on its device, for other array libraries; valid while any clone lives.
    ///
    /// Unless the tensor [is read-only](Self::is_readonly), they may write through it while no slice or view of the
    /// tensor is in use.
    pub fn data_ptr(&self) -> *mut u8 {
        let base = match &self.memory {
            Memory::Host(storage) => storage.as_mut_ptr(),
            Memory::Device(memory) => std::ptr::without_provenance_mut(memory.address() as usize),
        };
        base.wrapping_add(self.offset)
    }

    /// A hint that the elements will not be read again soon: a mapped file's pages leave this process's resident
    /// memory. The tensor stays readable.
    pub fn release_pages(&self) {
        if let Memory::Host(storage) = &self.memory {
            storage.release_pages();
        }
    }

    fn host(&self) -> Result<&Storage> {
        match &self.memory {
            Memory::Host(storage) => Ok(storage),
            Memory::Device(_) => {
                bail!(InvalidArgument, "the tensor is on {}, but must be on the cpu; use to_device", self.device())
            }
        }
    }

    fn dense_host(&self) -> Result<&Storage> {
        self.check_contiguous()?;
        self.host()
    }

    fn check_contiguous(&self) -> Result<()> {
        let (shape, strides) = (&self.shape, &self.strides);
        ensure!(self.contiguous, InvalidArgument, "the tensor is not contiguous: shape {shape:?}, strides {strides:?}");
        Ok(())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}, {:?})", self.dtype, self.shape)
    }
}
