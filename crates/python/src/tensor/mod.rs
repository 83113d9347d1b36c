//! `hs.Tensor`, and its exchange with other libraries: a file for each protocol, with both directions.

mod arguments;
#[allow(unsafe_code)]
mod array_interface;
#[allow(unsafe_code)]
mod buffer;
#[allow(unsafe_code)]
mod class;
#[allow(unsafe_code)]
mod cuda_array_interface;
#[allow(unsafe_code)]
mod dlpack;
mod element;
mod library;
mod list;
#[allow(unsafe_code)]
mod owner;

pub use arguments::{device_from, dtype_from};
pub use class::Tensor;
use hotshoe::{DType, Device};
use pyo3::{exceptions::PyException, intern, prelude::*, types::PyCapsule};

use self::{buffer::Buffer, library::*};
use crate::{arguments::Argument, error::wrong_value, interrupt::detached};

/// Borrows an `hs.Tensor`, an array of any library, or a buffer, in constant time.
pub fn from_array(object: &Bound<PyAny>) -> PyResult<hotshoe::Tensor> {
    let py = object.py();
    if let Ok(tensor) = object.cast::<Tensor>() {
        return Ok(tensor.get().0.clone());
    }
    // Every protocol would leave the mask behind.
    if MASKED_ARRAY.includes(object) {
        return Err(wrong_value(py, "the array is masked, but must be plain; use array.filled(value)".into()));
    }

    // The quickest protocol comes first, and the only one in which JAX says that it is read-only. It lacks bfloat16,
    // float8 and other devices, so a refusal is not yet the answer.
    let mut refused = None;
    if buffer::is_offered_by(object) {
        match Buffer::elements_of(object).map(|buffer| buffer.into_tensor(object)) {
            // A NumPy scalar such as a date may pass for its bytes.
            Ok(Ok(bytes)) if bytes.dtype() == DType::U8 && NUMPY_SCALAR.includes(object) => {}
            Ok(tensor) => return tensor,
            Err(error) if error.is_instance_of::<PyException>(py) => refused = Some(error),
            Err(interrupt) => return Err(interrupt),
        }
    }
    let attribute = |name| object.getattr_opt(name).map_err(|error| refusal(object, error));
    if let Some(fields) = attribute(intern!(py, "__array_interface__"))? {
        array_interface::import(object, &fields)
    } else if attribute(intern!(py, "__dlpack__"))?.is_some() {
        dlpack::import(object)
    } else if let Some(fields) = attribute(intern!(py, "__cuda_array_interface__"))? {
        cuda_array_interface::import(object, &fields)
    } else if object.is_instance_of::<PyCapsule>() {
        dlpack::import_capsule(object)
    } else {
        let wanted = "an array (with DLPack, the array interface or the CUDA array interface) or a buffer";
        Err(refused.map_or_else(|| Argument::new("the value", object).is_not(wanted), |error| refusal(object, error)))
    }
}

/// The CPU, each GPU adapter, and each CUDA device.
///
/// Without a usable driver a kind has none; asking for one says why.
#[pyfunction]
pub fn devices(py: Python) -> PyResult<Vec<Bound<PyAny>>> {
    let (class, found) = (crate::class(py, "DeviceInfo")?, detached(py, || Ok(hotshoe::devices()))?);
    found.into_iter().map(|info| class.call1((info.device.to_string(), info.name, info.memory))).collect()
}

/// The error with which `array` refused to be shared, as one of ours.
fn refusal(array: &Bound<PyAny>, cause: PyErr) -> PyErr {
    let py = array.py();
    if !cause.is_instance_of::<PyException>(py) {
        return cause;
    }
    let class = array.get_type().name().map_or_else(|_| "array".into(), |name| name.to_string());
    let error = wrong_value(py, format!("the {class} cannot be shared: {}", cause.value(py)));
    error.set_cause(py, Some(cause));
    error
}

/// Both a `BufferError`, as the protocols ask, and a `ValueError`.
fn cannot_export(py: Python, message: String) -> PyErr {
    crate::class(py, "ExportError").and_then(|class| class.call1((message,))).map_or_else(|e| e, PyErr::from_value)
}

fn not_on_cpu(py: Python, device: Device) -> PyErr {
    cannot_export(py, format!("the tensor is on {device}, but must be on the cpu; use .to_device(\"cpu\") first"))
}
