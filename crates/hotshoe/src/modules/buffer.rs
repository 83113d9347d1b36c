//! Memory that a context hands out.

use std::fmt;

use hotshoe_runtime::Backend;
use hotshoe_tensor::{Memory, Storage, ensure};

use crate::{BufferPlacement, BufferUsage, DType, Result, Tensor};

/// Bytes for arguments and results, which start as zeros. Clones and views share them, and keep them alive.
#[derive(Clone)]
pub struct Buffer {
    memory: Memory,
    size: usize,
    placement: BufferPlacement,
    usage: BufferUsage,
}

impl Buffer {
    pub(super) fn new(
        backend: &dyn Backend,
        size: usize,
        placement: BufferPlacement,
        usage: BufferUsage,
    ) -> Result<Self> {
        ensure!(usage != BufferUsage::NONE, InvalidArgument, "usage is none, but must have at least one flag");
        let memory = match placement {
            BufferPlacement::DeviceLocal => backend.allocate_local(size)?,
            BufferPlacement::DeviceVisible => Memory::Host(backend.allocate_visible(size)?),
            _ => Memory::Host(Storage::filled(size, |_| Ok(()))?),
        };
        Ok(Self { memory, size, placement, usage })
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Where it was asked to lie.
    pub fn placement(&self) -> BufferPlacement {
        self.placement
    }

    /// What may be done with its views.
    pub fn usage(&self) -> BufferUsage {
        self.usage
    }

    /// A row-major tensor over its first bytes, with its usage.
    pub fn view(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let (wanted, size) = (dtype.byte_len(shape)?, self.size());
        ensure!(wanted <= size, InvalidArgument, "{dtype}{shape:?} takes {wanted} bytes, but the buffer has {size}");
        Ok(Tensor(hotshoe_tensor::Tensor::from_memory(dtype, shape, self.memory.clone())?, self.usage))
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes, {}, {})", self.size(), self.placement, self.usage)
    }
}
