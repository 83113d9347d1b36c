//! Tells what kind of model a name stands for, and opens it.

use std::{path::Path, sync::Arc};

use hotshoe_runtime::Definition;
use hotshoe_tensor::bail;

use crate::{
    Model, Result,
    model::{Files, Needs},
    progress::Report,
};

pub(super) fn open(model: &Model, mmap: bool, report: Report) -> Result<Arc<dyn Definition>> {
    match model.locate(Needs::Weights, report)? {
        Files::Gguf(path) => open_onnx(&path, mmap),
        _ => bail!(Unsupported, "{model} is no ONNX file"),
    }
}

#[cfg(feature = "onnx")]
fn open_onnx(path: &Path, mmap: bool) -> Result<Arc<dyn Definition>> {
    Ok(Arc::new(hotshoe_onnx::OnnxModel::open(path, mmap)?))
}

#[cfg(not(feature = "onnx"))]
fn open_onnx(path: &Path, _mmap: bool) -> Result<Arc<dyn Definition>> {
    bail!(Unsupported, "{}: ONNX files need the `onnx` feature", path.display())
}
