//! Ordering Hotshoe's work on CUDA tensors with another library's.
//!
//! Every operation on a CUDA [`Tensor`](crate::Tensor) is complete on return, so a program that uses only Hotshoe
//! needs nothing from here. These functions are what DLPack and the CUDA array interface ask of the two sides.

#[cfg(feature = "cuda")]
pub(crate) use hotshoe_cuda as backend;

use crate::{Device, Result};

/// A `CUstream`, which is the same as a `cudaStream_t`. The handle does not own the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(usize);

impl Stream {
    /// The legacy default stream.
    pub const LEGACY: Self = Self(1);
    /// The calling thread's default stream.
    pub const PER_THREAD: Self = Self(2);

    /// Wraps another library's stream.
    ///
    /// # Safety
    /// `handle` must be 1, 2, or a stream of a device's primary context that is alive whenever the result is used.
    pub unsafe fn from_raw(handle: usize) -> Self {
        Self(handle)
    }

    /// The handle, as DLPack and the CUDA array interface pass it.
    pub fn as_raw(self) -> usize {
        self.0
    }
}

/// The device whose memory holds `address`.
pub fn device_of(address: usize) -> Result<Device> {
    backend::device_of(address)
}

/// The stream on which Hotshoe works on `device`. It lives as long as the process.
pub fn stream(device: Device) -> Result<Stream> {
    backend::stream(device).map(Stream)
}

/// Makes Hotshoe's later work on `device` wait for what `producer` has been given so far. The host does not wait.
pub fn wait_for(device: Device, producer: Stream) -> Result<()> {
    // SAFETY: whoever made the `Stream` vouched for it.
    unsafe { backend::wait_for(device, producer.0) }
}

/// Makes the later work of `consumer` wait for what Hotshoe's stream on `device` holds. The host does not wait.
pub fn hand_over(device: Device, consumer: Stream) -> Result<()> {
    // SAFETY: whoever made the `Stream` vouched for it.
    unsafe { backend::hand_over(device, consumer.0) }
}

/// Stands in for `hotshoe_cuda`, so that no other code depends on the feature.
#[cfg(not(feature = "cuda"))]
pub(crate) mod backend {
    use hotshoe_tensor::{DType, Device, Memory, Result, Tensor, bail};

    macro_rules! absent {
        ($($($word:ident)+($($argument:ty),*) -> $result:ty;)+) => {
            $(pub $($word)+($(_: $argument),*) -> Result<$result> {
                bail!(Unavailable, "this build has no CUDA support")
            })+
        };
    }

    absent! {
        fn devices() -> Vec<(String, u64)>;
        fn device_of(usize) -> Device;
        fn stream(Device) -> usize;
        fn copy(&Tensor, Device, &dyn Fn() -> Result<()>) -> Tensor;
        fn cast(&Tensor, DType) -> Tensor;
        unsafe fn borrow(Device, usize, usize, bool, impl Send) -> Memory;
        unsafe fn wait_for(Device, usize) -> ();
        unsafe fn hand_over(Device, usize) -> ();
    }
}
