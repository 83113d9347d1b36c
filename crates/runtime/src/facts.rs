//! What [`CompileOptions::resolve`](crate::CompileOptions::resolve) is told of a model and of a machine.

use hotshoe_graph::{KvLayer, RecurrentLayer};

use crate::{BackendKind, Encoding, Origin, host};

/// A model, as far as its headers tell.
#[derive(Clone, Debug, Default)]
pub struct ModelFacts {
    /// The files that its weights come from. Without them it is not cached.
    pub origin: Option<Origin>,
    /// In the encodings that the settings ask for.
    pub weight_bytes: u64,
    /// The encoding that holds the most weights, where that is known before it is compiled.
    pub main_encoding: Option<Encoding>,
    /// The names of all its functions' arguments and results.
    pub tensors: Vec<String>,
    /// Whether its activations are known to stay within the range of float16.
    pub tolerates_float16: bool,
    /// Absent if it is no language model.
    pub language: Option<LanguageFacts>,
    /// Absent if it is no built-in encoder.
    pub encoder: Option<EncoderFacts>,
}

/// What only an encoder has.
#[derive(Clone, Copy, Debug)]
pub struct EncoderFacts {
    /// The most tokens that it can take in a text.
    pub context: usize,
    /// The most that its authors give it.
    pub usual_context: usize,
    /// The most elements that any value has for one token.
    pub widest_row: usize,
}

/// What only a language model has.
#[derive(Clone, Debug, Default)]
pub struct LanguageFacts {
    /// The most tokens in a sequence.
    pub context: usize,
    /// The most positions of the source that an encoder-decoder keeps in pages beside those, or else 0.
    pub source_context: usize,
    /// The layers of its KV cache.
    pub kv_layers: Vec<KvLayer>,
    /// The most positions that a token sees in those that slide.
    pub window: Option<usize>,
    /// Its layers with a state of fixed size.
    pub recurrent_layers: Vec<RecurrentLayer>,
    /// The most elements that any value has for one token.
    pub widest_row: usize,
    /// The names of the arguments of a step.
    pub step_arguments: Vec<String>,
}

/// A back end's device, and the host that drives it.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The kind of device.
    pub backend: BackendKind,
    /// Its name.
    pub device: String,
    /// The instruction set, or a GPU's interface.
    pub isa: &'static str,
    /// The host's cores that affinity and the cgroup quota allow.
    pub cores: usize,
    /// The device's memory in bytes, where that is known.
    pub memory: Option<u64>,
    /// The most bytes that an op can read or write as one value.
    pub largest_value: Option<usize>,
    /// Whether activations can be float16.
    pub has_float16: bool,
    /// What it packs weights for, and the version of their layout. Without them no weights are cached.
    pub layout: Option<(String, u32)>,
    /// What it compiles programs for, and all that they depend on: the driver, the shaders and the features in use.
    pub programs: Option<(String, String)>,
}

impl Machine {
    /// This host, with a processor that packs no weights.
    pub fn host(device: String, isa: &'static str) -> Self {
        Self {
            backend: BackendKind::Cpu,
            device,
            isa,
            cores: host::default_threads(),
            memory: host::usable_memory(),
            largest_value: None,
            has_float16: false,
            layout: None,
            programs: None,
        }
    }
}
