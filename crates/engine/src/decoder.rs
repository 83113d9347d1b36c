//! A language model as a module: the functions `main` and `step` over its one graph, and `copy_pages`. An engine also
//! gets `adapted_step`, and perhaps `sample`. An encoder-decoder has `encode` in place of `main`, and may have `align`.

use std::{iter::repeat_n, sync::Arc};

use hotshoe_graph::{Capacity, Extra, Graph, PAGE_TOKENS, Pool, StateRun, Step};
use hotshoe_runtime::{Backend, Checkpoint, Control, Linked, Program, Signature, State, TrailRoom};
use hotshoe_tensor::{DType, Result, Storage, Tensor, TensorView, TensorViewMut, bail, ensure, error};

use crate::{Compiled, Limits, Stateless, Variants, turns::Turns};

/// What a function does.
enum Role {
    Main,
    Step,
    CopyPages,
    /// With the programs that have adapters, which share the state.
    AdaptedStep(Arc<Variants>),
    /// With the graph that [has a sampler](Graph::with_sampler), which shares it too.
    Sample(Compiled),
    /// And so does this one.
    Encode(Compiled),
    Align(Stateless),
}

/// A language model within one context. Its functions are added in the order of their ordinals.
pub struct Decoder {
    graph: Arc<Graph>,
    program: Arc<dyn Program>,
    backend: Arc<dyn Backend>,
    /// By ordinal.
    roles: Vec<Role>,
    limits: Limits,
    /// The KV cache of `step`, whose calls take turns.
    state: Turns<Box<dyn State>>,
}

impl Decoder {
    /// `program` is compiled from `graph`, and follows the calling convention of [`Step`].
    pub fn new(graph: Arc<Graph>, program: Arc<dyn Program>, backend: Arc<dyn Backend>, limits: Limits) -> Self {
        Self {
            graph,
            state: Turns::new("module", program.new_state(limits.capacity())),
            program,
            backend,
            roles: vec![Role::Main, Role::Step, Role::CopyPages],
            limits,
        }
    }

    /// Puts `encode` in the place of `main`, and adds `align` if there is one.
    pub fn add_source(&mut self, encode: Compiled, align: Option<Compiled>) {
        self.roles[0] = Role::Encode(encode);
        self.roles.extend(align.map(|align| Role::Align(Stateless::new(vec![align]))));
    }

    /// Adds the [`adapted_function`](Self::adapted_function).
    pub fn add_variants(&mut self, variants: Arc<Variants>) {
        self.roles.push(Role::AdaptedStep(variants));
    }

    /// Adds the [`sample_function`](Self::sample_function).
    pub fn add_sampling(&mut self, sampling: Compiled) {
        self.roles.push(Role::Sample(sampling));
    }

    /// There is an argument for each pool that the model has.
    fn copy_pages(&self, arguments: &[TensorView], checkpoint: Checkpoint) -> Result<Vec<Tensor>> {
        let mut pools = Vec::new();
        for (copies, (pool, name)) in arguments.iter().zip([(Pool::Full, "copies"), (Pool::Window, "window_copies")]) {
            check_values(name, copies, self.limits.capacity().of(pool))?;
            let pairs = copies.as_slice::<i32>()?.as_chunks().0.iter().map(|pair| pair.map(|id| id as usize));
            pools.extend((pairs.len() > 0).then(|| (pool, Vec::from_iter(pairs))));
        }
        let copy =
            |state: &mut Box<dyn State>| pools.iter().try_for_each(|(pool, copies)| state.copy_pages(*pool, copies));
        self.state.take(checkpoint, copy).map(|()| Vec::new())
    }

