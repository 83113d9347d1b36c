//! What a model must provide to be a module: its functions, its weights, and a way to link them to a back end.

use std::{collections::HashMap, sync::Arc};

use hotshoe_tensor::{DType, Result, Tensor, TensorView, TensorViewMut};

use crate::{Backend, Control, Origin, Progress, Settings, WeightCache, default_threads};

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
pub struct Signature {
    /// In order.
    pub arguments: Vec<TensorSpec>,
    /// In order.
    pub results: Vec<TensorSpec>,
}

/// One function of a module.
#[derive(Clone, Debug)]
pub struct FunctionSpec {
    /// Its name within the module.
    pub name: String,
    /// What it takes and gives.
    pub signature: Signature,
}

/// A weight that a provider may supply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParameterSpec {
    /// Its key.
    pub key: String,
    /// The element type of the model's own copy.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<usize>,
}

/// A model that has been opened and checked, but that belongs to no device yet.
pub trait Definition: Send + Sync {
    /// Its functions, by ordinal.
    fn functions(&self) -> &[FunctionSpec];

    /// Its weights.
    fn parameters(&self) -> &[ParameterSpec];

    /// The files that its weights come from. Without them it is not cached.
    fn origin(&self) -> Option<&Origin> {
        None
    }

    /// Compiles it for one context.
    fn link(&self, linking: Linking) -> Result<Box<dyn Linked>>;

    /// The settings that apply to it, by name and with each default filled in, for people to read.
    fn options(&self, settings: &Settings) -> Result<Vec<(&'static str, String)>> {
        Ok(common_options(settings))
    }
}

/// The [options](Definition::options) that every model has.
pub fn common_options(settings: &Settings) -> Vec<(&'static str, String)> {
    vec![
        ("weights", settings.weights.map_or("as stored", |weights| weights.name()).into()),
        ("quantize_activations", settings.quantize_activations.to_string()),
        ("threads", settings.threads.unwrap_or_else(default_threads).to_string()),
        ("fuse", settings.fuse.to_string()),
    ]
}

/// What a context gives a module as it registers it.
pub struct Linking<'a> {
    /// The device.
    pub backend: Arc<dyn Backend>,
    /// How to run. A setting that cannot apply to the module is refused.
    pub settings: &'a Settings,
    /// The weights that replace the model's own, by key. They fit their [`ParameterSpec`]s, and the module may keep
    /// them, so nothing may change them afterwards.
    pub supplied: HashMap<String, Tensor>,
    /// For the [`Weights`](crate::Weights) that are the model's own, or made from them alone.
    pub cache: Arc<WeightCache>,
    /// Follows the packing of the weights.
    pub progress: Progress<'a>,
}

/// A module within one context, with its packed weights and its state.
pub trait Linked: Send + Sync {
    /// Runs a function to its end. The arguments fit its signature and are aligned. The results share no memory with
    /// them, with the module or with each other. Calls may overlap.
    fn call(&self, ordinal: usize, arguments: &[TensorView], control: &Control) -> Result<Vec<Tensor>>;

    /// [`call`](Self::call), into aligned `results` that fit the signature. Their other sizes are yet to be checked.
    fn call_into(
        &self,
        (ordinal, signature): (usize, &Signature),
        arguments: &[TensorView],
        results: &mut [TensorViewMut],
        control: &Control,
    ) -> Result<()> {
        let computed = self.call(ordinal, arguments, control)?;
        for ((spec, given), computed) in signature.results.iter().zip(&*results).zip(&computed) {
            spec.check_room(given, computed.dtype(), computed.shape())?;
        }
        results.iter_mut().zip(&computed).try_for_each(|(given, computed)| computed.read_bytes(0, given.bytes_mut()))
    }
}
