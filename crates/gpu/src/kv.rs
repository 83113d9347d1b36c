//! The paged KV cache. `shaders/pages.wgsl` has its layout.
//!
//! A layer has room for the pages up to the highest that has been used, and grows by half. Its heads are spread over as
//! many buffers, or *banks*, as the limit on a binding demands.

use hotshoe_graph::{KvLayer, PAGE_TOKENS};
use hotshoe_runtime::KvCacheType;
use hotshoe_tensor::{Result, ensure};

use crate::{Gpu, device::Waiting};

const FEWEST_PAGES: usize = 8;

/// How one layer's keys and values are laid out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LayerShape {
    pub layer: KvLayer,
    pub precision: KvCacheType,
    pub pages: usize,
    pub bank_heads: usize,
}

pub(crate) struct KvCache {
    /// The ids that a caller may use.
    pub pages: usize,
    pub shapes: Vec<LayerShape>,
    /// By layer.
    pub banks: Vec<Vec<wgpu::Buffer>>,
}

impl LayerShape {
    /// In one position's key or value.
    pub fn units(&self) -> usize {
        let scales = if self.precision == KvCacheType::Q8_0 { self.layer.head_dim.div_ceil(32) } else { 0 };
        self.layer.head_dim.div_ceil(4) + scales
    }

    /// Of one head's keys and values.
    fn page_bytes(&self) -> usize {
        let unit = match self.precision {
            KvCacheType::Float32 => 16,
            KvCacheType::Q8_0 => 4,
            _ => 8,
        };
        2 * PAGE_TOKENS * self.units() * unit
    }

    /// The first head of each bank, and how many it has.
    pub fn banks(self) -> impl Iterator<Item = (usize, usize)> {
        let heads = self.layer.kv_heads;
        (0..heads).step_by(self.bank_heads).map(move |first| (first, self.bank_heads.min(heads - first)))
    }

    /// The bank of a head, and its offset there.
    fn head(&self, head: usize) -> (usize, u64) {
        (head / self.bank_heads, (head % self.bank_heads * self.pages * self.page_bytes()) as u64)
    }
}

impl KvCache {
    /// It takes no memory yet.
    pub fn new(layers: &[KvLayer], precision: KvCacheType, pages: usize) -> Self {
        let shape = |&layer: &KvLayer| LayerShape { layer, precision, pages: 0, bank_heads: layer.kv_heads };
        Self { pages, shapes: layers.iter().map(shape).collect(), banks: vec![Vec::new(); layers.len()] }
    }

    pub fn has_room(&self, pages: usize) -> bool {
        self.shapes.iter().all(|shape| shape.pages >= pages)
    }

    /// Submits the copy of each `[from, to]` in turn. A buffer cannot be copied within, so pages pass through another.
    pub fn copy_pages(&self, gpu: &Gpu, copies: &[[usize; 2]]) -> Result<()> {
        let widest = self.shapes.iter().map(|shape| shape.layer.kv_heads * shape.page_bytes()).max();
        let passage = gpu.buffer(widest.unwrap_or(0), "a KV page")?;
        let commands = gpu.encode(|encoder| {
            for (shape, banks) in self.shapes.iter().zip(&self.banks) {
                let len = shape.page_bytes() as u64;
                let heads = || (0..shape.layer.kv_heads).map(|head| (shape.head(head), head as u64 * len));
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

    /// Makes room for page ids below `needed`, a layer at a time so that little memory is held twice.
    pub fn grow(&mut self, gpu: &Gpu, needed: usize, waiting: Waiting) -> Result<()> {
        let limit = gpu.abilities().binding_bytes;
        for (old, banks) in self.shapes.iter_mut().zip(&mut self.banks).filter(|(shape, _)| shape.pages < needed) {
            let (most, name) = (limit / old.page_bytes(), gpu.adapter().name());
            let (tokens, room) = (needed * PAGE_TOKENS, most * PAGE_TOKENS);
            ensure!(
                needed <= most,
                OutOfMemory,
                "the KV cache needs {tokens} positions, but a buffer of {name} holds {room}"
            );
            let pages = (old.pages * 3 / 2).max(FEWEST_PAGES).min(self.pages).min(most).max(needed);
            let allocate = |pages: usize| -> Result<_> {
                let new = LayerShape { pages, bank_heads: (most / pages).min(old.layer.kv_heads), ..*old };
                let banks = new.banks().map(|(_, heads)| gpu.buffer(heads * pages * new.page_bytes(), "the KV cache"));
                Ok((new, banks.collect::<Result<Vec<_>>>()?))
            };
            let (new, grown) = allocate(pages).or_else(|_| allocate(needed))?;
            if old.pages > 0 {
                let copies = gpu.encode(|encoder| {
                    for ((from, start), (to, place)) in
                        (0..old.layer.kv_heads).map(|head| (old.head(head), new.head(head)))
                    {
                        let len = (old.pages * old.page_bytes()) as u64;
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
