//! `hs.Instance`, and the module that brings providers into a context.

use pyo3::{
    prelude::*,
    types::{PyDict, PyTuple},
};

use super::{Module, Optional, instance_of};
use crate::{arguments::Argument, interrupt::detached, parameters::ParameterProvider, settings};

/// A driver with its settings, which contexts share.
///
/// `driver` is "cpu", "gpu" or "reference", the plain interpreter; by default it follows `settings.backend`. Any
/// field of `Settings` may be given as a keyword, and wins over `settings`.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct Instance(pub hotshoe::Instance);

#[pymethods]
impl Instance {
    #[new]
    #[pyo3(signature = (driver=None, settings=None, **keywords))]
    fn new(py: Python, driver: Optional, settings: Optional, keywords: Option<&Bound<PyDict>>) -> PyResult<Self> {
        let driver = driver.map(|driver| Argument::new("driver", driver).choice()).transpose()?;
        let settings = settings::settings(py, settings, keywords)?;
        detached(py, || hotshoe::Instance::new(driver, &settings)).map(Self)
    }

    /// What runs the modules.
    #[getter]
    fn driver<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::class(py, "Driver")?.call1((self.0.driver().to_string(),))
    }

    fn __repr__(&self) -> String {
        format!("<hotshoe.Instance driver={}>", self.0.driver())
    }
}

/// A module with no functions, whose providers supply the weights of the modules that are registered after it.
#[pyfunction]
#[pyo3(signature = (instance, *providers))]
pub fn create_io_parameters_module(instance: &Bound<PyAny>, providers: &Bound<PyTuple>) -> PyResult<Module> {
    let instance = &instance_of::<Instance>(Argument::new("instance", instance))?.get().0;
    let providers = Argument::new("providers", providers)
        .each("providers", |provider| Ok(instance_of::<ParameterProvider>(provider)?.get().0.clone()))?;
    Ok(Module::new(hotshoe::create_io_parameters_module(instance, &providers), instance.settings().clone()))
}
