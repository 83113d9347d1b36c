//! Finds the machine's GPUs, and what each can do.

use std::{env, process, sync::OnceLock};

use hotshoe_tensor::{Result, bail, ensure, error};
use wgpu::{Backends, DeviceType, Features};

/// Shaders address bytes with 32 bits.
const LARGEST_BUFFER: u64 = 1 << 31;
/// What the widest kernels need.
const SHARED_BYTES: u32 = 32 << 10;
const STORAGE_BUFFERS: u32 = 12;
const THREADS: u32 = 256;

/// A GPU that has not been opened.
pub struct Adapter {
    pub(crate) inner: wgpu::Adapter,
    info: wgpu::AdapterInfo,
    index: usize,
}

/// What to do without, so that the paths of lesser adapters can be tested.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Restrictions {
    /// Reduces through shared memory alone.
    pub no_subgroups: bool,
    /// Keeps activations in float32.
    pub no_float16: bool,
    /// Lowers the size of the largest buffer.
    pub buffer_bytes: Option<usize>,
}

/// What an open GPU's kernels may rely on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Abilities {
    pub subgroups: bool,
    pub float16: bool,
    /// It runs shaders on the CPU. Some versions of lavapipe silently end a shader's loops after 65,535 rounds in all.
    pub is_software: bool,
    pub threads: usize,
    pub alignment: usize,
    pub binding_bytes: usize,
    pub buffer_bytes: usize,
}

/// Every adapter, fastest kind first. Fails in a process that was forked from one that had looked.
pub fn adapters() -> Result<&'static [Adapter]> {
    static FOUND: OnceLock<(u32, Vec<Adapter>)> = OnceLock::new();
    let (finder, found) = FOUND.get_or_init(|| {
        let descriptor = wgpu::InstanceDescriptor {
            flags: wgpu::InstanceFlags::empty(),
            // So that a full device is an error, where the driver would start paging.
            memory_budget_thresholds: wgpu::MemoryBudgetThresholds {
                for_resource_creation: Some(98),
                for_device_loss: None,
            },
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        };
        let mut found =
            pollster::block_on(wgpu::Instance::new(descriptor.with_env()).enumerate_adapters(Backends::PRIMARY));
        found.sort_by_key(|adapter| {
            let info = adapter.get_info();
            let kinds = [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
            let rank = kinds.iter().position(|&kind| kind == info.device_type).unwrap_or(kinds.len());
            (rank, !adapter.features().contains(Features::SUBGROUP | Features::SHADER_F16))
        });
        let number = |(index, inner): (usize, wgpu::Adapter)| Adapter { info: inner.get_info(), inner, index };
        (process::id(), found.into_iter().enumerate().map(number).collect())
    });
    ensure!(*finder == process::id() || found.is_empty(), Unavailable, "{FORKED}");
    Ok(found)
}

pub(crate) const FORKED: &str = "a GPU cannot be used after a fork; start the process with the spawn method";

