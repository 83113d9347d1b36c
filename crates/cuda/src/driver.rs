//! Loading the driver library, and turning its failures into errors.

use std::{
    ffi::{CStr, c_int},
    process, ptr,
    sync::OnceLock,
};

use cudarc::driver::sys::{self, CUdevice, CUresult};
use hotshoe_tensor::{Error, Result, ensure, error};

/// CUDA 12.0, whose compiler made the kernel's PTX.
const OLDEST_VERSION: c_int = 12_000;

/// `cudarc` panics on a missing function, so [`call!`] reaches only those that [`load`] has looked for.
macro_rules! functions {
    ($($name:ident)+) => {
        pub mod api {
            pub use cudarc::driver::sys::{$($name),+};
        }
        const FUNCTIONS: &[&str] = &[$(stringify!($name)),+];
    };
}

functions! {
    cuDriverGetVersion cuInit cuGetErrorString
    cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceTotalMem_v2
    cuDevicePrimaryCtxRetain cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxSynchronize
    cuStreamCreate cuStreamSynchronize cuStreamWaitEvent
    cuEventCreate cuEventRecord cuEventSynchronize cuEventDestroy_v2
    cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost cuPointerGetAttribute
    cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 cuMemcpyPeerAsync
    cuModuleLoadData cuModuleGetFunction cuLaunchKernel
}

/// Calls a driver function and gives a `Result`. With a context first, that is current for just this call.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::driver::check(stringify!($function), $crate::driver::api::$function($($argument),*))
    };
    ($context:expr, $($call:tt)+) => {
        $context.while_current(|| call!($($call)+))
    };
}
pub(crate) use call;

/// The initialized driver.
pub struct Driver {
    /// The process that initialized it, which is the only one in which it works.
    process: u32,
    pub devices: Vec<CUdevice>,
}

impl Driver {
    /// Loads the driver on the first call.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        let driver = DRIVER.get_or_init(|| load().map_err(|error| error.within("CUDA is not available")));
        let driver = driver.as_ref().map_err(Error::clone)?;
        ensure!(
            driver.process == process::id(),
            Unavailable,
            "CUDA cannot be used after a fork, since the parent process had already used it; \
             start this process with \"spawn\""
        );
        Ok(driver)
    }
}

fn load() -> Result<Driver> {
    let library = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
    // SAFETY: loading a library runs its initializers, and one of this name is taken to be NVIDIA's.
    ensure!(unsafe { sys::is_culib_present() }, Unavailable, "NVIDIA's driver library, {library}, was not found");
    for name in FUNCTIONS {
        // SAFETY: the symbol is only looked for.
        let found = unsafe { sys::culib().get::<*const ()>(name.as_bytes()) }.is_ok();
        ensure!(found, Unavailable, "{library} has no {name}; a driver for CUDA 12.0 or later is needed");
    }

    let (mut version, mut count) = (0, 0);
    // SAFETY: this writes one integer, and is allowed before `cuInit`.
    unsafe { call!(cuDriverGetVersion(&mut version)) }?;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    ensure!(
        version >= OLDEST_VERSION,
        Unavailable,
        "the driver is for CUDA {major}.{minor}, but 12.0 or later is needed"
    );
    // SAFETY: it takes no pointer.
    let status = unsafe { api::cuInit(0) };
    ensure!(
        status != CUresult::CUDA_ERROR_NOT_INITIALIZED,
        Unavailable,
        "the driver did not start, as happens after a fork if the parent process had already used it"
    );
    check("cuInit", status)?;
    // SAFETY: this writes one integer.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    let mut devices = vec![0; count.max(0) as usize];
    for (index, device) in (0..).zip(&mut devices) {
        // SAFETY: this writes one handle.
        unsafe { call!(cuDeviceGet(device, index)) }?;
    }
    Ok(Driver { process: process::id(), devices })
}

/// The name and the bytes of memory of each device, in order of index. This makes no context.
pub fn devices() -> Result<Vec<(String, u64)>> {
    let describe = |&device: &CUdevice| {
        let (mut name, mut memory) = ([0u8; 256], 0);
        // SAFETY: these write one integer, and at most the given number of bytes.
        unsafe {
            call!(cuDeviceTotalMem_v2(&mut memory, device))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, device))?;
        }
        Ok((CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(), memory as u64))
    };
    Driver::get()?.devices.iter().map(describe).collect()
}

/// What a driver function's status means for its caller.
pub fn check(function: &str, status: CUresult) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(error!(OutOfMemory, "{function} ran out of memory")),
        _ => {
            let mut text = ptr::null();
            // SAFETY: this points `text` at a static C string, or leaves it null.
            let text = unsafe {
                let _ = api::cuGetErrorString(status, &mut text);
                if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
            };
            Err(error!(Unavailable, "{function} failed: {} (CUDA error {})", text.to_string_lossy(), status as u32))
        }
    }
}
