//! Taking another library's array out of a DLPack capsule.

use std::{ptr::NonNull, slice};

use hotshoe::{Device, RawParts};
use pyo3::{
    exceptions::PyTypeError,
    ffi, intern,
    prelude::*,
    types::{PyCapsule, PyDict},
};

use super::abi::{self, Legacy, Managed, Versioned};
use crate::{
    arguments::Argument,
    error::{Raise, wrong_value},
    tensor::{element, library::TORCH_TENSOR, owner::Owner, refusal},
};

/// Borrows an array that has `__dlpack__`.
pub fn import(array: &Bound<PyAny>) -> PyResult<hotshoe::Tensor> {
    let (py, is_torch) = (array.py(), TORCH_TENSOR.includes(array));
    let refused = |error| refusal(array, error);
    // PyTorch exports such a tensor without the sign.
    if is_torch && array.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
        return Err(wrong_value(py, "the tensor has the negative bit set; use tensor.resolve_neg()".into()));
    }
    let code = array.call_method0(intern!(py, "__dlpack_device__")).and_then(|code| code.extract());
    let device = device(py, code.map_err(refused)?)?;

    let keywords = PyDict::new(py);
    if device != Device::Cpu {
        keywords.set_item(intern!(py, "stream"), hotshoe::cuda::stream(device).or_raise(py)?.as_raw())?;
    }
    let capsule = match device {
        Device::Cuda(index) if is_torch => on_torch_device(py, index, || request(array, &keywords)),
        _ => request(array, &keywords),
    };
    // A legacy capsule does not say whether it may be written. JAX's must not be; PyTorch has no read-only tensors.
    take(&capsule.map_err(refused)?, array, !is_torch)
}

/// Takes the array out of a bare capsule. Its producer was told of no stream, so it assumed the legacy default one.
pub fn import_capsule(capsule: &Bound<PyAny>) -> PyResult<hotshoe::Tensor> {
    let tensor = take(capsule, capsule, true)?;
    if tensor.device() != Device::Cpu {
        hotshoe::cuda::wait_for(tensor.device(), hotshoe::cuda::Stream::LEGACY).or_raise(capsule.py())?;
    }
    Ok(tensor)
}

fn device(py: Python, code: (i32, i32)) -> PyResult<Device> {
    let elsewhere = || format!("the array is on DLPack device {code:?}, but must be on the CPU or a CUDA device");
    abi::device_of(code).ok_or_else(|| wrong_value(py, elsewhere()))
}

/// Asks for a versioned capsule, and for a legacy one if the producer has never heard of those.
fn request<'py>(array: &Bound<'py, PyAny>, keywords: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyAny>> {
    let py = array.py();
    let (export, max_version) = (array.getattr(intern!(py, "__dlpack__"))?, intern!(py, "max_version"));
    keywords.set_item(max_version, <(u32, u32)>::from(abi::VERSION))?;
    match export.call((), Some(keywords)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            keywords.del_item(max_version)?;
            export.call((), Some(keywords))
        }
        capsule => capsule,
    }
}

/// PyTorch exports only from its current device.
fn on_torch_device<T>(py: Python, index: usize, work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    let guard = py.import("torch.cuda")?.call_method1("device", (index,))?;
    guard.call_method0("__enter__")?;
    let result = work();
    guard.call_method1("__exit__", (py.None(), py.None(), py.None()))?;
    result
}

fn take(capsule: &Bound<PyAny>, array: &Bound<PyAny>, legacy_is_readonly: bool) -> PyResult<hotshoe::Tensor> {
    let py = capsule.py();
    let capsule = capsule.cast().map_err(|_| Argument::new("what __dlpack__ gave", capsule).is_not("a capsule"))?;
    if let Some(managed) = contents::<Versioned>(capsule) {
        // SAFETY: every version starts with its number.
        let [major, minor] = unsafe { managed.cast::<[u32; 2]>().read() };
        if major != abi::VERSION[0] {
            return Err(wrong_value(py, format!("the capsule has DLPack version {major}.{minor}, but must have 1.x")));
        }
        Taken::new(capsule, managed)?.into_tensor(array, legacy_is_readonly)
    } else if let Some(managed) = contents::<Legacy>(capsule) {
        Taken::new(capsule, managed)?.into_tensor(array, legacy_is_readonly)
    } else {
        Err(wrong_value(py, "the capsule is not DLPack's, or has been used; each can be used once".into()))
    }
}