impl Adapter {
    /// The first whose name holds `part`, in any case, or else the fastest.
    pub fn named(part: Option<&str>) -> Result<&'static Self> {
        let wanted = part.unwrap_or_default();
        let found =
            any_adapters()?.iter().find(|adapter| adapter.name().to_lowercase().contains(&wanted.to_lowercase()));
        found.ok_or_else(|| error!(Unavailable, "gpu.device is {wanted:?}, but the adapters are: {}", listed()))
    }

    /// The one at this place in [`adapters`].
    pub fn at(index: usize) -> Result<&'static Self> {
        any_adapters()?
            .get(index)
            .ok_or_else(|| error!(Unavailable, "there is no gpu:{index}; the adapters are: {}", listed()))
    }

    /// Its place in [`adapters`].
    pub fn index(&self) -> usize {
        self.index
    }

    /// What its driver calls it.
    pub fn name(&self) -> &str {
        &self.info.name
    }

    /// `vulkan`, `metal` or `dx12`.
    pub fn api(&self) -> &'static str {
        self.info.backend.to_str()
    }

    /// Tells it and its driver from all others.
    pub fn driver(&self) -> String {
        let wgpu::AdapterInfo { vendor, device, driver, driver_info, .. } = &self.info;
        format!("{} {vendor:x}:{device:x} {driver} {driver_info}", self.api())
    }

    /// The fewest threads in a subgroup.
    pub fn subgroup_size(&self) -> u32 {
        self.info.subgroup_min_size
    }

    /// The bytes of a discrete GPU's own memory, which only Vulkan tells.
    pub fn memory(&self) -> Option<u64> {
        #[cfg(any(target_os = "linux", target_os = "android", windows))]
        if self.info.device_type == DeviceType::DiscreteGpu {
            const DEVICE_LOCAL: u32 = 1;
            // SAFETY: the handles are only queried, while the adapter keeps them alive.
            let properties = unsafe {
                let adapter = self.inner.as_hal::<wgpu::hal::api::Vulkan>()?;
                let instance = adapter.shared_instance().raw_instance();
                instance.get_physical_device_memory_properties(adapter.raw_physical_device())
            };
            let heaps = properties.memory_heaps_as_slice().iter();
            return heaps.filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0).map(|heap| heap.size).max();
        }
        None
    }

    /// Fails if it lacks what every kernel may assume.
    pub(crate) fn abilities(&self, restrictions: Restrictions) -> Result<Abilities> {
        let (features, limits) = (self.inner.features(), self.inner.limits());
        let threads = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        for (what, found, wanted) in [
            ("bytes of shared memory", limits.max_compute_workgroup_storage_size, SHARED_BYTES),
            ("storage buffers in a shader", limits.max_storage_buffers_per_shader_stage, STORAGE_BUFFERS),
            ("threads in a workgroup", threads, THREADS),
        ] {
            ensure!(found >= wanted, Unavailable, "{} allows {found} {what}, but {wanted} are needed", self.name());
        }
        let offsets = limits.min_storage_buffer_offset_alignment.max(limits.min_uniform_buffer_offset_alignment);
        let alignment = offsets.max(256) as usize;
        let aligned = |bytes: u64| (bytes.min(LARGEST_BUFFER) as usize / alignment).max(1) * alignment;
        let buffer_bytes =
            aligned(limits.max_buffer_size.min(restrictions.buffer_bytes.map_or(u64::MAX, |n| n as u64)));
        Ok(Abilities {
            subgroups: features.contains(Features::SUBGROUP) && self.subgroup_size() >= 4 && !restrictions.no_subgroups,
            float16: features.contains(Features::SHADER_F16) && !restrictions.no_float16,
            is_software: self.info.device_type == DeviceType::Cpu,
            threads: 1 << threads.min(1024).ilog2(),
            alignment,
            binding_bytes: aligned(limits.max_storage_buffer_binding_size).min(buffer_bytes),
            buffer_bytes,
        })
    }
}

fn any_adapters() -> Result<&'static [Adapter]> {
    let found = adapters()?;
    ensure!(
        !found.is_empty(),
        Unavailable,
        "no GPU adapter was found; install a Vulkan, Metal or DX12 driver, or use the cpu back end"
    );
    Ok(found)
}

fn listed() -> String {
    let describe = |adapter: &Adapter| format!("{:?} (gpu:{}, {})", adapter.name(), adapter.index, adapter.api());
    adapters().unwrap_or_default().iter().map(describe).collect::<Vec<_>>().join(", ")
}

impl Restrictions {
    /// As `HOTSHOE_GPU_RESTRICT` says: some of `no-subgroups`, `no-f16` and `buffer=BYTES`, with commas between.
    pub fn from_environment() -> Result<Self> {
        let (text, mut all) = (env::var_os("HOTSHOE_GPU_RESTRICT").unwrap_or_default(), Self::default());
        for word in text.to_string_lossy().to_lowercase().split(',').map(str::trim).filter(|word| !word.is_empty()) {
            match (word, word.strip_prefix("buffer=").and_then(|bytes| bytes.parse().ok())) {
                ("no-subgroups", _) => all.no_subgroups = true,
                ("no-f16", _) => all.no_float16 = true,
                (_, Some(bytes)) => all.buffer_bytes = Some(bytes),
                _ => bail!(
                    InvalidArgument,
                    "HOTSHOE_GPU_RESTRICT has {word:?}, but may hold only no-subgroups, no-f16 and buffer=BYTES"
                ),
            }
        }
        Ok(all)
    }
}
