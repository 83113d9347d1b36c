//! Exchanging memory with other array libraries.

use hotshoe_tensor::{Memory, Storage, ensure, strides};

use crate::{DType, Device, Result, Tensor, cuda};

/// Describes an array that another library owns, for [`Tensor::from_raw_parts`].
#[derive(Clone, Debug)]
pub struct RawParts {
    data: *mut u8,
    dtype: DType,
    shape: Vec<usize>,
    strides: Option<Vec<isize>>,
    device: Device,
    readonly: bool,
}

impl RawParts {
    /// A writable row-major array on the CPU, whose first element is at `data`.
    pub fn new(data: *mut u8, dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self { data, dtype, shape: shape.into(), strides: None, device: Device::Cpu, readonly: false }
    }

    /// The bytes from one index to the next along each axis. They may be zero or negative.
    #[must_use]
    pub fn strides(self, strides: impl Into<Vec<isize>>) -> Self {
        Self { strides: Some(strides.into()), ..self }
    }

    /// The device in whose memory the array lies.
    #[must_use]
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Whether the array must not be written.
    #[must_use]
    pub fn readonly(self, readonly: bool) -> Self {
        Self { readonly, ..self }
    }
}

impl Tensor {
    /// Borrows another library's array. `owner` is dropped with the last view, on whichever thread that is, or at once
    /// on failure. If work on a CUDA array may still be under way, call [`cuda::wait_for`] too.
    ///
    /// # Safety
    /// From its lowest element to its highest, the array must stay readable, and writable unless it is marked
    /// read-only, for as long as `owner` lives. Nothing may change it while Hotshoe reads it or a slice of it is in use.
    pub unsafe fn from_raw_parts(parts: RawParts, owner: impl Send + Sync + 'static) -> Result<Self> {
        let RawParts { data, dtype, shape, strides, device, readonly } = parts;
        let strides = strides.map_or_else(|| strides::row_major(dtype, &shape), Ok)?;
        let extent = strides::extent(dtype, &shape, &strides)?;
        ensure!(extent.is_empty() || !data.is_null(), InvalidArgument, "an array of shape {shape:?} is at address 0");
        let (start, len) = (data.wrapping_offset(extent.start), extent.len());
        let memory = match device {
            // SAFETY: these are the bytes that the caller vouches for.
            Device::Cpu => Memory::Host(unsafe { Storage::from_raw(start, len, readonly, owner) }),
            Device::Gpu(_) => {
                hotshoe_tensor::bail!(InvalidArgument, "device is {device}, whose memory has no addresses")
            }
            // SAFETY: likewise.
            _ => unsafe { cuda::backend::borrow(device, start.addr(), len, readonly, owner) }?,
        };
        hotshoe_tensor::Tensor::strided(dtype, &shape, &strides, memory, extent.start.unsigned_abs()).map(Self::new)
    }

    /// The address of the first element on its device; valid while any clone lives.
    ///
    /// Unless the tensor [is read-only](Self::is_readonly), others may write through it while Hotshoe is not reading
    /// the tensor and no slice of it is in use. Whoever exports it checks that its [usage](Self::usage) has mapping.
    pub fn data_ptr(&self) -> *mut u8 {
        self.0.data_ptr()
    }
}
