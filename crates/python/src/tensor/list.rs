//! A tensor's elements as Python's own numbers.

use hotshoe::{BufferUsage, DType, Device, Element};
use pyo3::{IntoPyObjectExt, prelude::*, types::PyList};

use crate::{
    error::Raise,
    interrupt::{self, detached},
};

/// Nested lists, or a bare number if there are no axes.
pub fn to_list<'py>(py: Python<'py>, tensor: &hotshoe::Tensor) -> PyResult<Bound<'py, PyAny>> {
    match tensor.dtype() {
        DType::Bool => lists_of(py, tensor, |byte: u8| byte != 0),
        DType::U64 => lists_of(py, tensor, |value: u64| value),
        dtype if dtype.is_float() || dtype.is_quantized() => lists_of(py, tensor, |value: f64| value),
        _ => lists_of(py, tensor, |value: i64| value),
    }
}

fn lists_of<'py, T: Element, N: IntoPyObject<'py>>(
    py: Python<'py>,
    tensor: &hotshoe::Tensor,
    number: fn(T) -> N,
) -> PyResult<Bound<'py, PyAny>> {
    let wide = detached(py, || on_cpu(tensor)?.to_with_interrupt(T::DTYPE, &interrupt::check))?;
    nest(py, wide.shape(), wide.as_slice().or_raise(py)?, &|value| number(value).into_bound_py_any(py))
}

fn on_cpu(tensor: &hotshoe::Tensor) -> hotshoe::Result<hotshoe::Tensor> {
    if tensor.usage() != BufferUsage::ALL {
        // Reading needs `mapping`, but not the `transfer` that widening would ask for.
        hotshoe::Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes()?.to_vec())
    } else if tensor.device() == Device::Cpu {
        Ok(tensor.clone())
    } else {
        tensor.to_device_with_interrupt(Device::Cpu, &interrupt::check)
    }
}

fn nest<'py, T: Copy>(
    py: Python<'py>,
    shape: &[usize],
    values: &[T],
    number: &impl Fn(T) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    const SIGNALS_EVERY: usize = 1 << 12;
    let Some((&len, inner)) = shape.split_first() else { return number(values[0]) };
    let (list, step) = (PyList::empty(py), inner.iter().product::<usize>());
    for index in 0..len {
        if index % SIGNALS_EVERY == 0 {
            py.check_signals()?;
        }
        list.append(nest(py, inner, &values[index * step..][..step], number)?)?;
    }
    Ok(list.into_any())
}