    /// Checks the arguments' values, and gives the shape of the logits.
    fn check(&self, ordinal: usize, arguments: &[TensorView]) -> Result<[usize; 2]> {
        let Limits { vocabulary, context, .. } = self.limits;
        let count = arguments[0].shape()[0];
        if let Role::Main = self.roles[ordinal] {
            let fits = (1..=context).contains(&count);
            ensure!(fits, InvalidArgument, "argument `token_ids` has {count} tokens, but must have 1 to {context}");
            check_values("token_ids", &arguments[0], vocabulary)?;
            return Ok([count, vocabulary]);
        }
        let [tokens, positions, page_starts, page_table, logit_rows, ..] = arguments else {
            bail!(Internal, "step was given {} arguments", arguments.len())
        };
        ensure!(count > 0, InvalidArgument, "argument `tokens` is empty, but must have at least 1 token");
        for (name, argument) in [("positions", positions), ("page_starts", page_starts)] {
            let found = argument.shape()[0];
            ensure!(found == count, InvalidArgument, "argument `{name}` has {found} items, but `tokens` has {count}");
        }
        let listed = page_table.shape()[0];
        check_values("tokens", tokens, vocabulary)?;
        check_values("positions", positions, context)?;
        check_values("page_table", page_table, self.limits.pages())?;
        check_values("page_starts", page_starts, listed)?;
        check_values("logit_rows", logit_rows, count)?;
        for (&position, &start) in positions.as_slice::<i32>()?.iter().zip(page_starts.as_slice::<i32>()?) {
            let needed = start as usize + position as usize / PAGE_TOKENS + 1;
            ensure!(
                needed <= listed,
                InvalidArgument,
                "argument `page_table` has {listed} pages, but position {position} from page start {start} needs {needed}"
            );
        }
        Ok([logit_rows.shape()[0], vocabulary])
    }

    fn run(
        &self,
        ordinal: usize,
        arguments: &[TensorView],
        logits: &mut [TensorViewMut],
        control: &Control,
    ) -> Result<()> {
        let (role, turn) = (&self.roles[ordinal], control.checkpoint);
        let program = match role {
            Role::AdaptedStep(variants) => {
                return self.state.take(turn, |state| variants.run(arguments, logits, &mut **state, control));
            }
            Role::Sample(Compiled(graph, program)) => (graph, &**program),
            _ => (&self.graph, &*self.program),
        };
        if !matches!(role, Role::Main) {
            return self.state.take(turn, |state| control.run(program, arguments, logits, &mut **state));
        }
        let (mut rest, vocabulary) = (logits[0].as_mut_slice::<f32>()?, self.limits.vocabulary);
        self.in_chunks(&arguments[0], |inputs, state| {
            let shape = [inputs[0].shape()[0], vocabulary];
            let rows = rest.split_off_mut(..shape[0] * vocabulary).unwrap_or_default();
            control.run(program, inputs, &mut [TensorViewMut::new(rows, &shape)?], state)
        })
    }

    /// Calls `run` with each step of `main`. With a KV cache of its own, that leaves the one of `step` alone, and its
    /// calls can overlap.
    fn in_chunks(
        &self,
        tokens: &TensorView,
        mut run: impl FnMut(&[TensorView], &mut dyn State) -> Result<()>,
    ) -> Result<()> {
        let tokens: &[u32] = bytemuck::cast_slice(tokens.as_slice::<i32>()?);
        let (limits, pages) = (&self.limits, Vec::from_iter(0..tokens.len().div_ceil(PAGE_TOKENS) as u32));
        // The window's pages are a ring, and the state goes back and forth between two slots.
        let TrailRoom { window_pages, slots, .. } =
            TrailRoom::least(limits.window, limits.is_recurrent(), [1, tokens.len(), limits.prefill_chunk]);
        let (mut state, mut step) =
            (self.program.new_state(Capacity { pages: pages.len(), window_pages, slots }), Step::default());
        for (index, chunk) in (0..).zip(tokens.chunks(limits.prefill_chunk)) {
            step.clear();
            step.push_sequence(chunk, index as usize * limits.prefill_chunk, &pages, 0..chunk.len());
            if window_pages > 0 {
                step.push_extra(Extra::WindowTable, (0..pages.len()).map(|page| (page % window_pages) as i32));
            }
            if slots > 0 {
                step.push_extra(Extra::States, [if index == 0 { StateRun::FRESH } else { index % 2 }]);
                step.push_extra(
                    Extra::States,
                    repeat_n([StateRun::UNSAVED, StateRun::CARRIED], chunk.len() - 1).flatten(),
                );
                step.push_extra(Extra::States, [1 - index % 2]);
            }
            if limits.long_after.is_some() {
                step.push_extra(Extra::IsLong, repeat_n(limits.is_long(tokens.len()).into(), chunk.len()));
            }
            step.with_inputs(|inputs| run(inputs, &mut *state))?;
        }
        Ok(())
    }
}

