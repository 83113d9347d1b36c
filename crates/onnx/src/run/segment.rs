//! A run of nodes, compiled for the shapes that it met.

use std::sync::Arc;

use hotshoe_graph::Graph;
use hotshoe_runtime::{Checkpoint, Control, Program, State, Weights};
use hotshoe_tensor::{DType, FreshStorage, Result, Tensor, TensorViewMut, error};

use super::values::{Guard, Held, Values};
use crate::model::Name;

pub(super) struct Segment {
    /// The node of its block at which it stops.
    pub end: usize,
    pub guards: Vec<(Name, Guard)>,
    /// Those of `compiled`.
    pub arguments: Vec<Name>,
    /// Likewise.
    pub results: Vec<Computed>,
    /// The values that it leaves and that took no running.
    pub settled: Vec<(Name, Held<'static>)>,
    pub compiled: Compiled,
}

pub(super) struct Computed {
    pub name: Name,
    pub dtype: DType,
    /// In the graph.
    pub flat_shape: Vec<usize>,
    /// In the model.
    pub shape: Vec<usize>,
}

pub(super) struct Compiled {
    pub graph: Arc<Graph>,
    pub program: Arc<dyn Program>,
    /// Keeps the derived weights alive, for other segments to share.
    pub _weights: Weights,
}

impl Segment {
    pub fn suits(&self, values: &Values) -> bool {
        self.guards.iter().all(|(name, guard)| values.get(*name).is_ok_and(|held| guard.admits(held)))
    }

    /// `state` is made if there is none.
    pub fn run(&self, values: &mut Values, control: &Control, state: &mut Option<Box<dyn State>>) -> Result<()> {
        self.settled.iter().for_each(|(name, held)| values.set(*name, held.clone()));
        if self.results.is_empty() {
            return Ok(());
        }
        let Compiled { graph, program, .. } = &self.compiled;
        let argument =
            |&name: &Name| values.get(name)?.view().ok_or_else(|| error!(Internal, "an argument is a weight"));
        let arguments = self.arguments.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let room = self.results.iter().map(|result| FreshStorage::new(result.dtype.byte_len(&result.shape)?));
        let mut room = room.collect::<Result<Vec<_>>>()?;
        let outputs = self.results.iter().zip(&mut room);
        let outputs =
            outputs.map(|(result, room)| TensorViewMut::from_bytes(result.dtype, &result.flat_shape, room.bytes_mut()));
        let state = state.get_or_insert_with(|| program.new_state(Default::default()));
        control.run((graph, &**program), &arguments, &mut outputs.collect::<Result<Vec<_>>>()?, &mut **state)?;
        for (result, room) in self.results.iter().zip(room) {
            values.set(result.name, Held::Computed(Tensor::from_storage(result.dtype, &result.shape, room.share())?));
        }
        Ok(())
    }

    /// [`run`](Self::run) on a GPU, where the results stay.
    pub fn run_resident(
        &self,
        values: &mut Values,
        checkpoint: Checkpoint,
        state: &mut Option<Box<dyn State>>,
    ) -> Result<()> {
        self.settled.iter().for_each(|(name, held)| values.set(*name, held.clone()));
        let argument = |&name: &Name| match values.get(name)? {
            Held::Resident(tensor) => Ok(tensor.clone()),
            held => held.clone().into_tensor(),
        };
        let (arguments, program) =
            (self.arguments.iter().map(argument).collect::<Result<Vec<_>>>()?, &self.compiled.program);
        let results = program.run_resident(
            &arguments,
            &mut **state.get_or_insert_with(|| program.new_state(Default::default())),
            checkpoint,
        )?;
        for (result, tensor) in self.results.iter().zip(results) {
            values.set(result.name, Held::Resident(tensor.reshape(&result.shape)?));
        }
        Ok(())
    }
}
