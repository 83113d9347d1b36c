//! The settings that only a GPU has.

use hotshoe_tensor::setters;

/// How to use a GPU. Start from the default and chain what differs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct GpuSettings {
    /// Part of the adapter's name, in any case. By default the fastest adapter.
    pub device: Option<String>,
    /// The threads that copy weights to the device. With 0 the loading thread does; negative means the default, 2.
    pub upload_threads: i32,
    /// The threads that compile shaders meanwhile. With 0 the first call does; negative means the default, 1.
    pub compile_threads: i32,
    /// Repacks quantized weights in a shader, not on the host.
    pub convert_weights_on_gpu: bool,
    /// Under [`benchmark`](field@crate::Settings::benchmark), loading ends only when the device has the weights ready.
    pub wait_for_weights: bool,
    /// Gives the host's pages of each weight back once it is uploaded.
    pub release_host_weights: bool,
    /// Keeps one copy of a model's weights for all contexts on the device.
    pub share_weights: bool,
    /// Leaves every result on the device.
    pub external_tensors: bool,
    /// Waits after each submission, for drivers that need it.
    pub wait_for_completion: bool,
    /// Submits in small pieces, so that a desktop stays smooth.
    pub low_priority: bool,
    /// False skips the shaders that are specialized for a model's sizes, and their tuning, for a quicker start.
    pub optimize_shaders: bool,
    /// Leaves the choices of tuning out of the program cache.
    pub cache_programs_only: bool,
}

pub(crate) static DEFAULT: GpuSettings = GpuSettings {
    device: None,
    upload_threads: 2,
    compile_threads: 1,
    convert_weights_on_gpu: true,
    wait_for_weights: true,
    release_host_weights: true,
    share_weights: true,
    external_tensors: false,
    wait_for_completion: false,
    low_priority: false,
    optimize_shaders: true,
    cache_programs_only: false,
};

impl Default for GpuSettings {
    fn default() -> Self {
        DEFAULT.clone()
    }
}

impl GpuSettings {
    setters!(
        upload_threads: i32, compile_threads: i32, convert_weights_on_gpu: bool, wait_for_weights: bool,
        release_host_weights: bool, share_weights: bool, external_tensors: bool, wait_for_completion: bool,
        low_priority: bool, optimize_shaders: bool, cache_programs_only: bool
    );

    /// Sets [`device`](field@Self::device).
    #[must_use]
    pub fn device(self, device: impl Into<String>) -> Self {
        Self { device: Some(device.into()), ..self }
    }

    /// With the default in place of a negative number of threads.
    pub(crate) fn with_default_threads(&self) -> Self {
        let or_default = |threads: i32, default| if threads < 0 { default } else { threads };
        let upload_threads = or_default(self.upload_threads, DEFAULT.upload_threads);
        Self {
            upload_threads,
            compile_threads: or_default(self.compile_threads, DEFAULT.compile_threads),
            ..self.clone()
        }
    }

    /// Each switch, by name.
    #[doc(hidden)]
    pub fn switches_mut(&mut self) -> [(&'static str, &mut bool); 9] {
        [
            ("convert_weights_on_gpu", &mut self.convert_weights_on_gpu),
            ("wait_for_weights", &mut self.wait_for_weights),
            ("release_host_weights", &mut self.release_host_weights),
            ("share_weights", &mut self.share_weights),
            ("external_tensors", &mut self.external_tensors),
            ("wait_for_completion", &mut self.wait_for_completion),
            ("low_priority", &mut self.low_priority),
            ("optimize_shaders", &mut self.optimize_shaders),
            ("cache_programs_only", &mut self.cache_programs_only),
        ]
    }
}
