//! Reads and checks an ONNX file.

mod blocks;
mod catalog;
mod files;
mod order;
mod parameters;
mod proto;
mod scope;
mod sequences;
mod tensors;
mod types;

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use hotshoe_params::FileReading;
use hotshoe_runtime::{FunctionSpec, TensorSpec};
use hotshoe_tensor::{Result, ensure, error};
pub(crate) use types::element_type;

use self::{
    blocks::Loader,
    catalog::Catalog,
    files::Files,
    scope::{Frame, Scope},
    tensors::Tensors,
};
use crate::model::{Model, OnnxModel};

impl OnnxModel {
    /// Opens an ONNX file and its external data.
    pub fn open(path: &Path, reading: FileReading) -> Result<Self> {
        let model = load(Files::open(path, reading)?).map_err(|error| error.within(path.display()))?;
        Ok(Self(Arc::new(model)))
    }
}

fn load(files: Files) -> Result<Model> {
    let (message, file_len) = (files.decode()?, files.len());
    let graph = message.graph.as_ref();
    let graph =
        graph.ok_or_else(|| error!(Malformed, "this is not an ONNX model, or it is truncated: it has no graph"))?;
    let catalog = Catalog::new(&message.functions);
    catalog.check_operators(graph)?;
    ensure!(!graph.outputs.is_empty(), Malformed, "the graph has no outputs");

    let mut loader = Loader::new(catalog, Tensors::new(files), file_len);
    let frame =
        Frame { imports: catalog::imports(&message.opsets).collect(), attributes: HashMap::new(), caller: None };
    let (main, initializers) =
        loader.block(graph, Scope { frame: &frame, outer: None, names: HashMap::new(), depth: 0 })?;
    loader.check_widened(&main)?;

    let (origin, values) = (loader.tensors.files.origin(), loader.values);
    let arguments: HashSet<_> = main.inputs.iter().map(|name| &values[name.0].label).collect();
    let inputs = graph.inputs.iter().filter(|input| arguments.contains(&input.name)).map(spec);
    let outputs = graph.outputs.iter().map(spec);
    let function = FunctionSpec::new("main", inputs.collect::<Result<_>>()?, outputs.collect::<Result<_>>()?);
    let parameters = parameters::list(&main, &initializers, &values);
    Ok(Model { main, function, parameters, values, origin })
}

fn spec(info: &proto::ValueInfo) -> Result<TensorSpec> {
    types::spec(info)?
        .ok_or_else(|| error!(Malformed, "the graph does not declare the element type of `{}`", info.name))
}
