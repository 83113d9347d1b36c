//! What the host must do to a weight before it is uploaded. Only that goes into the weight cache.

use std::{
    sync::{Mutex, OnceLock},
    thread,
};

use hotshoe_runtime::{Blob, CompileOptions, Encoding, Packer, Progress, Weights};
use hotshoe_tensor::{Result, Storage};

use super::Wanted;
use crate::lock;

/// The rows that a thread converts at a time.
const CHUNK_ROWS: usize = 64;

struct Preparer<'a> {
    wanted: Vec<&'a Wanted>,
    sorts: bool,
    threads: usize,
}

/// For each of `wanted`, its bytes unless the stored ones will do. They are in planes if the host is to sort them.
pub(super) fn fetch(
    wanted: &[&Wanted],
    weights: &Weights,
    options: &CompileOptions,
    progress: Progress,
) -> Result<Vec<Option<Storage>>> {
    let sorts = !options.gpu().convert_weights_on_gpu;
    let is_work = |Wanted { weight, packing, is_constant }: &Wanted| {
        // A vector is converted as it is uploaded.
        let is_vector = packing.rows == 1 && !packing.dtype().is_quantized();
        let converts = !is_vector && packing.encoding != Encoding::Plain(weight.dtype());
        !is_constant && (converts || weight.is_computed() || sorts && packing.has_planes())
    };
    let preparer = Preparer {
        wanted: wanted.iter().copied().filter(|wanted| is_work(wanted)).collect(),
        sorts,
        threads: options.threads,
    };
    let blob = |Wanted { weight, packing, .. }: &&Wanted| Blob {
        name: format!("{} {packing:?}{}", weight.key(), if sorts && packing.has_planes() { " in planes" } else { "" }),
        len: packing.rows * packing.row_bytes(),
    };
    let blobs: Vec<_> = preparer.wanted.iter().map(blob).collect();
    let mut fetched = weights.fetch(&blobs, &preparer, progress)?.into_iter();
    Ok(wanted.iter().map(|wanted| is_work(wanted).then(|| fetched.next()).flatten()).collect())
}

impl Packer for Preparer<'_> {
    fn pack(&self, index: usize, out: &mut [u8], progress: &dyn Fn(usize) -> Result<()>) -> Result<()> {
        let Wanted { weight, packing, .. } = self.wanted[index];
        let stored = weight.read()?.reshape(&[packing.rows, packing.columns])?;
        let (row, view) = (packing.row_bytes(), stored.view()?);
        for rows in packing.banks() {
            progress(rows.start * row)?;
            let (bank, failure) = (&mut out[rows.start * row..rows.end * row], OnceLock::new());
            let chunks: Vec<_> = bank.chunks_mut((CHUNK_ROWS * row).max(1)).map(Mutex::new).collect();
            self.spread(chunks.len(), &|chunk| {
                let first = rows.start + chunk * CHUNK_ROWS;
                match packing.encoding.rows(view, first..rows.end.min(first + CHUNK_ROWS)) {
                    Ok(bytes) => lock(&chunks[chunk]).copy_from_slice(&bytes),
                    Err(error) => _ = failure.set(error.within(format_args!("weight `{}`", weight.key()))),
                }
            });
            failure.into_inner().map_or(Ok(()), Err)?;
            if self.sorts && packing.has_planes() {
                let blocks = bank.to_vec();
                packing.sort(&blocks, bank);
            }
        }
        stored.release_pages();
        Ok(())
    }

    fn spread(&self, count: usize, work: &(dyn Fn(usize) + Sync)) {
        let indices = Mutex::new(0..count);
        let next = || lock(&indices).next();
        let drain = || std::iter::from_fn(next).for_each(work);
        thread::scope(|scope| {
            // Without a thread, this one does more.
            (1..self.threads.min(count)).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, drain)));
            drain();
        });
    }
}
