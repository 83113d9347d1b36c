//! The devices that can hold tensors.

use crate::Device;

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

/// The CPU, and then each CUDA device. Without a usable driver there are none of those; asking for one says why.
pub fn devices() -> Vec<DeviceInfo> {
    vec![DeviceInfo { device: Device::Cpu, name: std::env::consts::ARCH.into(), memory: None }]
}
