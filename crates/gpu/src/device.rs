//! An open GPU: its buffers, its queue, and its failures as errors.

use std::{
    process,
    sync::{Arc, Mutex, OnceLock},
    thread,
    time::Duration,
};

use hotshoe_runtime::Checkpoint;
use hotshoe_tensor::{Error, Result, ensure, error};
use wgpu::{BufferUsages, ErrorFilter, Features, PollType};

use crate::{
    Adapter, Counters, Restrictions,
    adapters::{Abilities, FORKED},
    lock,
    pinned::PinnedBuffers,
    pipelines::Pipelines,
    weights::SharedWeights,
};

/// Shaders read whole vectors, so every buffer and binding is a multiple of this.
pub(crate) const VECTOR: usize = 16;
/// How long a wait sleeps between two looks for an interrupt.
const PATIENCE: Duration = Duration::from_millis(5);

/// A device and its one queue, shared by all that runs on it.
pub struct Gpu {
    adapter: &'static Adapter,
    abilities: Abilities,
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) pipelines: Pipelines,
    pub(crate) shared_weights: SharedWeights,
    pub(crate) pinned: PinnedBuffers,
    /// Why it can no longer be used.
    loss: Arc<OnceLock<String>>,
    counters: Mutex<Counters>,
    process: u32,
}

/// Set once the device has finished something.
#[derive(Clone, Default)]
pub(crate) struct Signal(Arc<OnceLock<Result<(), wgpu::BufferAsyncError>>>);

/// How to wait for the device.
#[derive(Clone, Copy)]
pub(crate) struct Waiting<'a> {
    /// Its error ends the wait, but not the device's work.
    pub checkpoint: Checkpoint<'a>,
    /// Polls without sleeping, which saves the time of waking up.
    pub is_active: bool,
}

impl Gpu {
    /// The device of `adapter` that this process shares. One that was lost is replaced.
    pub fn shared(adapter: &'static Adapter) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Arc<Gpu>>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        open.retain(|gpu| gpu.loss.get().is_none());
        if let Some(gpu) = open.iter().find(|gpu| gpu.adapter.index() == adapter.index()) {
            return Ok(gpu.clone());
        }
        let gpu = Self::open(adapter, Restrictions::from_environment()?)?;
        open.push(gpu.clone());
        Ok(gpu)
    }

    /// A device that shares nothing with any other.
    pub fn open(adapter: &'static Adapter, restrictions: Restrictions) -> Result<Arc<Self>> {
        let abilities = adapter.abilities(restrictions)?;
        let mut required_features = adapter.inner.features() & Features::PIPELINE_CACHE;
        required_features.set(Features::SUBGROUP, abilities.subgroups);
        required_features.set(Features::SHADER_F16, abilities.float16);
        let descriptor =
            wgpu::DeviceDescriptor { required_features, required_limits: adapter.inner.limits(), ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.inner.request_device(&descriptor))
            .map_err(|cause| error!(Unavailable, "{} cannot be opened: {cause}", adapter.name()))?;

        let loss = Arc::new(OnceLock::new());
        let (when_lost, when_unheard) = (loss.clone(), loss.clone());
        device.set_device_lost_callback(move |reason, text| {
            when_lost.get_or_init(|| if text.is_empty() { format!("{reason:?}").to_lowercase() } else { text });
        });
        // The default handler panics. All work is guarded, so whatever comes here leaves the device in doubt.
        device.on_uncaptured_error(Arc::new(move |cause| drop(when_unheard.set(cause.to_string()))));
        let (pipelines, shared_weights, pinned, counters) = Default::default();
        let process = process::id();
        Ok(Arc::new(Self {
            adapter,
            abilities,
            device,
            queue,
            pipelines,
            shared_weights,
            pinned,
            loss,
            counters,
            process,
        }))
    }

