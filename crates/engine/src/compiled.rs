//! Graphs that are functions of a module just as they are.

use std::sync::{Arc, Mutex};

use hotshoe_graph::{Capacity, Dim, Graph, ValueId};
use hotshoe_runtime::{Axis, Checkpoint, Control, FunctionSpec, Linked, Program, State, TensorSpec};
use hotshoe_tensor::{Result, Storage, Tensor, TensorView, TensorViewMut};

use crate::lock;

/// A graph with its program.
#[derive(Clone)]
pub struct Compiled(pub Arc<Graph>, pub Arc<dyn Program>);

impl Compiled {
    /// The function that `graph` is.
    pub fn function(name: &str, graph: &Graph) -> FunctionSpec {
        let axis = |dim: &Dim| match *dim {
            Dim::Fixed(size) => Axis::Fixed(size),
            Dim::Symbolic(symbol) => Axis::Named(graph.symbol_name(symbol).into()),
        };
        let spec = |(name, id): (&str, ValueId)| {
            let ty = &graph.value(id).ty;
            TensorSpec::new(name, ty.dtype, Some(ty.shape.iter().map(axis).collect()))
        };
        let results = graph.outputs().iter().map(|(name, id)| spec((name, *id))).collect();
        FunctionSpec::new(name, graph.inputs().map(spec).collect(), results)
    }

    /// Runs it into new tensors.
    pub(crate) fn call(
        &self,
        arguments: &[TensorView],
        state: &mut dyn State,
        control: &Control,
    ) -> Result<Vec<Tensor>> {
        let Self(graph, program) = self;
        let bindings = graph.bind_arguments(arguments.iter().map(|argument| (argument.dtype(), argument.shape())))?;
        let types = graph.outputs().iter().map(|&(_, id)| &graph.value(id).ty);
        let types = Vec::from_iter(types.map(|ty| (ty.dtype, bindings.shape(ty))));
        // One allocation holds them all, each from a cache line on.
        let sizes = types.iter().map(|(dtype, shape)| dtype.byte_len(shape)).collect::<Result<Vec<_>>>()?;
        let mut starts = Vec::new();
        let total = sizes.iter().fold(0, |start, size| {
            starts.push(start);
            start + size.next_multiple_of(64)
        });
        let storage = Storage::filled(total, |mut rest| {
            let mut results = Vec::new();
            for ((dtype, shape), size) in types.iter().zip(&sizes) {
                let room = rest.split_off_mut(..size.next_multiple_of(64)).unwrap_or_default();
                results.push(TensorViewMut::from_bytes(*dtype, shape, &mut room[..*size])?);
            }
            control.run((graph, &**program), arguments, &mut results, state)
        })?;
        let parts = starts.into_iter().zip(sizes).map(|(start, size)| storage.slice(start..start + size));
        types.iter().zip(parts).map(|((dtype, shape), part)| Tensor::from_storage(*dtype, shape, part?)).collect()
    }
}

/// A module whose functions keep nothing from call to call, such as an encoder.
pub struct Stateless {
    functions: Vec<Compiled>,
    /// The working memory of a call. Calls that overlap each get their own, and one is kept.
    spare: Mutex<Option<Box<dyn State>>>,
}

impl Stateless {
    /// `functions` are in the order of their ordinals.
    pub fn new(functions: Vec<Compiled>) -> Self {
        Self { functions, spare: Mutex::default() }
    }

    fn with_state<T>(&self, ordinal: usize, run: impl FnOnce(&Compiled, &mut dyn State) -> T) -> T {
        let (function, spare) = (&self.functions[ordinal], lock(&self.spare).take());
        let mut state = spare.unwrap_or_else(|| function.1.new_state(Capacity::default()));
        let result = run(function, &mut *state);
        let _other = lock(&self.spare).replace(state);
        result
    }
}

impl Linked for Stateless {
    fn call(&self, ordinal: usize, arguments: &[TensorView], control: &Control) -> Result<Vec<Tensor>> {
        self.with_state(ordinal, |function, state| function.call(arguments, state, control))
    }

    fn call_resident(&self, ordinal: usize, arguments: &[Tensor], checkpoint: Checkpoint) -> Result<Vec<Tensor>> {
        self.with_state(ordinal, |Compiled(_, program), state| program.run_resident(arguments, state, checkpoint))
    }
}
