//! `hs.Tensor`.

use std::ffi::c_int;

use hotshoe::Device;
use pyo3::{
    exceptions::PyAttributeError,
    ffi,
    prelude::*,
    types::{IntoPyDict, PyBytes, PyDict, PyTuple},
};

use super::{array_interface, buffer, cuda_array_interface, device_from, dlpack, dtype_from, list, not_on_cpu};
use crate::{
    error::{Raise, wrong_type, wrong_value},
    interrupt::{self, detached},
};

/// An array on any device. `Tensor.from_array`, `np.asarray` and `torch.from_dlpack` share its memory.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct Tensor(pub hotshoe::Tensor);

impl Tensor {
    /// This tensor if it is contiguous and on `device`, and otherwise a copy that is.
    fn contiguous_on(&self, py: Python, device: Device) -> PyResult<hotshoe::Tensor> {
        if self.0.device() == device && self.0.is_contiguous() {
            return Ok(self.0.clone());
        }
        detached(py, || self.0.to_device_with_interrupt(device, &interrupt::check))
    }
}

#[pymethods]
impl Tensor {
    /// A view of any array or buffer, which it keeps alive. Nothing is copied.
    #[staticmethod]
    fn from_array(array: &Bound<PyAny>) -> PyResult<Self> {
        super::from_array(array).map(Self)
    }

    /// How the elements are stored.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::class(py, "DType")?.call1((self.0.dtype().name(),))
    }

    /// The number of elements along each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The bytes from one index to the next along each axis, as in NumPy. A block type's last axis steps by blocks.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.strides())
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.0.shape().len()
    }

    /// The size of the elements in bytes, were they side by side.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.byte_len()
    }

    /// The kind of device that holds the elements.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::class(py, "Device")?.call1((self.0.device().kind(),))
    }

    /// Which device of that kind; 0 on the CPU.
    #[getter]
    fn device_index(&self) -> usize {
        self.0.device().index()
    }

    /// Whether the elements must not be written.
    #[getter]
    fn readonly(&self) -> bool {
        self.0.is_readonly()
    }

    /// A new contiguous tensor on the same device, with the elements rounded as NumPy and ml_dtypes do.
    fn to(&self, dtype: &Bound<PyAny>) -> PyResult<Self> {
        let (py, dtype) = (dtype.py(), dtype_from(dtype)?);
        detached(py, || self.0.to_with_interrupt(dtype, &interrupt::check)).map(Self)
    }

    /// A new contiguous tensor on `device`, complete on return.
    fn to_device(&self, device: &Bound<PyAny>) -> PyResult<Self> {
        let (py, device) = (device.py(), device_from(device)?);
        detached(py, || self.0.to_device_with_interrupt(device, &interrupt::check)).map(Self)
    }

    /// The elements as nested lists of Python's own numbers, or as one number if there are no axes.
    fn tolist<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        list::to_list(py, &self.0)
    }

    /// A copy of the elements or blocks as they are stored, in row-major order.
    fn tobytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let dense = self.contiguous_on(py, Device::Cpu)?;
        let bytes = dense.bytes().or_raise(py)?;
        // Unlike `PyBytes::new`, this raises when memory runs out.
        PyBytes::new_with(py, bytes.len(), |copy| {
            py.detach(|| copy.copy_from_slice(bytes));
            Ok(())
        })
    }

    fn __len__(&self, py: Python) -> PyResult<usize> {
        self.0.shape().first().copied().ok_or_else(|| wrong_type(py, "a tensor with no axes has no len()".into()))
    }

    /// As in NumPy, only a single element has a truth value.
    fn __bool__(&self, py: Python) -> PyResult<bool> {
        let shape = self.0.shape();
        if shape.iter().any(|&size| size != 1) {
            return Err(wrong_value(py, format!("a tensor of shape {shape:?} is neither true nor false")));
        }
        list::to_list(py, &self.0.reshape(&[]).or_raise(py)?)?.is_truthy()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        detached(py, || Ok(self.0.to_string()))
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        dlpack::export(py, &self.0, dlpack::Request { stream, max_version, dl_device, copy })
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::code_of(self.0.device())
    }

    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        match self.0.device() {
            Device::Cpu => array_interface::export(py, &self.0, "NumPy"),
            device => Err(PyAttributeError::new_err(format!("a tensor on {device} has no __array_interface__"))),
        }
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        match self.0.device() {
            Device::Cuda(_) => cuda_array_interface::export(py, &self.0),
            device => Err(PyAttributeError::new_err(format!("a tensor on {device} has no __cuda_array_interface__"))),
        }
    }

    /// NumPy's last resort. Without it, a tensor on another device would become an array of one object.
    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, device) = (this.py(), this.get().0.device());
        if device != Device::Cpu {
            return Err(not_on_cpu(py, device));
        }
        let keywords = copy.map(|copy| [("copy", copy)].into_py_dict(py)).transpose()?;
        py.import("numpy")?.call_method("asarray", (this, dtype), keywords.as_ref())
    }

    /// What `jnp.asarray` calls. JAX has no strides, so other layouts are copied.
    fn __jax_array__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("jax.numpy")?.call_method1("from_dlpack", (Self(self.contiguous_on(py, self.0.device())?),))
    }

    unsafe fn __getbuffer__(this: Bound<Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        // SAFETY: Python passes a view to be filled.
        unsafe { buffer::export(this, view, flags) }
    }
}
