//! `hs.load_npy` and `hs.save_npy`.

use std::path::PathBuf;

use hotshoe::NpyOptions;
use pyo3::prelude::*;

use crate::{
    arguments::Argument,
    interrupt::{self, detached},
    tensor::{Tensor, device_from, dtype_from, from_array},
};

/// Reads an npy file onto `device`. With `mmap` the tensor is a read-only view of the file.
///
/// `dtype` names what opaque elements are, such as the `<V2` that NumPy saves bfloat16 as. It never casts.
#[pyfunction]
#[pyo3(signature = (path, device=None, mmap=None, dtype=None))]
#[pyo3(text_signature = "(path, device='cpu', mmap=False, dtype=None)")]
pub fn load_npy(
    path: &Bound<PyAny>,
    device: Option<&Bound<PyAny>>,
    mmap: Option<&Bound<PyAny>>,
    dtype: Option<&Bound<PyAny>>,
) -> PyResult<Tensor> {
    let (py, path) = (path.py(), path_from(path)?);
    let mut options = NpyOptions::default().dtype(dtype.map(dtype_from).transpose()?);
    if let Some(device) = device {
        options = options.device(device_from(device)?);
    }
    if let Some(mmap) = mmap {
        options = options.mmap(Argument::new("mmap", mmap).flag()?);
    }
    detached(py, || hotshoe::load_npy_with_interrupt(path, &options, &interrupt::check)).map(Tensor)
}

/// Writes a tensor or an array from any device as an npy file, widening bfloat16 and float8 to float32.
#[pyfunction]
pub fn save_npy(path: &Bound<PyAny>, t: &Bound<PyAny>) -> PyResult<()> {
    let (py, path, tensor) = (path.py(), path_from(path)?, from_array(t)?);
    detached(py, || hotshoe::save_npy_with_interrupt(path, &tensor, &interrupt::check))
}

fn path_from(path: &Bound<PyAny>) -> PyResult<PathBuf> {
    Argument::new("path", path).path("a str or an os.PathLike")
}
