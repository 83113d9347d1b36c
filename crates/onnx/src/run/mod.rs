//! Runs a model, one segment after another.

mod host;
mod segment;
mod tracer;
mod values;
mod weights;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

pub(crate) use host::{Host, elements, item, tensor_of};
use hotshoe_runtime::{Axis, Backend, Checkpoint, Control, Linked, Linking, Progress, State};
use hotshoe_tensor::{Device, ErrorKind, Result, Storage, Tensor, TensorView, ensure, lock};
use rand::rngs::Xoshiro256PlusPlus;

use self::{
    segment::Segment,
    values::{Held, Values},
    weights::Compiler,
};
use crate::{
    model::{Block, Model, Node},
    operators::Kind,
};

/// The shapes that are remembered for each place at which a segment starts.
const CACHED_SEGMENTS: usize = 32;

/// A model within one context.
pub(crate) struct Session {
    model: Arc<Model>,
    backend: Arc<dyn Backend>,
    /// On a GPU, the nodes that run between segments.
    host_operators: Vec<String>,
    /// By name.
    stored: Vec<Option<Held<'static>>>,
    /// Locked while a segment is traced, so that no weight is packed twice.
    compiler: Mutex<Compiler>,
    /// By the id of their first node, most recently used last.
    segments: Mutex<HashMap<usize, Vec<Arc<Segment>>>>,
    /// Working memory. Each call borrows one, so there are as many as calls have ever overlapped.
    idle_states: Mutex<Vec<Box<dyn State>>>,
    /// By the id of the node that draws from it.
    generators: Mutex<HashMap<usize, Xoshiro256PlusPlus>>,
}

/// One call in progress.
struct Run<'a> {
    session: &'a Session,
    values: Values<'a>,
    control: &'a Control<'a>,
    state: Option<Box<dyn State>>,
    /// Whether values stay on a GPU from one segment to the next.
    is_resident: bool,
}

impl Session {
    pub fn link(model: Arc<Model>, mut linking: Linking) -> Result<Self> {
        let mut hold = |label: &str, own: &Tensor| {
            Held::stored(label, linking.supplied.remove(label).unwrap_or_else(|| own.clone()))
        };
        let stored =
            model.values.iter().map(|value| value.stored.as_ref().map(|own| hold(&value.label, own)).transpose());
        let host_operators = if linking.options.gpu.is_some() { host_operators(&model.main) } else { Vec::new() };
        if let [first, others @ ..] = &host_operators[..] {
            let message = format!("some operators run on the CPU, since they steer or size what follows: {first}");
            let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            linking.keepsakes.warn_of_fallback(&format!("{message}{others}; `hotshoe explain` shows which"));
        }
        let session = Self {
            backend: linking.backend.clone(),
            host_operators,
            stored: stored.collect::<Result<_>>()?,
            compiler: Mutex::new(Compiler::new(linking.backend, linking.options.clone(), linking.keepsakes)),
            segments: Mutex::default(),
            idle_states: Mutex::default(),
            generators: Mutex::default(),
            model,
        };
        session.prepare(linking.progress)?;
        Ok(session)
    }

