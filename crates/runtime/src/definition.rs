//! What a model must provide to be a module: its functions, its weights, and a way to link them to a back end.

use std::{collections::HashMap, sync::Arc};

use hotshoe_tensor::{DType, Result, Tensor, TensorView, TensorViewMut, bail};

use crate::{Backend, Checkpoint, CompileOptions, Control, Encoding, Keepsakes, ModelFacts, Progress, Settings};

/// What a signature says of one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Axis {
    /// It has this size.
    Fixed(usize),
    /// It has any size, and this name.
    Named(String),
    /// It has any size.
    Unknown,
}

/// An argument or a result of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorSpec {
    /// Its name.
    pub name: String,
    /// Its element type.
    pub dtype: DType,
    /// Its axes, unless even their number is left open.
    pub shape: Option<Vec<Axis>>,
}

/// What a function takes and gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// In order.
    pub arguments: Vec<TensorSpec>,
    /// In order.
    pub results: Vec<TensorSpec>,
}

/// One function of a module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionSpec {
    /// Its name within the module.
    pub name: String,
    /// What it takes and gives.
    pub signature: Signature,
}

/// A weight that a provider may supply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParameterSpec {
    /// Its key.
    pub key: String,
    /// The element type of the model's own copy.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<usize>,
}

impl TensorSpec {
    #[doc(hidden)]
    pub fn new(name: impl Into<String>, dtype: DType, shape: Option<Vec<Axis>>) -> Self {
        Self { name: name.into(), dtype, shape }
    }
}

impl FunctionSpec {
    /// The function of this name and signature.
    pub fn new(name: impl Into<String>, arguments: Vec<TensorSpec>, results: Vec<TensorSpec>) -> Self {
        Self { name: name.into(), signature: Signature { arguments, results } }
    }
}

impl ParameterSpec {
    #[doc(hidden)]
    pub fn new(key: impl Into<String>, dtype: DType, shape: Vec<usize>) -> Self {
        Self { key: key.into(), dtype, shape }
    }
}

/// A model that has been opened and checked, but that belongs to no device yet.
pub trait Definition: Send + Sync {
    /// Its functions, by ordinal.
    fn functions(&self) -> &[FunctionSpec];

    /// Its weights.
    fn parameters(&self) -> &[ParameterSpec];

    /// What `settings` are resolved against.
    fn facts(&self, settings: &Settings) -> Result<ModelFacts> {
        ModelFacts::of(self.functions(), self.parameters(), settings)
    }

    /// Compiles it for one context.
    fn link(&self, linking: Linking) -> Result<Box<dyn Linked>>;
}

impl ModelFacts {
    /// What signatures and parameters tell. Any matrix of floats is taken to be one that `weights=` converts.
    pub fn of(functions: &[FunctionSpec], parameters: &[ParameterSpec], settings: &Settings) -> Result<Self> {
        let bytes = |ParameterSpec { dtype, shape, .. }: &ParameterSpec| {
            let asked = settings.weights.filter(|_| shape.len() == 2 && dtype.is_float());
            let dtype = asked.map_or(*dtype, |asked| Encoding::choose(asked, *dtype, shape[1], false).dtype());
            Ok(dtype.byte_len(shape)? as u64)
        };
        let specs = functions
            .iter()
            .flat_map(|function| function.signature.arguments.iter().chain(&function.signature.results));
        let (weight_bytes, tensors) =
            (parameters.iter().map(bytes).sum::<Result<_>>()?, specs.map(|spec| spec.name.clone()).collect());
        Ok(Self { weight_bytes, tensors, ..Self::default() })
    }
}

/// What a context gives a module as it registers it.
pub struct Linking<'a> {
    /// The device.
    pub backend: Arc<dyn Backend>,
    /// How to run.
    pub options: &'a CompileOptions,
    /// The weights that replace the model's own, by key. They fit their [`ParameterSpec`]s, and the module may keep
    /// them, so nothing may change them afterwards.
    pub supplied: HashMap<String, Tensor>,
    /// For the module's [`Weights`](crate::Weights).
    pub keepsakes: Keepsakes,
    /// Follows the packing of the weights.
    pub progress: Progress<'a>,
}

/// A module within one context, with its packed weights and its state.
pub trait Linked: Send + Sync {
    /// Runs a function to its end. The arguments fit its signature and are aligned. The results share no memory with
    /// them, with the module or with each other. Calls may overlap.
    fn call(&self, ordinal: usize, arguments: &[TensorView], control: &Control) -> Result<Vec<Tensor>>;

    /// [`call`](Self::call) on a GPU, for arguments that are there or are dense on the host. The results stay there.
    fn call_resident(&self, _ordinal: usize, _arguments: &[Tensor], _checkpoint: Checkpoint) -> Result<Vec<Tensor>> {
        bail!(Unsupported, "this module takes only tensors on the cpu")
    }

    /// The operators that run on the CPU between its graphs, although those run on a GPU.
    fn host_operators(&self) -> &[String] {
        &[]
    }

    /// [`call`](Self::call), into aligned `results` that fit the signature. Their other sizes are yet to be checked.
    fn call_into(
        &self,
        (ordinal, signature): (usize, &Signature),
        arguments: &[TensorView],
        results: &mut [TensorViewMut],
        control: &Control,
    ) -> Result<()> {
        signature.copy_results(&self.call(ordinal, arguments, control)?, results)
    }
}
