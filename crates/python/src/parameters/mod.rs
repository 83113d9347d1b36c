//! The parameter index, its entries and providers, and file handles.

mod entry;
mod handle;
mod index;
mod metadata;
#[allow(unsafe_code)]
mod provider;

use std::path::PathBuf;

pub use entry::ParameterEntry;
pub use handle::FileHandle;
pub use index::ParameterIndex;
pub use provider::ParameterProvider;
use pyo3::prelude::*;

use crate::{arguments::Argument, error::wrong_value, tensor::from_array};

fn path(argument: Argument) -> PyResult<PathBuf> {
    argument.path("a str or an os.PathLike")
}

fn key(value: &Bound<PyAny>) -> PyResult<String> {
    Argument::new("key", value).text()
}

/// An int whose range is checked later, by [`Argument::count`], so that it can have a default in a signature.
enum Count<'py> {
    Given(Bound<'py, PyAny>),
    Default(usize),
}

impl Count<'_> {
    fn named(self, name: &str) -> PyResult<usize> {
        match self {
            Self::Given(value) => Argument::new(name, &value).count(),
            Self::Default(count) => Ok(count),
        }
    }
}

impl<'py> FromPyObject<'_, 'py> for Count<'py> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self::Given(value.to_owned()))
    }
}

/// Borrows a contiguous array on the CPU.
fn buffer(name: &str, value: &Bound<PyAny>) -> PyResult<hotshoe::Tensor> {
    let tensor = from_array(value)?;
    let fault = if tensor.device() != hotshoe::Device::Cpu {
        format!("is on {}, but must be on the cpu", tensor.device())
    } else if !tensor.is_contiguous() {
        format!("has shape {:?} and strides {:?}, but must be contiguous", tensor.shape(), tensor.strides())
    } else {
        return Ok(tensor);
    };
    Err(wrong_value(value.py(), format!("{name} {fault}")))
}
