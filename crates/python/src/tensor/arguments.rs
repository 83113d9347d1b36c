//! Dtypes and devices, as users of any array library write them.

use hotshoe::{DType, Device};
use pyo3::{
    prelude::*,
    types::{PyString, PyType},
};

use super::library;
use crate::{
    arguments::Argument,
    error::{Raise, wrong_value},
};

/// An `hs.DType`, its name, or a dtype of NumPy, ml_dtypes, JAX or PyTorch.
pub fn dtype_from(value: &Bound<PyAny>) -> PyResult<DType> {
    let (py, argument) = (value.py(), Argument::new("dtype", value));
    let not_a_dtype = || argument.is_not("an hs.DType, its name, or a NumPy or PyTorch dtype");
    if value.is_instance_of::<PyString>() {
        // In PyTorch, `to` also moves a tensor.
        let is_device = || format!("dtype is \"{value}\", which is a device; use .to_device(\"{value}\")");
        return argument.choice().map_err(|error| device_from(value).map_or(error, |_| wrong_value(py, is_device())));
    }
    if library::TORCH_DTYPE.includes(value) {
        return value.str()?.to_str()?.trim_start_matches("torch.").parse().or_raise(py);
    }
    let is_numpy = value.is_instance_of::<PyType>() || library::NUMPY_DTYPE.includes(value);
    let numpy_dtype = library::NUMPY_DTYPE.get(py).filter(|_| is_numpy).ok_or_else(not_a_dtype)?;
    let dtype = numpy_dtype.call1((value,)).map_err(|_| not_a_dtype())?;
    if !dtype.getattr("isnative")?.is_truthy()? {
        return Err(wrong_value(py, format!("dtype is {dtype}, but must have this machine's byte order")));
    }
    Argument::new("dtype", &dtype.getattr("name")?).choice()
}

/// An `hs.Device`, a name such as `cuda:1`, or a `torch.device`.
pub fn device_from(value: &Bound<PyAny>) -> PyResult<Device> {
    let argument = Argument::new("device", value);
    if value.is_instance_of::<PyString>() {
        argument.choice()
    } else if library::TORCH_DEVICE.includes(value) {
        Argument::new("device", value.str()?.as_any()).choice()
    } else {
        Err(argument.is_not("an hs.Device or a name such as \"cuda:0\""))
    }
}
