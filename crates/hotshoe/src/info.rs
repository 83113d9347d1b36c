//! What was loaded.

use std::path::PathBuf;

use crate::{Activations, Backend};

/// What a model runs as, and on what.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The model's `model_type`, or its GGUF `general.architecture`.
    pub architecture: &'static str,
    /// The encoding that most of the weights run in, such as `q8_0`.
    pub weights: String,
    /// The type that most of the weights are stored in, or a checkpoint's `quant_method`.
    pub stored_weights: String,
    /// Each stored type that runs in another encoding, with that encoding. Those with the most weights come first.
    pub converted_weights: Vec<(String, String)>,
    /// The precision between ops.
    pub activations: Activations,
    /// The back end.
    pub backend: Backend,
    /// Where tokens are chosen. A request for log-probabilities is sampled on the CPU regardless.
    pub sampler_backend: Backend,
    /// The name of the device.
    pub device: String,
    /// The instruction set that the kernels use, or a GPU's interface.
    pub isa: &'static str,
    /// The most threads that a step uses.
    pub threads: usize,
    /// The most tokens in a prompt and its reply together; in an encoder-decoder's reply; or in an encoder's text.
    pub context: usize,
    /// The token ids that the model knows, and the width of its logits. It may exceed the tokenizer's size.
    pub vocabulary: usize,
    /// What the weight cache did for this load: `hit`, `built` or `off`.
    pub cache: &'static str,
    /// The cache entry, if one was used. A supplied file has no path.
    pub cache_path: Option<PathBuf>,
    /// Why the cache is off, or why an entry that was there had to be built again.
    pub cache_reason: Option<String>,
    /// The same three for the program cache, which only a GPU has.
    pub program_cache: &'static str,
    /// Its entry.
    pub program_cache_path: Option<PathBuf>,
    /// Why it is off or was built again.
    pub program_cache_reason: Option<String>,
    /// Whether the setting of this name is honoured.
    pub benchmark: bool,
}
