//! The GPU back end, on Vulkan, Metal or DX12 through wgpu.
//!
//! | Step | When | Where |
//! |---|---|---|
//! | Decide which nodes stay on the host, and how each value is stored | for each graph | `placement` |
//! | Take the weights to the device, still quantized | for each weight | `weights` |
//! | Turn nodes into kernels, which are WGSL with numbers and buffers to bind | for each shape | `ops`, `kernel` |
//! | Compile the kernels and make their bind groups | for each shape | `pipelines`, `recording` |
//! | Submit, encode the next steps meanwhile, and read the results | for each call | `execution` |

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod adapters;
mod counters;
mod device;
mod execution;
mod host;
mod indices;
mod kernel;
mod memory;
mod ops;
#[allow(unsafe_code)]
mod pinned;
#[allow(unsafe_code)]
mod pipelines;
mod placement;
#[allow(unsafe_code)]
mod process_bound;
mod program;
mod recording;
mod shaders;
mod stores;
mod tuning;
mod weights;
mod workspace;

use std::sync::Arc;

pub use adapters::{Adapter, Restrictions, adapters};
pub use counters::Counters;
pub use device::Gpu;
use hotshoe_graph::Graph;
use hotshoe_runtime::{Backend, BackendKind, CompileOptions, Machine, Program, Progress, Weights};
use hotshoe_tensor::{Memory, Result, Storage, Tensor, lock};
pub use memory::{copy_bandwidth, join};

use crate::program::GpuProgram;

/// One GPU, with the back end that takes the ops for which it has no kernel.
pub struct GpuBackend {
    gpu: Arc<Gpu>,
    host: Arc<dyn Backend>,
}

impl GpuBackend {
    /// `host` runs on the CPU.
    pub fn new(gpu: Arc<Gpu>, host: Arc<dyn Backend>) -> Self {
        Self { gpu, host }
    }
}

impl Backend for GpuBackend {
    fn machine(&self) -> Machine {
        let (adapter, abilities, host) = (self.gpu.adapter(), self.gpu.abilities(), self.host.machine());
        Machine {
            backend: BackendKind::Gpu,
            device: adapter.name().into(),
            isa: adapter.api(),
            // The rest is for activations, for growing the KV cache, and for the desktop.
            memory: adapter.memory().map(|bytes| bytes / 8 * 7),
            largest_value: Some(abilities.binding_bytes),
            has_float16: abilities.float16,
            // The entry also holds the weights of the ops that stay on the host.
            layout: host
                .layout
                .as_ref()
                .map(|(cpu, version)| (format!("gpu with {cpu}"), version << 16 | weights::LAYOUT_VERSION)),
            programs: Some((
                adapter.name().into(),
                format!("{} {abilities:?} {:x}", adapter.driver(), shaders::DIGEST),
            )),
            ..host
        }
    }

    fn compile(
        &self,
        graph: Arc<Graph>,
        weights: &Weights,
        options: &CompileOptions,
        progress: Progress,
    ) -> Result<Arc<dyn Program>> {
        let program = GpuProgram::compile((&self.gpu, &*self.host), graph, weights, options, progress)?;
        Ok(Arc::new(process_bound::ProcessBound::new(program)))
    }

    fn host(&self) -> Option<Arc<dyn Backend>> {
        Some(self.host.clone())
    }

    fn holds(&self, tensor: &Tensor) -> bool {
        memory::buffer_of(&self.gpu, tensor).is_some()
            || tensor.bytes().is_ok_and(|bytes| self.gpu.pinned.find(bytes).is_some())
    }

    fn allocate_local(&self, len: usize) -> Result<Memory> {
        memory::allocate(&self.gpu, len)
    }

    fn allocate_visible(&self, len: usize) -> Result<Storage> {
        pinned::allocate(&self.gpu, len)
    }

    fn join(&self, parts: &[Tensor], shape: &[usize]) -> Result<Tensor> {
        join(&self.gpu, parts, shape, &|| Ok(()))
    }
}
