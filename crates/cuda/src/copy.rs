//! Moving tensors to, from and between devices.

use hotshoe_tensor::{Device, Result, Storage, Tensor};

use crate::{
    Interrupt, cast,
    context::Context,
    driver::call,
    memory::{allocate, locate},
    staging::{download, upload},
};

/// A new contiguous tensor on `device`, complete on return. One side at least must be a CUDA device.
pub fn copy(tensor: &Tensor, device: Device, interrupt: Interrupt) -> Result<Tensor> {
    match (tensor.device(), device) {
        (Device::Cpu, _) => from_host(tensor, Context::of(device)?, interrupt),
        (from, to) if from == to => cast(tensor, tensor.dtype()),
        (_, Device::Cpu) => to_host(&contiguous(tensor)?, interrupt),
        _ => to_peer(Context::of(device)?, &contiguous(tensor)?),
    }
}

fn contiguous(tensor: &Tensor) -> Result<Tensor> {
    // Asked even where nothing is to be done, so that a forked child is refused before it takes any lock.
    Context::of(tensor.device())?;
    if tensor.is_contiguous() { Ok(tensor.clone()) } else { cast(tensor, tensor.dtype()) }
}

fn from_host(tensor: &Tensor, context: &'static Context, interrupt: Interrupt) -> Result<Tensor> {
    let (result, target) = allocate(context, tensor.dtype(), tensor.shape())?;
    // SAFETY: the result has the tensor's size.
    unsafe { upload(context, tensor, target, interrupt) }?;
    Ok(result)
}

fn to_host(contiguous: &Tensor, interrupt: Interrupt) -> Result<Tensor> {
    let (context, source) = locate(contiguous)?;
    // SAFETY: a contiguous tensor's bytes all follow its first element.
    let storage = Storage::filled(contiguous.byte_len(), |out| unsafe { download(context, source, out, interrupt) })?;
    Tensor::from_storage(contiguous.dtype(), contiguous.shape(), storage)
}

/// Where the two devices have no direct path, the driver stages the bytes through the host by itself.
fn to_peer(peer: &'static Context, contiguous: &Tensor) -> Result<Tensor> {
    let ((context, source), len) = (locate(contiguous)?, contiguous.byte_len());
    let (result, target) = allocate(peer, contiguous.dtype(), contiguous.shape())?;
    if len > 0 {
        // The source's stream is the one that waits for the tensor's producer.
        // SAFETY: both tensors are `len` bytes side by side, and outlive the wait.
        context.complete(|| unsafe {
            call!(context, cuMemcpyPeerAsync(target, peer.handle, source, context.handle, len, context.stream))
        })?;
    }
    Ok(result)
}
