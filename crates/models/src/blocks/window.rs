//! Which layers attend within a sliding window.

use hotshoe_tensor::Result;

use crate::{
    config::Config,
    header::Header,
    name::{Format, Name},
};

pub(super) const FULL_LAYER: &str = "full_attention";
pub(super) const SLIDING_LAYER: &str = "sliding_attention";

const WINDOW: Name = Name::new("sliding_window", "attention.sliding_window");
const LAYER_TYPES: Name = Name::new("layer_types", "attention.sliding_window_pattern");
/// GGUF has the list or the period under one key.
const PERIOD: Name = Name::new("sliding_window_pattern", "attention.sliding_window_pattern");

/// An architecture's rule for the layers that slide.
///
/// Only a period applies to a GGUF too. That has a window only where its model uses one, and a Mistral's says `llama`.
#[derive(Clone, Copy, Debug)]
pub enum Sliding {
    /// None, whatever the config says.
    Never,
    /// Those that `layer_types` lists.
    Listed,
    /// Those that `layer_types` lists. Without a list, those from this one on, if the config has a window.
    From(usize),
    /// Those that `layer_types` lists. Without a list, all but the last of each period of this many.
    Period(usize),
}

impl Sliding {
    /// The window of each layer.
    pub fn windows(self, config: &Config, layers: usize) -> Result<Vec<Option<usize>>> {
        let (first, period) = match (config.format(), self) {
            (_, Self::Period(usual)) if config.is_list(PERIOD) => (0, usual),
            (_, Self::Period(usual)) => (0, config.size(PERIOD)?.unwrap_or(usual)),
            (Format::Gguf, _) => (0, usize::MAX),
            (Format::Folder, Self::Never) => return Ok(vec![None; layers]),
            (Format::Folder, Self::Listed) => (layers, usize::MAX),
            (Format::Folder, Self::From(first)) => (first, usize::MAX),
        };
        // Both null and 0 are in use for "no window".
        let window = config.nullable(WINDOW, |config, name| config.integer(name, 0..=u32::MAX as usize))?;
        let window = window.filter(|&window| window > 0);

        let has_period = period != usize::MAX && config.format() == Format::Gguf && !config.is_list(PERIOD);
        let listed =
            if has_period { None } else { config.layer_kinds(LAYER_TYPES, layers, [SLIDING_LAYER, FULL_LAYER])? };
        if window.is_none() && listed.as_ref().is_some_and(|listed| listed.contains(&true)) {
            return Err(config.invalid(WINDOW, "at least 1, since some layers are listed as sliding"));
        }
        let sliding =
            listed.unwrap_or_else(|| (0..layers).map(|layer| layer >= first && (layer + 1) % period != 0).collect());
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
