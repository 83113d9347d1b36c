//! Device memory: our own, and another library's.

use std::{any::Any, sync::Arc};

use cudarc::driver::sys::{CUpointer_attribute, CUresult};
use hotshoe_tensor::{DType, Device, DeviceMemory, Memory, Result, Tensor, bail, ensure, strides};

use crate::{
    context::Context,
    driver::{Driver, api, call, check},
};

/// `len` bytes that stay valid on the device while this lives.
struct CudaMemory {
    context: &'static Context,
    address: u64,
    len: usize,
    readonly: bool,
    /// What keeps borrowed memory alive. Without one, the memory is ours to free.
    lender: Option<Box<dyn Send + Sync>>,
}

impl DeviceMemory for CudaMemory {
    fn device(&self) -> Device {
        self.context.device
    }

    fn address(&self) -> u64 {
        self.address
    }

    fn byte_len(&self) -> usize {
        self.len
    }

    fn is_readonly(&self) -> bool {
        self.readonly
    }
}

impl Drop for CudaMemory {
    fn drop(&mut self) {
        if self.lender.is_some() || self.len == 0 {
            return;
        }
        // A consumer may let go of a tensor as soon as it has queued its work, and no protocol names all its streams.
        // SAFETY: the memory is ours, and is freed only once the whole device is known to be done with it.
        drop(unsafe {
            call!(self.context, cuCtxSynchronize()).and_then(|()| call!(self.context, cuMemFree_v2(self.address)))
        });
    }
}

/// A contiguous tensor whose elements are yet to be written, and their address. An empty one is at address 0.
pub fn allocate(context: &'static Context, dtype: DType, shape: &[usize]) -> Result<(Tensor, u64)> {
    let (len, mut address) = (dtype.byte_len(shape)?, 0);
    if len > 0 {
        // SAFETY: this writes one address.
        unsafe { call!(context, cuMemAlloc_v2(&mut address, len)) }
            .map_err(|error| error.within(format_args!("cannot allocate {len} bytes")))?;
    }
    let memory = Memory::Device(Arc::new(CudaMemory { context, address, len, readonly: false, lender: None }));
    Ok((Tensor::strided(dtype, shape, &strides::row_major(dtype, shape)?, memory, 0)?, address))
}

/// The context of a CUDA tensor and the address of its first element.
pub fn locate(tensor: &Tensor) -> Result<(&'static Context, u64)> {
    if let (Memory::Device(memory), offset) = tensor.memory()
        && let Some(memory) = (&**memory as &dyn Any).downcast_ref::<CudaMemory>()
    {
        return Ok((memory.context, memory.address + offset as u64));
    }
    bail!(InvalidArgument, "the tensor is on {}, but must be on a CUDA device", tensor.device())
}

/// Borrows `len` bytes at `address`, and drops `owner` with the last view of them.
///
/// # Safety
/// The bytes must stay readable by `device`, and writable if not `readonly`, for as long as `owner` lives.
pub unsafe fn borrow(
    device: Device,
    address: usize,
    len: usize,
    readonly: bool,
    owner: impl Send + Sync + 'static,
) -> Result<Memory> {
    let context = Context::of(device)?;
    // A kernel that reads a wrong address breaks the context for every library in the process.
    for end in [address, address.wrapping_add(len).wrapping_sub(1)].into_iter().filter(|_| len > 0) {
        let found = device_of(end)?;
        let reachable = found == device || attribute(end, CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED)? != 0;
        ensure!(reachable, InvalidArgument, "the address {end:#x} is on {found}, but is said to be on {device}");
    }
    let lender: Option<Box<dyn Send + Sync>> = Some(Box::new(owner));
    Ok(Memory::Device(Arc::new(CudaMemory { context, address: address as u64, len, readonly, lender })))
}

/// The device whose memory holds `address`.
pub fn device_of(address: usize) -> Result<Device> {
    Ok(Device::Cuda(attribute(address, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)?))
}

/// An attribute that is an index or a flag.
fn attribute(address: usize, attribute: CUpointer_attribute) -> Result<usize> {
    Driver::get()?;
    let mut value = 0i32;
    // SAFETY: this writes `value`, and only looks the address up.
    let status = unsafe { api::cuPointerGetAttribute((&raw mut value).cast(), attribute, address as u64) };
    // Drivers have three ways of saying that they do not know an address.
    let unknown = matches!(status, CUresult::CUDA_ERROR_INVALID_VALUE | CUresult::CUDA_ERROR_INVALID_CONTEXT);
    ensure!(
        !unknown && value >= 0,
        InvalidArgument,
        "the address {address:#x} is not in the memory of any CUDA device"
    );
    check("cuPointerGetAttribute", status).map(|()| value as usize)
}
