//! Loading LoRA adapters into a generator.

use std::cell::LazyCell;

use hotshoe_models::{AdapterTargets, Lora};
use hotshoe_params::FileReading;
use hotshoe_tensor::{bail, error};

use crate::{
    Generator, Model, Result,
    model::{Files, Needs},
};

/// What an adapter is checked against.
pub(crate) struct Base {
    targets: AdapterTargets,
    /// Where the model came from, unless knowing that would hold a file open.
    files: Option<Files>,
    mmap: bool,
}

impl Base {
    pub fn new(targets: AdapterTargets, files: Files, mmap: bool) -> Self {
        Self { targets, files: Some(files).filter(|files| !matches!(files, Files::OpenGguf(_))), mmap }
    }
}

impl Generator {
    /// Loads a LoRA adapter in PEFT's format, from a folder or a hub id, for the requests that give this `name`.
    ///
    /// Other requests go on meanwhile. An earlier adapter of that name is replaced, except in those that have it.
    pub fn load_adapter(&self, name: &str, adapter: impl Into<Model>) -> Result<()> {
        let (engine, Base { targets, files, mmap }) = (&self.shared.engine, &self.shared.base);
        let (adapter, interrupt) = (adapter.into(), &*self.caller.interrupt);
        engine.check_open()?;
        let Files::Folder(folder) = adapter.locate(Needs::Adapter, &|_| interrupt())? else {
            bail!(
                InvalidArgument,
                "{adapter} is a file; give the folder that holds {} and {}",
                Lora::CONFIG,
                Lora::WEIGHTS
            )
        };
        let reading = FileReading::new(*mmap, interrupt);
        let index =
            LazyCell::new(|| files.as_ref().ok_or_else(|| error!(NotFound, "the model has no path"))?.index(reading));
        let stored = |key: &str| index.as_ref().map_err(Clone::clone)?.tensor(key);
        let Lora { changes, tensors } = Lora::read(&folder, targets, &stored, &reading.options())?;
        engine.load_adapter(name, (changes, tensors), interrupt)
    }

    /// Takes an adapter from later requests. Its memory is freed once no request has it.
    pub fn unload_adapter(&self, name: &str) -> Result<()> {
        self.shared.engine.unload_adapter(name)
    }
}
