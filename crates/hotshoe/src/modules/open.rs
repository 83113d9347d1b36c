//! Tells what kind of model a name stands for, and opens it.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use hotshoe_params::{FileReading, Format};
use hotshoe_runtime::Definition;
use hotshoe_tensor::bail;

use super::{EncoderDefinition, LanguageDefinition};
use crate::{
    Model, ModelKind, Result, Settings,
    model::{Files, Needs},
    progress::{Report, while_reading},
};

/// The tag of `ir_version`, the field that ONNX's writers put first.
const ONNX_FIRST_BYTE: u8 = 0x08;

pub(super) fn open(model: &Model, settings: &Settings, report: Report) -> Result<Arc<dyn Definition>> {
    open_files(model, &model.locate(Needs::Weights, report)?, settings, report)
}

pub(crate) fn open_files(
    model: &Model,
    files: &Files,
    settings: &Settings,
    report: Report,
) -> Result<Arc<dyn Definition>> {
    let interrupt = while_reading(model, report);
    let reading = FileReading::new(settings.mmap, &interrupt);
    match &onnx_files(files)[..] {
        [] => match files.kind(model)? {
            ModelKind::Encoder => Ok(Arc::new(EncoderDefinition::open(model, files, reading)?)),
            kind => Ok(Arc::new(LanguageDefinition::open_for((model, kind), files, settings, report)?)),
        },
        [only] => open_onnx(only, reading),
        several => {
            let paths: Vec<_> = several.iter().map(|path| path.display().to_string()).collect();
            bail!(InvalidArgument, "{model} holds several ONNX files; name one of: {}", paths.join(", "))
        }
    }
}

/// The file if it is ONNX, or the ONNX files of a folder that has no weights of its own. Otherwise none.
pub(crate) fn onnx_files(files: &Files) -> Vec<PathBuf> {
    match files {
        Files::Single(path) if is_onnx(path) => vec![path.clone()],
        Files::Folder(folder) if !files_in(folder).any(|path| has_extension(&path, "safetensors")) => {
            let all = files_in(folder).chain(files_in(&folder.join("onnx")));
            let mut paths: Vec<_> = all.filter(|path| has_extension(path, "onnx")).collect();
            paths.sort();
            paths
        }
        _ => Vec::new(),
    }
}

/// Goes by the extension where that is a known one, and otherwise by the contents.
fn is_onnx(path: &Path) -> bool {
    let mut first = [0];
    has_extension(path, "onnx")
        || Format::from_extension(path).is_none()
            && path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut first)).is_ok()
            && first == [ONNX_FIRST_BYTE]
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(feature = "onnx")]
fn open_onnx(path: &Path, reading: FileReading) -> Result<Arc<dyn Definition>> {
    Ok(Arc::new(hotshoe_onnx::OnnxModel::open(path, reading)?))
}

#[cfg(not(feature = "onnx"))]
fn open_onnx(path: &Path, _: FileReading) -> Result<Arc<dyn Definition>> {
    bail!(Unsupported, "{}: ONNX files need the `onnx` feature", path.display())
}
