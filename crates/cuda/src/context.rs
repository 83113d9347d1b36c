//! What Hotshoe keeps for each device that it has used.

use std::{ptr, sync::Mutex};

use cudarc::driver::sys::{CUcontext, CUdevice, CUfunction, CUstream, CUstream_flags};
use hotshoe_tensor::{Device, Result, bail, lock};

use crate::{
    driver::{Driver, call},
    staging::Staging,
};

/// A device's primary context, which PyTorch, JAX and CuPy use too, and our stream in it. It is never released.
pub struct Context {
    pub device: Device,
    pub handle: CUcontext,
    pub stream: CUstream,
    /// Loaded by the first cast.
    pub kernel: Mutex<Option<CUfunction>>,
    /// Pinning memory is slow, so the buffers of finished copies are kept.
    pub idle_staging: Mutex<Vec<Staging>>,
}

// SAFETY: the driver's handles may be used from any thread, also at the same time.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    /// The context of a CUDA device, made on first use.
    pub fn of(device: Device) -> Result<&'static Self> {
        static CONTEXTS: Mutex<Vec<&Context>> = Mutex::new(Vec::new());
        let Device::Cuda(index) = device else { bail!(InvalidArgument, "device is {device}, but must be cuda:INDEX") };
        let devices = &Driver::get()?.devices;
        let Some(&handle) = devices.get(index) else {
            bail!(Unavailable, "there is no {device}: the number of CUDA devices is {}", devices.len())
        };
        let mut contexts = lock(&CONTEXTS);
        if let Some(context) = contexts.iter().find(|context| context.device == device) {
            return Ok(context);
        }
        let context = Box::leak(Box::new(Self::new(device, handle)?));
        contexts.push(context);
        Ok(context)
    }

    fn new(device: Device, device_handle: CUdevice) -> Result<Self> {
        let (mut handle, mut stream) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: this writes one handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device_handle)) }.map_err(|error| error.within(device))?;
        let context = Self { device, handle, stream, kernel: Mutex::default(), idle_staging: Mutex::default() };
        // Such a stream waits for the legacy default stream, on which PyTorch works unless told otherwise. So we also
        // see what it writes to a shared tensor after the exchange, when no protocol orders the two any more.
        let blocking = CUstream_flags::CU_STREAM_DEFAULT as u32;
        // SAFETY: this writes one handle.
        unsafe { call!(context, cuStreamCreate(&mut stream, blocking)) }?;
        Ok(Self { stream, ..context })
    }

    /// Runs `work` with this context current, and then puts back the thread's own, on which other libraries rely.
    pub fn while_current(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        // In a forked child this fails, which also keeps its destructors away from the driver.
        Driver::get()?;
        // SAFETY: the context is retained for ever, and the pop undoes this push.
        let result = unsafe {
            call!(cuCtxPushCurrent_v2(self.handle))
                .and_then(|()| work().and(call!(cuCtxPopCurrent_v2(&mut ptr::null_mut()))))
        };
        result.map_err(|error| error.within(self.device))
    }

    /// Runs `enqueue` and waits for the stream. It waits after a failure too, as part of the work may be under way.
    pub fn complete(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        enqueue().and(unsafe { call!(self, cuStreamSynchronize(self.stream)) })
    }
}
