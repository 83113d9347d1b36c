//! Where a tensor's memory is, and the interface through which other devices supply theirs.

use std::{any::Any, fmt, str::FromStr};

use crate::{Error, Result, Tensor, bail, error};

/// A place for tensors. It parses from, and prints as, `cpu`, `gpu:0` or `cuda:0`; a bare kind is its first device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// This process's own memory.
    Cpu,
    /// The memory of the GPU adapter with this index, where the fastest is first.
    Gpu(usize),
    /// The memory of the CUDA device with this index.
    Cuda(usize),
}

impl Device {
    /// `cpu`, `gpu` or `cuda`.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Gpu(_) => "gpu",
            Self::Cuda(_) => "cuda",
        }
    }

    /// Which device of its kind this is; 0 for the CPU.
    pub fn index(self) -> usize {
        match self {
            Self::Cpu => 0,
            Self::Gpu(index) | Self::Cuda(index) => index,
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str(self.kind()),
            _ => write!(f, "{}:{}", self.kind(), self.index()),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, index) = text.split_once(':').unwrap_or((text, "0"));
        match (kind.to_ascii_lowercase().as_str(), index.parse()) {
            ("cpu", Ok(0)) => Ok(Self::Cpu),
            ("gpu", Ok(index)) => Ok(Self::Gpu(index)),
            ("cuda", Ok(index)) => Ok(Self::Cuda(index)),
            _ => {
                Err(error!(InvalidArgument, "device is {text:?}, but must be cpu, gpu, gpu:INDEX, cuda or cuda:INDEX"))
            }
        }
    }
}

/// Bytes that this process cannot read directly. The crate that made them finds its own type again through [`Any`].
pub trait DeviceMemory: Any + Send + Sync {
    /// Where they are; never the CPU.
    fn device(&self) -> Device;
    /// The first byte, in the device's address space.
    fn address(&self) -> u64;
    /// The size in bytes.
    fn byte_len(&self) -> usize;
    /// Whether their owner forbids writing them.
    fn is_readonly(&self) -> bool;

    /// Fills `out` from `offset` on. Memory that can hold strided tensors has its own way to the host.
    fn read(&self, _offset: usize, _out: &mut [u8]) -> Result<()> {
        bail!(InvalidArgument, "the tensor is on {}, but must be on the cpu; use to_device", self.device())
    }

    /// Overwrites its first bytes with the elements of `source`.
    fn write(&self, _source: &Tensor) -> Result<()> {
        bail!(InvalidArgument, "a tensor on {} cannot be written", self.device())
    }
}
