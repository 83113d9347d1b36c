//! A driver and its settings. This is the one place that names back ends.

use std::{fmt, sync::Arc};

use hotshoe_cpu::CpuBackend;
use hotshoe_runtime::{Backend, BackendKind, ReferenceBackend};
use hotshoe_tensor::bail;

use crate::{Driver, Result, Settings};

/// A driver, with the settings for the modules that have none of their own. Any number of contexts can share one.
#[derive(Clone)]
pub struct Instance {
    driver: Driver,
    settings: Settings,
    pub(crate) backend: Arc<dyn Backend>,
    /// What [`Info`](crate::Info) calls the device and the instruction set.
    pub(crate) device: (String, &'static str),
}

impl Instance {
    /// Opens `driver`, or else the one that `settings.backend` names.
    pub fn new(driver: Option<Driver>, settings: &Settings) -> Result<Self> {
        settings.validate()?;
        let (driver, backend, device): (_, Arc<dyn Backend>, _) = match (driver, settings.backend) {
            (Some(Driver::Reference), _) => {
                (Driver::Reference, Arc::new(ReferenceBackend), ("reference".into(), "none"))
            }
            (Some(Driver::Cpu) | None, BackendKind::Cpu) => {
                let cpu = CpuBackend::new()?;
                let device = (cpu.device(), cpu.isa());
                (Driver::Cpu, Arc::new(cpu), device)
            }
            (_, other) => bail!(Unavailable, "backend is {other}, but this build has only cpu"),
        };
        Ok(Self { driver, settings: settings.clone(), backend, device })
    }

    /// What runs the functions.
    pub fn driver(&self) -> Driver {
        self.driver
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").field("driver", &self.driver).finish_non_exhaustive()
    }
}
