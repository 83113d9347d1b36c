//! The reference evaluator behind the back-end interface.

use std::{collections::HashMap, sync::Arc};

use hotshoe_graph::{
    Capacity, Graph, Pool, ValueId,
    reference::{Cache, evaluate},
};
use hotshoe_tensor::{DType, Result, Tensor, TensorView};

use crate::{Backend, Call, CompileOptions, Encoding, KvCacheType, Machine, Program, Progress, State, Weight, Weights};

/// Runs graphs on the plain evaluator, with weights decoded to float32 and activations never quantized.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReferenceBackend;

struct ReferenceProgram {
    graph: Arc<Graph>,
    weights: HashMap<ValueId, Tensor>,
    kv_dtype: DType,
}

impl Backend for ReferenceBackend {
    fn machine(&self) -> Machine {
        Machine::host("reference".into(), "none")
    }

    fn compile(
        &self,
        graph: Arc<Graph>,
        weights: &Weights,
        options: &CompileOptions,
        progress: Progress,
    ) -> Result<Arc<dyn Program>> {
        let mut decoded = HashMap::new();
        let total = weights.iter().count() as u64;
        for (id, weight, encoding) in weights.iter() {
            progress(decoded.len() as u64, total)?;
            let tensor = weight
                .form(|_: &Tensor| true)
                .map_or_else(|| decode(weight, encoding, graph.value(id).ty.dtype), Ok)?;
            decoded.insert(id, Tensor::clone(&tensor));
        }
        progress(total, total)?;
        Ok(Arc::new(ReferenceProgram {
            graph,
            weights: decoded,
            kv_dtype: options.kv_cache.map_or(DType::F16, KvCacheType::dtype),
        }))
    }
}

/// The weight as its encoding rounds it, in the `dtype` that the graph declares.
fn decode(weight: &Weight, encoding: Encoding, dtype: DType) -> Result<Arc<Tensor>> {
    let mut tensor = weight.read()?;
    if encoding != Encoding::Plain(weight.dtype()) {
        let rows = encoding.rows(tensor.view()?, 0..weight.shape()[0])?;
        tensor = TensorView::from_bytes(encoding.dtype(), weight.shape(), &rows)?.to_tensor()?;
    }
    let tensor = Arc::new(match tensor.dtype() == dtype {
        true => tensor.view()?.to_tensor()?,
        false => Tensor::from_vec(tensor.to_f32_vec()?, weight.shape())?,
    });
    weight.keep(tensor.clone());
    Ok(tensor)
}

impl State for Cache {
    fn copy_pages(&mut self, pool: Pool, copies: &[[usize; 2]]) -> Result<()> {
        copies.iter().for_each(|&[from, to]| self.copy_page(pool, from, to));
        Ok(())
    }
}

impl Program for ReferenceProgram {
    fn new_state(&self, capacity: Capacity) -> Box<dyn State> {
        Box::new(Cache::new(self.kv_dtype, capacity.slots))
    }

    fn run(&self, call: Call) -> Result<()> {
        evaluate(&self.graph, &self.weights, call.state.downcast()?, (call.inputs, call.outputs), call.checkpoint)
    }
}
