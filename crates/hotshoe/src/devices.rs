//! The devices that can hold tensors.

use hotshoe_runtime::{installed_memory, processor_name};

use crate::{Device, cuda, gpu};

/// A device, as [`devices`] lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What names it in a call.
    pub device: Device,
    /// What its maker calls it.
    pub name: String,
    /// Its memory in bytes, where that is known.
    pub memory: Option<u64>,
}

/// The CPU, each GPU adapter, and each CUDA device.
///
/// Without a usable driver a kind has none; asking for one says why.
pub fn devices() -> Vec<DeviceInfo> {
    let cpu = DeviceInfo { device: Device::Cpu, name: processor_name(), memory: installed_memory() };
    let cuda = cuda::backend::devices().unwrap_or_default().into_iter().enumerate();
    let cuda =
        cuda.map(|(index, (name, memory))| DeviceInfo { device: Device::Cuda(index), name, memory: Some(memory) });
    [cpu].into_iter().chain(gpu::devices()).chain(cuda).collect()
}
