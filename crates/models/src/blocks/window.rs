//! Which layers attend within a sliding window.

use hotshoe_tensor::Result;
use serde_json::Value;

use crate::{
    config::Config,
    header::Header,
    name::{Format, Name},
};

pub(super) const FULL_LAYER: &str = "full_attention";
pub(super) const SLIDING_LAYER: &str = "sliding_attention";

const WINDOW: Name = Name::new("sliding_window", "attention.sliding_window");
const LAYER_TYPES: Name = Name::new("layer_types", "attention.sliding_window_pattern");

/// An architecture's rule for the layers that slide.
///
/// It applies to folders only. A GGUF has a window only where its model uses one, and a Mistral's says `llama`.
#[derive(Clone, Copy, Debug)]
pub enum Sliding {
    /// None, whatever the config says.
    Never,
    /// Those that `layer_types` lists.
    Listed,
    /// Those that `layer_types` lists. Without a list, those from this one on, if the config has a window.
    From(usize),
}

impl Sliding {
    /// The window of each layer.
    pub fn windows(self, config: &Config, layers: usize) -> Result<Vec<Option<usize>>> {
        let first = match (config.format(), self) {
            (Format::Gguf, _) => 0,
            (Format::Folder, Self::Never) => return Ok(vec![None; layers]),
            (Format::Folder, Self::Listed) => layers,
            (Format::Folder, Self::From(first)) => first,
        };
        // Both null and 0 are in use for "no window".
        let window = config.nullable(WINDOW, |config, name| config.integer(name, 0..=u32::MAX as usize))?;
        let window = window.filter(|&window| window > 0);

        let wanted = format!("a list that says {FULL_LAYER:?} or {SLIDING_LAYER:?} for each of the {layers} layers");
        let listed = config.read(LAYER_TYPES, wanted, |types| {
            types.as_array().filter(|types| types.len() == layers)?.iter().map(is_sliding).collect::<Option<Vec<_>>>()
        })?;
        if window.is_none() && listed.as_ref().is_some_and(|listed| listed.contains(&true)) {
            return Err(config.invalid(WINDOW, "at least 1, since some layers are listed as sliding"));
        }
        let sliding = listed.unwrap_or_else(|| (0..layers).map(|layer| layer >= first).collect());
        Ok(sliding.into_iter().map(|slides| window.filter(|_| slides)).collect())
    }
}

/// The inverse of [`Sliding::windows`], for a model with a `context`.
pub fn write_windows(header: &mut Header, windows: &[Option<usize>], context: usize) {
    let Some(&window) = windows.iter().flatten().next() else { return };
    header.set_size(WINDOW, window);
    if windows.contains(&None) {
        header.set(LAYER_TYPES, Vec::from_iter(windows.iter().map(Option::is_some)));
    }
    if window < context {
        header.warn(format!("llama.cpp ignores this model's sliding window, so it differs past {window} tokens"));
    }
}

/// A folder lists layer types by name, GGUF by a flag.
fn is_sliding(layer_type: &Value) -> Option<bool> {
    match layer_type.as_str() {
        Some(FULL_LAYER) => Some(false),
        Some(SLIDING_LAYER) => Some(true),
        _ => layer_type.as_bool(),
    }
}
