//! The `audio` argument.

use hotshoe::{Audio, DType};
use pyo3::{
    prelude::*,
    types::{PyByteArray, PyBytes, PyList, PyMemoryView, PyTuple},
};

use crate::{
    arguments::Argument,
    error::{wrong_type, wrong_value},
    interrupt::detached,
    tensor::from_array,
};

const WANTED: &str = "a path, a file's bytes, a binary file object or an array of float samples";
/// Of an array. More suggests a batch or a spectrogram.
const MAX_CHANNELS: usize = 8;

/// `sample_rate` is that of samples; a file states its own.
pub fn audio(argument: Argument, sample_rate: u32) -> PyResult<Audio> {
    let (py, value) = (argument.py(), argument.value);
    if let Some(bytes) = bytes(value)? {
        Ok(Audio::encoded(bytes))
    } else if let Some(path) = argument.as_path()? {
        Ok(Audio::path(path))
    } else if value.hasattr("read")? {
        let in_text_mode = || wrong_type(py, format!("{} is open as text, but must be open as \"rb\"", argument.name));
        // Reading nothing shows the mode, where reading audio as text would fail to decode.
        let read = |size: i8| bytes(&value.call_method1("read", (size,))?)?.ok_or_else(in_text_mode);
        read(0).and_then(|_| read(-1)).map(Audio::encoded)
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        Ok(Audio::samples(argument.each(WANTED, |sample| sample.number())?, sample_rate))
    } else {
        samples(argument, sample_rate)
    }
}

/// A copy, since the work may outlive the call.
fn bytes(value: &Bound<PyAny>) -> PyResult<Option<Vec<u8>>> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(Some(bytes.as_bytes().to_vec()))
    } else if let Ok(bytes) = value.cast::<PyByteArray>() {
        Ok(Some(bytes.to_vec()))
    } else if value.is_instance_of::<PyMemoryView>() && value.getattr("itemsize")?.eq(1)? {
        bytes(&value.call_method0("tobytes")?)
    } else {
        Ok(None)
    }
}

/// Libraries differ on which of two axes holds the channels, so it is taken to be the shorter.
fn samples(argument: Argument, sample_rate: u32) -> PyResult<Audio> {
    let (py, name) = (argument.py(), argument.name);
    let tensor = from_array(argument.value).map_err(|error| match crate::class(py, "ArgumentTypeError") {
        Ok(no_array) if error.is_instance(py, &no_array) => argument.is_not(WANTED),
        _ => error,
    })?;
    let dtype = tensor.dtype();
    if !matches!(dtype, DType::F16 | DType::BF16 | DType::F32 | DType::F64) {
        let wanted = "floats from -1 to 1; divide 16-bit samples by 32768";
        return Err(wrong_value(py, format!("{name} has the dtype {dtype}, but must hold {wanted}")));
    }
    let (channels, is_planar) = match *tensor.shape() {
        [_] | [0, _] | [_, 0] => (1, false),
        [rows, columns] if rows.min(columns) <= MAX_CHANNELS => (rows.min(columns), rows < columns),
        ref shape => {
            let wanted = format!("have one axis of samples, and at most one more of up to {MAX_CHANNELS} channels");
            return Err(wrong_value(py, format!("{name} has the shape {shape:?}, but must {wanted}")));
        }
    };
    detached(py, || {
        let mut samples = tensor.to_vec::<f32>()?;
        if is_planar {
            let frames = samples.len() / channels;
            samples = (0..samples.len()).map(|place| samples[place % channels * frames + place / channels]).collect();
        }
        Ok(Audio::interleaved(samples, channels, sample_rate))
    })
}
