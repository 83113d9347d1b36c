//! Tensors in a GPU's own memory. Each is contiguous, and starts its buffer.

use std::{
    any::Any,
    sync::Arc,
    time::{Duration, Instant},
};

use hotshoe_runtime::Checkpoint;
use hotshoe_tensor::{Device, DeviceMemory, Memory, Result, Tensor, ensure, error};
use wgpu::BufferUsages;

use crate::{
    Gpu,
    device::{Signal, Waiting},
    process_bound::ProcessBound,
};

/// Long copies pass through the host in pieces of this size.
const PIECE: usize = 32 << 20;

pub(crate) struct GpuMemory {
    gpu: Arc<Gpu>,
    buffer: wgpu::Buffer,
    len: usize,
}

impl DeviceMemory for ProcessBound<GpuMemory> {
    fn device(&self) -> Device {
        Device::Gpu(self.gpu.adapter().index())
    }

    /// A buffer has no address, so that of its handle stands in to tell it from others.
    fn address(&self) -> u64 {
        std::ptr::from_ref(self).addr() as u64
    }

    fn byte_len(&self) -> usize {
        self.len
    }

    fn is_readonly(&self) -> bool {
        false
    }

    fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.gpu.guarded(|| download(&self.gpu, (&self.buffer, offset), out, Waiting::asleep(&|| Ok(()))))
    }

    fn write(&self, source: &Tensor) -> Result<()> {
        self.gpu.guarded(|| {
            let done = copy(&self.gpu, source, (&self.buffer, 0), &|| Ok(()))?;
            self.gpu.wait(&done, Waiting::asleep(&|| Ok(())))
        })
    }
}

/// `len` zero bytes.
pub(crate) fn allocate(gpu: &Arc<Gpu>, len: usize) -> Result<Memory> {
    let memory = GpuMemory { gpu: gpu.clone(), buffer: gpu.buffer(len, "the tensor")?, len };
    Ok(Memory::Device(Arc::new(ProcessBound::new(memory))))
}

/// The buffer of a tensor that is on this very device.
pub(crate) fn buffer_of<'a>(gpu: &Gpu, tensor: &'a Tensor) -> Option<&'a wgpu::Buffer> {
    let (Memory::Device(memory), 0) = tensor.memory() else { return None };
    let memory: &ProcessBound<GpuMemory> = (&**memory as &dyn Any).downcast_ref()?;
    (std::ptr::eq(&*memory.gpu, gpu) && tensor.is_contiguous()).then_some(&memory.buffer)
}

/// A new tensor of `shape` that holds `parts`, from the host or any GPU, end to end. It is complete on return.
pub fn join(gpu: &Arc<Gpu>, parts: &[Tensor], shape: &[usize], checkpoint: Checkpoint) -> Result<Tensor> {
    let dtype = parts.first().ok_or_else(|| error!(Internal, "there is nothing to join"))?.dtype();
    let len = parts.iter().map(Tensor::byte_len).sum();
    let joined = Tensor::from_memory(dtype, shape, allocate(gpu, len)?)?;
    let buffer = buffer_of(gpu, &joined).ok_or_else(|| error!(Internal, "a new tensor has no buffer"))?;
    gpu.guarded(|| {
        let mut offset = 0;
        for part in parts {
            gpu.wait(&copy(gpu, part, (buffer, offset), checkpoint)?, Waiting::asleep(checkpoint))?;
            offset += part.byte_len();
        }
        Ok(())
    })?;
    Ok(joined)
}

