//! A driver and its settings. This is the one place that names back ends.

use std::{fmt, sync::Arc};

use hotshoe_cpu::CpuBackend;
use hotshoe_runtime::{Backend, BackendKind, ReferenceBackend};

use crate::{Driver, Result, Settings, gpu};

/// A driver, with the settings for the modules that have none of their own. Any number of contexts can share one.
#[derive(Clone)]
pub struct Instance {
    driver: Driver,
    settings: Settings,
    pub(crate) backend: Arc<dyn Backend>,
}

impl Instance {
    /// Opens `driver`, or else the one that `settings.backend` names.
    pub fn new(driver: Option<Driver>, settings: &Settings) -> Result<Self> {
        settings.validate()?;
        let driver = driver.unwrap_or(if settings.backend == BackendKind::Gpu { Driver::Gpu } else { Driver::Cpu });
        let backend: Arc<dyn Backend> = match driver {
            Driver::Reference => Arc::new(ReferenceBackend),
            Driver::Gpu => gpu::backend(settings.gpu.device.as_deref(), Arc::new(CpuBackend::new()?))?,
            _ => Arc::new(CpuBackend::new()?),
        };
        let machine = backend.machine();
        settings.validate_for(&machine)?;
        Ok(Self { driver, settings: settings.clone().backend(machine.backend), backend })
    }

    /// What runs the functions.
    pub fn driver(&self) -> Driver {
        self.driver
    }

    /// The settings that it was made with, where `backend` follows the driver.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").field("driver", &self.driver).finish_non_exhaustive()
    }
}
