//! The reference evaluator behind the back-end interface.

use std::{collections::HashMap, sync::Arc};

use hotshoe_graph::{
    Graph, ValueId,
    reference::{KvCache, evaluate},
};
use hotshoe_tensor::{DType, Result};

use crate::{Backend, Call, CompileOptions, Program, Progress, State, Weights};

/// Runs graphs on the plain evaluator, with weights decoded to float32 and activations never quantized.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReferenceBackend;

struct ReferenceProgram {
    graph: Arc<Graph>,
    weights: HashMap<ValueId, Vec<f32>>,
    kv_dtype: DType,
}

impl Backend for ReferenceBackend {
    fn compile(
        &self,
        graph: Arc<Graph>,
        weights: &Weights,
        options: &CompileOptions,
        progress: Progress,
    ) -> Result<Arc<dyn Program>> {
        let mut decoded = HashMap::new();
        weights.for_each(progress, |id, weight| {
            decoded.insert(id, weight.to_f32()?);
            Ok(())
        })?;
        Ok(Arc::new(ReferenceProgram { graph, weights: decoded, kv_dtype: options.kv_cache.dtype() }))
    }
}

impl State for KvCache {}

impl Program for ReferenceProgram {
    fn new_state(&self, _pages: usize) -> Box<dyn State> {
        Box::new(KvCache::new(self.kv_dtype))
    }

    fn run(&self, call: Call) -> Result<()> {
        (call.checkpoint)()?;
        evaluate(&self.graph, &self.weights, call.state.downcast()?, call.inputs, call.outputs)
    }
}
