//! Runs of ops that have no GPU kernel. Their operands go to the host and their results come back.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use hotshoe_graph::{Bindings, Graph, ValueId, passes};
use hotshoe_runtime::{Backend, Call, CompileOptions, Program, Progress, Weights};
use hotshoe_tensor::{FreshStorage, Result, Storage, TensorView, TensorViewMut};

use crate::{Gpu, device::Waiting, memory::download, recording::Region};

pub(crate) struct HostPart {
    program: Arc<dyn Program>,
    /// Values of the whole graph, as are the outputs.
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
}

impl HostPart {
    pub fn compile(
        host: &dyn Backend,
        (graph, nodes): (&Graph, Range<usize>),
        weights: &Weights,
        options: &CompileOptions,
        progress: Progress,
    ) -> Result<Self> {
        let passes::Excerpt { graph: part, inputs, outputs } = passes::excerpt(graph, nodes)?;
        let weights = weights.for_excerpt(&part);
        Ok(Self { program: host.compile(Arc::new(part), &weights, options, progress)?, inputs, outputs })
    }

    /// The results reach the device with the next submission.
    pub fn run(
        &self,
        gpu: &Gpu,
        (graph, bindings): (&Graph, &Bindings),
        locate: &dyn Fn(ValueId) -> Result<Region>,
        waiting: Waiting,
    ) -> Result<()> {
        let types = |ids: &[ValueId]| -> Vec<_> {
            ids.iter().map(|&id| &graph.value(id).ty).map(|ty| (ty.dtype, bindings.shape(ty))).collect()
        };
        let (input_types, output_types) = (types(&self.inputs), types(&self.outputs));
        let mut copies = Vec::new();
        for (&id, (dtype, shape)) in self.inputs.iter().zip(&input_types) {
            let Region { buffer, offset, .. } = locate(id)?;
            copies.push(Storage::filled(dtype.byte_len(shape)?, |out| download(gpu, (&buffer, offset), out, waiting))?);
        }
        let inputs = input_types
            .iter()
            .zip(&copies)
            .map(|((dtype, shape), copy)| TensorView::from_bytes(*dtype, shape, copy.bytes()));
        let inputs = &inputs.collect::<Result<Vec<_>>>()?;

        let room = output_types.iter().map(|(dtype, shape)| FreshStorage::new(dtype.byte_len(shape)?));
        let mut room = room.collect::<Result<Vec<_>>>()?;
        let outputs = output_types
            .iter()
            .zip(&mut room)
            .map(|((dtype, shape), room)| TensorViewMut::from_bytes(*dtype, shape, room.bytes_mut()));
        let outputs = &mut outputs.collect::<Result<Vec<_>>>()?;
        self.program.run(Call {
            inputs,
            outputs,
            state: &mut *self.program.new_state(Default::default()),
            checkpoint: waiting.checkpoint,
        })?;
        for (&id, room) in self.outputs.iter().zip(&mut room) {
            let Region { buffer, offset, .. } = locate(id)?;
            gpu.write(&buffer, offset, room.bytes_mut());
        }
        Ok(())
    }
}

/// What to tell the user of the ops in `parts`, unless there are none.
pub(crate) fn warning(graph: &Graph, parts: &[Range<usize>]) -> Option<String> {
    let kinds: BTreeSet<_> = parts.iter().cloned().flatten().map(|node| graph.nodes()[node].op.name()).collect();
    let kinds = Vec::from_iter(kinds).join(", ");
    let advice = "`hotshoe explain` shows which";
    (!parts.is_empty())
        .then(|| format!("some ops run on the CPU, since the GPU has no kernel for them: {kinds}; {advice}"))
}