fn contents<M: Managed>(capsule: &Bound<PyCapsule>) -> Option<NonNull<M>> {
    capsule.is_valid_checked(Some(M::NAME)).then(|| capsule.pointer_checked(Some(M::NAME)).ok())?.map(NonNull::cast)
}

/// A managed tensor that is ours to delete.
struct Taken<M: Managed>(NonNull<M>);

// SAFETY: the description never changes, and DLPack lets any thread call the deleter.
unsafe impl<M: Managed> Send for Taken<M> {}
// SAFETY: as for `Send`.
unsafe impl<M: Managed> Sync for Taken<M> {}

impl<M: Managed> Taken<M> {
    /// Renames the capsule, which then leaves its [`contents`] alone.
    fn new(capsule: &Bound<PyCapsule>, managed: NonNull<M>) -> PyResult<Self> {
        // SAFETY: the GIL is held, and the name is static.
        match unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED_NAME.as_ptr()) } {
            0 => Ok(Self(managed)),
            _ => Err(PyErr::fetch(capsule.py())),
        }
    }

    fn into_tensor(self, array: &Bound<PyAny>, legacy_is_readonly: bool) -> PyResult<hotshoe::Tensor> {
        // SAFETY: a managed tensor is valid until its deleter runs.
        let managed = unsafe { self.0.as_ref() };
        let (py, description) = (array.py(), managed.description());
        let unsupported = || element::unsupported(array, &format!("DLPack's {:?}", description.dtype));
        let dtype = description.dtype.dtype().ok_or_else(unsupported)?;
        let device = device(py, (description.device_type, description.device_id))?;

        let malformed = |what: &str| wrong_value(py, format!("the DLPack capsule has {what}"));
        let ndim = usize::try_from(description.ndim).map_err(|_| malformed("a negative number of axes"))?;
        let per_axis = |values: *const i64| match ndim {
            0 => Some([].iter()),
            // SAFETY: a shape or strides that are given have `ndim` items, and live until the deleter runs.
            _ => (!values.is_null()).then(|| unsafe { slice::from_raw_parts(values, ndim) }.iter()),
        };
        let sizes = per_axis(description.shape).ok_or_else(|| malformed("no shape"))?;
        let shape: Result<Vec<_>, _> = sizes.map(|&size| usize::try_from(size)).collect();
        let data = description.data.wrapping_add(description.byte_offset as usize);
        let mut parts = RawParts::new(data, dtype, shape.map_err(|_| malformed("a negative size in its shape"))?)
            .device(device)
            .readonly(managed.flags().map_or(legacy_is_readonly, |flags| flags & abi::READ_ONLY != 0));
        if let Some(strides) = per_axis(description.strides) {
            // A stride that saturates is refused, unless it is never taken.
            let in_bytes = |&stride: &i64| (stride as isize).saturating_mul(dtype.block_bytes() as isize);
            parts = parts.strides(strides.map(in_bytes).collect::<Vec<_>>());
        }
        // SAFETY: the producer keeps the memory that it described until the deleter runs.
        unsafe { hotshoe::Tensor::from_raw_parts(parts, Owner::new(self)) }.or_raise(py)
    }
}

impl<M: Managed> Drop for Taken<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is still valid, and since the capsule was renamed nothing else deletes it.
        unsafe {
            if let Some(deleter) = self.0.as_ref().deleter() {
                deleter(self.0.as_ptr());
            }
        }
    }
}
