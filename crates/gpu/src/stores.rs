//! What a graph keeps between calls: its KV pages and its recurrent slots. `shaders/pages.wgsl`, `causal_conv.wgsl` and
//! `delta_rule.wgsl` have the layout of such an *entry*.
//!
//! A layer has room for the entries up to the highest that has been used, and grows by half. Its heads are spread over
//! as many buffers, or *banks*, as the limit on a binding demands.

use hotshoe_graph::{Capacity, Graph, KvLayer, PAGE_TOKENS, Pool, RecurrentLayer};
use hotshoe_runtime::KvCacheType;
use hotshoe_tensor::{Error, Result, error};

use crate::{Gpu, device::Waiting};

const FEWEST_PAGES: usize = 8;
/// A sequence reads one and writes another.
const FEWEST_SLOTS: usize = 2;

/// How one layer is laid out: by head, and then by entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    /// That of its pages. Without one its entries are slots.
    pool: Option<Pool>,
    heads: usize,
    /// Of one head.
    pub entry_bytes: usize,
    pub entries: usize,
    bank_heads: usize,
}

pub(crate) struct Stores {
    /// The ids that a caller may use.
    pub capacity: Capacity,
    /// The KV layers, and then the recurrent ones.
    pub layouts: Vec<Layout>,
    /// By layer.
    pub banks: Vec<Vec<wgpu::Buffer>>,
}

/// In one position's key or value.
pub(crate) fn units(head_dim: usize, precision: KvCacheType) -> usize {
    head_dim.div_ceil(4) + if precision == KvCacheType::Q8_0 { head_dim.div_ceil(32) } else { 0 }
}

/// Raises what `needed` has of `pool` to at least `pages`.
pub(crate) fn need_pages(needed: &mut Capacity, pool: Pool, pages: usize) {
    let own = if pool == Pool::Full { &mut needed.pages } else { &mut needed.window_pages };
    *own = pages.max(*own);
}

impl Layout {
    fn of_pages(KvLayer { kv_heads, head_dim, pool }: KvLayer, precision: KvCacheType) -> Self {
        let unit = match precision {
            KvCacheType::Float32 => 16,
            KvCacheType::Q8_0 => 4,
            _ => 8,
        };
        let entry_bytes = 2 * PAGE_TOKENS * units(head_dim, precision) * unit;
        Self { pool: Some(pool), heads: kv_heads, entry_bytes, entries: 0, bank_heads: kv_heads }
    }

    fn of_slots(layer: RecurrentLayer) -> Self {
        let (heads, floats) = match layer {
            RecurrentLayer::History { .. } => (1, layer.floats().max(1)),
            RecurrentLayer::Matrices { heads, key_dim, value_dim } => (heads, key_dim.next_multiple_of(4) * value_dim),
        };
        Self { pool: None, heads, entry_bytes: 4 * floats, entries: 0, bank_heads: heads }
    }

    /// The first head of each bank, and how many it has.
    pub fn banks(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.heads).step_by(self.bank_heads).map(move |first| (first, self.bank_heads.min(self.heads - first)))
    }

    /// The bank of a head, and its offset there.
    fn head(&self, head: usize) -> (usize, u64) {
        (head / self.bank_heads, (head % self.bank_heads * self.entries * self.entry_bytes) as u64)
    }

    /// How many of its kind of entry `all` has.
    fn among(&self, all: Capacity) -> usize {
        self.pool.map_or(all.slots, |pool| all.of(pool))
    }

    fn too_many(&self, gpu: &Gpu, needed: usize, most: usize) -> Error {
        let (what, unit, size) = match self.pool {
            Some(_) => ("KV cache", "positions", PAGE_TOKENS),
            None => ("recurrent state", "slots", 1),
        };
        let (needed, room, name) = (needed * size, most * size, gpu.adapter().name());
        error!(OutOfMemory, "the {what} needs {needed} {unit}, but a buffer of {name} holds {room}")
    }
}

impl Stores {
    /// They take no memory yet.
    pub fn new(graph: &Graph, precision: KvCacheType, capacity: Capacity) -> Self {
        let paged = graph.kv_layers().iter().map(|&layer| Layout::of_pages(layer, precision));
        let layouts = Vec::from_iter(paged.chain(graph.recurrent_layers().iter().copied().map(Layout::of_slots)));
        Self { capacity, banks: vec![Vec::new(); layouts.len()], layouts }
    }

    pub fn has_room(&self, needed: Capacity) -> bool {
        self.layouts.iter().all(|layout| layout.entries >= layout.among(needed))
    }

    /// Submits the copy of each `[from, to]` in turn. A buffer cannot be copied within, so pages pass through another.
    pub fn copy_pages(&self, gpu: &Gpu, pool: Pool, copies: &[[usize; 2]]) -> Result<()> {
        let layers = || self.layouts.iter().zip(&self.banks).filter(|(layout, _)| layout.pool == Some(pool));
        let widest = layers().map(|(layout, _)| layout.heads * layout.entry_bytes).max();
        let passage = gpu.buffer(widest.unwrap_or(0), "a KV page")?;
        let commands = gpu.encode(|encoder| {
            for (layout, banks) in layers() {
                let len = layout.entry_bytes as u64;
                let heads = || (0..layout.heads).map(|head| (layout.head(head), head as u64 * len));
                for &[from, to] in copies {
                    for ((bank, start), place) in heads() {
                        encoder.copy_buffer_to_buffer(&banks[bank], start + from as u64 * len, &passage, place, len);
                    }
                    for ((bank, start), place) in heads() {
                        encoder.copy_buffer_to_buffer(&passage, place, &banks[bank], start + to as u64 * len, len);
                    }
                }
            }
        });
        gpu.submit(Some(commands)).map(drop)
    }

    /// Makes room for the ids below `needed`, a layer at a time so that little memory is held twice.
    pub fn grow(&mut self, gpu: &Gpu, needed: Capacity, waiting: Waiting) -> Result<()> {
        for (old, banks) in self.layouts.iter_mut().zip(&mut self.banks) {
            let (needed, most) = (old.among(needed), gpu.abilities().binding_bytes / old.entry_bytes);
            if needed <= old.entries {
                continue;
            }
            if needed > most {
                return Err(old.too_many(gpu, needed, most));
            }
            let (fewest, what) =
                if old.pool.is_some() { (FEWEST_PAGES, "the KV cache") } else { (FEWEST_SLOTS, "the recurrent state") };
            let entries = (old.entries * 3 / 2).max(fewest).min(old.among(self.capacity)).min(most).max(needed);
            let allocate = |entries: usize| -> Result<_> {
                let new = Layout { entries, bank_heads: (most / entries).min(old.heads), ..*old };
                let banks = new.banks().map(|(_, heads)| gpu.buffer(heads * entries * new.entry_bytes, what));
                Ok((new, banks.collect::<Result<Vec<_>>>()?))
            };
            let (new, grown) = allocate(entries).or_else(|_| allocate(needed))?;
            if old.entries > 0 {
                let copies = gpu.encode(|encoder| {
                    for ((from, start), (to, place)) in (0..old.heads).map(|head| (old.head(head), new.head(head))) {
                        let len = (old.entries * old.entry_bytes) as u64;
                        encoder.copy_buffer_to_buffer(&banks[from], start, &grown[to], place, len);
                    }
                });
                gpu.wait(&gpu.submit(Some(copies))?, waiting)?;
            }
            (*old, *banks) = (new, grown);
        }
        Ok(())
    }
}
