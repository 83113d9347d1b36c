//! The state that the plain evaluator keeps between calls.

use std::collections::HashMap;

use half::f16;
use hotshoe_tensor::{DType, Result, blocks};

use crate::{PAGE_TOKENS, Pool};

const Q8_0_BLOCK: usize = 32;

/// A key and a value, by layer and `page * PAGE_TOKENS + offset`.
type Entries = HashMap<(usize, usize), [Vec<f32>; 2]>;

/// The keys and values of every position, and the recurrent state of every slot, that have been stored so far.
#[derive(Debug)]
pub struct Cache {
    dtype: DType,
    /// By pool.
    pub(super) entries: [Entries; 2],
    /// By layer and slot.
    pub(super) states: HashMap<(usize, usize), Vec<f32>>,
    pub(super) slots: usize,
}

impl Cache {
    /// An empty cache that rounds keys and values to `dtype`: float16 or q8_0, which saturate, or float32.
    pub fn new(dtype: DType, slots: usize) -> Self {
        Self { dtype, entries: Default::default(), states: HashMap::new(), slots }
    }

    /// Stores in page `to` what page `from` holds.
    pub fn copy_page(&mut self, pool: Pool, from: usize, to: usize) {
        let entries = &mut self.entries[pool as usize];
        let held = entries.iter().filter(|((_, slot), _)| slot / PAGE_TOKENS == from);
        let copies =
            held.map(|((layer, slot), entry)| ((*layer, to * PAGE_TOKENS + slot % PAGE_TOKENS), entry.clone()));
        entries.extend(copies.collect::<Vec<_>>());
    }

    /// What is read back of one token's keys or values.
    pub(super) fn round(&self, values: &[f32], head_dim: usize) -> Result<Vec<f32>> {
        let (mut values, largest) = (values.to_vec(), f16::MAX.to_f32());
        match self.dtype {
            DType::F16 => values.iter_mut().for_each(|x| *x = f16::from_f32(x.clamp(-largest, largest)).to_f32()),
            DType::Q8_0 => {
                values.chunks_mut(head_dim).flat_map(|head| head.chunks_mut(Q8_0_BLOCK)).try_for_each(round_to_q8_0)?;
            }
            _ => {}
        }
        Ok(values)
    }
}

/// Rounds one block, which may be short. A NaN spreads over it.
fn round_to_q8_0(block: &mut [f32]) -> Result<()> {
    if block.iter().any(|x| x.is_nan()) {
        block.fill(f32::NAN);
        return Ok(());
    }
    let (mut padded, largest) = ([0.0; Q8_0_BLOCK], 127.0 * f16::MAX.to_f32());
    padded.iter_mut().zip(&*block).for_each(|(padded, x)| *padded = x.clamp(-largest, largest));
    let mut encoded = vec![0; DType::Q8_0.block_bytes()];
    blocks::encode(DType::Q8_0, &padded, &mut encoded)?;
    blocks::decode(DType::Q8_0, &encoded, &mut padded)?;
    block.copy_from_slice(&padded[..block.len()]);
    Ok(())
}
