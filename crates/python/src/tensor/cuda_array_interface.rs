//! The CUDA array interface, up to version 3.

use hotshoe::{
    Device,
    cuda::{self, Stream},
};
use pyo3::{prelude::*, types::PyDict};

use super::array_interface::{self, Interface};
use crate::error::{Raise, wrong_value};

/// Borrows an array whose `__cuda_array_interface__` is `fields`.
pub fn import<'py>(array: &Bound<'py, PyAny>, fields: &Bound<'py, PyAny>) -> PyResult<hotshoe::Tensor> {
    let (py, interface) = (array.py(), Interface::read(array, "__cuda_array_interface__", fields)?);
    let (address, readonly) = interface.data()?;
    let stream: Option<usize> = interface.field("stream", "None or a stream's handle")?;
    if stream == Some(0) {
        let wanted = "None, 1 (legacy default), 2 (per-thread default) or a handle";
        return Err(wrong_value(py, format!("the array's stream is 0, but must be {wanted}")));
    }
    // An empty array has no memory by which to tell its device, and nothing to wait for.
    let is_empty = interface.shape.contains(&0);
    let device = if is_empty && address == 0 { Device::Cuda(0) } else { cuda::device_of(address).or_raise(py)? };
    if let Some(handle) = stream.filter(|_| !is_empty) {
        // SAFETY: the protocol has the array keep its stream for as long as it lives.
        cuda::wait_for(device, unsafe { Stream::from_raw(handle) }).or_raise(py)?;
    }
    // SAFETY: the protocol has the array keep the memory that it described for as long as it lives.
    unsafe { hotshoe::Tensor::from_raw_parts(interface.parts(address, readonly).device(device), interface.owner()) }
        .or_raise(py)
}

pub fn export<'py>(py: Python<'py>, tensor: &hotshoe::Tensor) -> PyResult<Bound<'py, PyDict>> {
    let fields = array_interface::export(py, tensor, "the CUDA array interface")?;
    if tensor.byte_len() == 0 {
        fields.set_item("data", (0, tensor.is_readonly()))?;
    }
    // A borrowed array may still be being written. Consumers that ignore `stream` mostly work on the legacy one.
    cuda::hand_over(tensor.device(), Stream::LEGACY).or_raise(py)?;
    fields.set_item("stream", Stream::LEGACY.as_raw())?;
    Ok(fields)
}
