//! What each protocol calls each dtype.

use std::ffi::CStr;

use hotshoe::DType;
use pyo3::prelude::*;

use super::cannot_export;
use crate::error::wrong_value;

/// The dtypes that NumPy has, with their kind in the array interface and their format in the buffer protocol.
const NUMPY_TYPES: [(DType, char, &CStr); 12] = [
    (DType::Bool, 'b', c"?"),
    (DType::U8, 'u', c"B"),
    (DType::I8, 'i', c"b"),
    (DType::U16, 'u', c"H"),
    (DType::I16, 'i', c"h"),
    (DType::U32, 'u', c"I"),
    (DType::I32, 'i', c"i"),
    // NumPy tells `long` from `long long` even where they are alike, and its own int64 is the first that fits.
    (DType::U64, 'u', if LONG_HAS_64_BITS { c"L" } else { c"Q" }),
    (DType::I64, 'i', if LONG_HAS_64_BITS { c"l" } else { c"q" }),
    (DType::F16, 'f', c"e"),
    (DType::F32, 'f', c"f"),
    (DType::F64, 'f', c"d"),
];
const LONG_HAS_64_BITS: bool = size_of::<std::ffi::c_long>() == 8;

/// The dtype of a kind in the array interface, such as `f`, and a size in bytes.
pub fn of_kind(kind: char, size: usize) -> Option<DType> {
    NUMPY_TYPES.iter().find(|row| row.1 == kind && row.0.block_bytes() == size).map(|row| row.0)
}

pub fn typestr(dtype: DType) -> Option<String> {
    let (kind, size) = (NUMPY_TYPES.iter().find(|row| row.0 == dtype)?.1, dtype.block_bytes());
    Some(format!("{}{kind}{size}", if size == 1 { '|' } else { '<' }))
}

pub fn buffer_format(dtype: DType) -> Option<&'static CStr> {
    NUMPY_TYPES.iter().find(|row| row.0 == dtype).map(|row| row.2)
}

/// For an export through a `protocol` that lacks `dtype`.
pub fn inexpressible(py: Python, dtype: DType, protocol: &str) -> PyErr {
    cannot_export(py, format!("the tensor is {dtype}, which {protocol} cannot express; use .to(\"float32\") first"))
}

/// For an import. `code` is the protocol's word for the type, which serves where the array has no better one.
pub fn unsupported(array: &Bound<PyAny>, code: &str) -> PyErr {
    let found = array.getattr("dtype").map_or_else(|_| code.into(), |dtype| dtype.to_string());
    let wanted = "bool, integers, float16, bfloat16, float32, float64, float8_e4m3fn or float8_e5m2";
    wrong_value(array.py(), format!("the array's elements are {found}, but must be {wanted}"))
}

pub fn big_endian(py: Python) -> PyErr {
    let cure = "array.astype(array.dtype.newbyteorder(\"<\"))";
    wrong_value(py, format!("the array is big-endian, but must be little-endian; in NumPy, use {cure}"))
}
