//! Ordering our stream with other libraries' streams.

use std::ptr;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUstream};
use hotshoe_tensor::{Device, Result};

use crate::{context::Context, driver::call};

/// The handle of the stream on which all our work on `device` runs. It lives as long as the process.
pub fn stream(device: Device) -> Result<usize> {
    Ok(Context::of(device)?.stream.expose_provenance())
}

/// Makes our later work on `device` wait for what `producer` holds now.
///
/// # Safety
/// `producer` must be a live stream, or the handle of a default stream.
pub unsafe fn wait_for(device: Device, producer: usize) -> Result<()> {
    let context = Context::of(device)?;
    // SAFETY: the caller vouches for one stream, and the other is ours.
    unsafe { order(context, ptr::with_exposed_provenance_mut(producer), context.stream) }
}

/// Makes the later work of `consumer` wait for what our stream holds now, such as the wait for a producer.
///
/// # Safety
/// `consumer` must be a live stream, or the handle of a default stream.
pub unsafe fn hand_over(device: Device, consumer: usize) -> Result<()> {
    let context = Context::of(device)?;
    // SAFETY: the caller vouches for one stream, and the other is ours.
    unsafe { order(context, context.stream, ptr::with_exposed_provenance_mut(consumer)) }
}

/// # Safety
/// Both streams must be alive.
unsafe fn order(context: &'static Context, first: CUstream, then: CUstream) -> Result<()> {
    if first == then {
        return Ok(());
    }
    let event = Event::new(context)?;
    // SAFETY: the handles are alive, and a wait outlasts the event that it was made from.
    unsafe {
        call!(context, cuEventRecord(event.handle, first))?;
        call!(context, cuStreamWaitEvent(then, event.handle, 0))
    }
}

/// A place in a stream.
pub struct Event {
    context: &'static Context,
    handle: CUevent,
}

impl Event {
    pub fn new(context: &'static Context) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: this writes one handle.
        unsafe { call!(context, cuEventCreate(&mut handle, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)) }?;
        Ok(Self { context, handle })
    }

    /// Moves the event to the present end of our stream.
    pub fn record(&self) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { call!(self.context, cuEventRecord(self.handle, self.context.stream)) }
    }

    /// Blocks until the stream has passed the event. One that was never recorded counts as passed.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { call!(self.context, cuEventSynchronize(self.handle)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        drop(unsafe { call!(self.context, cuEventDestroy_v2(self.handle)) });
    }
}