impl Linked for Decoder {
    fn call(&self, ordinal: usize, arguments: &[TensorView], control: &Control) -> Result<Vec<Tensor>> {
        match &self.roles[ordinal] {
            Role::CopyPages => return self.copy_pages(arguments, control.checkpoint),
            Role::Encode(encode) => {
                return self.state.take(control.checkpoint, |state| encode.call(arguments, &mut **state, control));
            }
            Role::Align(align) => return align.call(0, arguments, control),
            _ => {}
        }
        let shape = self.check(ordinal, arguments)?;
        let logits = Storage::filled(DType::F32.byte_len(&shape)?, |bytes| {
            self.run(ordinal, arguments, &mut [TensorViewMut::from_bytes(DType::F32, &shape, bytes)?], control)
        })?;
        Ok(vec![Tensor::from_storage(DType::F32, &shape, logits)?])
    }

    fn call_resident(&self, ordinal: usize, arguments: &[Tensor], checkpoint: Checkpoint) -> Result<Vec<Tensor>> {
        let copies = arguments.iter().map(Tensor::on_host).collect::<Result<Vec<_>>>()?;
        let views = copies.iter().map(Tensor::view).collect::<Result<Vec<_>>>()?;
        match &self.roles[ordinal] {
            Role::CopyPages => return self.copy_pages(&views, checkpoint),
            Role::Encode(Compiled(_, encode)) => {
                return self.state.take(checkpoint, |state| encode.run_resident(arguments, &mut **state, checkpoint));
            }
            Role::Align(align) => return align.call_resident(0, arguments, checkpoint),
            _ => {}
        }
        let (shape, mut parts) = (self.check(ordinal, &views)?, Vec::new());
        if !matches!(self.roles[ordinal], Role::Main) {
            return self.state.take(checkpoint, |state| self.program.run_resident(arguments, &mut **state, checkpoint));
        }
        self.in_chunks(&views[0], |inputs, state| {
            let inputs = inputs.iter().map(TensorView::to_tensor).collect::<Result<Vec<_>>>()?;
            self.program.run_resident(&inputs, state, checkpoint).map(|logits| parts.extend(logits))
        })?;
        if parts.len() == 1 { Ok(parts) } else { Ok(vec![self.backend.join(&parts, &shape)?]) }
    }

    fn call_into(
        &self,
        (ordinal, signature): (usize, &Signature),
        arguments: &[TensorView],
        results: &mut [TensorViewMut],
        control: &Control,
    ) -> Result<()> {
        if let Role::CopyPages | Role::Encode(_) | Role::Align(_) = self.roles[ordinal] {
            return signature.copy_results(&self.call(ordinal, arguments, control)?, results);
        }
        let shape = self.check(ordinal, arguments)?;
        if !matches!(self.roles[ordinal], Role::Sample(_)) {
            signature.results[0].check_room(&results[0], DType::F32, &shape)?;
        }
        self.run(ordinal, arguments, results, control)
    }
}

fn check_values(name: &str, argument: &TensorView, end: usize) -> Result<()> {
    let values = argument.as_slice::<i32>()?;
    let is_bad = |&value: &i32| !usize::try_from(value).is_ok_and(|value| value < end);
    values.iter().position(is_bad).map_or(Ok(()), |index| {
        let value = values[index];
        Err(error!(
            InvalidArgument,
            "argument `{name}` has {value} at index {index}, but its values must be at least 0 and below {end}"
        ))
    })
}
