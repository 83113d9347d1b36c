//! Converts whole tensors to another dtype, on the thread pool.

use std::sync::OnceLock;

use hotshoe_kernels::cast::cast;
use hotshoe_runtime::{Progress, default_threads};
use hotshoe_tensor::{DType, Result, Storage, Tensor, convert};

use crate::{CpuBackend, pool::Team};

/// The elements of one item of work, which is a whole number of any type's blocks.
const ITEM: usize = 1 << 13;
/// The items that make a further thread worth waking.
const ITEMS_PER_THREAD: usize = 8;
/// The items of one phase for each thread. Between phases the pool serves others, and the caller can interrupt.
const ITEMS_PER_PHASE: usize = 512;

impl CpuBackend {
    /// A new contiguous tensor with the elements of a CPU tensor as `dtype`. `progress` counts the result's bytes.
    pub fn cast(&self, tensor: &Tensor, dtype: DType, progress: Progress) -> Result<Tensor> {
        convert::check(tensor.dtype(), dtype)?;
        let (total, item_bytes) = (dtype.byte_len(tensor.shape())?, bytes_of(dtype, ITEM));
        let items = total.div_ceil(item_bytes);
        let team = Team::new(if items < 2 * ITEMS_PER_THREAD { 1 } else { threads() }).limited(items, ITEMS_PER_THREAD);
        let phase_items = ITEMS_PER_PHASE * team.threads();

        let storage = Storage::filled(total, |out| {
            for (first, out) in (0..).step_by(phase_items).zip(out.chunks_mut(phase_items * item_bytes)) {
                progress((first * item_bytes) as u64, total as u64)?;
                team.try_run_chunks(out, item_bytes, |item, out| {
                    self.cast_part(tensor, (first + item) * ITEM, dtype, out)
                })?;
            }
            Ok(())
        })?;
        Tensor::from_storage(dtype, tensor.shape(), storage)
    }

    /// Fills `out` with the elements from number `first` on.
    fn cast_part(&self, tensor: &Tensor, first: usize, to: DType, out: &mut [u8]) -> Result<()> {
        let from = tensor.dtype();
        let input_len = |out: &[u8]| bytes_of(from, out.len() / to.block_bytes() * to.block_len());
        let start = bytes_of(from, first);
        if from == to {
            return tensor.read_bytes(start, out);
        }
        if tensor.is_contiguous() {
            return cast(self.isa, from, &tensor.bytes()?[start..][..input_len(out)], to, out);
        }
        let mut gathered = vec![0; bytes_of(from, ITEM)];
        for (start, out) in (start..).step_by(gathered.len()).zip(out.chunks_mut(bytes_of(to, ITEM))) {
            let input = &mut gathered[..input_len(out)];
            tensor.read_bytes(start, input)?;
            cast(self.isa, from, input, to, out)?;
        }
        Ok(())
    }
}

fn bytes_of(dtype: DType, elements: usize) -> usize {
    elements / dtype.block_len() * dtype.block_bytes()
}

/// Asked once, since reading the cgroup quota takes longer than a small cast.
fn threads() -> usize {
    static THREADS: OnceLock<usize> = OnceLock::new();
    *THREADS.get_or_init(default_threads)
}
