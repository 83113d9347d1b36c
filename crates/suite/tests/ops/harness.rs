//! Builds one-op graphs and runs them.

use std::sync::Arc;

use hotshoe_graph::{Builder, Capacity, Dim, Graph, ValueId};
use hotshoe_params::ParameterIndex;
use hotshoe_runtime::{
    Backend, Call, CompileOptions, LanguageFacts, ModelFacts, Program, ReferenceBackend, Settings, State, Weights,
};
use hotshoe_tensor::{DType, Result, Tensor, TensorViewMut};

use crate::devices;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    /// Uniform within `bound` of zero.
    pub fn floats(&mut self, count: usize, bound: f32) -> Vec<f32> {
        (0..count).map(|_| ((self.bits() >> 40) as f32 / (1 << 23) as f32 - 1.0) * bound).collect()
    }
}

pub fn matrix(values: &[f32], width: usize) -> Tensor {
    Tensor::from_vec(values.to_vec(), &[values.len() / width, width]).unwrap()
}

pub fn vector<T: hotshoe_tensor::Element>(values: &[T]) -> Tensor {
    Tensor::from_vec(values.to_vec(), &[values.len()]).unwrap()
}

/// A graph being built, with its weights.
pub struct Draft {
    pub builder: Builder,
    index: ParameterIndex,
    tokens: Dim,
}

impl Draft {
    pub fn new() -> Self {
        let mut builder = Builder::new("");
        Self { tokens: builder.symbol("tokens"), builder, index: ParameterIndex::new() }
    }

    pub fn matrix(&mut self, width: usize) -> ValueId {
        self.builder.input("matrix", DType::F32, &[self.tokens, Dim::Fixed(width)])
    }

    /// An int32 argument of any length.
    pub fn indices(&mut self) -> ValueId {
        let length = self.builder.symbol("length");
        self.builder.input("indices", DType::I32, &[length])
    }

    /// An int32 argument with an entry for each token.
    pub fn per_token(&mut self) -> ValueId {
        self.builder.input("per_token", DType::I32, &[self.tokens])
    }

    /// An int32 argument with a source and a target for each token.
    pub fn states(&mut self) -> ValueId {
        self.builder.input("states", DType::I32, &[self.tokens, Dim::Fixed(2)])
    }

    pub fn weight(&mut self, tensor: Tensor) -> ValueId {
        let key = format!("w{}", self.index.len());
        let id = self.builder.weight(&key, tensor.shape()).unwrap();
        self.index.insert_tensor(key, tensor);
        id
    }

    pub fn finish(self, results: &[ValueId]) -> Case {
        let results: Vec<_> = results.iter().map(|&id| ("result", id)).collect();
        Case { graph: Arc::new(self.builder.finish(&results).unwrap()), index: self.index }
    }
}

pub struct Case {
    graph: Arc<Graph>,
    index: ParameterIndex,
}

/// Resolves `settings` for a model that allows all of them.
pub fn options(settings: &Settings, backend: &dyn Backend) -> CompileOptions {
    let language = Some(LanguageFacts { context: 1 << 20, ..LanguageFacts::default() });
    CompileOptions::resolve(settings, &ModelFacts { language, ..ModelFacts::default() }, &backend.machine()).unwrap()
}

impl Case {
    pub fn of(graph: Graph) -> Self {
        Self { graph: Arc::new(graph), index: ParameterIndex::new() }
    }

    /// These are the ops of language models, none of which a GPU may leave to the CPU.
    pub fn on(&self, backend: &dyn Backend, settings: &Settings) -> Runner {
        let weights = Weights::bind(&self.graph, &self.index, settings.weights).unwrap();
        let program =
            backend.compile(self.graph.clone(), &weights, &options(settings, backend), &|_, _| Ok(())).unwrap();
        assert!(program.nodes_on_host().is_empty());
        Runner {
            graph: self.graph.clone(),
            state: program.new_state(Capacity { pages: 256, window_pages: 64, slots: 16 }),
            program,
        }
    }

    /// Checks that each back end's results are within `tolerance` of the reference's.
    #[track_caller]
    pub fn check(&self, settings: &Settings, inputs: &[Tensor], rows: usize, tolerance: f32, label: &str) {
        let expected = self.on(&ReferenceBackend, settings).run(inputs, rows).unwrap();
        for (name, backend) in devices::all() {
            let found = self.on(&*backend, settings).run(inputs, rows).unwrap();
            assert_close(&found, &expected, tolerance, &format!("{label} on {name}"));
        }
    }
}

pub struct Runner {
    graph: Arc<Graph>,
    pub program: Arc<dyn Program>,
    pub state: Box<dyn State>,
}

impl Runner {
    /// All results, of `rows` rows each, end to end.
    pub fn run(&mut self, inputs: &[Tensor], rows: usize) -> Result<Vec<f32>> {
        let shapes: Vec<_> = self.graph.outputs().iter().map(|(_, id)| [rows, self.graph.width(*id)]).collect();
        let mut results: Vec<_> = shapes.iter().map(|[rows, width]| vec![f32::NAN; rows * width]).collect();
        let outputs = results.iter_mut().zip(&shapes).map(|(result, shape)| TensorViewMut::new(result, shape));
        let inputs = inputs.iter().map(Tensor::view).collect::<Result<Vec<_>>>()?;
        let outputs = &mut outputs.collect::<Result<Vec<_>>>()?;
        self.program.run(Call { inputs: &inputs, outputs, state: &mut *self.state, checkpoint: &|| Ok(()) })?;
        Ok(results.concat())
    }
}

/// Every error must be within `tolerance` times the largest expected magnitude.
#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, label: &str) {
    assert_eq!(found.len(), expected.len(), "{label}");
    let bound = tolerance * expected.iter().fold(0.0f32, |largest, x| largest.max(x.abs()));
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= bound, "{label}: value {index} is {found}, not {expected}");
    }
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}
