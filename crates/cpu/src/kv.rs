//! One pool of the paged KV cache.
//!
//! Pages are allocated a slab at a time, when one of them is first stored to. A slab is ordered by layer, KV head,
//! keys before values, and page, so that a head reads neighbouring pages as one stream.

use std::ops::Range;

use hotshoe_graph::{KvLayer, PAGE_TOKENS, Pool};
use hotshoe_kernels::attention::{Head, Precision, SEGMENT, STRIP};
use hotshoe_tensor::{Result, ensure};

use crate::memory::{Region, Shared};

const SLAB_PAGES: usize = SEGMENT / PAGE_TOKENS;
const SLAB_STRIPS: usize = SLAB_PAGES * PAGE_TOKENS / STRIP;

pub(crate) struct KvCache {
    pages: usize,
    /// All of the graph's. Those of the other pool have no heads.
    layers: Vec<Layer>,
    slab_bytes: usize,
    slabs: Vec<Option<Region>>,
}

/// One layer's part of every slab.
#[derive(Clone, Copy)]
pub(crate) struct Layer {
    pub head: Head,
    pub kv_heads: usize,
    offset: usize,
}

/// Where one KV head keeps 16 positions.
pub(crate) struct Strip {
    pub slab: usize,
    pub keys: Range<usize>,
    pub values: Range<usize>,
}

impl Layer {
    /// The strip that holds `position`, of a sequence with these `pages`. No two heads share a byte.
    pub fn strip(&self, kv_head: usize, pages: &[i32], position: usize) -> Strip {
        let (page, bytes) = (pages[position / PAGE_TOKENS] as usize, self.head.strip_bytes());
        let strip = (page % SLAB_PAGES * PAGE_TOKENS + position % PAGE_TOKENS) / STRIP;
        let keys = self.offset + (2 * kv_head * SLAB_STRIPS + strip) * bytes;
        let values = keys + SLAB_STRIPS * bytes;
        Strip { slab: page / SLAB_PAGES, keys: keys..keys + bytes, values: values..values + bytes }
    }
}

impl KvCache {
    pub fn new(layers: &[KvLayer], precision: Precision, pool: Pool, pages: usize) -> Self {
        let mut slab_bytes = 0;
        let place = |layer: &KvLayer| {
            let (head, offset) = (Head { dim: layer.head_dim, precision }, slab_bytes);
            let kv_heads = if layer.pool == pool { layer.kv_heads } else { 0 };
            slab_bytes += kv_heads * 2 * SLAB_STRIPS * head.strip_bytes();
            Layer { head, kv_heads, offset }
        };
        Self { pages, layers: layers.iter().map(place).collect(), slab_bytes, slabs: Vec::new() }
    }

    /// The layer at `index`, which must be what the running graph declares there.
    pub fn layer(&self, index: usize, declared: KvLayer) -> Result<Layer> {
        let fits = |layer: &&Layer| (layer.kv_heads, layer.head.dim) == (declared.kv_heads, declared.head_dim);
        let layer = self.layers.get(index).filter(fits);
        layer.copied().ok_or_else(|| hotshoe_tensor::error!(InvalidArgument, "the state is another model's"))
    }

    /// Checks that `pages` exist, and gives memory to those that have none.
    pub fn commit(&mut self, pages: &[i32]) -> Result<()> {
        for &page in pages {
            ensure!(
                (page as usize) < self.pages,
                InvalidArgument,
                "page {page} is out of range: there are {}",
                self.pages
            );
            let slab = page as usize / SLAB_PAGES;
            if self.slabs.len() <= slab {
                self.slabs.resize_with(slab + 1, || None);
            }
            if self.slabs[slab].is_none() {
                self.slabs[slab] = Some(Region::new(self.slab_bytes, "the KV cache")?);
            }
        }
        Ok(())
    }

    /// Makes page `to` hold what page `from` does.
    pub fn copy_page(&mut self, from: usize, to: usize) -> Result<()> {
        self.commit(&[from as i32, to as i32])?;
        for layer in &self.layers {
            let len = PAGE_TOKENS / STRIP * layer.head.strip_bytes();
            for kv_head in 0..layer.kv_heads {
                let [source, target] = [from, to].map(|page| layer.strip(kv_head, &[page as i32], 0));
                for [start, place] in
                    [[source.keys.start, target.keys.start], [source.values.start, target.values.start]]
                {
                    if let Ok([Some(source), Some(target)]) = self.slabs.get_disjoint_mut([source.slab, target.slab]) {
                        target[place..place + len].copy_from_slice(&source[start..start + len]);
                    } else if let Some(both) = &mut self.slabs[source.slab] {
                        both.copy_within(start..start + len, place);
                    }
                }
            }
        }
        Ok(())
    }

    /// A slab's bytes; none if it was never committed.
    pub fn slab(&self, slab: usize) -> &[u8] {
        self.slabs[slab].as_deref().unwrap_or_default()
    }

    /// Every slab, for threads that each store to their own heads.
    pub fn shared_slabs(&mut self) -> Vec<Shared<'_, u8>> {
        self.slabs.iter_mut().map(|slab| Shared::new(slab.as_deref_mut().unwrap_or_default())).collect()
    }
}
