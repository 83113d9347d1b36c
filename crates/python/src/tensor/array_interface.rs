//! NumPy's array interface, and the part of it that the CUDA array interface shares.

use std::ptr;

use hotshoe::{DType, RawParts};
use pyo3::{
    prelude::*,
    types::{PyDict, PyTuple},
};

use super::{buffer::Buffer, element, owner::Owner};
use crate::{
    arguments::Argument,
    error::{Raise, wrong_value},
};

/// The dictionary with which an array describes itself.
pub struct Interface<'a, 'py> {
    array: &'a Bound<'py, PyAny>,
    name: &'static str,
    fields: Bound<'py, PyDict>,
    dtype: DType,
    pub shape: Vec<usize>,
    strides: Option<Vec<isize>>,
}

impl<'a, 'py> Interface<'a, 'py> {
    /// `fields` is the attribute `name` of `array`.
    pub fn read(array: &'a Bound<'py, PyAny>, name: &'static str, fields: &Bound<'py, PyAny>) -> PyResult<Self> {
        let fields = fields.cast::<PyDict>().map_err(|_| Argument::new(name, fields).is_not("a dict"))?.clone();
        let mut this = Self { array, name, fields, dtype: DType::U8, shape: Vec::new(), strides: None };
        if this.field::<Option<Bound<PyAny>>>("mask", "None")?.is_some() {
            return Err(wrong_value(array.py(), format!("the array's {name} has a mask, but must have none")));
        }
        this.dtype = dtype(array, &this.field::<String>("typestr", "a str")?)?;
        this.shape = this.field("shape", "a tuple of sizes")?;
        this.strides = this.field("strides", "None or a tuple of ints")?;
        Ok(this)
    }

    /// A field that is absent counts as `None`.
    pub fn field<T: FromPyObjectOwned<'py>>(&self, key: &str, wanted: &str) -> PyResult<T> {
        let py = self.array.py();
        let value = self.fields.get_item(key)?.unwrap_or_else(|| py.None().into_bound(py));
        let wrong = || format!("the array's {}[{key:?}] is {value:?}, but must be {wanted}", self.name);
        value.extract().map_err(|_| wrong_value(py, wrong()))
    }

    /// The first element's address, and whether the array is read-only.
    pub fn data(&self) -> PyResult<(usize, bool)> {
        let (address, readonly): (_, Bound<PyAny>) = self.field("data", "an address and a read-only flag")?;
        Ok((address, readonly.is_truthy()?))
    }

    pub fn parts(&self, address: usize, readonly: bool) -> RawParts {
        let parts = RawParts::new(ptr::with_exposed_provenance_mut(address), self.dtype, &self.shape[..]);
        self.strides.iter().fold(parts.readonly(readonly), |parts, strides| parts.strides(&strides[..]))
    }

    /// The dictionary is kept too, since a NumPy scalar's holds the memory.
    pub fn owner(&self) -> Owner<(Py<PyAny>, Py<PyDict>)> {
        Owner::new((self.array.clone().unbind(), self.fields.clone().unbind()))
    }

    /// Whether all elements lie within `len` bytes, if the first is `offset` bytes in.
    fn fits(&self, offset: usize, len: usize) -> bool {
        let (mut start, mut end) = (offset as i128, offset as i128 + self.dtype.block_bytes() as i128);
        let mut row_major = self.dtype.block_bytes() as i128;
        for (axis, &size) in self.shape.iter().enumerate().rev() {
            let given = self.strides.as_ref().and_then(|strides| strides.get(axis));
            let reach = given.map_or(row_major, |&stride| stride as i128).saturating_mul(size as i128 - 1);
            (start, end) = (start.saturating_add(reach.min(0)), end.saturating_add(reach.max(0)));
            row_major = row_major.saturating_mul(size as i128);
        }
        self.shape.contains(&0) || start >= 0 && end <= len as i128
    }
}

fn dtype(array: &Bound<PyAny>, typestr: &str) -> PyResult<DType> {
    let unsupported = || element::unsupported(array, &format!("{typestr:?}"));
    let mut letters = typestr.chars();
    let (Some(order @ ('<' | '>' | '|' | '=')), Some(kind), Ok(size)) =
        (letters.next(), letters.next(), letters.as_str().parse())
    else {
        return Err(unsupported());
    };
    if order == '>' && size > 1 {
        return Err(element::big_endian(array.py()));
    }
    // The types of ml_dtypes pass for opaque bytes or for a float of no known size, and only their names tell.
    let by_name = || {
        let scalar_type = array.getattr("dtype").ok()?.getattr("type").ok()?;
        let dtype: DType = scalar_type.getattr("__name__").ok()?.extract::<&str>().ok()?.parse().ok()?;
        (dtype.is_float() && dtype.block_bytes() == size).then_some(dtype)
    };
    element::of_kind(kind, size).or_else(by_name).ok_or_else(unsupported)
}

/// Borrows an array whose `__array_interface__` is `fields`.
pub fn import<'py>(array: &Bound<'py, PyAny>, fields: &Bound<'py, PyAny>) -> PyResult<hotshoe::Tensor> {
    let (py, interface) = (array.py(), Interface::read(array, "__array_interface__", fields)?);
    let data: Option<Bound<PyAny>> = interface.field("data", "anything")?;
    if data.as_ref().is_some_and(|data| data.is_instance_of::<PyTuple>()) {
        let (address, readonly) = interface.data()?;
        // SAFETY: the protocol has the array keep the memory that it described for as long as it lives.
        return unsafe { hotshoe::Tensor::from_raw_parts(interface.parts(address, readonly), interface.owner()) }
            .or_raise(py);
    }

    let holder = data.as_ref().unwrap_or(array);
    let not_bytes = |_| Argument::new("the array's data", holder).is_not("an address and a flag, or a buffer");
    let buffer = Buffer::bytes_of(holder).map_err(not_bytes)?;
    let (offset, len) = (interface.field::<Option<usize>>("offset", "a size")?.unwrap_or(0), buffer.byte_len());
    if !interface.fits(offset, len) {
        let shape = &interface.shape;
        return Err(wrong_value(py, format!("an array of shape {shape:?} at offset {offset} leaves its {len} bytes")));
    }
    let parts = interface.parts(buffer.start().wrapping_add(offset).expose_provenance(), buffer.is_readonly());
    // SAFETY: all elements lie in the buffer, which is held.
    unsafe { hotshoe::Tensor::from_raw_parts(parts, (Owner::new(buffer), interface.owner())) }.or_raise(py)
}

/// The fields that both interfaces have. `protocol` names the one that is meant, in errors.
pub fn export<'py>(py: Python<'py>, tensor: &hotshoe::Tensor, protocol: &str) -> PyResult<Bound<'py, PyDict>> {
    tensor.check_usage(hotshoe::BufferUsage::MAPPING).or_raise(py)?;
    let (fields, dtype) = (PyDict::new(py), tensor.dtype());
    let strides = (!tensor.is_contiguous()).then(|| PyTuple::new(py, tensor.strides())).transpose()?;
    fields.set_item("version", 3)?;
    fields.set_item("typestr", element::typestr(dtype).ok_or_else(|| element::inexpressible(py, dtype, protocol))?)?;
    fields.set_item("shape", PyTuple::new(py, tensor.shape())?)?;
    fields.set_item("strides", strides)?;
    fields.set_item("data", (tensor.data_ptr().expose_provenance(), tensor.is_readonly()))?;
    Ok(fields)
}
