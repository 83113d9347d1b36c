//! Host memory that the device can read, so that an argument in it needs no copy to a staging buffer.
//!
//! wgpu forbids using a buffer while it is mapped, which its back ends allow. So these are mapped beneath it.

use std::{
    ops::Range,
    ptr::NonNull,
    sync::{Arc, Mutex, Weak},
};

use hotshoe_tensor::{Result, Storage, error};
use wgpu::{BufferUsages, BufferUses, hal, hal::Device as _};

use crate::{Gpu, device::padded, lock, process_bound::ProcessBound};

struct Pinned {
    buffer: wgpu::Buffer,
    addresses: Range<usize>,
}

/// Those of one device that are alive.
#[derive(Default)]
pub(crate) struct PinnedBuffers(Mutex<Vec<Weak<ProcessBound<Pinned>>>>);

impl PinnedBuffers {
    /// The buffer that `bytes` lie in and their offset there, if a copy can start at it.
    pub fn find(&self, bytes: &[u8]) -> Option<(wgpu::Buffer, usize)> {
        let start = bytes.as_ptr().addr();
        let alive: Vec<_> = lock(&self.0).iter().filter_map(Weak::upgrade).collect();
        let pinned = alive.iter().find(|pinned| pinned.addresses.contains(&start) && start.is_multiple_of(4))?;
        Some((pinned.buffer.clone(), start - pinned.addresses.start))
    }
}

/// `len` zero bytes.
pub(crate) fn allocate(gpu: &Gpu, len: usize) -> Result<Storage> {
    let fits = len as u64 <= gpu.device.limits().max_buffer_size;
    let made = gpu.guarded(|| {
        Ok(match gpu.device.adapter_info().backend {
            _ if !fits => None,
            #[cfg(any(target_os = "linux", target_os = "android", windows))]
            wgpu::Backend::Vulkan => mapped::<hal::api::Vulkan>(gpu, padded(len), BufferUses::MAP_READ),
            #[cfg(target_vendor = "apple")]
            wgpu::Backend::Metal => mapped::<hal::api::Metal>(gpu, padded(len), BufferUses::MAP_READ),
            // Its memory for reading cannot be copied from.
            #[cfg(windows)]
            wgpu::Backend::Dx12 => mapped::<hal::api::Dx12>(gpu, padded(len), BufferUses::empty()),
            _ => None,
        })
    })?;
    let name = gpu.adapter().name();
    let (buffer, start) =
        made.ok_or_else(|| error!(OutOfMemory, "cannot allocate {len} bytes that {name} can read"))?;
    let addresses = start.addr().get()..start.addr().get() + len;
    let pinned = Arc::new(ProcessBound::new(Pinned { buffer, addresses }));
    let mut all = lock(&gpu.pinned.0);
    all.retain(|other| other.strong_count() > 0);
    all.push(Arc::downgrade(&pinned));
    // SAFETY: the mapping lasts as long as the buffer, which `pinned` keeps. The device only ever reads it.
    Ok(unsafe { Storage::from_raw(start.as_ptr(), len, false, pinned) })
}

/// `reads` asks for memory that the host caches.
fn mapped<A: hal::Api>(gpu: &Gpu, len: usize, reads: BufferUses) -> Option<(wgpu::Buffer, NonNull<u8>)> {
    let (size, usage) = (len as u64, reads | BufferUses::MAP_WRITE | BufferUses::COPY_SRC);
    let descriptor =
        hal::BufferDescriptor { label: None, size, usage, memory_flags: hal::MemoryFlags::PREFER_COHERENT };
    // SAFETY: the buffer is made on this device with a size above zero, is mapped once and as a whole, and is zeroed
    // before wgpu takes it over for the one use that it was made for. It is destroyed here only if wgpu never sees it.
    unsafe {
        let device = gpu.device.as_hal::<A>()?;
        let (buffer, _) = device.create_buffer(&descriptor).ok()?;
        let Some(mapping) = device.map_buffer(&buffer, 0..size).ok().filter(|mapping| mapping.is_coherent) else {
            device.destroy_buffer(buffer);
            return None;
        };
        mapping.ptr.write_bytes(0, len);
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage: BufferUsages::COPY_SRC, mapped_at_creation: false };
        Some((gpu.device.create_buffer_from_hal::<A>(buffer, &descriptor), mapping.ptr))
    }
}