    /// Packs the weights now rather than in the first call, by compiling for a guess at the arguments. A model that
    /// does not accept the guess is packed by its first call after all.
    fn prepare(&self, progress: Progress) -> Result<()> {
        const LARGEST_GUESS: usize = 64 << 20;
        let mut values = Values::new(&self.stored);
        for (&name, spec) in self.model.main.inputs.iter().zip(&self.model.function.signature.arguments) {
            let Some(axes) = &spec.shape else { return Ok(()) };
            let shape: Vec<_> = axes.iter().map(|axis| if let Axis::Fixed(size) = axis { *size } else { 1 }).collect();
            let Ok(bytes @ ..LARGEST_GUESS) = spec.dtype.byte_len(&shape) else { return Ok(()) };
            values.set(
                name,
                Held::Computed(Tensor::from_storage(spec.dtype, &shape, Storage::filled(bytes, |_| Ok(()))?)?),
            );
        }
        match self.model.main.nodes.first().map(|_| self.segment(&self.model.main, 0, &values, progress)) {
            Some(Err(error)) if !matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::OutOfMemory) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// The segment that starts at node `start` of `block` and suits `values`.
    fn segment(&self, block: &Block, start: usize, values: &Values, progress: Progress) -> Result<Arc<Segment>> {
        let id = block.nodes[start].id;
        if let Some(segments) = lock(&self.segments).get_mut(&id)
            && let Some(place) = segments.iter().rposition(|segment| segment.suits(values))
        {
            segments[place..].rotate_left(1);
            return Ok(segments[segments.len() - 1].clone());
        }
        let segment =
            Arc::new(tracer::trace(&self.model, (block, start), values, &mut lock(&self.compiler), progress)?);
        let mut all = lock(&self.segments);
        let segments = all.entry(id).or_default();
        segments.push(segment.clone());
        segments.drain(..segments.len().saturating_sub(CACHED_SEGMENTS));
        Ok(segment)
    }

    /// The outputs of `main`, each of which `settle` makes into a tensor, given the earlier ones.
    fn run<'a>(
        &'a self,
        arguments: Vec<Held<'a>>,
        (control, is_resident): (&'a Control<'a>, bool),
        settle: impl Fn(Held<'a>, &[Tensor]) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let (main, state) = (&self.model.main, lock(&self.idle_states).pop());
        let mut run = Run { session: self, values: Values::new(&self.stored), control, state, is_resident };
        let results = run.block(main, arguments);
        lock(&self.idle_states).extend(run.state);

        let mut tensors: Vec<Tensor> = Vec::with_capacity(main.outputs.len());
        for (result, spec) in results?.into_iter().zip(&self.model.function.signature.results) {
            let tensor = settle(result, &tensors)?;
            // Only the dtype: exporters often declare the sizes that they happened to trace.
            let (name, declared, found) = (&spec.name, spec.dtype, tensor.dtype());
            ensure!(found == declared, Malformed, "the output `{name}` is declared as {declared}, but is {found}");
            tensors.push(tensor);
        }
        Ok(tensors)
    }
}

impl Linked for Session {
    fn call(&self, _ordinal: usize, arguments: &[TensorView], control: &Control) -> Result<Vec<Tensor>> {
        let arguments = arguments.iter().map(|&argument| Held::Borrowed(argument)).collect();
        self.run(arguments, (control, false), |result, earlier| match result {
            Held::Computed(tensor) if is_apart(&tensor, earlier) => Ok(tensor),
            shared => shared.copied(),
        })
    }

    fn call_resident(&self, _ordinal: usize, arguments: &[Tensor], checkpoint: Checkpoint) -> Result<Vec<Tensor>> {
        let hold = |tensor: &Tensor| {
            (if tensor.device() == Device::Cpu { Held::Computed } else { Held::Resident })(tensor.clone())
        };
        let copy = |tensor: Tensor| self.backend.join(std::slice::from_ref(&tensor), tensor.shape());
        let control = Control::new(checkpoint);
        self.run(arguments.iter().map(hold).collect(), (&control, true), |result, earlier| match result {
            Held::Resident(tensor) if is_apart(&tensor, earlier) && is_apart(&tensor, arguments) => Ok(tensor),
            Held::Resident(shared) => copy(shared),
            on_host => copy(on_host.into_tensor()?),
        })
    }

    fn host_operators(&self) -> &[String] {
        &self.host_operators
    }
}

fn is_apart(tensor: &Tensor, others: &[Tensor]) -> bool {
    others.iter().all(|other| other.data_ptr() != tensor.data_ptr())
}

/// The labels of the nodes that no graph can hold.
fn host_operators(block: &Block) -> Vec<String> {
    let of_node = |node: &Node| {
        let own = matches!(node.operator.kind, Kind::Host(_)).then(|| node.label.clone());
        Vec::from_iter(own.into_iter().chain(node.blocks().flat_map(host_operators)))
    };
    block.nodes.iter().flat_map(of_node).collect()
}

impl<'a> Run<'a> {
    /// Gives the outputs of `block` for these inputs.
    fn block(&mut self, block: &Block, inputs: Vec<Held<'a>>) -> Result<Vec<Held<'a>>> {
        let (given, wanted) = (inputs.len(), block.inputs.len());
        ensure!(given == wanted, Malformed, "a graph takes {wanted} inputs, but is given {given}");
        block.inputs.iter().zip(inputs).for_each(|(&name, input)| self.values.set(name, input));
        let mut start = 0;
        while let Some(node) = block.nodes.get(start) {
            let mut end = start;
            if !matches!(node.operator.kind, Kind::Host(_)) {
                let segment = self.session.segment(block, start, &self.values, &|_, _| (self.control.checkpoint)())?;
                match self.is_resident {
                    true => segment.run_resident(&mut self.values, self.control.checkpoint, &mut self.state)?,
                    false => segment.run(&mut self.values, self.control, &mut self.state)?,
                }
                end = segment.end;
            }
            if end == start {
                host::run(self, node).map_err(|error| error.within(&node.label))?;
                end += 1;
            }
            block.dying[start..end].iter().flatten().for_each(|&name| self.values.forget(name));
            start = end;
        }
        let outputs = block.outputs.iter().map(|&name| self.values.get(name).cloned()).collect();
        block.dying[start].iter().for_each(|&name| self.values.forget(name));
        outputs
    }
}