/// Changes no byte of `target` past those of `source`, although a device copies only whole words.
fn copy(
    gpu: &Gpu,
    source: &Tensor,
    (target, offset): (&wgpu::Buffer, usize),
    checkpoint: Checkpoint,
) -> Result<Signal> {
    ensure!(offset.is_multiple_of(4), Internal, "a copy starts within a word");
    let (len, waiting) = (source.byte_len(), Waiting::asleep(checkpoint));
    if let Some(buffer) = buffer_of(gpu, source).filter(|&buffer| len.is_multiple_of(4) && buffer != target) {
        return gpu
            .submit(Some(gpu.encode(|to| to.copy_buffer_to_buffer(buffer, 0, target, offset as u64, len as u64))));
    }
    let host = source.on_host()?.contiguous()?;
    let (words, rest) = host.bytes()?.split_at(len / 4 * 4);
    if !rest.is_empty() {
        let mut word = [0; 4];
        download(gpu, (target, offset + words.len()), &mut word, waiting)?;
        word[..rest.len()].copy_from_slice(rest);
        gpu.write(target, offset + words.len(), &word);
    }
    let mut flow = Flow::new(gpu, waiting);
    flow.write((target, offset), words)?;
    gpu.submit(None)
}

/// Fills `out` from `offset` on, after all that has been submitted.
pub(crate) fn download(
    gpu: &Gpu,
    (source, offset): (&wgpu::Buffer, usize),
    out: &mut [u8],
    waiting: Waiting,
) -> Result<()> {
    let skipped = offset % 4;
    let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
    let staging = gpu.buffer_for(usage, out.len().min(PIECE) + skipped, "a copy")?;
    for (start, piece) in (offset - skipped..).step_by(PIECE).zip(out.chunks_mut(PIECE)) {
        let len = skipped + piece.len();
        let copy = |to: &mut wgpu::CommandEncoder| {
            to.copy_buffer_to_buffer(source, start as u64, &staging, 0, len.next_multiple_of(4) as u64);
        };
        gpu.wait(&gpu.submit(Some(gpu.encode(copy)))?, waiting)?;
        gpu.read(&staging, len, waiting, |bytes| piece.copy_from_slice(&bytes[skipped..]))?;
    }
    Ok(())
}

/// Writes any amount through a bounded staging area: one piece is filled while the one before it is copied.
pub(crate) struct Flow<'a> {
    gpu: &'a Gpu,
    waiting: Waiting<'a>,
    unsubmitted: usize,
    in_flight: Option<Signal>,
}

impl<'a> Flow<'a> {
    pub fn new(gpu: &'a Gpu, waiting: Waiting<'a>) -> Self {
        Self { gpu, waiting, unsubmitted: 0, in_flight: None }
    }

    /// The last bytes wait for the next submission.
    pub fn write(&mut self, (target, offset): (&wgpu::Buffer, usize), bytes: &[u8]) -> Result<()> {
        for (start, piece) in (offset..).step_by(PIECE).zip(bytes.chunks(PIECE)) {
            (self.waiting.checkpoint)()?;
            self.gpu.write(target, start, piece);
            self.unsubmitted += piece.len();
            if self.unsubmitted >= PIECE {
                self.unsubmitted = 0;
                let earlier = self.in_flight.replace(self.gpu.submit(None)?);
                earlier.iter().try_for_each(|earlier| self.gpu.wait(earlier, self.waiting))?;
            }
        }
        Ok(())
    }
}

/// The bytes per second that a copy within the device reads and writes together, at best. For benchmarks.
pub fn copy_bandwidth(gpu: &Gpu) -> Result<f64> {
    const COPIES: usize = 8;
    let len = gpu.abilities().buffer_bytes.min(if gpu.abilities().is_software { 128 << 20 } else { 1 << 30 });
    let (from, to) = (gpu.buffer(len, "a copy")?, gpu.buffer(len, "a copy")?);
    let mut best = Duration::MAX;
    for _ in 0..5 {
        gpu.guarded(|| {
            let copies = gpu.encode(|all| (0..COPIES).for_each(|_| all.copy_buffer_to_buffer(&from, 0, &to, 0, None)));
            let start = Instant::now();
            gpu.wait(&gpu.submit(Some(copies))?, Waiting { checkpoint: &|| Ok(()), is_active: true })?;
            best = best.min(start.elapsed());
            Ok(())
        })?;
    }
    Ok((2 * COPIES * len) as f64 / best.as_secs_f64())
}
