//! The devices that can hold tensors.

use std::{env, fs};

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
    let name = linux_fact("/proc/cpuinfo", "model name").unwrap_or_else(|| env::consts::ARCH.into());
    let kibibytes = linux_fact("/proc/meminfo", "MemTotal").and_then(|text| text.strip_suffix(" kB")?.parse().ok());
    let cpu = DeviceInfo { device: Device::Cpu, name, memory: kibibytes.map(|count: u64| count << 10) };
    let cuda = cuda::backend::devices().unwrap_or_default().into_iter().enumerate();
    let cuda =
        cuda.map(|(index, (name, memory))| DeviceInfo { device: Device::Cuda(index), name, memory: Some(memory) });
    [cpu].into_iter().chain(gpu::devices()).chain(cuda).collect()
}

/// The value in the first line of the form `key: value`.
fn linux_fact(path: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == key)?;
    Some(value.trim().into())
}
