//! Makes a matrix a band of rows at a time, on all cores.

use std::{panic::resume_unwind, sync::Mutex, thread};

use hotshoe_tensor::{DType, Result, lock};

/// The bytes that a further thread must have to write, to be worth starting.
const GRAIN: usize = 256 << 10;

/// The type for weights that must be rounded anew. Q8_0 adds about 0.5% RMS, a fifth of fp8's own error.
pub fn rounded_type(columns: usize) -> DType {
    if columns.is_multiple_of(DType::Q8_0.block_len()) { DType::Q8_0 } else { DType::F32 }
}

/// Has `fill(first row, bytes)` write the rows of `out`, `band_rows` at a time.
pub fn fill_bands(
    out: &mut [u8],
    row_bytes: usize,
    band_rows: usize,
    fill: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
) -> Result<()> {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(out.len() / GRAIN);
    let bands = Mutex::new((0..).step_by(band_rows).zip(out.chunks_mut(band_rows * row_bytes)));
    let next = || lock(&bands).next();
    let drain = || std::iter::from_fn(next).try_for_each(|(first, band)| fill(first, band));
    thread::scope(|scope| {
        // Without a thread, this one does more.
        let others = Vec::from_iter((1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, drain)));
        let own = drain();
        others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))).and(own)
    })
}
