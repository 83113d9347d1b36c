//! Runs a compiled graph, node by node.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hotshoe_graph::Graph;
use hotshoe_kernels::{Isa, Scratch, attention::Precision};
use hotshoe_runtime::{Call, CompileOptions, KvCacheType, PlanCache, Program, Progress, State, Weights};
use hotshoe_tensor::Result;

use crate::{
    frame::Frame,
    kv::KvCache,
    memory::Region,
    ops::{self, Machine},
    parameters::Parameters,
    pool::Team,
};

pub(crate) struct CpuProgram {
    isa: Isa,
    graph: Arc<Graph>,
    parameters: Parameters,
    options: CompileOptions,
    /// Each call borrows one, so there are as many as calls have ever overlapped.
    idle_workspaces: Mutex<Vec<Workspace>>,
}

/// The memory of one call, kept so that steady decoding allocates no tensors.
struct Workspace {
    plans: PlanCache,
    arena: Region,
    staging: Scratch,
}

impl CpuProgram {
    pub fn compile(
        isa: Isa,
        graph: Arc<Graph>,
        weights: &Weights,
        options: &CompileOptions,
        progress: Progress,
    ) -> Result<Self> {
        let parameters = Parameters::pack(&graph, weights, Team::new(options.threads), progress)?;
        Ok(Self { isa, graph, parameters, options: options.clone(), idle_workspaces: Mutex::default() })
    }

    fn idle_workspaces(&self) -> MutexGuard<'_, Vec<Workspace>> {
        self.idle_workspaces.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run_in(&self, workspace: &mut Workspace, call: Call) -> Result<()> {
        let graph = &*self.graph;
        let plan = workspace.plans.get(graph, &graph.bind(call.inputs, call.outputs)?)?;
        if workspace.arena.len() < plan.arena_bytes() {
            workspace.arena = Region::new(plan.arena_bytes(), "activations")?;
        }
        let mut frame = Frame::new(graph, plan, &mut workspace.arena, call.inputs, call.outputs);
        let machine = Machine {
            isa: self.isa,
            team: Team::new(self.options.threads),
            graph,
            parameters: &self.parameters,
            quantize_activations: self.options.quantize_activations,
        };
        let cache = call.state.downcast()?;
        for node in graph.nodes() {
            (call.checkpoint)()?;
            let (operands, mut results) = frame.open(node);
            ops::run(&machine, &node.op, &operands, &mut results, cache, &mut workspace.staging)
                .map_err(|error| error.within(node.op.name()))?;
        }
        Ok(())
    }
}

impl Program for CpuProgram {
    fn new_state(&self, pages: usize) -> Box<dyn State> {
        let precision = if self.options.kv_cache == KvCacheType::Float32 { Precision::F32 } else { Precision::F16 };
        Box::new(KvCache::new(self.graph.kv_layers(), precision, pages))
    }

    fn run(&self, call: Call) -> Result<()> {
        let idle = self.idle_workspaces().pop();
        let mut workspace = match idle {
            Some(workspace) => workspace,
            None => Workspace {
                plans: PlanCache::new(&self.graph),
                arena: Region::new(0, "activations")?,
                staging: Scratch::default(),
            },
        };
        let result = self.run_in(&mut workspace, call);
        self.idle_workspaces().push(workspace);
        result
    }
}
