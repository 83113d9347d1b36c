//! Compiles traced graphs, which share the weights that are derived from the model's own.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use hotshoe_graph::{Graph, passes};
use hotshoe_runtime::{Backend, Call, CompileOptions, Keepsakes, Progress, Weight, Weights};
use hotshoe_tensor::{Result, Storage, Tensor, TensorViewMut, error};

use super::segment::Compiled;

/// The weights that a graph names.
pub(super) type Named = HashMap<String, Arc<Weight>>;

pub(super) struct Compiler {
    backend: Arc<dyn Backend>,
    options: CompileOptions,
    keepsakes: Keepsakes,
    /// By key. Each lives for as long as a segment reads it.
    derived: HashMap<String, Weak<Weight>>,
}

impl Compiler {
    pub fn new(backend: Arc<dyn Backend>, options: CompileOptions, keepsakes: Keepsakes) -> Self {
        Self { backend, options, keepsakes, derived: HashMap::new() }
    }

    /// Fuses `graph`, and adds what it derives from weights to `named`.
    pub fn optimize(&mut self, graph: &Graph, named: &mut Named) -> Result<Graph> {
        let graph = passes::prune(graph)?;
        let graph = if self.options.fuse { passes::fuse(&graph)? } else { graph };
        let passes::Hoisted { graph: hoisted, derived } = passes::hoist(&graph)?;
        self.derived.retain(|_, weight| weight.strong_count() > 0);
        for (key, id) in derived {
            let weight = match self.derived.get(&key).and_then(Weak::upgrade) {
                Some(weight) => weight,
                None => self.derive(&key, passes::recipe(&graph, id)?, named)?,
            };
            named.insert(key, weight);
        }
        Ok(hoisted)
    }

    pub fn compile(&self, graph: Graph, named: &Named, progress: Progress) -> Result<Compiled> {
        let weights = Weights::bind_with(&graph, |name| find(named, &name.key), self.options.weights)?;
        let (graph, weights) = (Arc::new(graph), weights.kept_in(self.keepsakes.clone()));
        let program = self.backend.compile(graph.clone(), &weights, &self.options, progress)?;
        Ok(Compiled { graph, program, _weights: weights })
    }

    /// A weight that runs `recipe` on the CPU when it is read, which is once for each form that it is packed in.
    fn derive(&mut self, key: &str, recipe: Graph, named: &Named) -> Result<Arc<Weight>> {
        let ty = recipe.value(recipe.outputs()[0].1).ty.clone();
        let (dtype, shape) = (ty.dtype, ty.fixed_shape().unwrap_or_default());
        let sources = recipe.weights().map(|(_, name)| Ok((name.key.clone(), find(named, &name.key)?)));
        let sources = sources.collect::<Result<Named>>()?;
        let (backend, options, recipe) =
            (self.backend.host().unwrap_or(self.backend.clone()), self.options.clone(), Arc::new(recipe));
        let weight = Weight::computed(key, dtype, shape.clone(), move || {
            // Fresh weights, so that the forms that the recipe reads go with it.
            let fresh = |key: &str| Ok(Weight::stored(key, find(&sources, key)?.read()?));
            let weights = Weights::bind_with(&recipe, |name| fresh(&name.key), None)?;
            let program = backend.compile(recipe.clone(), &weights, &options, &|_, _| Ok(()))?;
            let storage = Storage::filled(dtype.byte_len(&shape)?, |bytes| {
                let outputs = &mut [TensorViewMut::from_bytes(dtype, &shape, bytes)?];
                program.run(Call {
                    inputs: &[],
                    outputs,
                    state: &mut *program.new_state(Default::default()),
                    checkpoint: &|| Ok(()),
                })
            })?;
            Tensor::from_storage(dtype, &shape, storage)
        });
        self.derived.insert(key.to_owned(), Arc::downgrade(&weight));
        Ok(weight)
    }
}

fn find(named: &Named, key: &str) -> Result<Arc<Weight>> {
    named.get(key).cloned().ok_or_else(|| error!(Internal, "the weight `{key}` was never declared"))
}
