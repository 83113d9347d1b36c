//! Runs a compiled graph, node by node.

use std::sync::{Arc, Mutex};

use hotshoe_graph::{Capacity, Graph, Pool, Source, ValueId};
use hotshoe_kernels::{Isa, attention::Precision};
use hotshoe_runtime::{Call, CompileOptions, KvCacheType, PlanCache, Program, Progress, State, Weights};
use hotshoe_tensor::{Result, lock};

use crate::{
    forms::Form,
    frame::Frame,
    kv::KvCache,
    memory::Region,
    ops::{self, Machine, Stores},
    parameters::Parameters,
    pool::Team,
    slots::Slots,
};

pub(crate) struct CpuProgram {
    isa: Isa,
    graph: Arc<Graph>,
    parameters: Parameters,
    /// By node, the inputs that must be packed at each call because they are no weights.
    packed_per_call: Vec<Vec<(ValueId, Form)>>,
    options: CompileOptions,
    plans: Mutex<PlanCache>,
}

/// The graph's state, and memory that is kept from call to call so that steady decoding allocates no tensors.
struct CpuState {
    stores: Stores,
    arena: Option<Region>,
}

impl State for CpuState {
    fn copy_pages(&mut self, pool: Pool, copies: &[[usize; 2]]) -> Result<()> {
        copies.iter().try_for_each(|&[from, to]| self.stores.caches[pool as usize].copy_page(from, to))
    }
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
        let per_call =
            |&(id, form): &(ValueId, Form)| form != Form::Dense && !matches!(graph.value(id).source, Source::Weight(_));
        let nodes = graph.nodes().iter();
        let packed_per_call =
            nodes.map(|node| Form::wanted_by(&graph, &node.op).into_iter().filter(per_call).collect()).collect();
        let plans = Mutex::new(PlanCache::new(&graph));
        Ok(Self { isa, graph, parameters, packed_per_call, options: options.clone(), plans })
    }

    fn run_on(&self, team: Team, call: Call) -> Result<()> {
        let (graph, CpuState { stores, arena }) = (&*self.graph, call.state.downcast()?);
        let bindings = graph.bind(call.inputs, call.outputs)?;
        let plan = lock(&self.plans).get(graph, &bindings)?;
        arena.take_if(|arena| arena.len() < plan.arena_bytes());
        let arena = match arena {
            Some(arena) => arena,
            None => arena.insert(Region::new(plan.arena_bytes(), "activations")?),
        };
        let mut frame = Frame::new((graph, &plan, &self.parameters), arena, call.inputs, call.outputs);
        let machine = Machine { isa: self.isa, team, graph, quantize_activations: self.options.quantize_activations };
        for (node, packed) in graph.nodes().iter().zip(&self.packed_per_call) {
            (call.checkpoint)()?;
            let Some((mut operands, mut results)) = frame.open(node) else { continue };
            if results.is_empty() || results.iter().any(|result| !result.is_empty()) {
                packed.iter().try_for_each(|&(id, form)| operands.pack(id, form, team))?;
                ops::run(&machine, &node.op, &operands, &mut results, stores)
                    .map_err(|error| error.within(node.op.name()))?;
            }
        }
        Ok(())
    }
}

impl Program for CpuProgram {
    fn new_state(&self, capacity: Capacity) -> Box<dyn State> {
        let precision = match self.options.kv_cache {
            Some(KvCacheType::Float32) => Precision::F32,
            Some(KvCacheType::Q8_0) => Precision::Q8_0,
            _ => Precision::F16,
        };
        let cache = |pool| KvCache::new(self.graph.kv_layers(), precision, pool, capacity.of(pool));
        let (caches, slots) =
            ([Pool::Full, Pool::Window].map(cache), Slots::new(self.graph.recurrent_layers(), capacity.slots));
        Box::new(CpuState { stores: Stores { caches, slots, staging: Default::default() }, arena: None })
    }

    fn run(&self, call: Call) -> Result<()> {
        self.run_on(Team::new(self.options.threads), call)
    }

    fn run_alone(&self, call: Call) -> Result<()> {
        self.run_on(Team::new(1), call)
    }
}
