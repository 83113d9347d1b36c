//! Lending a tensor to another library in a DLPack capsule.

use hotshoe::{Device, cuda::Stream};
use pyo3::{ffi, prelude::*};

use super::abi::{self, DataType, Description, Legacy, Managed, Versioned};
use crate::{
    error::{Raise, wrong_value},
    interrupt::{self, detached},
    tensor::{cannot_export, element},
};

/// The keywords of `__dlpack__`.
pub struct Request {
    pub stream: Option<i64>,
    pub max_version: Option<(u32, u32)>,
    pub dl_device: Option<(i32, i32)>,
    pub copy: Option<bool>,
}

pub fn export<'py>(py: Python<'py>, tensor: &hotshoe::Tensor, request: Request) -> PyResult<Bound<'py, PyAny>> {
    let dtype = DataType::of(tensor.dtype()).ok_or_else(|| element::inexpressible(py, tensor.dtype(), "DLPack"))?;
    let is_versioned = request.max_version.is_some_and(|(major, _)| major >= abi::VERSION[0]);
    let device = request.dl_device.map_or(Ok(tensor.device()), |code| device(py, code))?;
    if let Device::Gpu(_) = device {
        return Err(cannot_export(
            py,
            format!("the tensor is on {device}, which no other library can read; use to_device"),
        ));
    }
    let consumer = consumer_stream(py, device, request.stream)?;

    let is_copied = match (request.copy, obstacle(tensor, device, is_versioned)) {
        (Some(false), Some(obstacle)) => {
            return Err(cannot_export(py, format!("copy is False, but a copy is needed: the tensor {obstacle}")));
        }
        (copy, obstacle) => copy == Some(true) || obstacle.is_some(),
    };
    let tensor = if is_copied {
        detached(py, || tensor.to_device_with_interrupt(device, &interrupt::check))?
    } else {
        tensor.check_usage(hotshoe::BufferUsage::MAPPING).or_raise(py)?;
        tensor.clone()
    };
    if let Some(consumer) = consumer {
        hotshoe::cuda::hand_over(device, consumer).or_raise(py)?;
    }
    let flags = if tensor.is_readonly() { abi::READ_ONLY } else { 0 } | if is_copied { abi::IS_COPIED } else { 0 };
    let capsule = if is_versioned { capsule::<Versioned> } else { capsule::<Legacy> };
    capsule(py, tensor, dtype, flags)
}

fn device(py: Python, code: (i32, i32)) -> PyResult<Device> {
    let elsewhere = || format!("dl_device is {code:?}, but must be (1, 0) for the CPU or (2, index) for CUDA");
    abi::device_of(code).filter(|&device| abi::code_of(device) == code).ok_or_else(|| cannot_export(py, elsewhere()))
}

/// The stream that must wait for ours, if any.
fn consumer_stream(py: Python, device: Device, stream: Option<i64>) -> PyResult<Option<Stream>> {
    let wrong = |stream, wanted| Err(wrong_value(py, format!("stream is {stream}, but must be {wanted}")));
    match (device, stream) {
        (_, Some(-1)) | (Device::Cpu, None) => Ok(None),
        (Device::Cpu, Some(stream)) => wrong(stream, "None on the CPU"),
        (_, None) => Ok(Some(Stream::LEGACY)),
        // SAFETY: the protocol has the consumer name a live stream, which is used only during this call.
        (_, Some(handle @ 1..)) => Ok(Some(unsafe { Stream::from_raw(handle as usize) })),
        (_, Some(stream)) => wrong(stream, "1 (legacy default), 2 (per-thread default), a handle or -1 (none)"),
    }
}

/// What keeps the consumer from sharing the tensor's own memory.
fn obstacle(tensor: &hotshoe::Tensor, device: Device, is_versioned: bool) -> Option<&'static str> {
    let size = tensor.dtype().block_bytes();
    let axes = tensor.shape().iter().zip(tensor.strides());
    let taken = axes.filter(|&(&len, _)| len > 1 && !tensor.is_contiguous()).map(|(_, &stride)| stride);
    if device != tensor.device() {
        Some("is on another device")
    } else if tensor.is_readonly() && !is_versioned {
        Some("is read-only, which only DLPack 1.0 and later can say")
    } else if taken.clone().any(|stride| stride < 0) {
        Some("has negative strides, on which PyTorch ends the process")
    } else if taken.clone().any(|stride| stride % size as isize != 0) {
        Some("has strides that are no whole number of elements")
    } else if device != Device::Cpu && !tensor.data_ptr().addr().is_multiple_of(size) {
        Some("is not aligned, which CUDA kernels need")
    } else {
        None
    }
}

/// A managed tensor, and behind it all that it points to.
#[repr(C)]
struct Loan<M> {
    managed: M,
    _shape: Vec<i64>,
    _strides: Vec<i64>,
    _tensor: hotshoe::Tensor,
}

fn capsule<M: Managed>(py: Python, tensor: hotshoe::Tensor, dtype: DataType, flags: u64) -> PyResult<Bound<PyAny>> {
    let shape: Vec<_> = tensor.shape().iter().map(|&size| size as i64).collect();
    let strides = element_strides(&tensor);
    let (device_type, device_id) = abi::code_of(tensor.device());
    let description = Description {
        data: tensor.data_ptr(),
        device_type,
        device_id,
        ndim: shape.len() as i32,
        dtype,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let managed = M::new(description, flags, delete::<M>);
    let loan = Box::into_raw(Box::new(Loan { managed, _shape: shape, _strides: strides, _tensor: tensor }));
    // SAFETY: the GIL is held and the name is static. The capsule owns the loan, unless there is no capsule.
    unsafe {
        let capsule = ffi::PyCapsule_New(loan.cast(), M::NAME.as_ptr(), Some(delete_unless_used::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete::<M>(loan.cast()))
    }
}

/// A stride that is never taken may be anything, so it is replaced by the row-major one, which all consumers accept.
fn element_strides(tensor: &hotshoe::Tensor) -> Vec<i64> {
    let (mut strides, mut row_major) = (vec![0; tensor.shape().len()], 1);
    for (axis, &len) in tensor.shape().iter().enumerate().rev() {
        let stride = tensor.strides()[axis] / tensor.dtype().block_bytes() as isize;
        strides[axis] = if len > 1 && !tensor.is_contiguous() { stride as i64 } else { row_major };
        row_major *= len.max(1) as i64;
    }
    strides
}

/// Needs no GIL. Where the tensor borrows a Python object, its `Owner` takes care of that.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: `managed` is the first field of a boxed loan, and is deleted once.
    drop(unsafe { Box::from_raw(managed.cast::<Loan<M>>()) });
}

unsafe extern "C" fn delete_unless_used<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule with the GIL held. While it has its first name, it owns the loan.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}
