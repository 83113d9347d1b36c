//! The fields of `hs.Settings`, which the model classes also take as keywords.

use hotshoe::Settings;
use pyo3::{prelude::*, types::PyDict};

use crate::{
    arguments::{Argument, for_each_keyword},
    error::Raise,
};

const SETTINGS: &[&str] =
    &["backend", "weights", "quantize_activations", "kv_cache", "context", "prefill_chunk", "threads", "fuse", "mmap"];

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
    Ok(values)
}