    /// What it was opened from.
    pub fn adapter(&self) -> &'static Adapter {
        self.adapter
    }

    /// What it has done so far.
    pub fn counters(&self) -> Counters {
        *lock(&self.counters)
    }

    /// Loses the device, as a driver's reset would. For tests.
    pub fn lose(&self) {
        self.device.destroy();
        self.poll(PollType::wait_indefinitely());
    }

    pub(crate) fn abilities(&self) -> Abilities {
        self.abilities
    }

    pub(crate) fn count(&self, change: impl FnOnce(&mut Counters)) {
        change(&mut lock(&self.counters));
    }

    /// Fails if the device is lost or belongs to the process that this one was forked from.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(self.process == process::id(), Unavailable, "{FORKED}");
        let name = self.adapter.name();
        self.loss
            .get()
            .map_or(Ok(()), |why| Err(error!(Unavailable, "the GPU {name} was lost ({why}); load the model again")))
    }

    /// Does `work`, and turns what wgpu reports on this thread meanwhile into an error. All use of wgpu is within this.
    pub(crate) fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let mut scopes = filters.map(|filter| self.device.push_error_scope(filter));
        // They end in the opposite order, in a panic too.
        scopes.reverse();
        let outcome = work();
        let [full, internal, invalid] = scopes.map(|scope| pollster::block_on(scope.pop()));
        // The first of these explains the later ones.
        self.check()?;
        match (full, internal.or(invalid)) {
            (Some(_), _) => Err(self.out_of_memory("its work")),
            (None, Some(cause)) if outcome.is_ok() => {
                Err(error!(Internal, "{} refused its work: {cause}", self.adapter.name()))
            }
            (None, _) => outcome,
        }
    }

    fn out_of_memory(&self, what: impl std::fmt::Display) -> Error {
        let name = self.adapter.name();
        error!(OutOfMemory, "{name} has too little memory for {what}; try smaller weights, context or prefill_chunk")
    }

    /// Zero bytes for shaders and copies. `what` names them in errors.
    pub(crate) fn buffer(&self, len: usize, what: &str) -> Result<wgpu::Buffer> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.buffer_for(usage, len, what)
    }

    pub(crate) fn buffer_for(&self, usage: BufferUsages, len: usize, what: &str) -> Result<wgpu::Buffer> {
        // A restriction is about what shaders see.
        let most = match usage.contains(BufferUsages::STORAGE) {
            true => self.abilities.buffer_bytes as u64,
            false => self.device.limits().max_buffer_size,
        };
        let name = self.adapter.name();
        ensure!(
            len as u64 <= most,
            OutOfMemory,
            "{what} takes {len} bytes, but a buffer of {name} holds at most {most}"
        );
        self.count(|counters| counters.buffers += 1);
        let descriptor =
            wgpu::BufferDescriptor { label: None, size: padded(len) as u64, usage, mapped_at_creation: false };
        self.guarded(|| Ok(self.device.create_buffer(&descriptor))).map_err(|error| match error.kind() {
            hotshoe_tensor::ErrorKind::OutOfMemory => self.out_of_memory(format_args!("the {len} bytes of {what}")),
            _ => error,
        })
    }

    /// Has the next submission start by copying `bytes`, and zeros up to a whole word, to `offset`.
    pub(crate) fn write(&self, buffer: &wgpu::Buffer, offset: usize, bytes: &[u8]) {
        let (words, rest) = bytes.split_at(bytes.len() / 4 * 4);
        self.queue.write_buffer(buffer, offset as u64, words);
        if !rest.is_empty() {
            self.queue.write_buffer(buffer, (offset + words.len()) as u64, &[rest, &[0; 3][rest.len() - 1..]].concat());
        }
        self.count(|counters| counters.bytes_written += bytes.len());
    }

    pub(crate) fn encode(&self, commands: impl FnOnce(&mut wgpu::CommandEncoder)) -> wgpu::CommandBuffer {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        commands(&mut encoder);
        encoder.finish()
    }

    /// Submits what was written, and then `commands`.
    pub(crate) fn submit(&self, commands: Option<wgpu::CommandBuffer>) -> Result<Signal> {
        self.count(|counters| counters.submissions += 1);
        self.guarded(|| Ok(self.queue.submit(commands)))?;
        let signal = Signal::default();
        let done = signal.clone();
        self.queue.on_submitted_work_done(move || drop(done.0.set(Ok(()))));
        Ok(signal)
    }

    pub(crate) fn wait(&self, signal: &Signal, waiting: Waiting) -> Result<()> {
        self.count(|counters| {
            counters.waits += 1;
            counters.active_waits += usize::from(waiting.is_active);
        });
        self.poll_until(signal, waiting)
    }

    /// Lends `read` the first `len` bytes of a buffer that can be mapped, once what was submitted has filled it.
    /// After an error the buffer cannot be used again.
    pub(crate) fn read(
        &self,
        buffer: &wgpu::Buffer,
        len: usize,
        waiting: Waiting,
        read: impl FnOnce(&[u8]),
    ) -> Result<()> {
        let (signal, range) = (Signal::default(), ..padded(len) as u64);
        let mapped = signal.clone();
        buffer.map_async(wgpu::MapMode::Read, range, move |outcome| drop(mapped.0.set(outcome)));
        self.poll_until(&signal, waiting)?;
        let view =
            buffer.get_mapped_range(range).map_err(|cause| error!(Unavailable, "cannot read the GPU: {cause}"))?;
        read(&view[..len]);
        drop(view);
        buffer.unmap();
        self.count(|counters| counters.bytes_read += len);
        Ok(())
    }

    fn poll_until(&self, signal: &Signal, Waiting { checkpoint, is_active }: Waiting) -> Result<()> {
        let sleep = PollType::Wait { submission_index: None, timeout: Some(PATIENCE) };
        self.poll(PollType::Poll);
        while signal.0.get().is_none() {
            self.check().and_then(|()| checkpoint())?;
            // Another thread's poll may be about to give the signal.
            thread::yield_now();
            self.poll(if is_active { PollType::Poll } else { sleep.clone() });
        }
        self.check()?;
        signal.0.wait().clone().map_err(|cause| error!(Unavailable, "cannot read the GPU: {cause}"))
    }

    /// Through wgpu's core, since its own `poll` panics when the device is lost.
    fn poll(&self, how: PollType) {
        let how = how.map_index(|_| 0);
        if let Some(Err(cause)) = self.device.as_core().map(|device| device.poll(how))
            && cause.to_poll_error().is_none()
        {
            self.loss.get_or_init(|| cause.to_string());
        }
    }
}

impl<'a> Waiting<'a> {
    pub fn asleep(checkpoint: Checkpoint<'a>) -> Self {
        Self { checkpoint, is_active: false }
    }
}

/// The room that `len` bytes take in a buffer or a binding, neither of which may be empty.
pub(crate) fn padded(len: usize) -> usize {
    len.max(1).next_multiple_of(VECTOR)
}
