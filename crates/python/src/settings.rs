//! The fields of `hs.Settings`, which the model classes also take as keywords.

use std::{ffi::OsString, path::PathBuf};

use hotshoe::{GpuSettings, Resolve, Settings, Speculation};
use pyo3::{
    prelude::*,
    types::{PyBool, PyDict, PyTuple},
};

use crate::{
    arguments::{Argument, for_each_keyword},
    error::Raise,
    model,
};

const SETTINGS: &[&str] = &[
    "backend",
    "sampler_backend",
    "weights",
    "activations",
    "quantize_activations",
    "kv_cache",
    "context",
    "max_sequences",
    "max_queued",
    "prefill_chunk",
    "memory_limit",
    "threads",
    "speculation",
    "fuse",
    "mmap",
    "cache_dir",
    "weight_cache_file",
    "program_cache_file",
    "cache_suffix",
    "benchmark",
    "gpu",
];

/// The duplicate that an `hs.Settings` keeps of a cache file. Two are equal if they are the same file.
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

fn spelt(speculation: Speculation) -> OsString {
    if let Speculation::Draft(model) = speculation { model.into() } else { speculation.to_string().into() }
}

/// Reads the fields of an `hs.GpuSettings`.
fn gpu_settings(values: &Bound<PyDict>) -> PyResult<GpuSettings> {
    let mut gpu = GpuSettings::default();
    let threads = |setting: Argument| {
        let count = setting.value.extract::<i64>().ok().filter(|_| !setting.value.is_instance_of::<PyBool>());
        count.map(|count| count.clamp(-1, i32::MAX.into()) as i32).ok_or_else(|| setting.is_not("an int"))
    };
    for (name, value) in values.iter().filter(|(_, value)| !value.is_none()) {
        let name = name.to_string();
        let setting = Argument::new(&name, &value);
        match setting.name {
            "device" => gpu.device = Some(setting.text()?),
            "upload_threads" => gpu.upload_threads = threads(setting)?,
            "compile_threads" => gpu.compile_threads = threads(setting)?,
            _ => {
                for (_, switch) in gpu.switches_mut().into_iter().filter(|(own, _)| *own == name) {
                    *switch = setting.flag()?;
                }
            }
        }
    }
    Ok(gpu)
}

/// The reverse, as an `hs.GpuSettings`.
fn gpu_object(py: Python, mut gpu: GpuSettings) -> PyResult<Bound<PyAny>> {
    let values = PyDict::new(py);
    values.set_item("device", &gpu.device)?;
    values.set_item("upload_threads", gpu.upload_threads)?;
    values.set_item("compile_threads", gpu.compile_threads)?;
    gpu.switches_mut().into_iter().try_for_each(|(name, switch)| values.set_item(name, *switch))?;
    crate::class(py, "GpuSettings")?.call((), Some(&values))
}

