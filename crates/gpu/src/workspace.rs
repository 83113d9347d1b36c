//! A caller's state on the device: its stores, and buffers that are kept from call to call and only ever grow.

use std::sync::Arc;

use hotshoe_graph::Capacity;
use hotshoe_runtime::State;
use hotshoe_tensor::Result;
use wgpu::BufferUsages;

use crate::{
    Gpu,
    device::{Waiting, padded},
    process_bound::ProcessBound,
    recording::Recording,
    stores::{Stores, need_pages},
};

pub(crate) struct Workspace {
    pub buffers: Buffers,
    /// The least recently used is first. They hold the buffers, and so go when one of those is replaced.
    pub recordings: Vec<Recording>,
}

impl State for ProcessBound<Workspace> {
    fn copy_pages(&mut self, pool: hotshoe_graph::Pool, copies: &[[usize; 2]]) -> Result<()> {
        let gpu = self.buffers.gpu.clone();
        gpu.guarded(|| {
            let mut needed = Capacity::default();
            copies.iter().flatten().for_each(|page| need_pages(&mut needed, pool, page + 1));
            self.make_room(needed, Waiting::asleep(&|| Ok(())))?;
            self.buffers.stores.copy_pages(&gpu, pool, copies)
        })
    }
}

pub(crate) struct Buffers {
    pub gpu: Arc<Gpu>,
    pub stores: Stores,
    /// The banks of the arena.
    pub arena: Pool,
    /// Laid out as the arena is.
    pub arguments: Pool,
    pub results: Pool,
    /// For each result and then the fault, a buffer that the host can map.
    pub readbacks: Pool,
    /// The scratch, and the fault.
    pub extras: Pool,
}

/// Buffers of one use.
pub(crate) struct Pool {
    what: &'static str,
    is_mappable: bool,
    pub buffers: Vec<wgpu::Buffer>,
}

impl Workspace {
    pub fn new(gpu: Arc<Gpu>, stores: Stores) -> Self {
        let pool = |what, is_mappable| Pool { what, is_mappable, buffers: Vec::new() };
        let buffers = Buffers {
            gpu,
            stores,
            arena: pool("the activations", false),
            arguments: pool("the arguments", false),
            results: pool("a result", false),
            readbacks: pool("a result", true),
            extras: pool("the scratch memory", false),
        };
        Self { buffers, recordings: Vec::new() }
    }

    /// Grows the stores, if need be, to hold the ids below `needed`.
    pub fn make_room(&mut self, needed: Capacity, waiting: Waiting) -> Result<()> {
        if self.buffers.stores.has_room(needed) {
            return Ok(());
        }
        self.recordings.clear();
        self.buffers.stores.grow(&self.buffers.gpu, needed, waiting)
    }

    /// Forgets what a call that failed may have left half done.
    pub fn reset(&mut self) {
        self.recordings.clear();
        self.buffers.readbacks.buffers.clear();
    }
}

impl Pool {
    /// Makes its buffers at least this large. `outdated` is called before one is replaced.
    pub fn reserve(
        &mut self,
        gpu: &Gpu,
        sizes: impl IntoIterator<Item = usize>,
        outdated: &mut dyn FnMut(),
    ) -> Result<()> {
        for (index, len) in sizes.into_iter().enumerate() {
            if self.buffers.get(index).is_some_and(|buffer| buffer.size() >= padded(len) as u64) {
                continue;
            }
            if index < self.buffers.len() {
                outdated();
            }
            let buffer = match self.is_mappable {
                true => gpu.buffer_for(BufferUsages::MAP_READ | BufferUsages::COPY_DST, len, self.what)?,
                false => gpu.buffer(len, self.what)?,
            };
            self.buffers.splice(index..self.buffers.len().min(index + 1), [buffer]);
        }
        Ok(())
    }
}
