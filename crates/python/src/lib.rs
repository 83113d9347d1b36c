//! `hotshoe._hotshoe`, the extension module. Plain values and the error classes are Python, in `python/hotshoe`.

#![deny(unsafe_code)]

mod arguments;
mod audio;
mod callbacks;
mod completion;
mod encoder;
mod error;
mod generator;
mod interrupt;
mod loaded;
mod model;
mod modules;
mod npy;
mod options;
mod parameters;
mod session;
mod settings;
mod stream;
mod tensor;
mod threads;
mod tokenizer;
mod transcriber;
mod transcript;
mod warnings;

use pyo3::prelude::*;

#[pymodule]
mod _hotshoe {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        encoder::Encoder,
        generator::Generator,
        loaded::LoadedModel,
        session::Session,
        settings::{CacheFile, check_gpu_settings, normalize_settings, resolve_settings},
        stream::Stream,
        tensor::Tensor,
        tokenizer::Tokenizer,
        transcriber::Transcriber,
        transcript::write_subtitles,
    };

    #[pymodule_export]
    use crate::tensor::devices;

    #[pymodule_export]
    use crate::npy::{load_npy, save_npy};

    #[pymodule_export]
    use crate::parameters::{FileHandle, ParameterEntry, ParameterIndex, ParameterProvider};

    #[pymodule_export]
    use crate::modules::{
        Buffer, Context, Function, Instance, Invocation, Module, Results, check_policy, create_io_parameters_module,
    };

    /// Runs the command line and gives its exit status.
    #[pyfunction]
    fn run_command(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| hotshoe_cli::run(arguments))
    }

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        hotshoe::set_warning_handler(crate::warnings::handle);
        crate::threads::register_hooks(module.py())?;
        pyo3::types::PySequence::register::<Results>(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("DTYPES", hotshoe::DType::ALL.iter().map(|dtype| dtype.name()).collect::<Vec<_>>())
    }
}

/// One of the package's classes that are written in Python.
fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("hotshoe")?.getattr(name)
}

/// `class[item]`, for annotations.
fn generic_alias<'py>(class: &Bound<'py, PyAny>, item: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    class.py().import("types")?.getattr("GenericAlias")?.call1((class, item))
}
