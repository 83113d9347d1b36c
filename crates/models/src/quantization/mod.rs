//! Checkpoints whose matrices are stored in a form of their own, which a `quantization_config` names.

mod mxfp4;

use hotshoe_tensor::Result;

use crate::{config::Config, name::Name, recipe::Recipe, scope::Scope};

const CONFIG: Name = Name::folder("quantization_config");
const METHOD: Name = Name::folder("quant_method");

#[derive(Clone, Copy, Debug)]
pub enum Quantization {
    None,
    Mxfp4,
}

impl Quantization {
    /// Refuses a method that cannot be read.
    pub fn read(config: &Config) -> Result<Self> {
        if !config.has(CONFIG) {
            return Ok(Self::None);
        }
        config.at(CONFIG)?.require(METHOD, |config, name| config.choice(name, &[("mxfp4", Self::Mxfp4)]))
    }

    /// The matrix `[outputs, inputs]` of the linear layer at `scope`, if that is stored quantized.
    pub fn matrix(&self, _scope: &Scope, _shape: [usize; 2]) -> Result<Option<Recipe>> {
        Ok(None)
    }

    /// The matrices `[experts, outputs, inputs]` that a folder stores as one tensor `name`, if that is quantized.
    pub fn stack(&self, scope: &Scope, name: &str, shape: [usize; 3]) -> Result<Option<Recipe>> {
        match self {
            Self::Mxfp4 => mxfp4::stack(scope, name, shape),
            Self::None => Ok(None),
        }
    }
}