/// Checks the fields of an `hs.GpuSettings`.
#[pyfunction]
pub fn check_gpu_settings(values: &Bound<PyDict>) -> PyResult<()> {
    Settings::default().gpu(gpu_settings(values)?).validate().or_raise(values.py())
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
            "sampler_backend" => settings.sampler_backend = Some(setting.choice()?),
            "activations" => settings.activations = setting.choice()?,
            "max_sequences" => settings.max_sequences = Some(setting.count()?),
            "max_queued" => settings.max_queued = Some(setting.count()?),
            "memory_limit" => settings.memory_limit = Some(setting.count()?),
            "program_cache_file" => settings.program_cache_file = Some(cache_file(setting)?),
            "benchmark" => settings.benchmark = setting.flag()?,
            "gpu" if setting.value.is_instance(&crate::class(py, "GpuSettings")?)? => {
                settings.gpu = gpu_settings(setting.value.getattr("__dict__")?.cast()?)?;
            }
            "gpu" => return Err(setting.is_not("an hs.GpuSettings")),
            "quantize_activations" => settings.quantize_activations = setting.flag()?,
            "kv_cache" => settings.kv_cache = setting.choice()?,
            "context" => settings.context = Some(setting.count()?),
            "prefill_chunk" => settings.prefill_chunk = Some(setting.count()?),
            "threads" => settings.threads = Some(setting.count()?),
            "speculation" => {
                settings.speculation = hotshoe::Speculation::parse(setting.path("\"off\", \"lookup\" or a model")?)
            }
            "fuse" => settings.fuse = setting.flag()?,
            "cache_dir" => settings.cache_dir = Some(setting.path("a path")?),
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
    values.set_item("sampler_backend", settings.sampler_backend.map(|backend| backend.name()))?;
    values.set_item("activations", settings.activations.name())?;
    values.set_item("quantize_activations", settings.quantize_activations)?;
    values.set_item("kv_cache", settings.kv_cache.name())?;
    values.set_item("context", settings.context)?;
    values.set_item("prefill_chunk", settings.prefill_chunk)?;
    values.set_item("max_sequences", settings.max_sequences)?;
    values.set_item("max_queued", settings.max_queued)?;
    values.set_item("memory_limit", settings.memory_limit)?;
    values.set_item("threads", settings.threads)?;
    values.set_item("speculation", spelt(settings.speculation))?;
    values.set_item("fuse", settings.fuse)?;
    values.set_item("mmap", settings.mmap)?;
    values.set_item("cache_dir", settings.cache_dir.map(PathBuf::into_os_string))?;
    values.set_item("weight_cache_file", settings.weight_cache_file.map(CacheFile))?;
    values.set_item("program_cache_file", settings.program_cache_file.map(CacheFile))?;
    values.set_item("cache_suffix", settings.cache_suffix)?;
    values.set_item("benchmark", settings.benchmark)?;
    values.set_item("gpu", gpu_object(values.py(), settings.gpu)?)?;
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
    values.set_item("weights", options.weights.map(|weights| weights.to_string()).or(options.main_weights))?;
    values.set_item("sampler_backend", options.sampler_backend.map(|backend| backend.name()))?;
    values.set_item("activations", options.activations.name())?;
    values.set_item("quantize_activations", options.quantize_activations)?;
    values.set_item("kv_cache", options.kv_cache.map(|kv_cache| kv_cache.name()))?;
    values.set_item("context", options.context)?;
    values.set_item("prefill_chunk", options.prefill_chunk)?;
    values.set_item("max_sequences", options.max_sequences)?;
    values.set_item("max_queued", options.max_queued)?;
    values.set_item("memory_limit", options.memory_limit)?;
    values.set_item("threads", options.threads)?;
    values.set_item("speculation", options.speculation.map(spelt))?;
    values.set_item("fuse", options.fuse)?;
    values.set_item("mmap", options.mmap)?;
    values.set_item("cache_dir", options.cache_dir.map(PathBuf::into_os_string))?;
    values.set_item("weight_cache_file", options.weight_cache_file.map(CacheFile))?;
    values.set_item("program_cache_file", options.program_cache_file.map(CacheFile))?;
    values.set_item("cache_suffix", options.cache_suffix)?;
    values.set_item("benchmark", options.benchmark)?;
    values.set_item("gpu", options.gpu.map(|gpu| gpu_object(base.py(), gpu)).transpose()?)?;
    values.set_item("kv_pages", options.kv_pages)?;
    values.set_item("spare_pages", options.spare_pages)?;
    values.set_item("external_tensors", PyTuple::new(base.py(), options.external_tensors)?)?;
    for (name, plan) in [("cache", options.weight_cache), ("program_cache", options.program_cache)] {
        values.set_item(format!("{name}_key"), plan.key())?;
        values.set_item(format!("{name}_path"), plan.path().map(PathBuf::into_os_string))?;
        values.set_item(format!("{name}_reason"), plan.reason())?;
    }
    Ok(values)
}
