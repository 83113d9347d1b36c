//! The fields of `hs.Settings`, which the model classes also take as keywords.

use std::path::PathBuf;

use hotshoe::{Resolve, Settings};
use pyo3::{prelude::*, types::PyDict};

use crate::{
    arguments::{Argument, for_each_keyword},
    error::Raise,
    model,
};

const SETTINGS: &[&str] = &[
    "backend",
    "weights",
    "quantize_activations",
    "kv_cache",
    "context",
    "prefill_chunk",
    "threads",
    "fuse",
    "mmap",
    "cache_dir",
    "weight_cache_file",
    "cache_suffix",
];

/// The duplicate that an `hs.Settings` keeps of its `weight_cache_file`. Two are equal if they are the same file.
#[pyclass(module = "hotshoe._hotshoe", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub struct CacheFile(hotshoe::CacheFile);

#[pymethods]
impl CacheFile {
    fn __repr__(&self) -> &'static str {
        "<an open file>"
    }
}

fn cache_file(setting: Argument) -> PyResult<hotshoe::CacheFile> {
    match setting.value.cast::<CacheFile>() {
        Ok(kept) => Ok(kept.get().0.clone()),
        Err(_) => model::open_file(setting, "an open file or a descriptor").map(Into::into),
    }
}

/// `base`, which is an `hs.Settings`, with `keywords` laid over it.
pub fn settings(py: Python, base: Option<&Bound<PyAny>>, keywords: Option<&Bound<PyDict>>) -> PyResult<Settings> {
    let values = PyDict::new(py);
    if let Some(base) = base {
        if !base.is_instance(&crate::class(py, "Settings")?)? {
            return Err(Argument::new("settings", base).is_not("an hs.Settings"));
        }
        values.update(base.getattr("__dict__")?.cast()?)?;
    }
    if let Some(keywords) = keywords {
        values.update(keywords.as_mapping())?;
    }

    let mut settings = Settings::default();
    for_each_keyword(Some(&values), "settings", SETTINGS, |setting| {
        match setting.name {
            "backend" => settings.backend = setting.choice()?,
            "weights" => settings.weights = Some(setting.choice()?),
            "quantize_activations" => settings.quantize_activations = setting.flag()?,
            "kv_cache" => settings.kv_cache = setting.choice()?,
            "context" => settings.context = Some(setting.count()?),
            "prefill_chunk" => settings.prefill_chunk = Some(setting.count()?),
            "threads" => settings.threads = Some(setting.count()?),
            "fuse" => settings.fuse = setting.flag()?,
            "cache_dir" => settings.cache_dir = Some(setting.value.extract().map_err(|_| setting.is_not("a path"))?),
            "weight_cache_file" => settings.weight_cache_file = Some(cache_file(setting)?),
            "cache_suffix" => settings.cache_suffix = Some(setting.text()?),
            _ => settings.mmap = setting.flag()?,
        }
        Ok(())
    })?;
    settings.validate().or_raise(py)?;
    Ok(settings)
}

/// Checks the fields of an `hs.Settings`, and gives each in the one form in which equal values compare equal.
#[pyfunction]
pub fn normalize_settings<'py>(values: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
    let settings = settings(values.py(), None, Some(values))?;
    let values = PyDict::new(values.py());
    values.set_item("backend", settings.backend.name())?;
    values.set_item("weights", settings.weights.map(|weights| weights.name()))?;
    values.set_item("quantize_activations", settings.quantize_activations)?;
    values.set_item("kv_cache", settings.kv_cache.name())?;
    values.set_item("context", settings.context)?;
    values.set_item("prefill_chunk", settings.prefill_chunk)?;
    values.set_item("threads", settings.threads)?;
    values.set_item("fuse", settings.fuse)?;
    values.set_item("mmap", settings.mmap)?;
    values.set_item("cache_dir", settings.cache_dir.map(PathBuf::into_os_string))?;
    values.set_item("weight_cache_file", settings.weight_cache_file.map(CacheFile))?;
    values.set_item("cache_suffix", settings.cache_suffix)?;
    Ok(values)
}

/// The fields of the `hs.CompileOptions` that an `hs.Settings` gives for a model.
#[pyfunction]
pub fn resolve_settings<'py>(
    base: &Bound<'py, PyAny>,
    model: &Bound<PyAny>,
    revision: Option<&Bound<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let settings = settings(base.py(), Some(base), None)?;
    let options = model::open(model, revision, |model, progress| settings.resolve_with_progress(model, progress))?;
    let values = PyDict::new(base.py());
    values.set_item("backend", options.backend.name())?;
    values.set_item("device", options.device)?;
    values.set_item("isa", options.isa)?;
    values.set_item("weights", options.weights)?;
    values.set_item("quantize_activations", options.quantize_activations)?;
    values.set_item("kv_cache", options.kv_cache.map(|kv_cache| kv_cache.name()))?;
    values.set_item("context", options.context)?;
    values.set_item("prefill_chunk", options.prefill_chunk)?;
    values.set_item("threads", options.threads)?;
    values.set_item("fuse", options.fuse)?;
    values.set_item("mmap", options.mmap)?;
    values.set_item("cache_dir", options.cache_dir.map(PathBuf::into_os_string))?;
    values.set_item("weight_cache_file", options.weight_cache_file.map(CacheFile))?;
    values.set_item("cache_suffix", options.cache_suffix)?;
    values.set_item("cache_key", options.cache_key)?;
    values.set_item("cache_path", options.cache_path.map(PathBuf::into_os_string))?;
    values.set_item("cache_reason", options.cache_reason)?;
    Ok(values)
}
