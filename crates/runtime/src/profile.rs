//! Lets a caller abort the programs that a function runs, and time their ops.

use std::{
    cell::RefCell,
    sync::Arc,
    time::{Duration, Instant},
};

use hotshoe_graph::Graph;
use hotshoe_tensor::{Result, TensorView, TensorViewMut};

use crate::{Call, Checkpoint, Plan, Program, State};

/// The caller's hold on one call of a function.
#[derive(Clone, Copy)]
pub struct Control<'a> {
    /// Asked between ops.
    pub checkpoint: Checkpoint<'a>,
    /// Gets an entry for each graph that runs, however often it does.
    pub profiles: Option<&'a RefCell<Vec<Profile>>>,
    /// Keeps the work on the calling thread, because the caller has other calls for the other threads.
    pub alone: bool,
}

/// What one graph took.
#[derive(Clone, Debug)]
pub struct Profile {
    /// The graph.
    pub graph: Arc<Graph>,
    /// The size of its largest plan.
    pub arena_bytes: usize,
    /// How often it ran.
    pub runs: usize,
    /// For each node, over all runs.
    pub times: Vec<Duration>,
    /// The places of the nodes that a GPU left to the CPU.
    pub nodes_on_host: Vec<usize>,
}

impl<'a> Control<'a> {
    /// One that only asks `checkpoint`.
    pub const fn new(checkpoint: Checkpoint<'a>) -> Self {
        Self { checkpoint, profiles: None, alone: false }
    }

    /// Runs `program`, which was compiled from `graph`.
    pub fn run(
        &self,
        (graph, program): (&Arc<Graph>, &dyn Program),
        inputs: &[TensorView],
        outputs: &mut [TensorViewMut],
        state: &mut dyn State,
    ) -> Result<()> {
        let Some(profiles) = self.profiles else {
            let call = Call { inputs, outputs, state, checkpoint: self.checkpoint };
            return if self.alone { program.run_alone(call) } else { program.run(call) };
        };
        let arena_bytes = Plan::new(graph, &graph.bind(inputs, outputs)?)?.arena_bytes();
        let marks = RefCell::new(Vec::with_capacity(graph.nodes().len() + 1));
        let mark = || (self.checkpoint)().map(|()| marks.borrow_mut().push(Instant::now()));
        program.run_op_by_op(Call { inputs, outputs, state, checkpoint: &mark })?;
        mark()?;

        let mut profiles = profiles.borrow_mut();
        let place = profiles.iter().position(|profile| Arc::ptr_eq(&profile.graph, graph)).unwrap_or(profiles.len());
        if place == profiles.len() {
            let times = vec![Duration::ZERO; graph.nodes().len()];
            profiles.push(Profile {
                graph: graph.clone(),
                arena_bytes,
                runs: 0,
                times,
                nodes_on_host: program.nodes_on_host(),
            });
        }
        let profile = &mut profiles[place];
        (profile.arena_bytes, profile.runs) = (profile.arena_bytes.max(arena_bytes), profile.runs + 1);
        profile.times.iter_mut().zip(marks.borrow().windows(2)).for_each(|(time, ends)| *time += ends[1] - ends[0]);
        Ok(())
    }
}
