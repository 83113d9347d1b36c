//! Python's buffer protocol.

use std::{
    ffi::{CStr, c_char, c_int},
    ptr, slice,
};

use hotshoe::{DType, Device, RawParts};
use pyo3::{ffi, prelude::*};

use super::{Tensor, cannot_export, element, owner::Owner};
use crate::error::{Raise, wrong_value};

/// An object's memory, which it can neither free nor resize until this is dropped.
///
/// The description is boxed because it may point into itself.
pub struct Buffer(Box<ffi::Py_buffer>);

// SAFETY: the description never changes, and a buffer leaves its thread only in an `Owner`, which drops it with the GIL.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Contiguous bytes, whatever they hold.
    pub fn bytes_of(object: &Bound<PyAny>) -> PyResult<Self> {
        Self::request(object, ffi::PyBUF_SIMPLE)
    }

    /// Elements with their format, shape and strides.
    pub fn elements_of(object: &Bound<PyAny>) -> PyResult<Self> {
        Self::request(object, ffi::PyBUF_RECORDS_RO)
    }

    fn request(object: &Bound<PyAny>, flags: c_int) -> PyResult<Self> {
        let mut view = Box::new(ffi::Py_buffer::new());
        // SAFETY: the GIL is held, and both pointers are valid.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut *view, flags) } {
            0 => Ok(Self(view)),
            _ => Err(PyErr::fetch(object.py())),
        }
    }

    pub fn start(&self) -> *mut u8 {
        self.0.buf.cast()
    }

    pub fn byte_len(&self) -> usize {
        self.0.len as usize
    }

    pub fn is_readonly(&self) -> bool {
        self.0.readonly != 0
    }

    fn per_axis<T>(&self, values: *const T) -> Option<&[T]> {
        // SAFETY: a shape or strides that are given have `ndim` items, and live as long as the export.
        (!values.is_null()).then(|| unsafe { slice::from_raw_parts(values, self.0.ndim as usize) })
    }

    fn dtype(&self, object: &Bound<PyAny>) -> PyResult<DType> {
        // SAFETY: a format that is given is a C string, and lives as long as the export.
        let format = if self.0.format.is_null() { c"B" } else { unsafe { CStr::from_ptr(self.0.format) } };
        let (size, unsupported) = (self.0.itemsize as usize, || element::unsupported(object, &format!("{format:?}")));
        let (order, code) = match *format.to_bytes() {
            [code] => (b'@', code),
            [order @ (b'@' | b'=' | b'<' | b'>' | b'!' | b'^'), code] => (order, code),
            _ => return Err(unsupported()),
        };
        let kind = match code {
            b'?' => 'b',
            b'b' | b'h' | b'i' | b'l' | b'q' | b'n' => 'i',
            // ctypes describes a union or a packed structure as a `B` of its size.
            b'B' | b'c' if size == 1 => 'u',
            b'H' | b'I' | b'L' | b'Q' | b'N' => 'u',
            b'e' | b'f' | b'd' => 'f',
            _ => return Err(unsupported()),
        };
        if size > 1 && matches!(order, b'>' | b'!') {
            return Err(element::big_endian(object.py()));
        }
        element::of_kind(kind, size).ok_or_else(unsupported)
    }

    /// A tensor over the [elements](Self::elements_of) of `object`.
    pub fn into_tensor(self, object: &Bound<PyAny>) -> PyResult<hotshoe::Tensor> {
        let (py, dtype) = (object.py(), self.dtype(object)?);
        let shape = self.per_axis(self.0.shape.cast::<usize>()).unwrap_or_default();
        if shape.len() != self.0.ndim as usize || !self.0.suboffsets.is_null() {
            return Err(wrong_value(py, "the buffer has no shape or is indirect, but must be a strided array".into()));
        }
        let mut parts = RawParts::new(self.start(), dtype, shape).readonly(self.is_readonly());
        if let Some(strides) = self.per_axis(self.0.strides) {
            parts = parts.strides(strides);
        }
        // SAFETY: the exporter keeps the memory that it described until the buffer is released.
        unsafe { hotshoe::Tensor::from_raw_parts(parts, Owner::new(self)) }.or_raise(py)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the GIL is held, and the export was made by `request` and is released only here.
        unsafe { ffi::PyBuffer_Release(&raw mut *self.0) }
    }
}

pub fn is_offered_by(object: &Bound<PyAny>) -> bool {
    // SAFETY: the GIL is held, and the object is alive.
    unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) != 0 }
}

/// Describes the tensor in `view`. A consumer that asks for no format gets the bytes of any dtype.
///
/// # Safety
/// `view` must be valid for writing.
pub unsafe fn export(this: Bound<Tensor>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
    // SAFETY: the caller vouches for `view`. An error must leave it without an object, as this does.
    let view = unsafe {
        view.write(ffi::Py_buffer::new());
        &mut *view
    };
    let (py, tensor, wants) = (this.py(), &this.get().0, |flag| flags & flag == flag);
    tensor.check_usage(hotshoe::BufferUsage::MAPPING).or_raise(py)?;
    let (dtype, device) = (tensor.dtype(), tensor.device());
    if device != Device::Cpu {
        return Err(super::not_on_cpu(py, device));
    }
    if wants(ffi::PyBUF_WRITABLE) && tensor.is_readonly() {
        return Err(cannot_export(py, "the tensor is read-only, but a writable buffer was asked for".into()));
    }
    if wants(ffi::PyBUF_FORMAT) || wants(ffi::PyBUF_ND) && dtype.is_quantized() {
        let format = element::buffer_format(dtype).ok_or_else(|| element::inexpressible(py, dtype, "a buffer"))?;
        view.format = format.as_ptr().cast_mut();
    }
    view.buf = tensor.data_ptr().cast();
    view.len = tensor.byte_len() as isize;
    view.itemsize = dtype.block_bytes() as isize;
    view.readonly = tensor.is_readonly().into();
    view.ndim = tensor.shape().len() as c_int;
    if view.ndim > 0 {
        // The tensor never changes these, and every size fits an `isize`.
        view.shape = tensor.shape().as_ptr().cast_mut().cast();
        view.strides = tensor.strides().as_ptr().cast_mut();
    }

    // SAFETY: `view` is complete, but for its object.
    let lies_in = |order: u8| unsafe { ffi::PyBuffer_IsContiguous(view, order as c_char) != 0 };
    let needs_rows = wants(ffi::PyBUF_C_CONTIGUOUS) || !wants(ffi::PyBUF_STRIDES);
    if needs_rows && !tensor.is_contiguous()
        || wants(ffi::PyBUF_F_CONTIGUOUS) && !lies_in(b'F')
        || wants(ffi::PyBUF_ANY_CONTIGUOUS) && !lies_in(b'A')
    {
        let (shape, strides) = (tensor.shape(), tensor.strides());
        let message = format!("the tensor has shape {shape:?} and strides {strides:?}, but must be contiguous");
        return Err(cannot_export(py, message));
    }
    if !wants(ffi::PyBUF_STRIDES) {
        view.strides = ptr::null_mut();
    }
    if !wants(ffi::PyBUF_ND) {
        (view.ndim, view.shape) = (1, ptr::null_mut());
    }
    view.obj = this.into_ptr();
    Ok(())
}
