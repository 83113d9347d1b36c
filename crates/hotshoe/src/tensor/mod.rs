//! The public tensor.

mod display;
#[allow(unsafe_code)]
mod foreign;
mod view;

use std::fmt;

pub use foreign::RawParts;
use hotshoe_cpu::CpuBackend;
use hotshoe_tensor::{Storage, convert, ensure};
pub use view::TensorView;

use crate::{BufferUsage, DType, Device, Element, Result, cuda, gpu};

/// An array of one [`DType`], with any strides and on any [`Device`]. Clones share its memory.
///
/// ```
/// use hotshoe::{DType, Tensor};
///
/// let tensor = Tensor::from_vec(vec![0.5f32, 1.0, 257.0, -2.0], &[2, 2])?;
/// assert_eq!(tensor.to(DType::BF16)?.to_vec::<f32>()?, [0.5, 1.0, 256.0, -2.0]);
/// # Ok::<(), hotshoe::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(pub(crate) hotshoe_tensor::Tensor, pub(crate) BufferUsage);

impl Tensor {
    /// Takes over `values`, in row-major order, without copying them.
    pub fn from_vec<T: Element>(values: Vec<T>, shape: &[usize]) -> Result<Self> {
        hotshoe_tensor::Tensor::from_vec(values, shape).map(Self::new)
    }

    /// Takes over little-endian elements or blocks. They are copied only if they are not aligned for `dtype`.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        hotshoe_tensor::Tensor::from_bytes(dtype, shape, bytes).map(Self::new)
    }

    /// A read-only tensor over the bytes of `owner`, such as an `Arc<[u8]>` or a mapping, which it keeps alive.
    pub fn from_owner(dtype: DType, shape: &[usize], owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        struct Lender<T>(T);
        impl<T: AsRef<[u8]> + Send + Sync + 'static> hotshoe_tensor::Backing for Lender<T> {
            fn bytes(&self) -> &[u8] {
                self.0.as_ref()
            }
        }
        hotshoe_tensor::Tensor::from_storage(dtype, shape, Storage::from_backing(Lender(owner))).map(Self::new)
    }

    /// How the elements are stored.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The number of elements along each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The bytes from one index to the next along each axis, as in NumPy. A block type's last axis steps by blocks.
    pub fn strides(&self) -> &[isize] {
        self.0.strides()
    }

    /// Where the elements are.
    pub fn device(&self) -> Device {
        self.0.device()
    }

    /// The size of the elements in bytes, were they side by side.
    pub fn byte_len(&self) -> usize {
        self.0.byte_len()
    }

    /// Whether the elements lie side by side in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.0.is_contiguous()
    }

    /// Whether the memory's owner forbids writing it.
    pub fn is_readonly(&self) -> bool {
        self.0.is_readonly()
    }

    /// What may be done with it: everything, unless it is a view of a [`Buffer`](crate::Buffer) that allows less.
    pub fn usage(&self) -> BufferUsage {
        self.1
    }

    /// Fails with `PermissionDenied` unless its [usage](Self::usage) has all of `wanted`.
    #[doc(hidden)]
    pub fn check_usage(&self, wanted: BufferUsage) -> Result<()> {
        let usage = self.1;
        ensure!(usage.contains(wanted), PermissionDenied, "the buffer's usage is {usage}, but this needs {wanted}");
        Ok(())
    }

    /// The elements of a contiguous CPU tensor. They may be unaligned.
    pub fn bytes(&self) -> Result<&[u8]> {
        self.used_for(BufferUsage::MAPPING)?.bytes()
    }

    /// The elements of a contiguous CPU tensor. Fails if they are not of type `T` or not aligned for it.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.used_for(BufferUsage::MAPPING)?.as_slice()
    }

    /// A row-major copy of the elements, from any device, converted to `T` as by [`to`](Self::to).
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.on_cpu()?.to(T::DTYPE)?.as_slice()?.to_vec())
    }

    /// The same elements of a contiguous tensor, in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        Ok(Self(self.0.reshape(shape)?, self.1))
    }

    /// A new contiguous tensor on the same device, with the elements rounded to `dtype` as NumPy and ml_dtypes do.
    pub fn to(&self, dtype: DType) -> Result<Self> {
        self.to_with_interrupt(dtype, &|| Ok(()))
    }

    /// [`to`](Self::to), calling `interrupt` now and then on this thread. Its error ends the work.
    #[doc(hidden)]
    pub fn to_with_interrupt(&self, dtype: DType, interrupt: &dyn Fn() -> Result<()>) -> Result<Self> {
        self.check_usage(BufferUsage::TRANSFER)?;
        let (from, device) = (self.dtype(), self.device());
        if device == Device::Cpu {
            return CpuBackend::new()?.cast(&self.0, dtype, &|_, _| interrupt()).map(Self::new);
        }
        if let Device::Gpu(index) = device
            && from == dtype
        {
            return gpu::copy(&self.0, index, interrupt).map(Self::new);
        }
        if matches!(device, Device::Cuda(_)) && (from == dtype || !(from.is_quantized() || dtype.is_quantized())) {
            return cuda::backend::cast(&self.0, dtype).map(Self::new);
        }
        // The rest is left to the CPU. What it would refuse is refused before the copy.
        convert::check(from, dtype)?;
        dtype.byte_len(self.shape())?;
        let converted = self.to_device_with_interrupt(Device::Cpu, interrupt)?.to_with_interrupt(dtype, interrupt)?;
        converted.to_device_with_interrupt(device, interrupt)
    }

    /// A new contiguous tensor on `device`, complete on return.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        self.to_device_with_interrupt(device, &|| Ok(()))
    }

    /// [`to_device`](Self::to_device), calling `interrupt` now and then on this thread. Its error ends the work.
    #[doc(hidden)]
    pub fn to_device_with_interrupt(&self, device: Device, interrupt: &dyn Fn() -> Result<()>) -> Result<Self> {
        match (self.device(), device) {
            (Device::Cpu, Device::Cpu) => self.to_with_interrupt(self.dtype(), interrupt),
            (Device::Gpu(_), Device::Cpu) => self.used_for(BufferUsage::TRANSFER)?.on_host().map(Self::new),
            (Device::Cpu | Device::Gpu(_), Device::Gpu(index)) => {
                gpu::copy(self.used_for(BufferUsage::TRANSFER)?, index, interrupt).map(Self::new)
            }
            // The two kinds of device share no memory.
            (Device::Gpu(_), _) | (_, Device::Gpu(_)) => {
                self.to_device_with_interrupt(Device::Cpu, interrupt)?.to_device_with_interrupt(device, interrupt)
            }
            _ => cuda::backend::copy(self.used_for(BufferUsage::TRANSFER)?, device, interrupt).map(Self::new),
        }
    }

    /// This tensor if it is on the CPU, and otherwise a copy that is, for the host to read.
    pub(crate) fn on_cpu(&self) -> Result<Self> {
        let tensor = Self::new(self.used_for(BufferUsage::MAPPING)?.clone());
        if self.device() == Device::Cpu { Ok(tensor) } else { tensor.to_device(Device::Cpu) }
    }

    /// With no limit on its usage.
    pub(crate) fn new(tensor: hotshoe_tensor::Tensor) -> Self {
        Self(tensor, BufferUsage::ALL)
    }

    /// The tensor within, if it may be used in this way.
    pub(crate) fn used_for(&self, usage: BufferUsage) -> Result<&hotshoe_tensor::Tensor> {
        self.check_usage(usage).map(|()| &self.0)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
