//! Checkpoints whose matrices are stored in a form of their own, which a `quantization_config` names.

mod awq;
mod bands;
mod fp8;
mod gptq;
mod grouped;
mod mxfp4;

use hotshoe_tensor::{DType, Result, Tensor, ensure};

use self::{awq::Awq, fp8::Fp8, gptq::Gptq};
use crate::{
    config::{Config, list},
    name::Name,
    recipe::Recipe,
    scope::Scope,
};

const CONFIG: Name = Name::folder("quantization_config");
const METHOD: Name = Name::folder("quant_method");

type Reader = fn(&Config) -> Result<Quantization>;

const METHODS: [(&str, Reader); 4] = [
    ("awq", |config| Awq::read(config).map(Quantization::Awq)),
    ("fp8", |config| Fp8::read(config).map(Quantization::Fp8)),
    ("gptq", |config| Gptq::read(config).map(Quantization::Gptq)),
    ("mxfp4", |_| Ok(Quantization::Mxfp4)),
];

#[derive(Clone, Copy, Debug)]
pub enum Quantization {
    None,
    Awq(Awq),
    Fp8(Fp8),
    Gptq(Gptq),
    Mxfp4,
}

impl Quantization {
    /// Refuses a method that cannot be read.
    pub fn read(config: &Config) -> Result<Self> {
        if !config.has(CONFIG) {
            return Ok(Self::None);
        }
        let section = config.at(CONFIG)?;
        match section.choice(METHOD, &METHODS)? {
            Some(read) => read(&section),
            None => Err(config.unsupported(CONFIG, format_args!("it needs a `quant_method`: {}", list(&METHODS)))),
        }
    }

    /// Its `quant_method`.
    pub fn method(&self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Awq(_) => Some("awq"),
            Self::Fp8(_) => Some("fp8"),
            Self::Gptq(_) => Some("gptq"),
            Self::Mxfp4 => Some("mxfp4"),
        }
    }

    /// The matrix `[outputs, inputs]` of the linear layer at `scope`, if that is stored quantized.
    pub fn matrix(&self, scope: &Scope, shape: [usize; 2]) -> Result<Option<Recipe>> {
        match self {
            Self::Awq(awq) if scope.has(grouped::CODES) => awq.matrix(scope, shape).map(Some),
            Self::Gptq(gptq) if scope.has(grouped::CODES) => gptq.matrix(scope, shape).map(Some),
            Self::Fp8(fp8) => fp8.matrices(scope, "weight", &shape),
            _ => Ok(None),
        }
    }

    /// The matrices `[experts, outputs, inputs]` that a folder stores as one tensor `name`, if that is quantized.
    pub fn stack(&self, scope: &Scope, name: &str, shape: [usize; 3]) -> Result<Option<Recipe>> {
        match self {
            Self::Fp8(fp8) => fp8.matrices(scope, name, &shape),
            Self::Mxfp4 => mxfp4::stack(scope, name, shape),
            _ => Ok(None),
        }
    }

    /// Whether a stored tensor that nothing has used changes no result.
    pub fn is_spare(&self, key: &str, tensor: &Tensor) -> bool {
        match self {
            Self::Fp8(_) => Fp8::is_spare(key, tensor),
            Self::Gptq(_) => Gptq::is_spare(key, tensor),
            _ => false,
        }
    }
}

/// A tensor that must be stored with this shape, in one of these types.
fn stored_among(scope: &Scope, name: &str, dtypes: &[DType], shape: &[usize]) -> Result<Recipe> {
    let stored = scope.stored_as(name, shape)?;
    ensure!(
        dtypes.contains(&stored.dtype),
        Malformed,
        "`{}` is {}, but the `quantization_config` calls for {}",
        stored.name,
        stored.dtype,
        Vec::from_iter(dtypes.iter().map(|dtype| dtype.name())).join(" or ")
    );
    Ok(stored)
}
