//! Ordering Hotshoe's work on CUDA tensors with another library's.
//!
//! Every operation on a CUDA [`Tensor`](crate::Tensor) is complete on return, so a program that uses only Hotshoe
//! needs nothing from here. These functions are what DLPack and the CUDA array interface ask of the two sides.

use hotshoe_tensor::bail;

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
pub fn device_of(_address: usize) -> Result<Device> {
    bail!(Unavailable, "this build has no CUDA support")
}

/// The stream on which Hotshoe works on `device`. It lives as long as the process.
pub fn stream(_device: Device) -> Result<Stream> {
    bail!(Unavailable, "this build has no CUDA support")
}

/// Makes Hotshoe's later work on `device` wait for what `producer` has been given so far. The host does not wait.
pub fn wait_for(_device: Device, _producer: Stream) -> Result<()> {
    bail!(Unavailable, "this build has no CUDA support")
}

/// Makes the later work of `consumer` wait for what Hotshoe's stream on `device` holds. The host does not wait.
pub fn hand_over(_device: Device, _consumer: Stream) -> Result<()> {
    bail!(Unavailable, "this build has no CUDA support")
}
