//! Copies between host and device through two pinned buffers: the host works on one while the other is on the bus.

use std::{ptr, slice};

use hotshoe_tensor::{Result, Tensor, lock};

use crate::{Interrupt, context::Context, driver::call, streams::Event};

/// Large enough that a transfer's fixed cost vanishes, and small enough that the two sides soon overlap.
const BUFFER_BYTES: usize = 4 << 20;
/// The pairs of buffers that a device keeps. Further copies at the same time pin their own.
const MAX_IDLE: usize = 4;

/// The buffers of one copy.
pub type Staging = [Buffer; 2];

/// Copies the elements of a CPU tensor, in row-major order, to `target`.
///
/// # Safety
/// `target` must be `tensor.byte_len()` writable bytes on the context's device.
pub unsafe fn upload(context: &'static Context, tensor: &Tensor, target: u64, interrupt: Interrupt) -> Result<()> {
    let (total, step) = (tensor.byte_len(), BUFFER_BYTES - BUFFER_BYTES % tensor.dtype().block_bytes());
    with_staging(context, |buffers| {
        for (turn, start) in (0..total).step_by(step).enumerate() {
            interrupt()?;
            let (buffer, len) = (&mut buffers[turn % 2], step.min(total - start));
            tensor.read_bytes(start, &mut buffer.bytes()?[..len])?;
            // SAFETY: both ranges are valid, and the buffer is not touched again before its event.
            unsafe {
                call!(context, cuMemcpyHtoDAsync_v2(target + start as u64, buffer.start.cast(), len, context.stream))
            }?;
            buffer.transferred.record()?;
        }
        Ok(())
    })
}

/// Fills `out` with the bytes at `source`.
///
/// # Safety
/// `source` must be `out.len()` readable bytes on the context's device.
pub unsafe fn download(context: &'static Context, source: u64, out: &mut [u8], interrupt: Interrupt) -> Result<()> {
    let total = out.len();
    let request = |buffers: &Staging, turn: usize| {
        let (buffer, start) = (&buffers[turn % 2], turn * BUFFER_BYTES);
        if start >= total {
            return Ok(());
        }
        let len = BUFFER_BYTES.min(total - start);
        // SAFETY: both ranges are valid, and the buffer is not touched again before its event.
        unsafe {
            call!(context, cuMemcpyDtoHAsync_v2(buffer.start.cast(), source + start as u64, len, context.stream))
        }?;
        buffer.transferred.record()
    };
    with_staging(context, |buffers| {
        request(buffers, 0)?;
        for (turn, part) in out.chunks_mut(BUFFER_BYTES).enumerate() {
            interrupt()?;
            request(buffers, turn + 1)?;
            part.copy_from_slice(&buffers[turn % 2].bytes()?[..part.len()]);
        }
        Ok(())
    })
}

/// Lends `work` a pair of buffers, and waits for the stream before anyone else gets them.
fn with_staging(context: &'static Context, work: impl FnOnce(&mut Staging) -> Result<()>) -> Result<()> {
    let idle = lock(&context.idle_staging).pop();
    let mut buffers = match idle {
        Some(buffers) => buffers,
        None => [Buffer::new(context)?, Buffer::new(context)?],
    };
    context.complete(|| work(&mut buffers))?;
    let mut idle = lock(&context.idle_staging);
    if idle.len() < MAX_IDLE {
        idle.push(buffers);
    }
    Ok(())
}

/// Pinned host memory, which the device reads and writes by itself.
pub struct Buffer {
    context: &'static Context,
    start: *mut u8,
    /// Follows the latest transfer from or to this buffer.
    transferred: Event,
}

impl Buffer {
    fn new(context: &'static Context) -> Result<Self> {
        let (transferred, mut start) = (Event::new(context)?, ptr::null_mut());
        // SAFETY: this writes one address, at which there are then that many bytes.
        unsafe {
            call!(context, cuMemHostAlloc(&mut start, BUFFER_BYTES, 0))?;
            start.write_bytes(0, BUFFER_BYTES);
        }
        Ok(Self { context, start: start.cast(), transferred })
    }

    /// Waits until the device is done with the buffer.
    fn bytes(&mut self) -> Result<&mut [u8]> {
        self.transferred.wait()?;
        // SAFETY: the bytes are ours and initialized, and no transfer is under way.
        Ok(unsafe { slice::from_raw_parts_mut(self.start, BUFFER_BYTES) })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `with_staging` has waited for the stream.
        drop(unsafe { call!(self.context, cuMemFreeHost(self.start.cast())) });
    }
}
