//! Settings as they would apply to one model on this machine.

use std::sync::Arc;

use hotshoe_params::FileReading;
use hotshoe_runtime::Definition;

use crate::{
    CompileOptions, Instance, Model, ModelKind, Progress, Result, Settings,
    model::Needs,
    modules::{LanguageDefinition, onnx_files, open_files},
};

/// Gives [`Settings`] the method `resolve`.
pub trait Resolve: sealed::Sealed {
    /// The settings as they would apply to `model`, which is downloaded if it is a hub id. It packs no weights and
    /// writes no cache.
    fn resolve(&self, model: impl Into<Model>) -> Result<CompileOptions> {
        self.resolve_with_progress(model, &|_| Ok(()))
    }

    /// Like [`resolve`](Self::resolve), and reports a download on the calling thread. Its error ends the work.
    fn resolve_with_progress(
        &self,
        model: impl Into<Model>,
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<CompileOptions>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for crate::Settings {}
}

impl Resolve for Settings {
    fn resolve_with_progress(
        &self,
        model: impl Into<Model>,
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<CompileOptions> {
        let (model, instance) = (model.into(), Instance::new(None, self)?);
        let files = model.locate(Needs::Weights, progress)?;
        // Mapped whatever `mmap` says, and with no head compared, so that only the headers are read.
        let definition: Arc<dyn Definition> =
            match onnx_files(&files).is_empty().then(|| files.kind(&model)).transpose()? {
                Some(kind) if kind != ModelKind::Encoder => {
                    Arc::new(LanguageDefinition::open((&model, kind), &files, FileReading::Mapped, &|_| true)?)
                }
                _ => open_files(&model, &files, &Settings::default(), progress)?,
            };
        CompileOptions::resolve(self, &definition.facts(self)?, &instance.backend.machine())
    }
}
