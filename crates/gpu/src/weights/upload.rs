//! Copies weights to the device on threads of their own, and sorts their bytes there.

use std::{
    borrow::Cow,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use hotshoe_runtime::{Checkpoint, CompileOptions, GpuSettings, Progress};
use hotshoe_tensor::{Error, Result, Storage};

use super::Wanted;
use crate::{
    Gpu,
    device::Waiting,
    kernel::{Kernel, Slot},
    lock,
    memory::Flow,
    pipelines::Library,
    recording::{Bound, Region},
};

const THREADS: usize = 256;
/// Less than this is uploaded sooner than a thread starts.
const WORTH_THREADS: u64 = 64 << 10;

struct Uploader<'a> {
    gpu: &'a Gpu,
    library: &'a Library,
    settings: &'a GpuSettings,
    flow: Flow<'a>,
}

/// The banks of each of `wanted`. The device may still be converting them, which later submissions wait for.
pub(super) fn all(
    (gpu, library): (&Gpu, &Library),
    wanted: &[&Wanted],
    prepared: &[Option<Storage>],
    options: &CompileOptions,
    progress: Progress,
) -> Result<Vec<Vec<wgpu::Buffer>>> {
    let bytes = |wanted: &Wanted| (wanted.packing.rows * wanted.packing.row_bytes()) as u64;
    let (settings, total, done) = (options.gpu(), wanted.iter().map(|wanted| bytes(wanted)).sum(), AtomicU64::new(0));
    let (indices, failure) = (Mutex::new(0..wanted.len()), OnceLock::<Error>::new());
    let uploaded: Vec<_> = wanted.iter().map(|_| OnceLock::new()).collect();
    let report = || progress(done.load(Ordering::Relaxed), total);
    let drain = |checkpoint: Checkpoint| {
        let mut uploader = Uploader { gpu, library, settings, flow: Flow::new(gpu, Waiting::asleep(checkpoint)) };
        for index in std::iter::from_fn(|| lock(&indices).next().filter(|_| failure.get().is_none())) {
            match gpu.guarded(|| uploader.upload(wanted[index], prepared[index].as_ref())) {
                Ok(banks) => _ = uploaded[index].set(banks),
                Err(error) => _ = failure.set(error),
            }
            done.fetch_add(bytes(wanted[index]), Ordering::Relaxed);
        }
    };

    thread::scope(|scope| {
        let (alive, ended) = mpsc::channel::<()>();
        for _ in 0..if total < WORTH_THREADS { 0 } else { settings.upload_threads } {
            let (alive, drain, failure) = (alive.clone(), &drain, &failure);
            let work = move || (drain(&|| failure.get().cloned().map_or(Ok(()), Err)), alive).0;
            if thread::Builder::new().name("hotshoe-upload".into()).spawn_scoped(scope, work).is_ok() {
                gpu.count(|counters| counters.upload_threads += 1);
            }
        }
        drop(alive);
        while ended.recv_timeout(Duration::from_millis(20)) == Err(mpsc::RecvTimeoutError::Timeout) {
            _ = report().map_err(|error| failure.set(error));
        }
        drain(&report);
    });
    failure.into_inner().map_or(Ok(()), Err)?;
    if !wanted.is_empty() {
        let last = gpu.submit(None)?;
        if settings.wait_for_weights {
            gpu.wait(&last, Waiting { checkpoint: &report, is_active: true })?;
        }
        report()?;
    }
    Ok(uploaded.into_iter().filter_map(OnceLock::into_inner).collect())
}

impl Uploader<'_> {
    fn upload(
        &mut self,
        Wanted { weight, packing, .. }: &Wanted,
        prepared: Option<&Storage>,
    ) -> Result<Vec<wgpu::Buffer>> {
        let stored =
            prepared.is_none().then(|| weight.read()?.reshape(&[packing.rows, packing.columns])).transpose()?;
        let (what, row) = (format!("weight `{}`", weight.key()), packing.row_bytes());
        let mut banks = Vec::new();
        for rows in packing.banks() {
            let bytes = match &stored {
                Some(stored) => packing.encoding.rows(stored.view()?, rows.clone())?,
                None => Cow::Borrowed(prepared.map_or(&[][..], |all| &all.bytes()[rows.start * row..rows.end * row])),
            };
            let mut bank = self.gpu.buffer(bytes.len(), &what)?;
            self.flow.write((&bank, 0), &bytes)?;
            if packing.has_planes() && self.settings.convert_weights_on_gpu {
                let blocks = std::mem::replace(&mut bank, self.gpu.buffer(bytes.len(), &what)?);
                let mut kernel = Kernel::new(self.gpu.abilities(), false, THREADS);
                packing.sort_with(&mut kernel, rows.len());
                let dispatch = kernel.finish(bytes.len().div_ceil(4 * THREADS));
                let locate = |slot: &Slot| Ok(Region::whole(if slot.is_writable() { &bank } else { &blocks }));
                let bound = Bound::all((self.gpu, self.library), vec![dispatch], &locate)?;
                self.gpu.count(|counters| counters.dispatches += 1);
                self.gpu.submit(Some(self.gpu.encode(|encoder| Bound::encode(&bound, encoder))))?;
            }
            banks.push(bank);
        }
        if self.settings.release_host_weights {
            stored.inspect(|stored| stored.release_pages());
            prepared.inspect(|prepared| prepared.release_pages());
        }
        Ok(banks)
    }
}
