//! Which class opens a model.

use std::{fmt, path::Path};

use hotshoe_params::{Metadata, read_json};
use hotshoe_tensor::{Result, ensure};

use crate::{
    architectures::{self, Architecture},
    config::Config,
    name::Name,
    quantization::Quantization,
    sentence,
};

pub(crate) const CONFIG: &str = "config.json";

/// What a model is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ModelKind {
    /// It writes text: a decoder, or an encoder-decoder.
    Generator,
    /// It embeds, ranks or classifies text.
    Encoder,
    /// It writes down speech.
    Transcriber,
}

impl ModelKind {
    /// What the model in a folder is, unless it is opened as something else that it can be. It reads no weights.
    #[doc(hidden)]
    pub fn of_folder(folder: &Path) -> Result<Self> {
        with_config(folder, |config| {
            let embeds = sentence::is_described(folder) || config.names_class("EncoderModel")?;
            Ok(Self::of(recognize(config)?.0, embeds || config.names_class("ForSequenceClassification")?))
        })
    }

    /// The same for a GGUF file.
    #[doc(hidden)]
    pub fn of_gguf(metadata: &Metadata) -> Result<Self> {
        let config = Config::gguf(metadata);
        let architecture = architectures::find(&config)?;
        Ok(Self::of(architecture, sentence::gguf_pooling(&config.at(Name::gguf(architecture.name))?)?.is_some()))
    }

    fn of(Architecture { kinds, .. }: Architecture, is_for_encoding: bool) -> Self {
        if is_for_encoding && kinds.contains(&Self::Encoder) { Self::Encoder } else { kinds[0] }
    }

    /// The architecture that a config names, if it can be of this kind.
    pub(crate) fn recognize(self, config: &Config) -> Result<(Architecture, Quantization)> {
        let found = recognize(config)?;
        let Architecture { name, kinds, .. } = found.0;
        ensure!(kinds.contains(&self), InvalidArgument, "a {name} model opens with {}, not with {self}", kinds[0]);
        Ok(found)
    }
}

/// The name of its class.
impl fmt::Display for ModelKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Refuses a folder whose architecture or quantization cannot be run. It reads only `config.json`, so that it can
/// spare a download of the weights.
pub fn check_folder(folder: &Path) -> Result<()> {
    with_config(folder, |config| recognize(config).map(drop))
}

/// Lends the config of a folder's text model to `read`, whose errors then name the folder.
pub(crate) fn with_config<T>(folder: &Path, read: impl FnOnce(&Config) -> Result<T>) -> Result<T> {
    let json = architectures::text_config(read_json(&folder.join(CONFIG))?);
    Config::json(CONFIG, &json).and_then(|config| read(&config)).map_err(|error| error.within(folder.display()))
}

fn recognize(config: &Config) -> Result<(Architecture, Quantization)> {
    Ok((architectures::find(config)?, Quantization::read(config)?))
}
