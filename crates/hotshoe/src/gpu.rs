//! The GPU back end, or its absence from the build, so that no other code depends on the feature.

use std::sync::Arc;

#[cfg(feature = "gpu")]
use hotshoe_gpu::{Adapter, Gpu, GpuBackend};
use hotshoe_runtime::{Backend, Checkpoint};
use hotshoe_tensor::{Result, Tensor};

use crate::DeviceInfo;

/// The adapter whose name holds `name`, or else the fastest. `host` takes the ops that it has no kernel for.
#[cfg(feature = "gpu")]
pub(crate) fn backend(name: Option<&str>, host: Arc<dyn Backend>) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(GpuBackend::new(Gpu::shared(Adapter::named(name)?)?, host)))
}

/// A copy on the adapter with this index of a tensor that is on the host or on a GPU.
#[cfg(feature = "gpu")]
pub(crate) fn copy(tensor: &Tensor, index: usize, interrupt: Checkpoint) -> Result<Tensor> {
    hotshoe_gpu::join(&Gpu::shared(Adapter::at(index)?)?, std::slice::from_ref(tensor), tensor.shape(), interrupt)
}

#[cfg(feature = "gpu")]
pub(crate) fn devices() -> Vec<DeviceInfo> {
    let describe = |adapter: &Adapter| DeviceInfo {
        device: crate::Device::Gpu(adapter.index()),
        name: adapter.name().into(),
        memory: adapter.memory(),
    };
    hotshoe_gpu::adapters().unwrap_or_default().iter().map(describe).collect()
}

#[cfg(not(feature = "gpu"))]
pub(crate) fn backend(_: Option<&str>, _: Arc<dyn Backend>) -> Result<Arc<dyn Backend>> {
    hotshoe_tensor::bail!(Unavailable, "backend is gpu, but this build lacks the `gpu` feature")
}

#[cfg(not(feature = "gpu"))]
pub(crate) fn copy(_: &Tensor, _: usize, _: Checkpoint) -> Result<Tensor> {
    hotshoe_tensor::bail!(Unavailable, "device is gpu, but this build lacks the `gpu` feature")
}

#[cfg(not(feature = "gpu"))]
pub(crate) fn devices() -> Vec<DeviceInfo> {
    Vec::new()
}
